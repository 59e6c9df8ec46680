"""Exchanges: try small changes exactly, then trade the least useful for the best new ones."""

from dataclasses import replace

import numpy as np

from ssc_geometry.perturbations.neighborhoods import NOWHERE
from ssc_geometry.stages.budgets.hunt import Hunt, Point, Variants

_EACH_KIND, _BUNDLES = 64, 128  # Trials in a round.
_LARGER = 3  # New changes come from a plan for a budget of so many times the size.
_PATIENCE = 2
_GOOD_GAIN = 0.03  # As a share of the gap that is left.


def exchange(hunt: Hunt, point: Point, slope: np.ndarray) -> Point:
    """For as long as that brings the goal notably nearer."""
    stalled = 0
    while stalled < _PATIENCE:
        reached = _round(hunt, point, slope)
        stalled = 0 if point.gap - reached.gap > _GOOD_GAIN * abs(point.gap) else stalled + 1
        point = reached
    return point


def _round(hunt: Hunt, point: Point, slope: np.ndarray) -> Point:
    budget, clean = hunt.budget, hunt.clean.counts
    variants, charged = _variants(hunt, point.counts, slope), budget.charges(clean, point.counts)
    if not len(variants.features):
        return point
    costs = budget.charges(clean[:, variants.features], variants.columns)
    costs -= charged[variants.features]
    room, base = budget.limit - charged.sum(), hunt.for_trials(point)
    singles = [(variant,) for variant in range(len(costs))]
    gaps = hunt.trials(base, variants, singles, costs <= room)
    bundles = _bundles(variants.features, gaps - point.gap, costs, room, hunt.rng)
    gaps = np.where(costs <= room, gaps, np.inf)
    if bundles:
        gaps = np.concatenate([hunt.trials(base, variants, bundles), gaps])
    if gaps.min() > point.gap:  # An equal gap is taken, to wander across a plateau.
        return point
    return hunt.visit(variants.applied(point.counts, [*bundles, *singles][gaps.argmin()]), point)


def _variants(hunt: Hunt, counts: np.ndarray, slope: np.ndarray) -> Variants:
    """Features as they are in the clean input, in a larger plan, and after a random step."""
    budget, clean, rng = hunt.budget, hunt.clean.counts, hunt.rng
    shaken = slope + np.abs(slope) * rng.standard_normal(slope.shape, np.float32) / 2
    larger = replace(budget, limit=budget.limit * (1 if budget.kind == "radius" else _LARGER))
    features, columns = [], []
    for donor in (clean, larger.project(clean, shaken, crowding=1)):
        differing = rng.permutation(np.flatnonzero((donor != counts).any(0)))[:_EACH_KIND]
        features.append(differing)
        columns.append(donor[:, differing])
    stepping, origins, ends = _random_steps(counts, budget.adds_counts, rng)
    features.append(stepping)
    columns.append(budget.stepped(counts[:, stepping], origins, ends))
    found = Variants(np.concatenate(features), np.concatenate(columns, axis=1))
    useful = (found.columns != counts[:, found.features]).any(0)
    useful &= budget.charges(clean[:, found.features], found.columns) <= budget.limit
    return Variants(found.features[useful], found.columns[:, useful])


def _random_steps(
    counts: np.ndarray, adds: bool, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Their features, and the bins from which and to which they go. Most go a short way."""
    occupied = np.flatnonzero(counts)
    cells = rng.choice(occupied if len(occupied) else counts.size, _EACH_KIND)
    origins, features = np.divmod(cells, counts.shape[1])
    distances = (len(counts) ** rng.random(_EACH_KIND) ** 2).astype(int)
    ends = np.clip(origins + distances * rng.choice([-1, 1], _EACH_KIND), 0, len(counts) - 1)
    if adds:
        origins[::2] = NOWHERE
        ends[::2], features[::2] = rng.integers(counts.shape, size=(_EACH_KIND // 2, 2)).T
    return features, origins, ends


def _bundles(
    features: np.ndarray,
    changes: np.ndarray,
    costs: np.ndarray,
    room: int,
    rng: np.random.Generator,
) -> list[tuple[int, ...]]:
    """Some of the variants that help most for their cost, with enough refunds to pay for them."""
    rates = changes / np.maximum(np.abs(costs), 0.5)
    by_rate = np.argsort(rates, kind="stable")
    helping, refunding = by_rate[changes[by_rate] <= 0], by_rate[costs[by_rate] < 0]
    if not len(helping):
        return []
    bundles = set()
    for size in np.geomspace(1, len(helping), _BUNDLES).round().astype(int):
        members = np.concatenate([_favoured(helping, rng)[:size], _favoured(refunding, rng)])
        places = np.sort(np.unique(features[members], return_index=True)[1])
        paid_for = (np.cumsum(costs[members[places]]) <= room) & (places >= size - 1)
        if paid_for.any():
            bundles.add(tuple(sorted(members[places[: paid_for.argmax() + 1]].tolist())))
    return sorted(bundles, key=lambda bundle: (-len(bundle), bundle))


def _favoured(ranked: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Shuffled, so that the first tend to stay in front."""
    return ranked[np.argsort(np.arange(1, len(ranked) + 1) * rng.uniform(0.2, 1, len(ranked)))]
