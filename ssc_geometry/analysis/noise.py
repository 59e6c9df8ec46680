"""Accuracy under jitter and other noise, and whether one-move vulnerability predicts it."""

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


def accuracy_by(rows: pd.DataFrame, level: str) -> pd.DataFrame:
    """For each value of that column: the accuracy, with 95 % intervals over sources and draws."""
    levels = []
    for value, own in rows.assign(right=rows["prediction"] == rows["label"]).groupby(level):
        right = own.pivot(index="source_index", columns="draw", values="right").to_numpy(float)
        # A share of right draws varies no more than a hit or miss, so this interval is cautious.
        over_sources = binomial_interval(right.mean(1).sum(), len(right))
        levels.append((value, right.mean(), *over_sources, *_resampled(right.mean(0))))
    names = [level, "accuracy", "low", "high", "draws_low", "draws_high"]
    return pd.DataFrame(levels, columns=names)


def jitter_accuracy(rows: pd.DataFrame) -> pd.DataFrame:
    """With the share of the events that have left their bins."""
    totals = rows.groupby("jitter_ms")[["events_moved", "events"]].sum()
    moved = totals["events_moved"] / totals["events"].clip(lower=1)
    return accuracy_by(rows, "jitter_ms").assign(moved=moved.to_numpy())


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
