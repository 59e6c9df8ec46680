"""Resampling over sources (§3.11). Each draws its random numbers in the paper's order."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import factorial, nan

import numpy as np
from scipy.special import betainc, betaincinv  # scipy.stats would add seconds to every start.

REPETITIONS = 10_000
# With fewer sources even a unanimous sign has a two-sided p above 0.05, and a bootstrap interval is
# little more than their range. Reports show neither.
FEWEST_SOURCES = 6
_FEWEST_ORDERS = 20
_BLOCK = 1 << 20
_QUANTILES = (np.arange(2000) + 0.5) / 2000
_HALVINGS = 40

Interval = tuple[float, float]
NO_INTERVAL: Interval = (nan, nan)


@dataclass(frozen=True)
class Contrast:
    """The mean of one difference over sources, its 95 % interval, and a sign-flip p."""

    sources: int
    mean: float
    low: float
    high: float
    p: float


@dataclass(frozen=True)
class Association:
    """Spearman's ρ with a one-sided p. It is `testable` if the labels allow a p of 0.05."""

    rho: float
    p: float
    testable: bool


def ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else nan


def mean(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else nan


def percentiles(values: np.ndarray, *points: float) -> list[float]:
    if not len(values):
        return [nan] * len(points)
    return np.percentile(np.asarray(values, np.float64), points).tolist()


def central_interval(replicates: np.ndarray) -> Interval:
    low, high = percentiles(replicates, 2.5, 97.5)
    return low, high


def draws(
    rng: np.random.Generator, bound: int | np.ndarray, width: int, repetitions: int = REPETITIONS
) -> Iterator[np.ndarray]:
    """One `integers` draw of [repetitions, width], in blocks of rows that bound the memory."""
    rows = max(1, _BLOCK // width)
    for start in range(0, repetitions, rows):
        yield rng.integers(0, bound, (min(rows, repetitions - start), width))


def strata(labels: np.ndarray) -> list[np.ndarray]:
    """The positions of each label's members, by ascending label."""
    return [np.flatnonzero(labels == label) for label in np.unique(labels)]


def bootstrap_interval(values: np.ndarray, seed: int, repetitions: int = REPETITIONS) -> Interval:
    if not len(values):
        return NO_INTERVAL
    picks = draws(np.random.default_rng(seed), len(values), len(values), repetitions)
    return central_interval(np.concatenate([values[block].mean(axis=1) for block in picks]))


def stratified_interval(values: np.ndarray, labels: np.ndarray, seed: int) -> Interval:
    """The interval of the mean when each label's sources are resampled among themselves."""
    if not len(values):
        return NO_INTERVAL
    groups = strata(labels)
    sizes = np.array([len(group) for group in groups])
    ordered, starts = values[np.concatenate(groups)], np.repeat(sizes.cumsum() - sizes, sizes)
    picks = draws(np.random.default_rng(seed), np.repeat(sizes, sizes), len(values))
    return central_interval(np.concatenate([ordered[starts + b].mean(axis=1) for b in picks]))


def binomial_interval(hits: float, trials: int) -> Interval:
    """Clopper and Pearson's exact 95 % interval. `hits` may be a sum of shares."""
    if not trials:
        return NO_INTERVAL
    low = betaincinv(hits, trials - hits + 1, 0.025) if hits else 0
    high = betaincinv(hits + 1, trials - hits, 0.975) if hits < trials else 1
    return float(low), float(high)


def paired_interval(differences: np.ndarray, unit: float = 1) -> Interval:
    """The 95 % interval of the mean difference between paired outcomes, after Fay and Lumbard.

    It excludes 0 exactly when McNemar's exact test rejects. A difference of `unit` counts as one
    discordant pair, and a smaller one, as in a share of seeds or draws, as that part of a pair.
    """
    if not len(differences):
        return NO_INTERVAL
    gains, losses = (float(np.maximum(sign * differences, 0).sum()) / unit for sign in (1, -1))
    pairs = len(differences)
    return unit * _paired_bound(gains, losses, pairs), -unit * _paired_bound(losses, gains, pairs)


def _paired_bound(gains: float, losses: float, pairs: int) -> float:
    """The lower bound on θ(2β − 1): θ is the share of discordant pairs, β that of gains in them.

    Each has the beta distribution that gives its Clopper–Pearson bounds.
    """
    discordant = min(gains + losses, pairs)
    is_positive = gains > 0 and betainc(gains, losses + 1, 0.5) < 0.025  # McNemar's, one-sided.
    if is_positive:  # The bound is then least where few pairs are discordant.
        theta = betaincinv(discordant, pairs - discordant + 1, _QUANTILES)
    elif discordant < pairs:
        theta = betaincinv(discordant + 1, pairs - discordant, _QUANTILES)
    else:
        theta = np.ones(1)
    if not gains:
        return -binomial_interval(discordant, pairs)[1]
    low, high = (0.0, 1.0) if is_positive else (-1.0, 0.0)
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        below = betainc(gains, losses + 1, np.clip((1 + middle / theta) / 2, 0, 1)).mean()
        low, high = (middle, high) if below < 0.025 else (low, middle)
    return (low + high) / 2


def typical_size(differences: np.ndarray) -> float:
    """The `unit` at which discordant pairs have the mean and variance of these differences."""
    total = np.abs(differences).sum()
    return float(differences @ differences / total) if total else 1


def sign_flip(contrasts: np.ndarray, seed: int) -> Contrast:
    contrasts = np.asarray(contrasts, np.float64)
    contrasts = contrasts[np.isfinite(contrasts)]
    if not len(contrasts):
        return Contrast(0, nan, nan, nan, nan)
    observed = float(contrasts.mean())
    # Rows of equal signs tie with the observed mean only if both are summed in the same way.
    extreme = sum(
        int((np.abs(((2 * signs - 1) * contrasts).mean(axis=1)) >= abs(observed)).sum())
        for signs in draws(np.random.default_rng(seed), 2, len(contrasts))
    )
    low, high = bootstrap_interval(contrasts, seed + 1)
    return Contrast(len(contrasts), observed, low, high, (1 + extreme) / (REPETITIONS + 1))


def benjamini_hochberg(p: np.ndarray) -> np.ndarray:
    """The q values of one family. A test that could not be made (NaN) is no part of it."""
    q, tests = np.full(len(p), nan), np.isfinite(p).sum()
    descending = np.argsort(p)[:tests][::-1]
    q[descending] = np.minimum.accumulate(tests * p[descending] / np.arange(tests, 0, -1))
    return q


def centered_ranks(values: np.ndarray) -> np.ndarray:
    """Average ranks about their mean: multiples of a half, so their products sum exactly."""
    _, place, ties = np.unique(values, return_inverse=True, return_counts=True)
    ranks = (ties.cumsum() - (ties + len(values)) / 2)[place]
    return np.where(np.isnan(values), nan, ranks)


def rank_correlation(x: np.ndarray, y: np.ndarray) -> float:
    """Spearman's ρ of two `centered_ranks`; NaN for a constant or fewer than three values."""
    return ratio(x @ y, np.sqrt((x @ x) * (y @ y))) if len(x) >= 3 else nan


def negative_association(
    fixed: np.ndarray, permuted: np.ndarray, labels: np.ndarray, seed: int
) -> Association:
    """Whether `permuted` falls as `fixed` rises, by permutations within each label."""
    x, y = centered_ranks(fixed), centered_ranks(permuted)
    rho = rank_correlation(x, y)
    if np.isnan(rho):
        return Association(nan, nan, testable=False)
    groups = strata(labels)
    order = np.concatenate(groups)
    x, y = x[order], y[order]
    shuffled = y.copy()
    ends = np.cumsum([len(group) for group in groups])
    views = [view for view in np.split(shuffled, ends[:-1]) if len(view) > 1]
    rng, observed, count = np.random.default_rng(seed), x @ y, 0
    for _ in range(REPETITIONS):
        shuffled[:] = y
        for view in views:
            rng.shuffle(view)
        count += bool(x @ shuffled <= observed)
    orders = np.prod([float(factorial(min(len(view), 4))) for view in views[:_FEWEST_ORDERS]])
    return Association(rho, (count + 1) / (REPETITIONS + 1), bool(orders >= _FEWEST_ORDERS))
