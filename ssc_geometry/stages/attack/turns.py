"""How the three searches for a witness share one budget."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from ssc_geometry.stages.attack.descent import Leads, descents
from ssc_geometry.stages.attack.leaps import leaps
from ssc_geometry.stages.attack.trades import trades
from ssc_geometry.stages.attack.trial import BudgetSpent, Trial

_OPENING_SHARE = 0.25  # Of the budget, at most.
_OPENING_PATIENCE, _GOOD_GAIN = 3, 0.05
_MEMORY = 0.8  # What each turn leaves of a search's earlier costs and gains.
_LEAST_MERIT = 0.25  # A search that gains nothing keeps so much of its share.


def search(trial: Trial, leads: Leads, fewest: int = 1) -> None:
    """Search until the budget is spent, or a witness has `fewest` moves.

    After an opening, the turn goes to the search that has spent least for its share. A share grows
    with how much that search has lately gained for what it spent.
    """
    searches = [leaps(trial, leads), descents(trial, leads), trades(trial, leads)]
    spent, costs, gains = np.zeros(3), np.ones(3), np.zeros(3)
    with suppress(BudgetSpent):
        _open_by_leaps(trial, searches[0], fewest)
        while trial.limit >= fewest:
            turn = int(spent.argmin())
            cost, gain = _take_turn(trial, searches[turn])
            costs[turn] = _MEMORY * costs[turn] + cost
            gains[turn] = _MEMORY * gains[turn] + gain
            yields = gains / costs + 1e-6
            merits = np.maximum(yields / yields.max(), _LEAST_MERIT)
            spent[turn] += cost / (_shares(trial) * merits)[turn]


def _open_by_leaps(trial: Trial, leaping: Iterator[None], fewest: int) -> None:
    """A first witness comes soonest from gradients, and trades need one."""
    budget, poor_turns = trial.budget, 0
    end = budget.spent + _OPENING_SHARE * (budget.evaluations - budget.spent)
    while trial.limit >= fewest and poor_turns < _OPENING_PATIENCE and budget.spent < end:
        _, gain = _take_turn(trial, leaping)
        poor_turns = 0 if gain > _GOOD_GAIN else poor_turns + 1


def _take_turn(trial: Trial, searching: Iterator[None]) -> tuple[int, float]:
    """What it cost, and the logarithm of how many times shorter it made the witness."""
    spent, limit = trial.budget.spent, trial.limit
    trial.budget.spend(1)
    next(searching)
    return trial.budget.spent - spent, float(np.log((limit + 1) / (trial.limit + 1)))


def _shares(trial: Trial) -> np.ndarray:
    """Of leaps, descents and trades. Only gradients can place thousands of moves in time."""
    if not trial.witnesses and trial.least_margin >= trial.clean.margin:
        return np.array([1, 0.2, 0.1])  # On a plateau, single moves tell nothing.
    limit = max(1, trial.limit)
    return np.clip([limit / 300, 60 / limit, 300 / limit], [0.15, 0.1, 0.2], 1)
