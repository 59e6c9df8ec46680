"""One source's rows of the census tables."""

import hashlib
from typing import Any

import numpy as np
import pyarrow as pa

from ssc_geometry.data.corpus import Source
from ssc_geometry.perturbations.neighborhoods import NOWHERE, Moves
from ssc_geometry.records.outcomes import class_margin, top_margin, transition_codes
from ssc_geometry.records.schemas import TRACE_METRICS, Transition, build_table, vectors
from ssc_geometry.stages.census.outcomes import Outcomes

_CHANGES = {code.name.lower(): code for code in Transition if code}


def census_tables(
    rank: int, source: Source, moves: Moves, clean: np.ndarray, outcomes: Outcomes
) -> dict[str, pa.Table]:
    """`traces` and `replacements` are among them only if the outcomes were traced."""
    predictions = outcomes.predictions
    codes = transition_codes(predictions, int(clean.argmax()), source.label)
    rows = {"candidate_index": np.arange(len(moves)), "transition_code": codes}
    tables = {
        "sources": {
            "audit_rank": rank,
            **clean_columns(source, clean),
            **_outcome_counts(codes, moves.multiplicity),
            **_geometry(codes, moves, source.counts.shape),
            "minimum_clean_class_margin": least(outcomes.clean_class_margins),
            "minimum_true_class_margin": least(outcomes.label_margins),
            "distinct_candidate_classes": np.count_nonzero(np.bincount(predictions)),
        },
        "ties": tie_columns(clean, source.label, outcomes),
        "candidates": {
            **rows,
            **{name: pa.array(x, mask=x == NOWHERE) for name, x in moves.columns().items()},
            "candidate_prediction": predictions,
            "scores": vectors(outcomes.scores) if outcomes.scores else None,
            **outcomes.measures,
        },
    }
    if outcomes.traces:
        metrics = np.moveaxis(np.concatenate(outcomes.traces), 2, 0)
        tables["traces"] = rows | dict(zip(TRACE_METRICS, metrics, strict=True))
        tables["replacements"] = _replacements(codes, clean, source.label, outcomes.replaced)
    return {
        name: build_table(name, {"source_index": source.id, **columns})
        for name, columns in tables.items()
    }


def tie_columns(clean: np.ndarray, label: int, outcomes: Outcomes) -> dict[str, Any]:
    return {
        "clean_true_class_margin": float(class_margin(clean, label)),
        "losing_unique": np.count_nonzero(outcomes.label_margins < 0),
        "tied_unique": np.count_nonzero(outcomes.label_margins == 0),
        "scores_changed_unique": np.count_nonzero(outcomes.scores_differ),
    }


def _replacements(
    codes: np.ndarray, clean: np.ndarray, label: int, replaced: list[np.ndarray]
) -> dict[str, Any]:
    boundaries, predicted = replaced[0].shape[1], int(clean.argmax())
    changed = np.flatnonzero(codes).repeat(boundaries)
    chunks = [chunk.reshape(-1, len(clean)) for chunk in replaced]
    return {
        "candidate_index": changed,
        "transition_code": codes[changed],
        "boundary": np.resize(np.arange(boundaries), len(changed)),
        "prediction": np.concatenate([scores.argmax(1) for scores in chunks]),
        "clean_class_margin": np.concatenate([class_margin(x, predicted) for x in chunks]),
        "true_class_margin": np.concatenate([class_margin(x, label) for x in chunks]),
        "scores": vectors(chunks),
    }


def clean_columns(source: Source, clean: np.ndarray) -> dict[str, Any]:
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


def least(values: np.ndarray) -> float:
    return float(values.min()) if len(values) else np.nan
