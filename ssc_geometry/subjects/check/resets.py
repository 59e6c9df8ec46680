"""Find a model's own methods that return it to rest, and do nothing else."""

import inspect
import re
from collections.abc import Callable, Set
from contextlib import suppress
from typing import Any

import numpy as np
from torch import nn

from ssc_geometry.models.adapter import Adapter, ModelError
from ssc_geometry.models.state import Rest, Snapshot, Structure, library_of
from ssc_geometry.subjects.check.changes import changes_of_calls, rewritten_weights
from ssc_geometry.subjects.check.runs import trial

# A list, since trying a method runs it, and a `clear_checkpoints` could not be undone.
_RESET = re.compile(
    r"(reset|clear|init|zero)(_?(state|mem|hidden|neuron|potential|net)\w*)?"
    r"|reset_?(mask|dropout|time|step|trace|spike|volt)\w*"
)

Methods = tuple[Callable[[], Any], ...]


def reset_methods(
    adapter: Adapter, probe: np.ndarray, leftovers: Set[str] = frozenset()
) -> Methods:
    """The layers' own methods that are named like a reset, and touch only state or leftovers."""
    named = [
        method
        for holder in adapter.holders.values()
        if not library_of(holder)
        for name in filter(_RESET.fullmatch, dir(type(holder)))
        if inspect.ismethod(method := getattr(holder, name))
    ]
    if not named:
        return ()
    with trial(adapter):
        snapshot = Snapshot(adapter.holders)
        with suppress(ModelError):
            adapter.output(adapter.tensor(probe[None]))  # At rest, a reset would change nothing.
        weights = rewritten_weights(snapshot)
        touched = [(method, _touched_by(method, adapter)) for method in named]
    touched = [(method, paths) for method, paths in touched if paths and not paths & weights]
    if not touched:
        return ()
    try:
        changes = changes_of_calls(
            adapter, [probe[None]], Rest(methods=tuple(m for m, _ in touched))
        )
    except Exception:  # A method may need state to work on, as zeros_like(self.v) does.
        return ()
    state = {change.slot.path for change in changes if not _is_trained(change.slot.get())}
    return tuple(method for method, paths in touched if paths <= state | set(leftovers))


def orders(methods: Methods) -> list[Methods]:
    """The methods with each kind of them last in turn, where it has the last word."""
    kinds = dict.fromkeys(method.__qualname__ for method in methods)
    return [tuple(sorted(methods, key=lambda m: m.__qualname__ == kind)) for kind in kinds]


def _is_trained(value: Any) -> bool:
    return isinstance(value, nn.Parameter) and value.requires_grad


def _touched_by(method: Callable[[], Any], adapter: Adapter) -> set[str]:
    """The attributes that it changes. None at all if it builds the model, as an `init` may."""
    with trial(adapter):
        snapshot, structure = Snapshot(adapter.holders), Structure(adapter.holders)
        try:
            method()
            return {slot.path for slot in snapshot.changed()} if structure.is_unchanged() else set()
        except Exception:  # It may want arguments.
            return set()
        finally:
            structure.restore()
