"""Find the state that a call leaves in a model, and a way back to rest that leaves no trace."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from torch import Tensor, nn

from ssc_geometry.graph.facts import Differences, reads_state
from ssc_geometry.graph.trace import Trace, record
from ssc_geometry.models.adapter import Adapter, ModelError
from ssc_geometry.models.draws import seeded
from ssc_geometry.models.layouts import takes_steps
from ssc_geometry.models.outside import replaced_tensors
from ssc_geometry.models.state import Rest
from ssc_geometry.subjects.check.changes import Change, changes_of_calls, leftovers
from ssc_geometry.subjects.check.resets import Methods, orders, reset_methods
from ssc_geometry.subjects.check.runs import outputs_differ, scores_of, traced, trial, unlike
from ssc_geometry.subjects.check.verdict import Finding

STATE = "State between calls"
_GIVE_RESET = "Give `reset` a function that returns the model to rest."


class StateOutOfReach(Exception):
    """No run can be undone then, so no further one can be trusted."""

    def __init__(self, adapter: Adapter, probe: np.ndarray) -> None:
        names = replaced_tensors(lambda: scores_of(adapter, probe[None]))
        cause = f"Each call changes the variable {names[0]}. " if names else ""
        detail = (
            f"{cause}A call changes the next, though no attribute shows it: the model keeps state "
            "in a closure or a global variable, or has a random generator of its own."
        )
        self.finding = Finding(STATE, "failed", detail, _GIVE_RESET)
        # A model of single steps is meant to keep state, so only the option is missing.
        self.lacks_option = takes_steps(adapter.convention.layout)


def with_rest(adapter: Adapter, probe: np.ndarray) -> tuple[Adapter, list[Finding]]:
    """Raises ModelError if the model does not run. State left by an earlier use can cause that."""
    try:
        changes = changes_of_calls(adapter, [probe[None]])
    except ModelError:
        if methods := reset_methods(adapter, probe):
            return _by_methods(adapter, methods, probe)
        raise
    if _leaks(_putting_back(adapter, changes), probe):
        raise StateOutOfReach(adapter, probe)
    # An attribute may note the shape of the last batch.
    changes = changes_of_calls(adapter, [probe[None], np.stack([probe[1:], probe[1:]])])
    adapter = replace(adapter, state_paths=frozenset(change.slot.path for change in changes))
    blank = [change for change in changes if change.is_blank]
    leaks = len(blank) < len(changes) and _leaks(_putting_back(adapter, blank), probe)
    # What is not blank is not read then, but its shape may have to fit the rest.
    rested = _putting_back(adapter, [c for c in changes if c.is_blank or type(c.before) is Tensor])
    left = leftovers(rested, probe)
    if leaks or left or (changes and not adapter.convention.reset):
        methods = reset_methods(adapter, probe, left)
        # A constructor's zero may only hold the place of a start that the reset sets.
        if methods and (leaks or left or _rests_differ(rested, [(), *orders(methods)], probe)):
            return _by_methods(_putting_back(adapter, blank), methods, probe)
    if leaks:
        return rested, [_leak(changes)]
    return rested, [_leftover(left)] if left else []


def _putting_back(adapter: Adapter, changes: list[Change]) -> Adapter:
    """Weights that a first call clamps stay the model's own objects."""
    state = [c for c in changes if c.recurs or not isinstance(c.slot.get(), nn.Parameter)]
    libraries = tuple(sorted({library for _, library in adapter.neurons}))
    return adapter.called(rest=Rest(tuple((c.slot, c.before) for c in state), (), libraries))


def _with_methods(adapter: Adapter, methods: Methods) -> Adapter:
    return adapter.called(rest=replace(adapter.convention.rest, methods=methods))


def _by_methods(
    adapter: Adapter, methods: Methods, probe: np.ndarray
) -> tuple[Adapter, list[Finding]]:
    adapter = _with_methods(adapter, methods)
    changes = changes_of_calls(adapter, [probe[None]], prepare=adapter.convention.rest)
    adapter = replace(adapter, state_paths=frozenset(change.slot.path for change in changes))
    names = ", ".join(sorted({f"{method.__qualname__}()" for method in methods}))
    if _rests_differ(adapter, orders(methods), probe):
        detail = f"The model keeps state, and its methods {names} disagree on what rest is."
        advice = "Give `reset` the one that you call before each input."
        return adapter, [Finding(STATE, "failed", detail, advice)]
    if _leaks(adapter, probe):
        return adapter, [_leak(changes)]
    if left := leftovers(adapter, probe):
        return adapter, [_leftover(left)]
    detail = "The model keeps state, which is not at rest now."
    return adapter, [Finding(STATE, "handled", detail, f"The audit calls {names} before each run.")]


def _leaks(adapter: Adapter, probe: np.ndarray) -> bool:
    def call(counts: np.ndarray, earlier: Trace | None = None) -> Trace:
        with seeded(0):
            return record(adapter.output, adapter.tensor(counts[None]), earlier)

    with trial(adapter):
        first = call(probe)
        try:
            second = call(unlike(probe), first)
            if reads_state(second, first):
                return True
            if first.is_whole and second.digest == first.digest:
                return False
            # Counters and NumPy's arrays are in no trace, but what they hand to torch is.
            third, fourth = call(probe), call(probe)
        except ModelError:
            return True
    return outputs_differ(first, third) or Differences.between(third, fourth).reach_outputs()


def _rests_differ(adapter: Adapter, rests: list[Methods], probe: np.ndarray) -> bool:
    """Whether it matters which of these are called. A rest that does not fit is none."""
    seen = []
    for methods in rests if len(rests) > 1 else ():
        with suppress(ModelError):
            seen.append(traced(_with_methods(adapter, methods), probe[None]))
    shapes = [[value.shape for value in trace.values] for trace in seen]
    fitting = [trace for trace, shape in zip(seen, shapes, strict=True) if shape == shapes[0]]
    return any(outputs_differ(fitting[0], other) for other in fitting[1:])


def _leak(changes: list[Change]) -> Finding:
    kept = sorted(change.slot.path for change in changes if not change.is_blank)
    where = f" in {', '.join(kept[:4])}" if kept else ""
    detail = f"A call leaves state{where} that changes the next, and what rest is cannot be told."
    advice = "Give `reset` a function that returns all of it to rest, or pass a model just built."
    return Finding(STATE, "failed", detail, advice)


def _leftover(paths: set[str]) -> Finding:
    detail = (
        f"The model applies {', '.join(sorted(paths)[:4])}, which seems to be left from training, "
        "as a dropout mask is."
    )
    advice = (
        "Give `reset` the method that clears it, or pass a model just built. If it is meant to "
        "stay, make it a parameter that needs no gradient."
    )
    return Finding(STATE, "failed", detail, advice)
