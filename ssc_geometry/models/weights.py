"""Load a checkpoint, as people save it, into a module: when exactly one reading of it fits.

A reading is one state dict of the file, and a way to rename its tensors to the model's. It fits if
it accounts for every tensor on both sides.
"""

import copy
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from ssc_geometry.errors import InputError
from ssc_geometry.models.torch_files import SAVE_WEIGHTS, read_torch_file, state_dicts

# Where these fit they are meant, whatever else the file holds, such as averaged weights.
USUAL_PLACES = (("model_state_dict",), ("state_dict",))
# DataParallel and torch.compile add these to the names, at any depth.
_WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod)\.")
# What a trainer such as Lightning keeps beside the network.
_TRAINERS_OWN = re.compile(r"loss|criterion|metric|(\b|_)acc(uracy)?(\b|_)")
# torch's AveragedModel keeps this beside the weights of its module.
_AVERAGING_COUNTER = "n_averaged"
# The last part of the name of a buffer that holds a neuron's passing state.
_NEURON_STATE = re.compile(
    r"_?([vuis]|isyn|syn_exc|syn_inh|(\w+_)?(v?mem|membrane|potential|syn|spk|spikes?|state))_?\d*"
)


@dataclass(frozen=True)
class Reading:
    place: tuple[Any, ...]
    prefix: str
    values: dict[str, Any]
    faults: list[str]

    def __str__(self) -> str:
        keys = "".join(f"[{key!r}]" for key in self.place)
        return f"checkpoint{keys}" + (f" under {self.prefix!r}" if self.prefix else "")


class MisfitError(InputError):
    """No reading fits. `cause` says what is wrong with the nearest."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(
            f"The tensors of {path} do not fit the model: {cause}. Build the model as it was "
            "when they were saved."
        )
        self.cause = cause


def load_weights(model: nn.Module, path: Path) -> None:
    """A refused checkpoint leaves the model as it was."""
    if not isinstance(model, nn.Module):
        raise InputError(
            f"A checkpoint needs a torch module, and the model is a {type(model).__name__}. "
            "Load the weights where you build it."
        )
    load_state_dicts(model, state_dicts(read_torch_file(path), path), path)


def load_state_dicts(
    model: nn.Module, found: Mapping[tuple[Any, ...], dict[str, Any]], path: Path
) -> None:
    own = _Tensors(model)
    readings = [reading for place in found for reading in _readings(own, place, found[place])]
    fitting = [reading for reading in readings if not reading.faults]
    if not fitting:
        nearest = min(readings, key=lambda reading: (-len(reading.values), len(reading.faults)))
        state = {name.removeprefix("module."): item for name, item in found[nearest.place].items()}
        surely_meant = len(found) == 1 or nearest.place in USUAL_PLACES
        if not (surely_meant and _converts(model, state)):
            more = f"; and {len(nearest.faults) - 3} more" if len(nearest.faults) > 3 else ""
            raise MisfitError(path, "; ".join(nearest.faults[:3]) + more)
        check_sound(state, path)
        model.load_state_dict(state)
        return

    usual = next((place for place in USUAL_PLACES if any(r.place == place for r in fitting)), None)
    chosen, *others = [reading for reading in fitting if usual in (None, reading.place)]
    check_sound({k: v for k, v in chosen.values.items() if not own.may_be_infinite(k, v)}, path)
    for other in others:
        if not _equal(chosen.values, other.values):
            raise InputError(
                f"{path} holds several sets of weights that fit the model: {chosen} and {other}. "
                f"Load the one that you mean, and save it alone: {SAVE_WEIGHTS}."
            )
    own.load(chosen.values)


def check_sound(state: Mapping[str, Any], path: Path) -> None:
    for name, tensor in state.items():
        if not isinstance(tensor, Tensor) or tensor.is_quantized or tensor.layout != torch.strided:
            continue
        if not torch.isfinite(tensor).all():
            raise InputError(f"{path}: {name} holds NaN or infinity. Use an earlier checkpoint.")
        if name.endswith("running_var") and (tensor < 0).any():
            raise InputError(f"{path}: {name} holds a negative variance. Use another checkpoint.")


class _Tensors:
    """What a model has, and what it can do without."""

    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self.state = model.state_dict(keep_vars=True)
        # torch lists no buffer that is still None, nor says which are left out of the state dict.
        self.buffers = {
            f"{path}.{name}".removeprefix("."): buffer
            for path, module in model.named_modules(remove_duplicate=False)
            for name, buffer in module._buffers.items()
        }

    def is_passing(self, name: str) -> bool:
        """Whether this is a neuron's state, which a fresh model rightly has at rest."""
        return name in self.buffers and bool(_NEURON_STATE.fullmatch(name.rpartition(".")[2]))

    def is_placeholder(self, name: str) -> bool:
        """Whether this is a buffer that gets its shape from the first input."""
        if name not in self.buffers:
            return False
        buffer = self.buffers[name]
        return buffer is None or (not is_lazy(buffer) and buffer.numel() == 0)

    def is_at_rest(self, name: str) -> bool:
        buffer = self.buffers.get(name)
        return self.is_placeholder(name) or (buffer is not None and not buffer.any())

    def fits(self, name: str, saved: Any) -> bool:
        if name not in self.state:
            return False
        own = self.state[name]
        if not isinstance(own, Tensor) or is_lazy(own):
            return True
        return isinstance(saved, Tensor) and saved.shape == own.shape

    def may_be_infinite(self, name: str, saved: Any) -> bool:
        """Masks and bounds are buffers, or are infinite in the fresh model too."""
        if not isinstance(saved, Tensor) or not saved.is_floating_point() or saved.is_sparse:
            return False
        if saved.isnan().any() or name.endswith(("running_mean", "running_var")):
            return False
        if name in self.buffers:
            return True
        return not is_lazy(self.state[name]) and bool(self.state[name].isinf().any())

    def load(self, values: dict[str, Any]) -> None:
        device = next((tensor.device for _, tensor in self.model.named_parameters()), None)
        for name, saved in values.items():
            if self.is_placeholder(name):
                path, _, last = name.rpartition(".")
                setattr(self.model.get_submodule(path), last, saved.to(device, copy=True))
        state = self.model.state_dict()  # It carries the modules' versions, which loading reads.
        state.update({name: value for name, value in values.items() if name in state})
        self.model.load_state_dict(state)


