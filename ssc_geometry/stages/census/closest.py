"""What the engine found around a source, cut down to what the model's second opinion needs."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from ssc_geometry.records.outcomes import class_margin
from ssc_geometry.records.schemas import build_table

_KEPT = 12
_SHIFTS_THAT_TELL = 500
_SCORE_ROUNDING = 1e-5  # Of the largest score: what a readout's order of summing can change.


@dataclass(frozen=True)
class ClosestCalls:
    """The fields of the table `closest_calls`."""

    clean_scores: np.ndarray
    candidates: np.ndarray
    margins: np.ndarray
    swing: float  # Infinite if it is not known.

    @classmethod
    def of_row(cls, row: dict[str, Any]) -> Self:
        clean, margins = (np.array(row[name], np.float32) for name in ("clean_scores", "margins"))
        swing = np.inf if row["swing"] is None else row["swing"]
        return cls(clean, np.array(row["candidates"], np.int64), margins, swing)

    def table(self, source_index: int) -> pa.Table:
        columns = {
            "source_index": source_index,
            "clean_scores": self.clean_scores[None],
            "candidates": self.candidates[None],
            "margins": self.margins[None],
            "swing": self.swing if np.isfinite(self.swing) else None,
        }
        return build_table("closest_calls", columns)


def closest_calls(clean: np.ndarray, label: int, margins: np.ndarray) -> ClosestCalls:
    """`margins` are the label's in each neighbor, and infinite where one was not tried."""
    tried = np.flatnonzero(np.isfinite(margins))
    closest = tried[np.argsort(margins[tried], kind="stable")[:_KEPT]]
    shifts = np.abs(margins[tried] - class_margin(clean, label))
    tells = np.count_nonzero(shifts > score_rounding(clean)) >= _SHIFTS_THAT_TELL
    swing = float(shifts.max()) if tells else np.inf
    return ClosestCalls(clean, closest, margins[closest].astype(np.float32), swing)


def score_rounding(scores: np.ndarray) -> float:
    """Margins that differ by no more than this may come of the same spikes."""
    return _SCORE_ROUNDING * float(np.abs(scores).max())
