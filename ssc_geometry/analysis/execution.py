"""Runs of a split, and what differs between two of them (Table 2, Tables A.1 and A.2)."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ssc_geometry.analysis.statistics import mean, percentiles, ratio
from ssc_geometry.records.study import matrix

SCORE_TOLERANCE = 1e-4
_ADDED_BINS = (0, 1, 6, 11, 21, 41, 81)
_PADDING_CONTROLS = 64


@dataclass(frozen=True)
class Run:
    """The utterances of a split under one execution condition, by ascending index."""

    source_index: np.ndarray
    label: np.ndarray
    prediction: np.ndarray
    scores: np.ndarray | None

    @classmethod
    def of(cls, table: pa.Table) -> Self:
        table = table.sort_by("source_index")
        index, label, prediction = (
            table[name].to_numpy() for name in ("source_index", "label", "prediction")
        )
        scored = "scores" in table.column_names and not table["scores"].null_count
        return cls(index, label, prediction, matrix(table["scores"]) if scored else None)

    def at(self, sources: np.ndarray) -> "Run":
        """Those of `sources` that the run holds."""
        rows = np.isin(self.source_index, sources)
        scores = None if self.scores is None else self.scores[rows]
        return Run(self.source_index[rows], self.label[rows], self.prediction[rows], scores)


@dataclass(frozen=True)
class Metrics:
    correct: int
    n: int
    accuracy: float
    balanced_accuracy: float
    macro_f1: float


@dataclass(frozen=True)
class ScoreGaps:
    """The largest absolute difference between two score vectors, over the pairs of vectors."""

    vectors: int
    identical: int
    above_tolerance: int
    median: float
    p95: float
    max: float


@dataclass(frozen=True)
class LabelChanges:
    n: int
    accuracy_a: float
    accuracy_b: float
    changed: int
    changed_share: float
    correct_to_wrong: int
    wrong_to_correct: int
    wrong_to_other_wrong: int


@dataclass(frozen=True)
class PaddingDecomposition:
    """Eq. A.1 on the sources whose label padding changes, and on padded controls that keep it."""

    changed_sources: int
    control_sources: int
    restored_without_added_bins: int
    changed_in_prefix: int
    changed_by_extra_output: int


def runs_by(table: pa.Table, key: str) -> dict[str, Run]:
    names = table[key].unique().to_pylist()
    return {name: Run.of(table.filter(pc.field(key) == name)) for name in names}


def class_metrics(run: Run) -> pd.DataFrame:
    """For each class that occurs among the labels. A zero denominator gives 0."""
    labels, support = np.unique(run.label, return_counts=True)
    size = int(labels.max(initial=0)) + 1
    hits = np.bincount(run.label[run.label == run.prediction], minlength=size)[labels]
    predicted = np.bincount(run.prediction, minlength=size)[labels]
    columns = {
        "utterances": support,
        "recall": hits / support,
        "precision": hits / np.maximum(predicted, 1),
        "f1": 2 * hits / (support + predicted),
    }
    return pd.DataFrame(columns, pd.Index(labels, name="label"))


def metrics(run: Run) -> Metrics:
    classes, correct = class_metrics(run), int((run.label == run.prediction).sum())
    recall, f1 = (mean(classes[name].to_numpy()) for name in ("recall", "f1"))
    return Metrics(correct, len(run.label), ratio(correct, len(run.label)), recall, f1)


def confusion(run: Run) -> pd.DataFrame:
    """Counts with a row for each label and a column for each prediction."""
    classes = np.union1d(run.label, run.prediction)
    counts = pd.crosstab(run.label, run.prediction, rownames=["label"], colnames=["prediction"])
    return counts.reindex(index=classes, columns=classes, fill_value=0)


def label_changes(a: Run, b: Run) -> LabelChanges:
    a, b = a.at(b.source_index), b.at(a.source_index)
    right_a, right_b = a.prediction == a.label, b.prediction == b.label
    changed = a.prediction != b.prediction
    return LabelChanges(
        n=len(changed),
        accuracy_a=mean(right_a),
        accuracy_b=mean(right_b),
        changed=int(changed.sum()),
        changed_share=mean(changed),
        correct_to_wrong=int((right_a & ~right_b).sum()),
        wrong_to_correct=int((~right_a & right_b).sum()),
        wrong_to_other_wrong=int((changed & ~right_a & ~right_b).sum()),
    )


def score_gaps(a: np.ndarray, b: np.ndarray) -> ScoreGaps:
    gaps = np.abs(a - b).max(axis=1, initial=0).astype(np.float64)
    counts = len(gaps), int((gaps == 0).sum()), int((gaps > SCORE_TOLERANCE).sum())
    median, p95, largest = percentiles(gaps, 50, 95, 100)
    return ScoreGaps(*counts, median, p95, largest)


def run_gaps(a: Run, b: Run) -> ScoreGaps | None:
    """Over the utterances that both hold; None unless both recorded their scores."""
    first, second = a.at(b.source_index).scores, b.at(a.source_index).scores
    return None if first is None or second is None else score_gaps(first, second)


def added_bins(controls: pa.Table) -> np.ndarray:
    """What padding adds to each utterance, by ascending index."""
    rows = controls.filter(pc.field("condition") == "padded").sort_by("source_index")
    return rows["padded_horizon"].to_numpy() - rows["native_horizon"].to_numpy()


def padding_effect(native: Run, padded: Run, added: np.ndarray) -> pd.DataFrame:
    """Table A.2: changed labels, by the number of bins that padding adds."""
    changed, rows = native.prediction != padded.prediction, []
    for least, beyond in zip(_ADDED_BINS, [*_ADDED_BINS[1:], np.inf], strict=True):
        group = changed[(added >= least) & (added < beyond)]
        rows.append((least, beyond - 1, len(group), int(group.sum()), mean(group)))
    return pd.DataFrame(rows, columns=["least", "most", "sources", "changed", "changed_share"])


def padding_decomposition(
    native: Run, padded: Run, added: np.ndarray, padding: pa.Table
) -> PaddingDecomposition | None:
    """None if the two tables are of other utterances, or the native scores are not recorded."""
    padding = padding.sort_by("source_index")
    if native.scores is None or not np.array_equal(padding["source_index"], native.source_index):
        return None
    changed = native.prediction != padded.prediction
    kept = np.flatnonzero(~changed & (added > 0))
    spread = np.linspace(0, len(kept) - 1, min(len(kept), _PADDING_CONTROLS)).astype(int)
    cohort = np.concatenate([np.flatnonzero(changed), kept[spread]])
    in_prefix = matrix(padding["prefix_scores"]).argmax(axis=1) != native.prediction
    by_extra = (native.scores + matrix(padding["extra_scores"])).argmax(axis=1) != native.prediction
    return PaddingDecomposition(
        changed_sources=int(changed.sum()),
        control_sources=len(spread),
        restored_without_added_bins=int((changed & ~in_prefix).sum()),
        changed_in_prefix=int(in_prefix[cohort].sum()),
        changed_by_extra_output=int(by_extra[cohort].sum()),
    )
