"""Read a SpikeSCR from a checkpoint."""

from pathlib import Path
from typing import get_args

import torch

from ssc_geometry.errors import InputError
from ssc_geometry.models.checkpoint import State, recorded_facts
from ssc_geometry.models.readings import ModelTensors, Reading, readings_of, under, unwrapped
from ssc_geometry.models.torch_files import Saved, read_torch_file, state_dicts, whole_model_error
from ssc_geometry.models.weight_sets import choose, distinct, same_weights, usual
from ssc_geometry.models.weights import (
    MisfitError,
    check_sound,
    fitting_readings,
    load_reading,
    misfit_error,
)
from ssc_geometry.networks.spikescr.model import Layout, Shape, SpikeSCR

_FIRST_WEIGHT = "spike_embed.conv.weight"


def load_spikescr(path: Path, key: str | None = None) -> SpikeSCR:
    """The frozen network of a checkpoint. Its size follows from the tensors' shapes."""
    return read_spikescr(path, key)[0]


def read_spikescr(path: Path, key: str | None) -> tuple[SpikeSCR, str | None]:
    """Also the name of its set of weights, unless that is the file's only or usual one."""
    content = read_torch_file(path)
    found = state_dicts(content, path)
    with torch.random.fork_rng(devices=[]):  # Building draws weights, which are then replaced.
        models = [SpikeSCR(shape) for shape in _shapes(found, path)]
    readings = [(model, readings_of(ModelTensors(model), found)) for model in models]
    fitting = [reading for _, own in readings for reading in fitting_readings(own, key)]
    if not fitting:
        error = misfit_error([reading for _, own in readings for reading in own], key, path)
        raise _not_a_spikescr(path, error.cause) if isinstance(error, MisfitError) else error
    chosen = choose(fitting, key, path)
    model = next(model for model, own in readings if any(r is chosen for r in own))
    load_reading(ModelTensors(model), chosen, path)
    check_sound(model.state_dict(), path)
    layout = recorded_facts(content).get("qk_layout", "public")
    if layout not in get_args(Layout):
        raise InputError(f"{path} names an unknown qk_layout, {layout!r}.")
    model.set_layout(layout, layout)
    return model.eval().requires_grad_(False), _unusual_name(chosen, fitting)


def _unusual_name(chosen: Reading, fitting: list[Reading]) -> str | None:
    """Equal sets get one name, whichever of them was asked for."""
    if not chosen.spare and same_weights(chosen, usual(fitting)):
        return None
    return next((r for r in distinct(fitting) if same_weights(r, chosen)), chosen).key


def _not_a_spikescr(path: Path, cause: str) -> InputError:
    return InputError(
        f"The tensors of {path} do not fit together as a SpikeSCR: {cause[:300].rstrip('.')}. "
        "For another architecture, use --model package.module:factory."
    )


def _shapes(found: list[Saved], path: Path) -> list[Shape]:
    """The sizes of the SpikeSCRs in these state dicts, under whatever prefix."""
    shapes, causes = [], []
    for saved in found:
        state = {short: saved.state[name] for short, name in unwrapped(saved.state).items()}
        for first in (name for name in state if name.endswith(_FIRST_WEIGHT)):
            try:
                shape = _shape_of(under(first.removesuffix(_FIRST_WEIGHT), state))
            except KeyError as error:
                causes.append(f"it lacks {error}")
            except (ValueError, IndexError, TypeError) as error:
                causes.append(" ".join(str(error).split()))
            else:
                shapes += [] if shape in shapes else [shape]
    if shapes:
        return shapes
    if whole := next((saved for saved in found if saved.whole_model), None):
        raise whole_model_error(whole, path)
    raise _not_a_spikescr(path, causes[0] if causes else f"it lacks {_FIRST_WEIGHT!r}")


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
