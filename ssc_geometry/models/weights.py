"""Load a checkpoint, as people save it, into a module: the one set of weights that is meant."""

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ssc_geometry.errors import InputError
from ssc_geometry.models.readings import ModelTensors, Reading, readings_of, under, unwrapped
from ssc_geometry.models.torch_files import (
    Saved,
    read_torch_file,
    state_dicts,
    unread_in,
    whole_model_error,
)
from ssc_geometry.models.weight_sets import choose, is_named, named


class MisfitError(InputError):
    """No reading fits. `cause` says what is wrong with the nearest."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(
            f"The tensors of {path} do not fit the model: {cause}. Build the model as it was "
            "when they were saved."
        )
        self.cause = cause


def load_weights(model: nn.Module, path: Path, key: str | None = None) -> None:
    """`key` is the option `checkpoint_key`. A refused checkpoint leaves the model as it was."""
    if not isinstance(model, nn.Module):
        raise InputError(
            f"A checkpoint needs a torch module, and the model is a {type(model).__name__}. "
            "Load the weights where you build it."
        )
    own = ModelTensors(model)
    readings = readings_of(own, state_dicts(read_torch_file(path), path))
    if fitting := fitting_readings(readings, key):
        load_reading(own, choose(fitting, key, path), path)
    elif converted := _converted(model, readings):
        state = _loadable(choose(converted, key, path), path)
        check_sound(state, path)
        model.load_state_dict(state)
    else:
        raise misfit_error(readings, key, path)


def fitting_readings(readings: Sequence[Reading], key: str | None) -> list[Reading]:
    """Where the key names a prefix, tensors outside that prefix are no concern."""
    return [
        reading
        for reading in readings
        if not reading.faults or (not reading.misfits and _is_singled_out(reading, key))
    ]


def load_reading(own: ModelTensors, reading: Reading, path: Path) -> None:
    values = _loadable(reading, path)
    check_sound({k: v for k, v in values.items() if not own.may_be_infinite(k, v)}, path)
    own.load(values)


def misfit_error(readings: Sequence[Reading], key: str | None, path: Path) -> InputError:
    meant = named(readings, key) or readings
    nearest = min(meant, key=lambda reading: (-len(reading.values), len(reading.faults)))
    if nearest.saved.whole_model:
        return whole_model_error(nearest.saved, path)
    more = f"; and {len(nearest.faults) - 3} more" if len(nearest.faults) > 3 else ""
    cause = "; ".join(nearest.faults[:3]) + more
    if not nearest.misfits and _is_singled_out(nearest, nearest.key):
        cause += f" (checkpoint_key={nearest.key!r} would load that part alone)"
    return MisfitError(path, cause)


def check_sound(state: Mapping[str, Any], path: Path) -> None:
    for name, tensor in state.items():
        if not isinstance(tensor, Tensor) or tensor.is_quantized or tensor.layout != torch.strided:
            continue
        if not torch.isfinite(tensor).all():
            raise InputError(f"{path}: {name} holds NaN or infinity. Use an earlier checkpoint.")
        if name.endswith("running_var") and (tensor < 0).any():
            raise InputError(f"{path}: {name} holds a negative variance. Use another checkpoint.")


def _is_singled_out(reading: Reading, key: str | None) -> bool:
    if not (reading.prefix and key and is_named(reading, key)):
        return False
    inside = under(reading.prefix, unwrapped(reading.saved.state))
    return set(reading.spare).isdisjoint(inside.values())


def _loadable(reading: Reading, path: Path) -> dict[str, Any]:
    if reading.saved.whole_model:
        raise whole_model_error(reading.saved, path)
    for name, value in reading.values.items():
        if unread := unread_in(value):
            raise InputError(
                f"{path}: {name} holds a {unread.origin}, which the model needs, and unpickling "
                "that could run code. If you trust it, load the weights where you build the model."
            )
    return reading.values


def _converted(model: nn.Module, readings: Sequence[Reading]) -> list[Reading]:
    """Some modules rename or reshape older tensors as they load them. Try that on copies."""
    found: dict[tuple[str, ...], Saved] = {r.saved.place: r.saved for r in readings}
    # Not every entry of an optimiser's state is worth a copy of the model.
    likely = {r.saved.place for r in readings if r.values or len(r.saved.place) < 2}
    converted = []
    for place, saved in found.items():
        state = {name.removeprefix("module."): item for name, item in saved.state.items()}
        if place in likely and _converts(model, state):
            converted.append(Reading(saved, "", state, misfits=[], spare=[]))
    return converted


def _converts(model: nn.Module, state: dict[str, Any]) -> bool:
    try:
        copy.deepcopy(model).load_state_dict(state)
    except Exception:  # Whatever the model's own hooks raise, the tensors do not fit.
        return False
    return True
