"""Accuracy under jitter, and whether one-move vulnerability predicts it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ssc_geometry.analysis.statistics import (
    FEWEST_SOURCES,
    NO_INTERVAL,
    REPETITIONS,
    Interval,
    binomial_interval,
    bootstrap_interval,
    centered_ranks,
    central_interval,
    draws,
)

_SEED = 15


def jitter_accuracy(rows: pd.DataFrame) -> pd.DataFrame:
    """For each jitter: the accuracy, with 95 % intervals over sources and over draws."""
    levels = []
    for jitter_ms, level in rows.assign(right=rows["prediction"] == rows["label"]).groupby(
        "jitter_ms"
    ):
        right = level.pivot(index="source_index", columns="draw", values="right").to_numpy(float)
        # A share of right draws varies no more than a hit or miss, so this interval is cautious.
        low, high = binomial_interval(right.mean(1).sum(), len(right))
        draws_low, draws_high = _resampled(right.mean(0))
        moved = level["events_moved"].sum() / max(1, level["events"].sum())
        levels.append((jitter_ms, right.mean(), low, high, draws_low, draws_high, moved))
    names = ["jitter_ms", "accuracy", "low", "high", "draws_low", "draws_high", "moved"]
    return pd.DataFrame(levels, columns=names)


def _resampled(values: np.ndarray) -> Interval:
    return bootstrap_interval(values, _SEED) if len(values) >= FEWEST_SOURCES else NO_INTERVAL


@dataclass(frozen=True)
class Prediction:
    """Whether one-move vulnerability predicts failure under jitter, among the correct sources.

    `auc` is the chance that a vulnerable source fails in more draws than another source does, with
    equal rates counted as half. `p` is one-sided, from permutations of who is vulnerable.
    """

    vulnerable: int
    others: int
    vulnerable_failures: float
    other_failures: float
    auc: float
    low: float
    high: float
    p: float


def failure_rates(rows: pd.DataFrame) -> pd.DataFrame:
    """[source, jitter above 0]: the share of draws with a wrong class."""
    rows = rows[rows["jitter_ms"] > 0].assign(wrong=lambda x: x["prediction"] != x["label"])
    return rows.pivot_table("wrong", "source_index", "jitter_ms")


def prediction(failures: np.ndarray, vulnerable: np.ndarray) -> Prediction | None:
    """None unless there are sources of both kinds."""
    hit, spared = failures[vulnerable], failures[~vulnerable]
    if not (len(hit) and len(spared)):
        return None
    rng, ranks = np.random.default_rng(_SEED), centered_ranks(failures)
    observed = ranks[vulnerable].sum()
    as_high = sum(rng.permutation(ranks)[: len(hit)].sum() >= observed for _ in range(REPETITIONS))
    low, high = NO_INTERVAL
    if min(len(hit), len(spared)) >= FEWEST_SOURCES:
        picks = (np.concatenate(list(draws(rng, len(x), len(x), 1000))) for x in (hit, spared))
        resampled = [_auc(hit[a], spared[b]) for a, b in zip(*picks, strict=True)]
        low, high = central_interval(np.array(resampled))
    p = (int(as_high) + 1) / (REPETITIONS + 1)
    return Prediction(
        len(hit), len(spared), hit.mean(), spared.mean(), _auc(hit, spared), low, high, p
    )


def _auc(higher: np.ndarray, lower: np.ndarray) -> float:
    ordered = np.sort(lower)
    below = np.searchsorted(ordered, higher) + np.searchsorted(ordered, higher, "right")
    return float(below.mean() / (2 * len(lower)))
