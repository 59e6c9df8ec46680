"""Checkpoints in the author's format: a `torch.save` dictionary with `model_state_dict`."""

import hashlib
import pickle
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

import h5py
import numpy as np
import torch
from torch import Tensor, nn

from ssc_geometry.errors import InputError
from ssc_geometry.files import atomic, check_readable
from ssc_geometry.models.spikescr import Layout, Shape, SpikeSCR

CHECKPOINT_FORMAT = 1

State = dict[str, Tensor]


def save_checkpoint(path: Path, state: State, **facts: Any) -> None:
    with atomic(path) as partial, partial.open("wb") as stream:
        torch.save(
            {"model_state_dict": state, "format_version": CHECKPOINT_FORMAT, **facts}, stream
        )


def read_checkpoint(path: Path) -> tuple[State, dict[str, Any]]:
    """A checkpoint's tensors, and whatever else it records. Nothing in the file is executed."""
    check_readable(path)
    if h5py.is_hdf5(path):
        raise InputError(f"{path} is an HDF5 file, not a torch checkpoint. Is it the data?")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message="Detected pickle protocol")
            content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{path} is not a checkpoint of plain tensors, and unpickling anything else could run "
            "code. If you trust it, load it yourself and save only the weights: "
            "torch.save(model.state_dict(), 'weights.pt')."
        ) from error
    except Exception as error:  # A damaged file fails in whichever part of torch meets the damage.
        raise InputError(f"{path} is cut short or is not a torch checkpoint.") from error
    if not isinstance(content, Mapping):
        raise InputError(f"{path} holds a {type(content).__name__}. Save model.state_dict().")
    facts = dict(content)
    key = next((key for key in ("model_state_dict", "state_dict") if key in facts), None)
    state, facts = (facts.pop(key), facts) if key else (facts, {})
    if not isinstance(state, Mapping) or not all(isinstance(v, Tensor) for v in state.values()):
        raise InputError(
            f"{path} has no state dict at its top or under 'model_state_dict' or 'state_dict'. "
            "Save one with torch.save(model.state_dict(), 'weights.pt')."
        )
    for name, tensor in state.items():
        if not torch.isfinite(tensor.float()).all():
            raise InputError(f"{path}: {name} holds NaN or infinity. Use an earlier checkpoint.")
        if str(name).endswith("running_var") and (tensor < 0).any():
            raise InputError(f"{path}: {name} holds a negative variance. Use another checkpoint.")
    return {str(name).removeprefix("module."): tensor for name, tensor in state.items()}, facts


def load_spikescr(path: Path) -> SpikeSCR:
    """The frozen network of a checkpoint. Its size follows from the tensors' shapes."""
    state, facts = read_checkpoint(path)
    try:
        model = SpikeSCR(_shape_of(state))
        model.load_state_dict(state)
    except (KeyError, ValueError, IndexError, RuntimeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise InputError(
            f"The tensors of {path} do not fit together as a SpikeSCR: {cause[:300].rstrip('.')}. "
            "For another architecture, use --model package.module:factory."
        ) from error
    layout = facts.get("qk_layout", "public")
    if layout not in get_args(Layout):
        raise InputError(f"{path} names an unknown qk_layout, {layout!r}.")
    model.set_layout(layout, layout)
    return model.eval().requires_grad_(False)


def _shape_of(state: State) -> Shape:
    width, features, _ = state["spike_embed.conv.weight"].shape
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
            digest.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()
