"""How the searches for a witness share one effort."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from ssc_geometry.perturbations.neighborhoods import ADJACENT, is_built_in
from ssc_geometry.stages.attack.descent import Leads, descents
from ssc_geometry.stages.attack.leaps import leaps
from ssc_geometry.stages.attack.squeezes import squeezes
from ssc_geometry.stages.attack.trades import trades
from ssc_geometry.stages.attack.trial import Trial
from ssc_geometry.stages.effort import EffortSpent

_OPENING_SHARE = 0.25  # Of the effort, at most.
_OPENING_PATIENCE, _GOOD_GAIN = 3, 0.05
_MEMORY = 0.8  # What each turn leaves of a search's earlier costs and gains.
_LEAST_MERIT = 0.25  # A search that gains nothing keeps so much of its share.


def search(trial: Trial, leads: Leads, fewest: int = 1) -> None:
    """Search until the effort is spent, or a witness has `fewest` moves.

    After an opening, the turn goes to the search that has spent least for its share. A share grows
    with how much that search has lately gained for what it spent.
    """
    searches = [leaps(trial, leads), descents(trial, leads), trades(trial, leads)]
    opening = searches[0]
    if is_built_in(trial.neighborhood) and trial.neighborhood.name == ADJACENT.name:
        searches.append(squeezes(trial))
        opening = searches[-1] if trial.neighborhood.saturate else opening
    spent, costs, gains = np.zeros(len(searches)), np.ones(len(searches)), np.zeros(len(searches))
    with suppress(EffortSpent):
        _open(trial, opening, fewest)
        while trial.limit >= fewest:
            turn = int(spent.argmin())
            cost, gain = _take_turn(trial, searches[turn])
            costs[turn] = _MEMORY * costs[turn] + cost
            gains[turn] = _MEMORY * gains[turn] + gain
            yields = gains / costs + 1e-6
            merits = np.maximum(yields / yields.max(), _LEAST_MERIT)
            spent[turn] += cost / (_shares(trial)[turn] * merits[turn])


def _open(trial: Trial, searching: Iterator[None], fewest: int) -> None:
    """A first witness comes soonest from gradients, and trades need one."""
    effort, poor_turns = trial.effort, 0
    end = effort.spent + _OPENING_SHARE * (effort.evaluations - effort.spent)
    while trial.limit >= fewest and poor_turns < _OPENING_PATIENCE and effort.spent < end:
        _, gain = _take_turn(trial, searching)
        poor_turns = 0 if gain > _GOOD_GAIN else poor_turns + 1


def _take_turn(trial: Trial, searching: Iterator[None]) -> tuple[int, float]:
    """What it cost, and the logarithm of how many times shorter it made the witness."""
    spent, limit = trial.effort.spent, trial.limit
    trial.effort.spend(1)
    next(searching)
    return trial.effort.spent - spent, float(np.log((limit + 1) / (trial.limit + 1)))


def _shares(trial: Trial) -> np.ndarray:
    """Of leaps, descents, trades and squeezes. Only gradients can place thousands of moves."""
    if not trial.witnesses and trial.least_margin >= trial.clean.margin:
        return np.array([1, 0.2, 0.1, 0.5])  # On a plateau, single moves tell nothing.
    limit = max(1, trial.limit)
    squeezing = limit / (30 if trial.neighborhood.saturate else 300)
    return np.clip([limit / 300, 60 / limit, 300 / limit, squeezing], [0.15, 0.1, 0.2, 0.1], 1)
