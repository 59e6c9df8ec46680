"""The attributes that calls of the model change, and those that only training sets."""

import dis
import inspect
import re
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ssc_geometry.graph.trace import Trace, record
from ssc_geometry.models.adapter import Adapter, ModelError
from ssc_geometry.models.authors import Author, author_of_class
from ssc_geometry.models.state import Absent, Rest, Slot, Snapshot, arrays_in, fresh, slots
from ssc_geometry.subjects.check.runs import trial

_OF_TRAINING = re.compile(r"training|rand.*|bernoulli_?|dropout.*|binomial")


class Change(NamedTuple):
    slot: Slot
    before: Any
    recurs: bool  # Whether a second call like the first changes it again.

    @property
    def is_blank(self) -> bool:
        """Whether no earlier call can have left it so. A counter that has begun is not blank."""
        return _is_blank(self.before) and not (
            self.recurs and type(self.before) is int and self.before
        )


def changes_of_calls(
    adapter: Adapter, batches: list[np.ndarray], prepare: Rest | None = None
) -> list[Change]:
    """Raises ModelError if the model does not run on the first of the batches."""
    changes: dict[str, Change] = {}
    for number, batch in enumerate(batches):
        with trial(adapter):
            if prepare:
                prepare.apply(adapter.device)
            snapshot = Snapshot(adapter.holders)
            try:
                adapter.output(adapter.tensor(batch))
            except ModelError:
                if number == 0:
                    raise
            learned = rewritten_weights(snapshot)
            changed = [slot for slot in snapshot.changed() if slot.path not in learned]
            again = _changed_again(adapter, batch) if changed else set()
            snapshot.restore()
            for slot in changed:
                changes.setdefault(slot.path, Change(slot, fresh(slot.get()), slot.path in again))
    return list(changes.values())


def _changed_again(adapter: Adapter, batch: np.ndarray) -> set[str]:
    snapshot = Snapshot(adapter.holders)
    with suppress(ModelError):
        adapter.output(adapter.tensor(batch))
    return {slot.path for slot in snapshot.changed()} - rewritten_weights(snapshot)


def rewritten_weights(snapshot: Snapshot) -> set[str]:
    """Many models clamp or mask their weights in place at every call. That makes them no state."""
    return {
        slot.path
        for slot in snapshot.rewritten()
        if isinstance(slot.get(), nn.Parameter) or not _is_blank(slot.get())
    }


def _is_blank(value: Any) -> bool:
    """None, a number, an empty list, or tensors that hold one value throughout."""
    for array in arrays_in(value):
        values = torch.as_tensor(array).to_dense().flatten()
        if values.any() and (len(values) == 1 or (values != values[0]).any()):
            return False
    return True


def leftovers(adapter: Adapter, probe: np.ndarray) -> set[str]:
    """The tensors that code for training has set, and without which the model is another."""
    suspects = [
        slot
        for path, holder in adapter.holders.items()
        for slot in slots(path, holder)
        if slot.store != "_parameters" and slot.path not in adapter.state_paths
        if arrays_in(slot.get()) and _is_set_for_training(slot)
    ]
    return {slot.path for slot in suspects if _is_left_over(adapter, slot, probe)}


def _is_set_for_training(slot: Slot) -> bool:
    """By a method that asks for the mode, or that draws at random and is not the constructor's."""
    kinds = [k for k in type(slot.holder).__mro__ if author_of_class(k) is not Author.PLUMBING]
    methods = [f for kind in kinds for f in vars(kind).values() if inspect.isfunction(f)]
    codes = [inspect.unwrap(method).__code__ for method in methods]
    building = {name for code in codes if code.co_name == "__init__" for name in code.co_names}
    for code in codes:
        signs = set(filter(_OF_TRAINING.fullmatch, code.co_names))
        is_for_training = "training" in signs or (signs and code.co_name not in building)
        if code.co_name != "__init__" and is_for_training and slot.name in code.co_names:
            stores = (s.argval for s in dis.get_instructions(code) if s.opname == "STORE_ATTR")
            if slot.name in stores or _looks_like_dropout(slot.get()):
                return True
    return False


def _looks_like_dropout(value: Any) -> bool:
    """Its values are 0 and 1 / (1 − p)."""
    levels = [torch.as_tensor(array).to_dense().unique().tolist() for array in arrays_in(value)]
    return any(len(each) == 2 and each[0] == 0 and each[1] > 1 for each in levels)


def _is_left_over(adapter: Adapter, slot: Slot, probe: np.ndarray) -> bool:
    def run_with(value: Any) -> tuple[Trace | None, Any]:
        with trial(adapter), suppress(ModelError):
            slot.put(value)
            return record(adapter.output, adapter.tensor(probe[None])), slot.get()
        return None, Absent

    given, shifted = slot.get(), fresh(slot.get())
    for array in arrays_in(shifted):
        array[...] = array == 0
    (plain, kept), (changed, _) = run_with(given), run_with(shifted)
    if not (plain and changed) or plain.digest == changed.digest or kept is not given:
        return False  # Evaluation does not read it, or the reset clears it.
    cleared, rebuilt = run_with(None)
    if cleared is None:
        return _looks_like_dropout(given)
    # A cache comes back as it was.
    return not (isinstance(rebuilt, Tensor) and isinstance(given, Tensor) and rebuilt.equal(given))
