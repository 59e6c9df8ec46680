"""One source's rows of the census tables."""

import hashlib
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from ssc_geometry.data.corpus import Source
from ssc_geometry.data.neighborhoods import NOWHERE, Moves
from ssc_geometry.records.outcomes import class_margin, score_columns, top_margin, transition_codes
from ssc_geometry.records.schemas import TRACE_METRICS, Transition, build_table

_CHANGES = {code.name.lower(): code for code in Transition if code}


class Outcomes(NamedTuple):
    scores: np.ndarray  # [candidate, class]
    traces: np.ndarray  # [candidate, boundary, metric]
    replaced: np.ndarray  # [class-changing candidate, boundary, class]

    @classmethod
    def none(cls, boundaries: int, classes: int) -> Self:
        shapes = (0, classes), (0, boundaries, len(TRACE_METRICS)), (0, boundaries, classes)
        return cls(*(np.empty(shape, np.float32) for shape in shapes))

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def census_tables(
    rank: int,
    source: Source,
    moves: Moves,
    clean: np.ndarray,
    outcomes: Outcomes,
    outcomes_only: bool,
) -> dict[str, pa.Table]:
    scores, predicted = outcomes.scores, int(clean.argmax())
    predictions = scores.argmax(1)
    codes = transition_codes(predictions, predicted, source.label)
    rows = {"candidate_index": np.arange(len(moves)), "transition_code": codes}
    measures = score_columns(scores, clean, source.label)
    changed = np.flatnonzero(codes).repeat(outcomes.replaced.shape[1])
    replaced = outcomes.replaced.reshape(-1, len(clean))
    tables = {
        "sources": {
            "audit_rank": rank,
            **_clean_columns(source, clean),
            **_outcome_counts(codes, moves.multiplicity),
            **_geometry(codes, moves, source.counts.shape),
            "minimum_clean_class_margin": _least(measures["candidate_clean_class_margin"]),
            "minimum_true_class_margin": _least(measures["candidate_true_class_margin"]),
            "distinct_candidate_classes": len(np.unique(predictions)),
        },
        "candidates": {
            **rows,
            **{name: np.ma.masked_equal(values, NOWHERE) for name, values in vars(moves).items()},
            "candidate_prediction": predictions,
            **({"scores": None} if outcomes_only else {"scores": scores, **measures}),
        },
        "traces": rows | dict(zip(TRACE_METRICS, np.moveaxis(outcomes.traces, 2, 0), strict=True)),
        "replacements": {
            **{name: values[changed] for name, values in rows.items()},
            "boundary": np.resize(np.arange(outcomes.replaced.shape[1]), len(changed)),
            "prediction": replaced.argmax(1),
            "clean_class_margin": class_margin(replaced, predicted),
            "true_class_margin": class_margin(replaced, source.label),
            "scores": replaced,
        },
    }
    return {
        name: build_table(name, {"source_index": source.id, **columns})
        for name, columns in tables.items()
    }


def _clean_columns(source: Source, clean: np.ndarray) -> dict[str, Any]:
    return {
        "label": source.label,
        "clean_prediction": clean.argmax(),
        "clean_correct": clean.argmax() == source.label,
        "clean_margin": float(top_margin(clean)),
        "clean_scores": clean[None],
        "horizon_steps": len(source.counts),
        "input_count": source.counts.sum(dtype=np.int64),
        "input_array_sha256": hashlib.sha256(source.counts.astype("<u2").tobytes()).hexdigest(),
    }


def _outcome_counts(codes: np.ndarray, multiplicity: np.ndarray) -> dict[str, Any]:
    columns = {
        "unique_candidates": len(codes),
        "event_weighted_candidates": multiplicity.sum(),
        "class_changed_unique": np.count_nonzero(codes),
        "class_change_rate": _share(codes),
    }
    for name, code in _CHANGES.items():
        columns[f"{name}_unique"] = np.count_nonzero(codes == code)
        columns[f"{name}_weighted"] = multiplicity[codes == code].sum()
        columns[f"{name}_rate"] = _share(codes == code)
    return columns


def _geometry(codes: np.ndarray, moves: Moves, shape: tuple[int, ...]) -> dict[str, Any]:
    """Class changes by direction, time and feature. An insertion counts where it lands."""
    (steps, features), inserted = shape, moves.from_bin == NOWHERE
    bins = np.where(inserted, moves.to_bin, moves.from_bin)
    channels = np.where(inserted, moves.to_feature, moves.feature)
    shift = np.where(moves.to_bin == NOWHERE, 0, moves.to_bin - bins)
    columns: dict[str, Any] = {}
    for name, chosen in (("previous", shift < 0), ("next", shift > 0)):
        columns[f"{name}_candidates"] = np.count_nonzero(chosen)
        columns[f"{name}_class_change_rate"] = _share(codes[chosen])
        columns[f"{name}_adverse_rate"] = _share(codes[chosen] == Transition.ADVERSE)
    tertiles, quartiles = np.minimum(3 * bins // max(1, steps - 1), 2), 4 * channels // features
    for name, groups, size in (("time_tertile", tertiles, 3), ("feature_quartile", quartiles, 4)):
        for group in range(size):
            columns[f"{name}_{group + 1}_class_change_rate"] = _share(codes[groups == group])
    cells = bins * features + channels
    _, back, forth = np.intersect1d(cells[shift < 0], cells[shift > 0], return_indices=True)
    kinds = 2 * (codes[shift < 0][back] != 0) + (codes[shift > 0][forth] != 0)
    neither, next_only, previous_only, both = np.bincount(kinds, minlength=4)
    return columns | {
        "previous_minus_next_class_change_rate": _share(codes[shift < 0])
        - _share(codes[shift > 0]),
        "paired_neither_changed": neither,
        "paired_next_only_changed": next_only,
        "paired_previous_only_changed": previous_only,
        "paired_both_changed": both,
        "paired_direction_discordance": (previous_only - next_only) / max(1, len(kinds)),
    }


def _share(flags: np.ndarray) -> float:
    return np.count_nonzero(flags) / len(flags) if len(flags) else np.nan


def _least(values: np.ndarray) -> float:
    return float(values.min()) if len(values) else np.nan
