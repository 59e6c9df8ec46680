"""Gradient proposals: plans of few moves and of many, among which exact evaluations choose.

A gradient sees membranes come nearer to their thresholds, so it leads across plateaus on which no
single move changes a score. Without one, random slopes take its place.
"""

from collections.abc import Iterator
from itertools import count

import numpy as np
from scipy.ndimage import gaussian_filter1d

from ssc_geometry.graph.gradients import SOFTNESS
from ssc_geometry.perturbations.neighborhoods import NOWHERE
from ssc_geometry.stages.attack import paths
from ssc_geometry.stages.attack.descent import Leads
from ssc_geometry.stages.attack.trial import Position, Trial, lowest
from ssc_geometry.stages.model_gradients import random_slope

_LONGEST_RUN = 24
_MOST_EVENTS = 2**14
_MOMENTUM = 0.9
_PATIENCE = 6
_PLANS_NEAR_THE_TOP = 10
_BLURS = (4, 1.5)  # In bins.
_SOFTNESSES = (SOFTNESS, 4 * SOFTNESS, SOFTNESS / 3)


class Plans:
    """For any number of moves, those that lower a linear function most.

    A count may make the same shift in time several times over, and so pass a rise on its way.
    """

    def __init__(self, trial: Trial, position: Position, gradient: np.ndarray) -> None:
        moves, features = position.moves, trial.features
        gains = paths.gains(gradient, moves)
        if len(moves) > 2 * _MOST_EVENTS:
            moves = moves[np.sort(np.argpartition(gains, _MOST_EVENTS)[:_MOST_EVENTS])]
        origins, self._strides = moves[:, 0], moves[:, 1] - moves[:, 0]
        repeats = (self._strides % features == 0) & (moves != NOWHERE).all(1) & trial.moves_freely
        longest = min(_LONGEST_RUN, max(1, trial.limit)) if repeats.any() else 1
        ends = origins[:, None] + self._strides[:, None] * np.arange(1, longest + 1)
        possible = repeats[:, None] & (ends >= 0) & (ends < gradient.size)
        values = gradient.reshape(-1)
        runs = np.where(possible, values.take(ends, mode="clip") - values[origins, None], np.inf)
        runs[:, 0] = paths.gains(gradient, moves)
        rates = (runs / np.arange(1, longest + 1, dtype=np.float32)).min(1)

        # The best first; of the moves that take from one cell, or fill one up, only the best.
        order = np.argsort(rates, kind="stable")[: np.count_nonzero(rates < 0)]
        for cells in moves.T[: 1 + trial.neighborhood.saturate]:
            firsts = np.unique(cells[order], return_index=True)[1]
            order = order[np.union1d(firsts, np.flatnonzero(cells[order] == NOWHERE))]
        self._origins, self._strides = origins[order], self._strides[order]
        self._runs, self._rates = runs[order], rates[order]
        held = np.where(self._origins == NOWHERE, 1, position.counts.reshape(-1)[self._origins])
        self._held = held if trial.moves_freely else np.ones_like(held)

    def up_to(self, most: int) -> list[np.ndarray]:
        """Plans of growing size, more of them near the top. The last has `most` moves, or all."""
        low, high = 1, min(most, len(self._rates))
        while low < high:  # The fewest cells whose plan fills the room.
            middle = (low + high) // 2
            low, high = (low, middle) if len(self._plan(middle)) >= most else (middle + 1, high)
        shares = np.concatenate([0.5 ** np.arange(1, 14), np.linspace(0.55, 1, 8)])
        sizes = np.unique(np.ceil(shares * high).astype(int))
        return [self._plan(cells)[:most] for cells in sizes if cells]

    def _plan(self, cells: int) -> np.ndarray:
        """The counts of the best cells go on for as long as that pays as well as the last does."""
        price = -self._rates[cells - 1] * np.float32(0.999)
        priced = self._runs[:cells] + price * np.arange(self._runs.shape[1], dtype=np.float32)
        movers = np.arange(cells).repeat(self._held[:cells])
        lengths = 1 + priced.argmin(1)[movers]
        rows = movers.repeat(lengths)
        made_before = np.arange(len(rows)) - (np.cumsum(lengths) - lengths).repeat(lengths)
        origins = self._origins[rows] + made_before * self._strides[rows]
        return np.stack([origins, origins + self._strides[rows]], axis=1)


def leaps(trial: Trial, leads: Leads) -> Iterator[None]:
    """Later attempts aim at other rivals, with other surrogates."""
    ranked = np.argsort(-trial.clean.probe.clean_scores, kind="stable")
    rivals = ranked[ranked != trial.label].tolist()
    for attempt in count():
        rival = rivals[attempt // 2 % len(rivals)] if attempt % 2 == 0 and attempt else None
        yield from _leap(trial, leads, rival, _SOFTNESSES[attempt % len(_SOFTNESSES)])


def _leap(trial: Trial, leads: Leads, rival: int | None, softness: float) -> Iterator[None]:
    position, mean = trial.clean, np.zeros(trial.clean.counts.shape, np.float32)
    stalled, least, blur = 0, np.inf, 0
    while stalled < _PATIENCE:
        gradient = trial.gradient(position, rival, softness)
        if gradient is None or not gradient.any():
            mean = random_slope(mean.shape, trial.rng)
        else:
            mean = _MOMENTUM * mean + gradient / np.abs(gradient).mean()
            leads.gradient = mean
        limit = trial.limit
        if not _try_blurred(trial, mean, _BLURS[blur]):
            blur = (blur + 1) % len(_BLURS)
        reached = _best_plan(trial, position, mean)
        yield
        if reached is None:
            return
        position, stalled = reached, stalled + 1
        if reached.height < least or trial.limit < limit:
            stalled, least = 0, reached.height


def _try_blurred(trial: Trial, gradient: np.ndarray, bins: float) -> bool:
    """Whether the plans of a gradient that is blurred in time hold a shorter witness.

    Neurons that integrate for long follow a gradient's trend, and not its ripples. Others do follow
    the ripples, so a leap never goes on from such a plan.
    """
    limit = trial.limit
    blurred = gaussian_filter1d(gradient, bins, axis=0, mode="nearest")
    plans = Plans(trial, trial.clean, blurred).up_to(limit)
    trial.evaluate(trial.clean, plans[-_PLANS_NEAR_THE_TOP:][::-2])
    return trial.limit < limit


def _best_plan(trial: Trial, position: Position, gradient: np.ndarray) -> Position | None:
    """Go on from the position, or plan afresh from the clean input with all that is known now."""
    options: list[tuple[Position, np.ndarray, float]] = []
    for start in dict.fromkeys([position, trial.clean]):
        if (room := trial.limit - len(start.path)) > 0:
            plans = Plans(trial, start, gradient).up_to(room)
            if trial.witnesses and start is trial.clean:
                plans = plans[-_PLANS_NEAR_THE_TOP:]
            heights = trial.evaluate(start, plans)
            options += [(start, *option) for option in zip(plans, heights, strict=True)]
    options = options[::-1]  # On a plateau, the longest plan comes nearest to its edge.
    heights = np.array(
        [h if len(a.path) + len(b) <= trial.limit else np.inf for a, b, h in options]
    )
    reached = (trial.step(*options[row][:2]) for row in lowest(heights, _PATIENCE))
    return next(filter(None, reached), None)
