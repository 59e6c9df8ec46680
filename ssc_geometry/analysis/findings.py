"""A study's results: each is computed when first asked for, and is None without its records."""

from dataclasses import fields
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from ssc_geometry.analysis import census, execution, internal, paired, robustness, search
from ssc_geometry.analysis.execution import PaddingDecomposition, Run
from ssc_geometry.analysis.robustness import Robustness
from ssc_geometry.analysis.statistics import Association
from ssc_geometry.records.study import Study

_QUERIES_PER_SOURCE = (10, 100, 1000)
_BY_HAND = ("named by", "picked")  # How the selections of `source_ids` and of the demo begin.


class Findings:
    """The one place where tables are read for analysis. `budgets` are those of Table 4.

    The results of the census need the table `sources`: ask `study.has` first.
    """

    def __init__(self, study: Study, budgets: list[int] | None = None) -> None:
        self.study, self._budgets = study, budgets

    @property
    def has_verdicts(self) -> bool:
        """Whether robustness is known: from a census, or from `verdict_only`."""
        return self.study.has("sources") or self.study.has("verdicts")

    @property
    def picked_by_hand(self) -> bool:
        """Such a panel is no sample, so it says nothing of other inputs."""
        return self.study.manifest.options.get("selection", "").startswith(_BY_HAND)

    @cached_property
    def rechecks(self) -> pd.DataFrame | None:
        return self.study.table("rechecks") if self.study.has("rechecks") else None

    @cached_property
    def standings(self) -> pd.DataFrame:
        study = self.study
        rows = study.table("verdicts") if study.manifest.verdict_only else study.sources
        return robustness.with_the_models_word(robustness.with_standings(rows), self.rechecks)

    @cached_property
    def overruled(self) -> pd.DataFrame:
        """The rows of `standings` in which the model itself found otherwise than the engine."""
        return self.standings.query("standing != engine_standing")

    @cached_property
    def worst_first(self) -> pd.DataFrame:
        """By standing, then by the number of adverse moves, then by the narrowest margin."""
        rows = self.standings
        keys = [
            rows["standing"].map(list(robustness.Standing).index),
            -np.nan_to_num(census.numbers(rows, "adverse_unique")),
            rows["clean_margin"],
        ]
        return rows.iloc[np.lexsort(keys[::-1])]

    @cached_property
    def ties(self) -> pd.DataFrame | None:
        """A study without the table gets its counts from the candidates' margins, if it has any."""
        study, margin = self.study, "candidate_true_class_margin"
        if study.has("ties"):
            return study.table("ties")
        if not study.has("candidates", margin):
            return None
        margins = (
            (source, rows[margin].to_numpy())
            for source, rows in study.by_source("candidates", [margin])
        )
        return robustness.count_ties(study.sources["source_index"], margins)

    @cached_property
    def robustness(self) -> Robustness:
        recorded = self.ties if self.study.has("ties") else None
        return robustness.robustness(self.standings, recorded, not self.picked_by_hand)

    @cached_property
    def partition(self) -> pd.DataFrame:
        return census.outcome_partition(self.study.sources)

    @cached_property
    def incidence(self) -> census.Incidence:
        return census.incidence(self.study.sources)

    @cached_property
    def concentration(self) -> pd.DataFrame:
        return census.concentration(self.study.sources)

    @cached_property
    def confirmed(self) -> dict[int, bool] | None:
        """For each vulnerable source, whether the reference finds it vulnerable too."""
        if not self.study.has("confirmations"):
            return None
        rows = self.study.table("confirmations", ["source_index", "confirmed"])
        confirmed = dict(rows.itertuples(index=False))
        if self.rechecks is None or not self.has_verdicts:
            return confirmed
        lost = set(self.rechecks.query("minimum_true_class_margin < 0")["source_index"])
        lost |= set(self.overruled["source_index"])
        vulnerable = self.standings.query("vulnerable")["source_index"]
        return {source: source in lost or confirmed.get(source, False) for source in vulnerable}

    @cached_property
    def confirmed_robust(self) -> int | None:
        """The robust sources that were put to the model itself, and held."""
        if self.rechecks is None:
            return None
        rows = self.standings
        return int((rows["rechecked"] & (rows["standing"] == robustness.Standing.ROBUST)).sum())

    @cached_property
    def adverse_rate(self) -> census.AdverseRate:
        return census.adverse_rate(self.study.sources)

    @cached_property
    def margin_test(self) -> Association:
        return census.margin_test(self.study.sources)

    @cached_property
    def accuracy(self) -> pd.DataFrame:
        return census.accuracy_decomposition(self.study.sources)

    @cached_property
    def geometry(self) -> pd.DataFrame:
        return census.geometry_contrasts(self.study.sources)

    @cached_property
    def population(self) -> search.Population:
        return search.Population.of(self.study.sources)

    @cached_property
    def budgets(self) -> list[int]:
        return self._budgets or [n * max(1, len(self.population)) for n in _QUERIES_PER_SOURCE]

    @cached_property
    def ranks(self) -> dict[str, pd.Series]:
        if not self.study.has("witnesses"):
            return {}
        return search.first_adverse_ranks(self.study.table("witnesses"))

    @cached_property
    def discovery(self) -> pd.DataFrame:
        return search.discovery(self.population, self.ranks, self.budgets)

    @cached_property
    def cutoffs(self) -> pd.DataFrame:
        return search.cutoff_sweep(self.population, self.budgets)

    def _has_rows(self, name: str, *columns: str) -> bool:
        return self.study.has(name, *columns) and bool(self.study.manifest.tables[name].rows)

    @cached_property
    def traces(self) -> internal.Traces | None:
        if not self.study.manifest.boundaries or not self._has_rows("traces"):
            return None
        return internal.summarize_traces(self.study.by_source("traces", internal.TRACE_COLUMNS))

    @cached_property
    def trace_contrasts(self) -> pd.DataFrame:
        return internal.trace_contrasts(self.traces.means if self.traces else {})

    @cached_property
    def branch_traces(self) -> pd.DataFrame:
        means = self.traces.means if self.traces else {}
        return internal.branch_trace_contrasts(means, self.study.manifest.boundaries)

    @cached_property
    def correlations(self) -> pd.DataFrame | None:
        study = self.study
        if not self.traces or not study.has("candidates", *internal.SCORE_COLUMNS):
            return None
        return internal.score_correlations(
            study.by_source("traces", internal.TRACE_COLUMNS),
            study.by_source("candidates", internal.SCORE_COLUMNS),
            internal.clean_true_margins(study.sources) if study.has("sources") else {},
        )

    @cached_property
    def restoration(self) -> internal.Restoration | None:
        if not self.study.has("sources") or not self._has_rows("replacements"):
            return None
        parts = self.study.by_source("replacements", ["transition_code", "boundary", "prediction"])
        return internal.summarize_replacements(parts, self.study.sources)

    @cached_property
    def restoration_rates(self) -> pd.DataFrame | None:
        return None if self.restoration is None else internal.restoration_rates(self.restoration)

    @cached_property
    def branch_restoration(self) -> pd.DataFrame:
        clean = self.restoration.clean if self.restoration else {}
        return internal.branch_restoration_contrasts(clean, self.study.manifest.boundaries)

    @cached_property
    def benchmarks(self) -> dict[str, Run]:
        return {name: Run.of(self.study.arrow(name)) for name in self.study.variants("benchmark")}

    @cached_property
    def controls_name(self) -> str | None:
        """The table of controls with the most utterances."""
        variants = self.study.variants("controls")
        return max(variants, key=lambda name: variants[name].get("population", 0), default=None)

    def beside_controls(self, kind: str) -> pa.Table | None:
        """The `controls`, `padding` or `pairs` table of that same run."""
        name = (self.controls_name or "controls").replace("controls", kind, 1)
        name = next(iter(self.study.variants(kind)), name) if not self.controls_name else name
        return self.study.arrow(name) if self.study.has(name) else None

    @cached_property
    def _controls(self) -> pa.Table | None:
        return self.beside_controls("controls")

    @cached_property
    def conditions(self) -> dict[str, Run]:
        return {} if self._controls is None else execution.runs_by(self._controls, "condition")

    @cached_property
    def padding_effect(self) -> pd.DataFrame | None:
        if not {"native", "padded"} <= self.conditions.keys():
            return None
        native, padded = self.conditions["native"], self.conditions["padded"]
        return execution.padding_effect(native, padded, execution.added_bins(self._controls))

    @cached_property
    def padding_decomposition(self) -> PaddingDecomposition | None:
        padding = self.beside_controls("padding")
        if padding is not None and self.padding_effect is not None:
            native, padded = self.conditions["native"], self.conditions["padded"]
            added = execution.added_bins(self._controls)
            return execution.padding_decomposition(native, padded, added, padding)
        names = [f"padding.{field.name}" for field in fields(PaddingDecomposition)]
        if set(names) <= self.totals.keys():
            return PaddingDecomposition(*(int(self.totals[name]) for name in names))
        return None

    @cached_property
    def totals(self) -> dict[str, float]:
        """What an imported archive gives without the rows behind it."""
        if not self.study.has("totals"):
            return {}
        return dict(self.study.table("totals").itertuples(index=False))

    @cached_property
    def readout_partition(self) -> pd.DataFrame | None:
        if not self.study.has("replicas"):
            return None
        return paired.readout_partition(self.study.table("replicas"), self.totals)

    @cached_property
    def replica_comparison(self) -> paired.Comparison | None:
        if self.readout_partition is None or not {"A", "B"} <= set(self.readout_partition):
            return None
        replicas = self.study.table("replicas")
        return paired.compare(*(paired.from_replica(replicas, name) for name in "AB"))

    @cached_property
    def replica_validation(self) -> dict[str, execution.Metrics]:
        if not self.study.has("replica_validation"):
            return {}
        table = self.study.arrow(
            "replica_validation", ["replica", "source_index", "label", "prediction"]
        )
        runs = execution.runs_by(table, "replica")
        return {name: execution.metrics(run) for name, run in runs.items()}
