"""The ways to read a file's tensors as a model's, each with the reasons why it would not do.

A reading is one state dict of the file, and a way to rename its tensors to the model's. It fits if
it accounts for every tensor on both sides.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from ssc_geometry.models.torch_files import Saved

# DataParallel and torch.compile add these to the names, at any depth.
_WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod)\.")
# What a trainer such as Lightning keeps beside the network.
_TRAINERS_OWN = re.compile(r"loss|criterion|metric|(\b|_)acc(uracy)?(\b|_)")
# How people name an average of the weights, and what it keeps beside them.
_AVERAGE = re.compile(r"(?<![a-z])(ema|swa|avg)|EMA|Ema|(?i:averag|shadow|polyak)")
_AVERAGING_COUNTER = "n_averaged"
_AVERAGES_OWN = re.compile(r"n_averaged|initted|step|(num_)?updates|decay")
# The last part of the name of a buffer that holds a neuron's passing state.
_NEURON_STATE = re.compile(
    r"_?([vuis]|isyn|syn_exc|syn_inh|(\w+_)?(v?mem|membrane|potential|syn|spk|spikes?|state))_?\d*"
)


@dataclass(frozen=True)
class Reading:
    saved: Saved
    prefix: str
    values: dict[str, Any]  # By the model's names.
    misfits: list[str]  # What is wrong with the tensors that the model asks for.
    spare: list[str]  # The tensors of the state dict that nothing accounts for.
    wrapper: str = ""  # Such as `module.`, where only that sets it off from the others beside it.

    @property
    def key(self) -> str:
        """Its name for the option `checkpoint_key`."""
        return ".".join([*self.saved.place, self.prefix or self.wrapper]).strip(".") or "."

    @property
    def is_average(self) -> bool:
        return bool(_AVERAGE.search(self.key))

    @property
    def faults(self) -> list[str]:
        return self.misfits + [f"the model has no {name}" for name in self.spare]


class ModelTensors:
    """What a model has, and what it can do without."""

    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self.state = model.state_dict(keep_vars=True)
        self.parameters = [name for name, _ in model.named_parameters()]
        self.trained = [name for name, w in model.named_parameters() if w.requires_grad]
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


def readings_of(own: ModelTensors, found: Iterable[Saved]) -> list[Reading]:
    readings = []
    for saved in found:
        named = _with_names(own, saved) if saved.is_list else saved
        readings += _side_by_side(own, list(_by_prefix(own, named)))
    fitting = (reading for reading in readings if not reading.faults)
    plain = min(fitting, key=lambda reading: reading.is_average, default=None)
    return [_completed(own, reading, plain) for reading in readings] if plain else readings


def _with_names(own: ModelTensors, saved: Saved) -> Saved:
    """Some libraries keep an average as a list, in the order of the model's parameters."""
    if _AVERAGE.search(".".join(saved.place)):
        for names in (own.parameters, own.trained, list(own.state)):
            if len(names) == len(saved.state):
                return replace(saved, state=dict(zip(names, saved.state.values(), strict=True)))
    return saved


def _by_prefix(own: ModelTensors, saved: Saved) -> Iterator[Reading]:
    own_names, saved_names = unwrapped({*own.state, *own.buffers}), unwrapped(saved.state)
    required = [name for name in own_names if not own.is_passing(own_names[name])]
    own_prefixes = _prefixes(required[:1])
    for own_prefix in (p for p in own_prefixes if all(name.startswith(p) for name in required)):
        wanted = under(own_prefix, own_names)
        # Only a prefix under which some tensor gets a name of the model can fit.
        for prefix in _prefixes(saved_names):
            offered = under(prefix, saved_names)
            if prefix and not offered.keys() & wanted.keys():
                continue
            renamed = {wanted[x]: saved.state[offered[x]] for x in offered if x in wanted}
            used = {offered[short] for short in offered.keys() & {*wanted, _AVERAGING_COUNTER}}
            spare = [
                name
                for short, name in saved_names.items()
                if name not in used and (short.startswith(prefix) or not _TRAINERS_OWN.search(name))
            ]
            values, misfits = _compared(own, renamed)
            first = _WRAPPERS.match(min(used, default=""))
            wrapper = first[0] if first and spare and not (prefix or misfits) else ""
            yield Reading(saved, prefix, values, misfits, spare, wrapper)


def _side_by_side(own: ModelTensors, readings: list[Reading]) -> list[Reading]:
    """One state dict may hold several sets. Then the tensors of one are not spare in another."""
    sets = [r for r in readings if not r.misfits or _is_partial_average(own, r)]
    if not sets:
        return readings
    spare = set.intersection(*(set(reading.spare) for reading in sets))
    for reading in (reading for reading in sets if reading.is_average):
        # Not those of a layer, where `decay` would be a neuron's.
        stems = _prefixes([reading.prefix])
        spare -= {
            name
            for name in spare
            if any(_AVERAGES_OWN.fullmatch(name.removeprefix(stem)) for stem in stems)
        }
    return [replace(r, spare=[name for name in r.spare if name in spare]) for r in readings]


def _is_partial_average(own: ModelTensors, reading: Reading) -> bool:
    has_trained = bool(own.trained) and reading.values.keys() >= set(own.trained)
    return reading.is_average and has_trained and bool(reading.misfits)


def _completed(own: ModelTensors, reading: Reading, plain: Reading) -> Reading:
    """An average of only the trained weights is used with the buffers of the plain ones."""
    if not _is_partial_average(own, reading):
        return reading
    return replace(reading, values=plain.values | reading.values, misfits=[])


def _compared(own: ModelTensors, renamed: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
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
