"""The attack within one budget: every input if they are few, else descents and exchanges."""

from dataclasses import dataclass
from itertools import count

import numpy as np

from ssc_geometry.graph.gradients import SOFTNESS
from ssc_geometry.stages.budgets.descent import descend
from ssc_geometry.stages.budgets.enumeration import every_input
from ssc_geometry.stages.budgets.exchanges import exchange
from ssc_geometry.stages.budgets.hunt import Found, Hunt
from ssc_geometry.stages.effort import EffortSpent

_SOFTNESSES = (1.5 * SOFTNESS, SOFTNESS, 3 * SOFTNESS)
_TRIALS_A_CALL = 1024


@dataclass(frozen=True)
class Outcome:
    witness: np.ndarray | None = None
    tried_all: bool = False  # Every allowed input was evaluated, and none was a witness.


def search(hunt: Hunt) -> Outcome:
    try:
        if not _try_every_input(hunt):
            try_until_spent(hunt)
        return Outcome(tried_all=True)
    except Found as found:
        return Outcome(found.counts)
    except EffortSpent:
        return Outcome()


def _try_every_input(hunt: Hunt) -> bool:
    """False if they are too many."""
    if (every := every_input(hunt.budget, hunt.clean.counts, hunt.effort.evaluations)) is None:
        return False
    (variants, bundles), clean = every, hunt.for_trials(hunt.clean)
    for first in range(0, len(bundles), _TRIALS_A_CALL):
        hunt.trials(clean, variants, bundles[first : first + _TRIALS_A_CALL])
    return True


def try_until_spent(hunt: Hunt, first_attempt: int = 0) -> None:
    """The first descent follows whichever rivals are nearest. Later ones aim at each in turn."""
    aims = [None, *hunt.goal.rivals(hunt.clean.probe.clean_scores)]
    best, best_slope = hunt.clean, None
    for attempt in count(first_attempt):
        softness = _SOFTNESSES[attempt % len(_SOFTNESSES)]
        point, slope = descend(hunt, aims[attempt % len(aims)], softness, attempt % 3 == 2)
        point = exchange(hunt, point, slope)
        if best_slope is None or point.gap < best.gap:
            best, best_slope = point, slope
        else:
            best = exchange(hunt, best, best_slope)
