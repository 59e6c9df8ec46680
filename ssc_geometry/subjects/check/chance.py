"""Tell a random initial state, which one draw can stand for, from noise, which none can.

An initial state takes as many numbers for a long input as for a short one, and the steps come
after it. Noise takes numbers at every step, or comes after the steps.
"""

from math import prod
from typing import NamedTuple

import numpy as np

from ssc_geometry.graph.facts import Differences
from ssc_geometry.graph.trace import Trace, record
from ssc_geometry.models.adapter import Adapter, ModelError
from ssc_geometry.models.draws import Draw, other_streams
from ssc_geometry.subjects.check.runs import outputs_differ, trial
from ssc_geometry.subjects.check.verdict import Finding


class _Run(NamedTuple):
    trace: Trace
    streams: int | None  # Where it left Python's and NumPy's, if it used them.

    @property
    def amount(self) -> tuple[int, int | None]:
        return sum(tensor.numel() for tensor in self.trace.drawn), self.streams


def with_draw(adapter: Adapter, probe: np.ndarray, seed: int) -> tuple[Adapter, list[Finding]]:
    run = _run(adapter, probe, seed)
    if run.amount == (0, None):
        return adapter, []
    other = _run(adapter, probe, seed + 1).trace
    chance = Differences.between(run.trace, other)
    if not (chance.reach_outputs() or outputs_differ(run.trace, other)):
        if run.trace.is_whole:  # Some libraries draw noise and multiply it by zero.
            return adapter, []
        detail = "There is noise inside the model, which did not reach the scores that were tried."
        advice = f"Each input is evaluated alone, after seeding with {seed}."
        return adapter.called(draw=Draw(seed)), [Finding("Noise", "handled", detail, advice)]
    if not _is_initial_state(adapter, probe, seed, run, chance):
        detail = "Identical inputs give scores that differ at random, and not by their start."
        advice = (
            "Switch off dropout, noise and sampling in evaluation mode. If only the initial "
            f"state is random, the layout is not {adapter.convention.layout}: pass the model's own."
        )
        return adapter, [Finding("Repeatability", "failed", detail, advice)]
    # What Python or NumPy draws cannot be given to every row.
    is_shared = run.streams is None and adapter.convention.least_batch == 1
    advice = (
        f"An input and its neighbors share one draw: that for one input alone after seeding "
        f"with {seed}. The option seed gives another."
    )
    finding = Finding("Random start", "handled", "The initial state is random.", advice)
    return adapter.called(draw=Draw(seed, tuple(run.trace.drawn) if is_shared else ())), [finding]


def _run(adapter: Adapter, counts: np.ndarray, seed: int) -> _Run:
    with trial(adapter, seed):
        start = other_streams()
        trace = record(adapter.forward, adapter.tensor(counts[None]))
        return _Run(trace, None if other_streams() == start else other_streams())


def _is_initial_state(
    adapter: Adapter, probe: np.ndarray, seed: int, run: _Run, chance: Differences
) -> bool:
    if not (entries := chance.entries()):
        return False
    after, steps = run.trace.values_written(entries[0]), len(probe)
    try:
        longer, again = (_run(adapter, np.tile(probe, (2, 1)), s) for s in (seed, seed + 1))
    except (
        ModelError
    ):  # The model takes one length only, so the draws' number and shapes must tell.
        shapes = [place.shape for at in entries for place in run.trace.operations[at].results]
        has_time = any(len(shape) > 2 and steps in shape for shape in shapes)
        return len(entries) < steps and not has_time and after >= steps * max(map(prod, shapes))
    first = min(Differences.between(longer.trace, again.trace).entries(), default=0)
    return longer.amount == run.amount and after < longer.trace.values_written(first)
