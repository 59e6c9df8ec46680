"""How many vulnerable sources a search finds on a budget of queries (§3.7, Table 4)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import gammaln

from ssc_geometry.analysis.census import correct_sources, numbers
from ssc_geometry.analysis.statistics import ratio

CUTOFFS = (10, 25, 50)
_MIXTURE_CUTOFF = 25
_MIXTURE_WEIGHT = 5  # Half of the queries go to all, and half to a quarter of them.


@dataclass(frozen=True)
class Population:
    """The correct sources, by ascending index."""

    source_index: np.ndarray
    candidates: np.ndarray
    adverse: np.ndarray
    margin: np.ndarray
    horizon: np.ndarray

    @classmethod
    def of(cls, sources: pd.DataFrame) -> Self:
        rows = correct_sources(sources).sort_values("source_index")
        index, size, adverse = (
            rows[name].to_numpy(np.int64)
            for name in ("source_index", "unique_candidates", "adverse_unique")
        )
        margin, horizon = numbers(rows, "clean_margin"), numbers(rows, "horizon_steps")
        return cls(index, size, adverse, margin, horizon)

    def __len__(self) -> int:
        return len(self.source_index)

    def margin_ranks(self, per_horizon: bool = False) -> np.ndarray:
        """1 for the smallest margin. Ties go to the lower source index."""
        margin = self.margin / self.horizon if per_horizon else self.margin
        return np.argsort(np.argsort(margin, kind="stable")) + 1

    def lowest(self, percent: int, per_horizon: bool = False) -> np.ndarray:
        return self.margin_ranks(per_horizon) <= -(-len(self) * percent // 100)

    def policies(self) -> dict[str, np.ndarray]:
        """The weights of each way to share out the queries."""
        return {
            "uniform": np.ones(len(self), np.int64),
            **{f"focus{percent}": self.lowest(percent) for percent in CUTOFFS},
            "mixture": np.where(self.lowest(_MIXTURE_CUTOFF), _MIXTURE_WEIGHT, 1),
        }

    def chances(self, queries: np.ndarray) -> np.ndarray:
        """For each vulnerable source, the chance that its queries find it."""
        found = self.adverse > 0
        return detection_probability(self.candidates[found], self.adverse[found], queries[found])


def detection_probability(
    candidates: np.ndarray, adverse: np.ndarray, draws: np.ndarray
) -> np.ndarray:
    """Chance that `draws` distinct uniform moves include an adverse one (Eq. 8)."""
    draws = np.minimum(draws, candidates)

    def log_sequences(pool: np.ndarray) -> np.ndarray:
        return gammaln(pool + 1) - gammaln(pool - draws + 1)  # -inf if the pool is too small.

    return 1 - np.exp(log_sequences(candidates - adverse) - log_sequences(candidates))


def allocate(capacity: np.ndarray, weights: np.ndarray, budget: int) -> np.ndarray:
    """Share `budget` by weight, capped at each capacity, and round by largest remainder."""
    queries, is_open = capacity.copy(), capacity > 0
    while is_open.any():
        left = budget - capacity[~is_open].sum()
        active = np.where(is_open, weights if weights[is_open].any() else 1, 0).astype(np.int64)
        share, remainder = np.divmod(left * active, active.sum())
        full = is_open & (share >= capacity)
        if not full.any():
            share[np.argsort(-remainder, kind="stable")[: left - share.sum()]] += 1
            queries[is_open] = share[is_open]
            break
        is_open &= ~full
    return queries


def first_adverse_ranks(witnesses: pd.DataFrame) -> dict[str, pd.Series]:
    """For each gradient ranking, where it reaches each source's first adverse move."""
    groups = witnesses.groupby("policy", sort=False)
    return {str(policy): rows.set_index("source_index")["rank"] for policy, rows in groups}


def discovery(
    population: Population, ranks: dict[str, pd.Series], budgets: Sequence[int]
) -> pd.DataFrame:
    """Table 4: expected discoveries of each allocation, and actual ones of each ranking."""
    columns: dict[str, list[float]] = {}
    for name, weights in population.policies().items():
        allocations = (allocate(population.candidates, weights, budget) for budget in budgets)
        columns[name] = [population.chances(queries).sum() for queries in allocations]
    for name, first in ranks.items():
        columns[name] = [int((first * len(population) <= budget).sum()) for budget in budgets]
    return pd.DataFrame(columns, pd.Index(budgets, name="queries"))


def discovery_curve(population: Population, ranks: dict[str, pd.Series]) -> pd.DataFrame:
    """Discoveries against the queries really spent, from one a source to the whole census."""
    depths = np.unique(np.geomspace(1, population.candidates.max(), 60).round().astype(int))
    spent = [int(np.minimum(population.candidates, depth).sum()) for depth in depths]
    found = {name: [int((first <= k).sum()) for k in depths] for name, first in ranks.items()}
    return discovery(population, {}, spent).assign(**found)


def cutoff_sweep(population: Population, budgets: Sequence[int]) -> pd.DataFrame:
    """Hard focus on the lowest margins, raw and divided by the horizon, at each cutoff."""
    rows = []
    for ranking, per_horizon in [("raw_margin", False), ("margin_per_horizon", True)]:
        for percent in CUTOFFS:
            focus = population.lowest(percent, per_horizon)
            for budget in budgets:
                chances = population.chances(allocate(population.candidates, focus, budget))
                rows.append(
                    {
                        "ranking": ranking,
                        "percent": percent,
                        "queries": budget,
                        "selected": int(focus.sum()),
                        "vulnerable_selected": int((population.adverse[focus] > 0).sum()),
                        "expected": float(chances.sum()),
                        "probability_all": float(chances.prod()),
                    }
                )
    return pd.DataFrame(rows).set_index(["ranking", "percent", "queries"])


def full_discovery(population: Population, ranks: dict[str, pd.Series]) -> pd.DataFrame:
    """The shortest common prefix of each ranking that finds every source, and its cost."""
    rows = {}
    for name, first in ranks.items():
        queries = int(np.minimum(population.candidates, first.max()).sum())
        rows[name] = {
            "prefix": int(first.max()),
            "prefix_queries": queries,
            "prefix_share": ratio(queries, population.candidates.sum()),
            "shorter_neighborhoods": int((population.candidates < first.max()).sum()),
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("policy")
