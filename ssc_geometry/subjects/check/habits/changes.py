"""The attributes that a call of the model changes, which are its state."""

from typing import Any

import numpy as np
import torch
from torch import nn

from ssc_geometry.models.adapter import Adapter, ModelError
from ssc_geometry.models.state import Rest, Slot, Snapshot, arrays_in, fresh
from ssc_geometry.subjects.check.habits.trials import output_of, trial

Changes = dict[str, tuple[Slot, Any, bool]]  # A slot, its value before, and whether it has tensors.


def changes_of_a_call(adapter: Adapter, probe: np.ndarray, prepare: Rest | None = None) -> Changes:
    """Other shapes are tried too, since an attribute may note the shape of the last input."""
    changes: Changes = {}
    for number, batch in enumerate([probe[None], np.stack([probe[1:], probe[1:]])]):
        with trial(adapter):
            if prepare:
                prepare.apply(adapter.device)
            snapshot = Snapshot(adapter.holders)
            try:
                output_of(adapter, batch)
            except ModelError:
                if number == 0:
                    raise
            learned = rewritten_weights(snapshot)
            changed = (slot for slot in snapshot.changed() if slot.path not in learned)
            after = [(slot, bool(arrays_in(slot.get()))) for slot in changed]
            snapshot.restore(everything=True)
            for slot, has_tensors in after:
                before = fresh(slot.get())
                changes.setdefault(
                    slot.path, (slot, before, has_tensors or bool(arrays_in(before)))
                )
    return changes


def rewritten_weights(snapshot: Snapshot) -> set[str]:
    """Many models clamp or mask their weights in place at every call. That makes them no state."""
    return {
        slot.path
        for slot in snapshot.rewritten()
        if isinstance(slot.get(), nn.Parameter) or not is_blank(slot.get())
    }


def is_blank(value: Any) -> bool:
    """None, a number, an empty list, or tensors that hold one value throughout."""
    for array in arrays_in(value):
        values = torch.as_tensor(array).to_dense().flatten()
        if values.any() and (len(values) == 1 or (values != values[0]).any()):
            return False
    return True
