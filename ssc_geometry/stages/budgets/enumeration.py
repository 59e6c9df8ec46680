"""Every input that a budget allows, if they are few."""

from collections import defaultdict

import numpy as np

from ssc_geometry.perturbations.budgets import Budget
from ssc_geometry.perturbations.neighborhoods import NOWHERE
from ssc_geometry.stages.budgets.hunt import Variants

_MOST_CELLS = 2**23  # Of the steps from one level of one feature.

Bundle = tuple[int, ...]


def every_input(
    budget: Budget, counts: np.ndarray, most: float
) -> tuple[Variants, list[Bundle]] | None:
    """Each but the clean one, as a bundle of variants, the cheapest first. None if over `most`."""
    features: list[int] = []
    columns = [counts[:, :0]]
    by_charge: dict[int, list[Bundle]] = defaultdict(list, {0: [()]})
    for feature in range(counts.shape[1]):
        found = _columns(budget, counts[:, [feature]], most)
        if found is None:
            return None
        charges = budget.charges(counts[:, [feature] * found.shape[1]], found).tolist()
        so_far = {spent: len(bundles) for spent, bundles in by_charge.items()}
        for variant, charge in enumerate(charges, len(features)):
            for spent, number in so_far.items():
                if spent + charge <= budget.limit:
                    by_charge[spent + charge] += [(*b, variant) for b in by_charge[spent][:number]]
            if sum(map(len, by_charge.values())) > most + 1:
                return None
        features += [feature] * len(charges)
        columns.append(found)
    bundles = [bundle for spent in sorted(by_charge) for bundle in by_charge[spent] if bundle]
    return Variants(np.array(features, np.int64), np.concatenate(columns, axis=1)), bundles


def _columns(budget: Budget, clean: np.ndarray, most: float) -> np.ndarray | None:
    """[T,n]: all else that one feature's counts [T,1] may become.

    Each can be reached by steps through allowed counts, none of which uses up the whole limit.
    """
    bins = len(clean)
    if not (clean.any() or budget.adds_counts):
        return clean[:, :0]
    seen, level = {clean.tobytes(): clean[:, 0]}, clean
    while level.shape[1]:
        if np.count_nonzero(level) * bins**2 + level.size * bins > _MOST_CELLS or len(seen) > most:
            return None
        stepped = budget.stepped(*_every_step(level, budget.adds_counts))
        charges = budget.charges(clean.repeat(stepped.shape[1], axis=1), stepped)
        further = []
        for row in np.flatnonzero(charges <= budget.limit).tolist():
            if (key := stepped[:, row].tobytes()) not in seen:
                seen[key] = stepped[:, row].copy()
                further += [row] * int(charges[row] < budget.limit)
        level = stepped[:, further]
    return np.stack(list(seen.values()), axis=1)[:, 1:]


def _every_step(level: np.ndarray, adds: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The arguments of `Budget.stepped`."""
    origins, owners = np.nonzero(level)
    if adds:
        ends, anywhere = np.indices(level.shape).reshape(2, -1)
        origins = np.concatenate([origins, np.full_like(ends, NOWHERE)])
        return level[:, [*owners, *anywhere]], origins, np.concatenate([owners * 0, ends])
    ends = np.tile(np.arange(len(level)), len(origins))
    return level[:, owners.repeat(len(level))], origins.repeat(len(level)), ends
