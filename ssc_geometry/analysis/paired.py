"""Two models on the same sources (§4.7), and the outcomes of the count-readout replicas."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ssc_geometry.analysis import statistics
from ssc_geometry.analysis.census import numbers

RATES = ("changed", "adverse")
_REPETITIONS = 20_000
_SEED = 20_260_929
_COLUMNS = ["source_index", "label", "clean_correct", "candidates", *RATES]


@dataclass(frozen=True)
class Comparison:
    sources: pd.DataFrame  # A row for each source; the models' columns end in _a and _b.
    models: pd.DataFrame  # A row for each measure; the columns are a and b.
    cohorts: pd.DataFrame  # By cohort and rate: the mean of B minus A, with its intervals.


def from_census(sources: pd.DataFrame) -> pd.DataFrame:
    names = {"unique_candidates": "candidates", "class_changed_unique": "changed"}
    return sources.rename(columns=names | {"adverse_unique": "adverse"})[_COLUMNS]


def from_replica(replicas: pd.DataFrame, name: str) -> pd.DataFrame:
    return replicas[replicas["replica"] == name].rename(columns={"T3": "changed"})[_COLUMNS]


def compare(a: pd.DataFrame, b: pd.DataFrame) -> Comparison:
    """Each table is one model's, from `from_census` or `from_replica`."""
    rows = a.merge(b, on=["source_index", "label"], suffixes=("_a", "_b"))
    rows = rows.sort_values(["label", "source_index"], ignore_index=True)
    for rate in RATES:
        rate_a, rate_b = (rows[f"{rate}_{m}"] / rows[f"candidates_{m}"] for m in "ab")
        rows[f"{rate}_difference"] = rate_b - rate_a
    models = pd.DataFrame({"a": totals(a), "b": totals(b)}).rename_axis("measure")
    return Comparison(rows, models, _cohorts(rows.dropna(subset="changed_difference")))


def totals(model: pd.DataFrame) -> dict[str, int]:
    correct = model["clean_correct"]
    return {
        **{name: int(model[name].sum()) for name in ("candidates", *RATES, "clean_correct")},
        "vulnerable": int((model["adverse"] > 0).sum()),
        "robust": int((correct & (model["changed"] == 0)).sum()),
    }


def _cohorts(rows: pd.DataFrame) -> pd.DataFrame:
    a, b = rows["clean_correct_a"], rows["clean_correct_b"]
    cohorts = {
        "panel": rows,
        "both_correct": rows[a & b],
        "only_b_correct": rows[~a & b],
        "only_a_correct": rows[a & ~b],
        "both_wrong": rows[~a & ~b],
    }
    rng, results = np.random.default_rng(_SEED), []  # One stream runs through all the cohorts.
    for name, cohort in cohorts.items():
        differences = np.stack([numbers(cohort, f"{rate}_difference") for rate in RATES])
        replicates = _within_labels(differences, cohort["label"].to_numpy(), rng)
        for rate, difference, means in zip(RATES, differences, replicates, strict=True):
            low, high = statistics.central_interval(means)
            plain = statistics.bootstrap_interval(difference, _SEED + 1, _REPETITIONS)
            by_signs = statistics.paired_interval(difference, statistics.typical_size(difference))
            results.append(
                {
                    "cohort": name,
                    "rate": rate,
                    "sources": len(cohort),
                    "labels": cohort["label"].nunique(),
                    **{f"count_{m}": int(cohort[f"{rate}_{m}"].sum()) for m in "ab"},
                    "mean": statistics.mean(difference),
                    "low": low,
                    "high": high,
                    "unstratified_low": plain[0],
                    "unstratified_high": plain[1],
                    "paired_low": by_signs[0],
                    "paired_high": by_signs[1],
                }
            )
    return pd.DataFrame(results).set_index(["cohort", "rate"])


def _within_labels(values: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Bootstrap means of each row of `values`. The same picks serve every row."""
    if not len(labels):
        return np.empty((len(values), 0))
    sums = np.zeros((len(values), _REPETITIONS))
    for members in statistics.strata(labels):
        picks = statistics.draws(rng, len(members), len(members), _REPETITIONS)
        sums += np.hstack([values[:, members[block]].sum(axis=2) for block in picks])
    return sums / len(labels)


def drivers(sources: pd.DataFrame) -> pd.DataFrame:
    """The sources whose class-change rates differ, largest first, with their part of the mean."""
    rows = sources.dropna(subset="changed_difference")
    rows = rows.assign(contribution=rows["changed_difference"] / len(rows))
    return rows[rows["contribution"] != 0].sort_values(
        "contribution", key=abs, ascending=False, kind="stable", ignore_index=True
    )


def readout_partition(replicas: pd.DataFrame, given: dict[str, float]) -> pd.DataFrame:
    """Table 9, a column a replica. `given` totals stand in for rows that an archive lacks."""
    columns = {}
    for name, rows in replicas.groupby("replica"):
        counts = {kind: numbers(rows, kind).sum() for kind in ("T0", "T1", "T2", "T3")}
        final = numbers(rows, "T1_final_layer")
        from_rows = {
            "T1_final_layer": final.sum(),
            "T1_earlier_only": counts["T1"] - final.sum(),
            "T1_final_layer_sources": np.nan if np.isnan(final.sum()) else (final > 0).sum(),
            "null_replays": numbers(rows, "null_replays").sum(),
        }
        recorded = {key: given.get(f"replica.{name}.{key}", v) for key, v in from_rows.items()}
        columns[name] = counts | recorded | totals(from_replica(replicas, str(name)))
    return pd.DataFrame(columns).rename_axis("measure")
