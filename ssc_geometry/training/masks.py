"""Dropout masks of a model's own making, which only its author's training loop would renew.

The check cannot see them, since it runs in evaluation mode. Here they are found by trial, so that
every call in training draws its own, and none stays in the model.
"""

import copy
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ssc_geometry.errors import InputError
from ssc_geometry.models.authors import package_of
from ssc_geometry.models.draws import seeded
from ssc_geometry.models.state import Absent, Slot, Snapshot, arrays_in, holders, slots
from ssc_geometry.training.learner import Inputs, Learner

_SEEDS = 6  # A small mask may come out the same twice.
# Their own tensors are statistics, time constants and membranes, or masks that their reset clears.
_LIBRARIES = ("torch", "spikingjelly", "snntorch", "norse", "sinabs", "rockpool", "ssc_geometry")
_REMEDY = "Give the option reset a method that draws it anew, or draw it in forward."


@dataclass(frozen=True)
class _Undrawn:
    """An attribute as it is before a mask is drawn."""

    attribute: Slot
    value: Any

    def __call__(self) -> None:
        self.attribute.put(copy.deepcopy(self.value))


def renew_masks(learner: Learner, inputs: Inputs) -> None:
    """Have the learner clear the model's masks around every call in training, or refuse."""
    untouched = Snapshot(holders([learner.module]))
    try:
        trials = _Trials(learner, inputs[0])
        trials.clear_what_earlier_training_left()
        learner.mask_clearings = list(trials.drawn_by_training())
        _demand_no_fixed_mask(learner, inputs)
    finally:
        untouched.restore()
    learner.clear_masks()


class _Trials:
    """Each starts from the model as it is after a call in evaluation mode."""

    def __init__(self, learner: Learner, counts: Any) -> None:
        self.learner, self.counts = learner, counts
        self.objects = holders([learner.module])
        self._evaluate()
        before = Snapshot(self.objects)
        self._evaluate()
        self.state = _paths(before)  # What evaluation writes too is not training's own.
        self.start = Snapshot(self.objects)

    def clear_what_earlier_training_left(self) -> None:
        for path, attribute in _attributes(self.objects).items():
            package = package_of(type(attribute.holder))
            if path in self.state or package in _LIBRARIES or not _arrays(attribute):
                continue
            for clearing in _ways_to_clear(attribute):
                is_mask = self._is_drawn_once_after(clearing)
                self.start.restore()
                if is_mask:
                    clearing()
                    self.start = Snapshot(self.objects)
                    break

    def drawn_by_training(self) -> list[_Undrawn]:
        with seeded(0), self.learner.training():
            self.learner.scores([self.counts])
            first = _paths(self.start) - self.state
            between = Snapshot(self.objects)
            self.learner.scores([self.counts])
            again = _paths(between)
            written = {path: a for path, a in _attributes(self.objects).items() if path in first}
            renewed = [a for path, a in written.items() if path in again and _holds_mask(a)]
        once = {path: attribute for path, attribute in written.items() if path not in again}
        masks = {path: a for path, a in once.items() if self._is_random(a, self.start.restore)}

        self.start.restore()
        # Beside a mask there may be a flag which says that it is drawn.
        owners = {id(mask.holder) for mask in masks.values()}
        clearings = [_as_it_is(a) for a in once.values() if id(a.holder) in owners]
        # These the model renews itself, but the last would stay in it.
        leftovers = [_as_it_is(attribute) for attribute in renewed if not _arrays(attribute)]
        for path, mask in masks.items():
            if not self._is_random(mask, *clearings):
                raise InputError(
                    f"In training mode the model draws the mask {path}, and does not draw it "
                    f"again when it is cleared. {_REMEDY}"
                )
        self.start.restore()
        return clearings + leftovers

    def _is_drawn_once_after(self, clearing: _Undrawn) -> bool:
        """By training alone. What evaluation draws too is the network's wiring."""
        attribute = clearing.attribute
        clearing()
        try:
            self._evaluate()
        except InputError:  # The model cannot do without it.
            return False
        if _arrays(attribute) or not self._is_random(attribute, clearing):
            return False
        with seeded(0), self.learner.training():
            self.learner.scores([self.counts])
            drawn = _arrays(attribute)
            self.learner.scores([self.counts])
            return not _differ(drawn, _arrays(attribute))

    def _is_random(self, attribute: Slot, *preparations: Callable[[], None]) -> bool:
        """Whether training fills it by the seed alone. A calibration depends on the input."""

        def drawn(seed: int, counts: Any) -> list[Tensor]:
            for prepare in preparations:
                prepare()
            with seeded(seed), self.learner.training():
                self.learner.scores([counts])
                return _arrays(attribute)

        try:
            first = drawn(0, self.counts)
            if not first or _differ(first, drawn(0, self.counts + 1)):
                return False
            return any(_differ(first, drawn(seed, self.counts)) for seed in range(1, _SEEDS))
        except InputError:
            return False

    def _evaluate(self) -> None:
        with seeded(0), self.learner.evaluating():
            self.learner.scores([self.counts])
        self.learner.adapter.rest()


