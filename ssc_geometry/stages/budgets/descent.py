"""Descent: spend the whole budget on the mean of the gradients so far, and take a gradient there.

One gradient overrates the events that it moves. The next is taken where they have moved, so the
mean keeps what still helps, and replaces the rest. Without gradients, random slopes stand in.
"""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from ssc_geometry.stages.budgets.hunt import Hunt, Point
from ssc_geometry.stages.model_gradients import random_slope

_MOMENTUM = 0.93
_TEMPERATURE = 0.3  # Of the soft maximum, as a share of the clean scores' standard deviation.
_PATIENCE = 8
_RANDOM_STARTS = 12
_CROWDING = 0.5
_BLUR, _BINS_TO_BLUR = 2.0, 30  # In bins. An input of few bins has no ripples to smooth.


def descend(
    hunt: Hunt, rival: int | None, softness: float, at_random: bool
) -> tuple[Point, np.ndarray]:
    """Until it stalls. Returns the point nearest to the goal, and the slope that led there."""
    point = best = hunt.clean
    mean = best_slope = np.zeros(point.counts.shape, np.float32)
    temperature = _TEMPERATURE * float(point.probe.clean_scores.std()) or 1
    stalled = 0
    if at_random:  # Every descent from the clean input would begin alike.
        slopes = (random_slope(mean.shape, hunt.rng) for _ in range(_RANDOM_STARTS))
        starts = (hunt.visit(hunt.budget.project(point.counts, x), point) for x in slopes)
        point = min(starts, key=lambda start: start.gap)
    while stalled < _PATIENCE:
        mixture = hunt.goal.mixture(point.probe.clean_scores, rival, temperature)
        gradient = hunt.gradient(point, mixture, softness)
        if gradient is None:
            mean = random_slope(mean.shape, hunt.rng)
        else:
            mean = _MOMENTUM * mean + gradient / np.abs(gradient).mean()
        point = min((hunt.visit(x, point) for x in _plans(hunt, mean)), key=lambda x: x.gap)
        stalled += 1
        if point.gap < best.gap or best is hunt.clean:
            best, best_slope, stalled = point, mean, 0
    return best, best_slope


def _plans(hunt: Hunt, slope: np.ndarray) -> list[np.ndarray]:
    """A neuron can be filled up, and may follow a slope's trend and not its ripples.

    A gradient shows neither, so the engine chooses among plans with and without those cautions.
    """
    budget, counts = hunt.budget, hunt.clean.counts
    plans = [budget.project(counts, slope)]
    if not budget.saturate:
        plans.append(budget.project(counts, slope, _CROWDING))
    if len(slope) >= _BINS_TO_BLUR:
        blurred = gaussian_filter1d(slope, _BLUR, axis=0, mode="nearest")
        plans.append(budget.project(counts, blurred, _CROWDING))
    return list({plan.tobytes(): plan for plan in plans}.values())
