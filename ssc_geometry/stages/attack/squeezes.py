"""Borrow the attack within a budget: ask it for a witness of fewer moves in all than the best one.

It places every event at once, so that none is in another's way. That matters most with `saturate`.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import count

import numpy as np

from ssc_geometry.perturbations.budgets import Total
from ssc_geometry.stages.attack.trial import Trial
from ssc_geometry.stages.budgets.goal import Goal
from ssc_geometry.stages.budgets.hunt import Evaluators, Found, Hunt
from ssc_geometry.stages.budgets.search import try_until_spent
from ssc_geometry.stages.effort import Effort, EffortSpent

_FIRST_EFFORT, _MOST_EFFORT = 4_000, 16_000
_FIRST_CUT, _LEAST_CUT = 0.4, 0.03  # Shares of the best witness's length.


def squeezes(trial: Trial) -> Iterator[None]:
    """For adjacent moves only. After a failure it asks for less, and tries harder."""
    saturate, counts = trial.neighborhood.saturate, trial.clean.counts.astype(np.int64)
    evaluators = Evaluators(trial.engine, trial.engine, trial.model_gradients)
    goal, cut, allowed = Goal(trial.label), _FIRST_CUT, _FIRST_EFFORT
    for attempt in count():
        limit = max(1, round(trial.limit * (1 - cut * bool(trial.witnesses))))
        budget = Total(limit, saturate, saturate)
        effort = Effort(min(allowed, trial.effort.evaluations - trial.effort.spent))
        hunt = Hunt(evaluators, counts, goal, budget, effort, trial.rng, lambda _: True)
        try:
            with suppress(EffortSpent):
                try_until_spent(hunt, first_attempt=attempt if cut < _FIRST_CUT else 0)
            cut, allowed = max(cut / 2, _LEAST_CUT), min(2 * allowed, _MOST_EFFORT)
        except Found as found:
            trial.offer(adjacent_moves(counts, found.counts, saturate))
        trial.least_margin = min(trial.least_margin, hunt.least_gap)
        trial.effort.spend(effort.spent)
        yield


def adjacent_moves(before: np.ndarray, after: np.ndarray, saturate: bool) -> np.ndarray:
    """The shortest path from one to the other. With `saturate`, no count lands on another."""
    width = before.shape[1]

    def cells(counts: np.ndarray) -> np.ndarray:
        features, bins = np.nonzero(counts.T)
        return (bins * width + features).repeat(counts[bins, features])

    places, ends, rounds = cells(before), cells(after), []
    while len(moving := np.flatnonzero(places != ends)):
        steps = places[moving] + np.sign(ends - places)[moving] * width
        free = ~np.isin(steps, places) if saturate else slice(None)
        rounds.append(np.stack([places[moving][free], steps[free]], axis=1))
        places[moving[free]] = steps[free]
    return np.concatenate(rounds) if rounds else np.empty((0, 2), np.int64)