def _readings(own: _Tensors, place: tuple[Any, ...], saved: dict[str, Any]) -> Iterator[Reading]:
    own_names, saved_names = unwrapped({*own.state, *own.buffers}), unwrapped(saved)
    required = [name for name in own_names if not own.is_passing(own_names[name])]
    own_prefixes = _prefixes(required[:1])
    for own_prefix in (p for p in own_prefixes if all(name.startswith(p) for name in required)):
        wanted = under(own_prefix, own_names)
        # Only a prefix under which some tensor gets a name of the model can fit.
        for prefix in _prefixes(saved_names):
            offered = under(prefix, saved_names)
            if prefix and not offered.keys() & wanted.keys():
                continue
            renamed = {wanted[short]: saved[offered[short]] for short in offered if short in wanted}
            values, faults = _compared(own, renamed)
            used = {offered[short] for short in offered.keys() & {*wanted, _AVERAGING_COUNTER}}
            faults += [
                f"the model has no {name}"
                for short, name in saved_names.items()
                if name not in used and (short.startswith(prefix) or not _TRAINERS_OWN.search(name))
            ]
            yield Reading(place, prefix, values, faults)


def _compared(own: _Tensors, renamed: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The values to load, and why they would not do."""
    values, faults = {}, []
    for name, saved in renamed.items():
        if own.fits(name, saved):
            values[name] = saved
        elif own.is_passing(name) and own.is_at_rest(name):
            continue  # The membranes of the last batch before saving.
        elif own.is_placeholder(name):
            values[name] = saved
        elif name not in own.state:
            faults.append(f"the model does not store {name}")
        else:
            shapes = list(saved.shape), list(own.state[name].shape)
            faults.append(f"{name} has the shape {shapes[0]}, and the model's has {shapes[1]}")
    for name in own.state:
        resting = own.is_passing(name) and own.is_at_rest(name)
        if name not in renamed and not resting and not name.endswith("num_batches_tracked"):
            faults.append(f"it lacks {name}")
    return values, faults


def unwrapped(names: Iterable[str]) -> dict[str, str]:
    """Each name by its form without wrappers, unless that would make two names alike."""
    ordered = sorted(names)
    short = {_WRAPPERS.sub("", name): name for name in ordered}
    return short if len(short) == len(ordered) else {name: name for name in ordered}


def _prefixes(names: Iterable[str]) -> list[str]:
    ends = {name[: dot.end()] for name in names for dot in re.finditer(r"\.", name)}
    return ["", *sorted(ends)]


def under(prefix: str, named: Mapping[str, Any]) -> dict[str, Any]:
    """The entries whose names start with `prefix`, without it."""
    return {name.removeprefix(prefix): named[name] for name in named if name.startswith(prefix)}


def _converts(model: nn.Module, state: dict[str, Any]) -> bool:
    """Some modules rename or reshape older tensors as they load them. Try that on a copy."""
    try:
        copy.deepcopy(model).load_state_dict(state)
    except Exception:  # Whatever the model's own hooks raise, the tensors do not fit.
        return False
    return True


def _equal(first: dict[str, Any], second: dict[str, Any]) -> bool:
    try:
        torch.testing.assert_close(first, second, rtol=0, atol=0)
    except (AssertionError, TypeError):
        return False
    return True
