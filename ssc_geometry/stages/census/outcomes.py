"""What is kept of a chunk of neighbors. It is worked out at once, so that the rest can go."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ssc_geometry.records.outcomes import class_margin, score_columns


@dataclass(frozen=True)
class Outcomes:
    """Each array has a row for each candidate. The wide ones stay in chunks, and are not copied."""

    predictions: np.ndarray
    label_margins: np.ndarray
    clean_class_margins: np.ndarray
    scores_differ: np.ndarray  # From the clean ones.
    measures: dict[str, np.ndarray]  # Columns of `candidates`. Empty if no scores are kept.
    scores: list[np.ndarray]  # [candidate, class]. Empty if none are kept.
    traces: list[np.ndarray]  # [candidate, boundary, metric]. Empty if nothing is traced.
    replaced: list[np.ndarray]  # [class-changing candidate, boundary, class]. Likewise.

    @classmethod
    def of(cls, scores: np.ndarray, clean: np.ndarray, label: int, *, keep_scores: bool) -> Self:
        predicted, margins = int(clean.argmax()), class_margin(scores, label)
        return cls(
            predictions=scores.argmax(1),
            label_margins=margins,
            clean_class_margins=margins if predicted == label else class_margin(scores, predicted),
            scores_differ=np.any(scores != clean, axis=1),
            measures=score_columns(scores, clean, label) if keep_scores else {},
            scores=[scores] if keep_scores else [],
            traces=[],
            replaced=[],
        )

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(
            predictions=np.concatenate([part.predictions for part in parts]),
            label_margins=np.concatenate([part.label_margins for part in parts]),
            clean_class_margins=np.concatenate([part.clean_class_margins for part in parts]),
            scores_differ=np.concatenate([part.scores_differ for part in parts]),
            measures={
                name: np.concatenate([part.measures[name] for part in parts])
                for name in parts[0].measures
            },
            scores=[chunk for part in parts for chunk in part.scores],
            traces=[chunk for part in parts for chunk in part.traces],
            replaced=[chunk for part in parts for chunk in part.replaced],
        )
