"""Several models on the same sources, each with a study for every seed or checkpoint."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple
from functools import reduce

import numpy as np
import pandas as pd

from ssc_geometry.analysis import statistics
from ssc_geometry.analysis.budgets import budget_order
from ssc_geometry.analysis.findings import Findings
from ssc_geometry.analysis.robustness import Standing
from ssc_geometry.analysis.statistics import FEWEST_SOURCES, NO_INTERVAL, Interval
from ssc_geometry.perturbations.budgets import is_in_time
from ssc_geometry.perturbations.noise import Noise

MOVES = ("moves_lower", "moves_upper")
JITTER, BUDGET, NOISE = "jitter_ms_", "unbroken_", "noise_"  # Each begins the names of measures.
_SEED, _REPETITIONS = 20_261_226, 4_000

# By measure and model: an array [study, source]. Within a measure all have the same sources.
Measures = dict[str, dict[str, np.ndarray]]


def measures_of(models: Mapping[str, Sequence[Findings]], only_in_time: bool = False) -> Measures:
    """A model has a measure if all of its studies have it, on the sources that all of them have.

    `only_in_time` leaves out whatever is counted in bins, for models whose bins differ.
    """
    draws = {table: fewest_draws(models, table) for table in ("jitter", "noise")}
    by_model = {
        name: [_by_source(study, draws) for study in studies] for name, studies in models.items()
    }
    names = dict.fromkeys(key for studies in by_model.values() for key in studies[0])
    measures = {}
    for measure in sorted(names, key=_order):
        if only_in_time and not _is_in_time(measure):
            continue
        having = {
            name: [study[measure] for study in studies]
            for name, studies in by_model.items()
            if all(measure in study for study in studies)
        }
        indices = [values.index.to_numpy() for studies in having.values() for values in studies]
        if indices and len(shared := np.sort(reduce(np.intersect1d, indices))):
            measures[measure] = {
                name: np.stack([values.loc[shared].to_numpy(float) for values in studies])
                for name, studies in having.items()
            }
    return measures


def fewest_draws(models: Mapping[str, Sequence[Findings]], table: str) -> int:
    """A study's first draws of noise are those of a study with no more, so all are cut to this."""
    studies = [one.study for own in models.values() for one in own if one.study.has(table)]
    return min((study.table(table, ["draw"])["draw"].nunique() for study in studies), default=0)


def _order(measure: str) -> tuple:
    if measure.startswith(BUDGET):
        return 1, budget_order(measure.removeprefix(BUDGET))
    if measure.startswith(NOISE):
        return 2, astuple(Noise.named(measure.removeprefix(NOISE)))
    return 0, jitter_of(measure)


def _is_in_time(measure: str) -> bool:
    if measure.startswith(BUDGET):
        return is_in_time(measure)
    return measure == "clean_accuracy" or measure.startswith((JITTER, NOISE))


def jitter_of(measure: str) -> float:
    """In milliseconds; -1 for the other measures, which come first."""
    return float(measure.removeprefix(JITTER)) if measure.startswith(JITTER) else -1


def _by_source(findings: Findings, most_draws: Mapping[str, int]) -> dict[str, pd.Series]:
    study, rows = findings.study, findings.standings.set_index("source_index")
    values = {"clean_accuracy": rows["clean_correct"]}
    if findings.robustness.constant:
        return values  # Nothing can break it, so it would lead in every other measure.
    values["robust_accuracy"] = rows["standing"] == Standing.ROBUST
    if study.has("attacks"):
        attacks = study.table("attacks", ["source_index", "lower", "upper"]).set_index(
            "source_index"
        )
        values["moves_lower"] = attacks["lower"].astype(float).fillna(np.inf)
        values["moves_upper"] = attacks["upper"].astype(float).fillna(np.inf)
    if study.has("budgets"):
        attacked = study.table("budgets").set_index("source_index")
        for budget in study.manifest.tables["budgets"].attributes["budgets"]:
            withstood = attacked.index[(attacked["budget"] == budget) & ~attacked["broken"]]
            values[BUDGET + budget] = pd.Series(rows.index.isin(withstood), rows.index)
    for table, column, name in (("jitter", "jitter_ms", JITTER), ("noise", "noise", NOISE)):
        if study.has(table):
            draws = study.table(table, ["source_index", column, "draw", "prediction"])
            draws = draws[draws["draw"] < most_draws[table]]
            right = draws["prediction"] == draws["source_index"].map(rows["label"])
            for level, chosen in right.groupby(draws[column]):
                measure = name + format(level, "g" if table == "jitter" else "")
                values[measure] = chosen.groupby(draws["source_index"]).mean()
    return values


def of_each_study(measure: str, values: np.ndarray) -> np.ndarray:
    """Over the last axis, the sources. Moves take the median, since some may be unbounded."""
    if measure in MOVES:
        return np.quantile(values, 0.5, axis=-1, method="inverted_cdf")
    return values.mean(axis=-1)


def estimates(measures: Measures) -> pd.DataFrame:
    """A row for each measure and model: its mean over studies, their spread, and an interval."""
    rows = []
    for measure, models in measures.items():
        for model, values in models.items():
            each, sources = of_each_study(measure, values), values.shape[1]
            if measure in MOVES:
                low, high = _interval(_resampled(measure, values), sources)
            else:  # Unlike a bootstrap, this keeps a width where every source is right.
                low, high = statistics.binomial_interval(values.mean(axis=0).sum(), sources)
            has_spread = len(each) > 1 and np.isfinite(each).all()
            rows.append(
                {
                    "model": model,
                    "measure": measure,
                    "studies": len(each),
                    "sources": sources,
                    "mean": each.mean(),
                    "sd": each.std(ddof=1) if has_spread else np.nan,
                    "least": each.min(),
                    "most": each.max(),
                    "low": low,
                    "high": high,
                }
            )
    return pd.DataFrame(rows)


def differences(measures: Measures, baseline: str) -> pd.DataFrame:
    """Each other model minus the baseline. Both have the same sources, which pairs them."""
    rows = []
    for measure, models in measures.items():
        if baseline not in models:
            continue
        sources = models[baseline].shape[1]
        for model in [name for name in models if name != baseline]:
            own, other = (of_each_study(measure, models[n]).mean() for n in (model, baseline))
            if np.isfinite([own, other]).all():
                interval = _paired_interval(measure, models[model], models[baseline])
                rows.append((model, baseline, measure, sources, own - other, *interval))
    columns = ["model", "baseline", "measure", "sources", "difference", "low", "high"]
    return pd.DataFrame(rows, columns=columns)


def _paired_interval(measure: str, own: np.ndarray, other: np.ndarray) -> Interval:
    if measure not in MOVES:
        return statistics.paired_interval(own.mean(axis=0) - other.mean(axis=0))
    with np.errstate(invalid="ignore"):  # A resampled median can be unbounded in both.
        return _interval(_resampled(measure, own) - _resampled(measure, other), own.shape[1])


def _resampled(measure: str, values: np.ndarray) -> np.ndarray:
    """The seed is fixed, so every model gets the same draws of sources."""
    sources = values.shape[1]
    picks = statistics.draws(np.random.default_rng(_SEED), sources, sources, _REPETITIONS)
    return np.concatenate([of_each_study(measure, values[:, rows]).mean(axis=0) for rows in picks])


def _interval(replicates: np.ndarray, sources: int) -> Interval:
    if sources < FEWEST_SOURCES:
        return NO_INTERVAL
    low, high = np.quantile(replicates, [0.025, 0.975], method="inverted_cdf")
    return float(low), float(high)
