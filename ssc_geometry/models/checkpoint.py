"""Checkpoints in the author's format: a `torch.save` dictionary with `model_state_dict`."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor, nn

from ssc_geometry.errors import InputError
from ssc_geometry.files import atomic
from ssc_geometry.models.spikescr import Layout, Shape, SpikeSCR
from ssc_geometry.models.torch_files import SAVE_WEIGHTS, read_torch_file, state_dicts
from ssc_geometry.models.weights import (
    USUAL_PLACES,
    MisfitError,
    check_sound,
    load_state_dicts,
    under,
    unwrapped,
)

CHECKPOINT_FORMAT = 1
_FIRST_WEIGHT = "spike_embed.conv.weight"

State = dict[str, Tensor]


def save_checkpoint(path: Path, state: State, **facts: Any) -> None:
    with atomic(path) as partial, partial.open("wb") as stream:
        torch.save(
            {"model_state_dict": state, "format_version": CHECKPOINT_FORMAT, **facts}, stream
        )


def read_checkpoint(path: Path) -> tuple[State, dict[str, Any]]:
    """The tensors of one of our own checkpoints, and whatever else it records.

    `load_weights` is for a user's model, which tells the readings of a file apart.
    """
    content = read_torch_file(path)
    found = state_dicts(content, path)
    place = next((place for place in USUAL_PLACES if place in found), next(iter(found)))
    check_sound(found[place], path)
    state = {name.removeprefix("module."): tensor for name, tensor in found[place].items()}
    return state, _facts(content)


def load_spikescr(path: Path) -> SpikeSCR:
    """The frozen network of a checkpoint. Its size follows from the tensors' shapes."""
    content = read_torch_file(path)
    found = state_dicts(content, path)
    try:
        with torch.random.fork_rng(devices=[]):  # Building draws weights, which are then replaced.
            model = SpikeSCR(_only_shape(found, path))
        load_state_dicts(model, found, path)
    except MisfitError as error:
        raise _not_a_spikescr(path, error.cause) from error
    except InputError:
        raise
    except (KeyError, ValueError, IndexError, RuntimeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise _not_a_spikescr(path, cause) from error
    check_sound(model.state_dict(), path)
    layout = _facts(content).get("qk_layout", "public")
    if layout not in get_args(Layout):
        raise InputError(f"{path} names an unknown qk_layout, {layout!r}.")
    model.set_layout(layout, layout)
    return model.eval().requires_grad_(False)


def _facts(content: Any) -> dict[str, Any]:
    if not isinstance(content, Mapping):
        return {}
    return {
        key: value
        for key, value in content.items()
        if (key,) not in USUAL_PLACES and not isinstance(value, Tensor)
    }


def _not_a_spikescr(path: Path, cause: str) -> InputError:
    return InputError(
        f"The tensors of {path} do not fit together as a SpikeSCR: {cause[:300].rstrip('.')}. "
        "For another architecture, use --model package.module:factory."
    )


def _only_shape(found: Mapping[tuple[Any, ...], State], path: Path) -> Shape:
    """The size of the SpikeSCR in these state dicts, under whatever prefix."""
    shapes = []
    usual = [found[place] for place in USUAL_PLACES if place in found]
    for saved in usual[:1] or found.values():
        state = {short: saved[name] for short, name in unwrapped(saved).items()}
        for first in (name for name in state if name.endswith(_FIRST_WEIGHT)):
            shapes.append(_shape_of(under(first.removesuffix(_FIRST_WEIGHT), state)))
    if not shapes:
        raise KeyError(_FIRST_WEIGHT)
    if any(shape != shapes[0] for shape in shapes):
        raise InputError(
            f"{path} holds SpikeSCRs of several sizes. Load the one that you mean, and save it "
            f"alone: {SAVE_WEIGHTS}."
        )
    return shapes[0]


def _shape_of(state: State) -> Shape:
    width, features, _ = state[_FIRST_WEIGHT].shape
    shape = Shape(
        features=features,
        classes=len(state["head.weight"]),
        width=width,
        hidden=len(state["blocks.0.mlp1.fc1_conv.weight"]),
        depth=len({name.split(".")[1] for name in state if name.startswith("blocks.")}),
        head_size=2 * state["blocks.0.attn.rotary_emb.freqs"].numel(),
        kernel=state["blocks.0.conformer_module.dw.conv.weight"].shape[2],
    )
    if shape.head_size == 0 or width % shape.head_size:
        raise ValueError(f"heads of {shape.head_size} channels do not divide the width of {width}")
    if shape.kernel % 2 == 0:
        raise ValueError(f"a kernel of {shape.kernel} taps has no centre")
    return shape


def state_sha256(model: nn.Module) -> str:
    """The author's hash of a state dict. Unlike the file's, it survives saving again."""
    digest = hashlib.sha256()
    for name, tensor in sorted(model.state_dict().items()):
        if isinstance(tensor, Tensor):
            digest.update(f"{name}{tensor.dtype}".encode())
            digest.update(np.array(tensor.shape, "<i8").tobytes())
            flat = tensor.cpu().to_dense().contiguous().view(-1)
            digest.update(flat.view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()