def _demand_no_fixed_mask(learner: Learner, inputs: Inputs) -> None:
    """One that outlives a call and that only training reads, wherever it is kept."""

    def read(mode: Callable[[], Any]) -> dict[int, Tensor]:
        with seeded(0), mode(), _ArraysRead() as watch:
            learner.scores(inputs[:1])
        return watch.by_address

    def scores() -> Tensor:
        with seeded(0), learner.training():
            return learner.scores(inputs).detach()

    first, second, in_evaluation = map(
        read, (learner.training, learner.training, learner.evaluating)
    )
    lasting = [first[at] for at in first if at in second and at not in in_evaluation]
    for mask in filter(_is_mask, lasting):
        with_mask, values = scores(), mask.clone()
        drops_neurons = False
        with suppress(InputError, RuntimeError):  # It was no mask, but indices or a view.
            mask.fill_(1)
            try:
                drops_neurons = not torch.equal(scores(), with_mask)
            finally:
                mask.copy_(values)
        if drops_neurons:
            raise InputError(
                f"In training mode the model applies {_name(mask, learner)}, which nothing renews, "
                f"so the same neurons would be dropped from every batch. {_REMEDY}"
            )


class _ArraysRead(TorchFunctionMode):
    """It keeps them alive, so that no address is used twice."""

    def __init__(self) -> None:
        super().__init__()
        self.by_address: dict[int, Tensor] = {}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        for tensor in _tensors([args, kwargs]):
            if not tensor.requires_grad:
                self.by_address.setdefault(tensor.data_ptr(), tensor)
        return func(*args, **kwargs or {})


def _name(mask: Tensor, learner: Learner) -> str:
    for path, attribute in _attributes(holders([learner.module])).items():
        if any(t.data_ptr() == mask.data_ptr() for t in _tensors(attribute.get())):
            return f"the mask {path}"
    return f"a mask of the shape {list(mask.shape)} from a global or a class's variable"


def _attributes(objects: dict[str, Any]) -> dict[str, Slot]:
    return {
        slot.path: slot
        for path, holder in objects.items()
        for slot in slots(path, holder)
        if slot.store in (None, "_buffers")
        and not any(isinstance(array, nn.Parameter) for array in arrays_in(slot.get()))
    }


def _arrays(attribute: Slot) -> list[Tensor]:
    return [tensor.detach().clone() for tensor in _tensors(attribute.get())]


def _tensors(value: Any) -> Iterator[Tensor]:
    """The dense tensors and the NumPy arrays in a value, as tensors that share their memory."""
    for array in arrays_in(value):
        with suppress(TypeError, ValueError):  # An array of text or objects, or a reversed one.
            tensor = array if isinstance(array, Tensor) else torch.from_numpy(array)
            if tensor.layout == torch.strided and not tensor.is_quantized:
                yield tensor


def _ways_to_clear(attribute: Slot) -> list[_Undrawn]:
    value = attribute.get()
    empty: list[Any] = [None]
    if isinstance(value, dict):
        empty += [{}, dict.fromkeys(value)]
    if isinstance(value, list):
        empty += [[], [None] * len(value)]
    return [_Undrawn(attribute, blank) for blank in [*empty, Absent]]


def _paths(snapshot: Snapshot) -> set[str]:
    return {slot.path for slot in snapshot.changed()}


def _as_it_is(attribute: Slot) -> _Undrawn:
    return _Undrawn(attribute, copy.deepcopy(attribute.get()))


def _holds_mask(attribute: Slot) -> bool:
    return any(map(_is_mask, _arrays(attribute)))


def _is_mask(tensor: Tensor) -> bool:
    """Zeros, and one other value."""
    kept = tensor[tensor != 0]
    return 0 < len(kept) < tensor.numel() and bool((kept == kept[0]).all())


def _differ(first: list[Tensor], second: list[Tensor]) -> bool:
    return len(first) != len(second) or not all(map(torch.equal, first, second))
