"""The tables of a study, and the type of every column.

A table holds its columns in this order, but need not hold them all: an imported or compact study
has only what its origin gives. A table that comes in variants, such as one replay for each engine
and device, is named after its kind, a hyphen, and the variant.
"""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Any

import numpy as np
import pyarrow as pa

FORMAT_VERSION = 2  # Format 1, and the table `sparse_inputs`. A study without it is written as 1.


class Transition(IntEnum):
    """What a move does to the decision (Eq. 4)."""

    PRESERVED = 0
    ADVERSE = 1
    CORRECTIVE = 2
    LATERAL = 3


TRACE_METRICS = (
    "mean_abs_change",
    "rms_change",
    "relative_l2_change",
    "cosine_distance",
    "activity_flip_rate",
    "mean_signed_change",
)
POLICIES = ("runner_up", "max_directional_gain", "max_predicted_target_margin")

_INT, _COUNT, _CODE = pa.int32(), pa.int64(), pa.int8()
_FLOAT, _DOUBLE, _FLAG, _TEXT = pa.float32(), pa.float64(), pa.bool_(), pa.string()
_VECTOR = pa.list_(pa.float32())


def _all(kind: pa.DataType, names: str) -> dict[str, pa.DataType]:
    return dict.fromkeys(names.split(), kind)


_SOURCE = _all(_INT, "source_index")
_CANDIDATE = _all(_INT, "source_index candidate_index")

SCHEMAS: dict[str, dict[str, pa.DataType]] = {
    # A row for each source, in audit order. `counts` is [horizon_steps, features], flattened.
    "inputs": _all(_INT, "source_index label horizon_steps features")
    | {"counts": pa.list_(pa.uint16())},
    # A row for each source whose `counts` in `inputs` are null: its occupied cells, ascending, as
    # indices into the flattened counts, and the count in each.
    "sparse_inputs": _SOURCE | {"cells": pa.list_(_INT), "counts": pa.list_(pa.uint16())},
    # A row for each source, in audit order. A rate over no candidates is null.
    "sources": _all(_INT, "audit_rank source_index label clean_prediction")
    | {"clean_correct": _FLAG, "clean_margin": _FLOAT, "horizon_steps": _INT}
    | _all(_COUNT, "input_count unique_candidates event_weighted_candidates")
    | _all(_COUNT, "class_changed_unique adverse_unique corrective_unique lateral_unique")
    | _all(_COUNT, "adverse_weighted corrective_weighted lateral_weighted")
    | _all(_DOUBLE, "class_change_rate adverse_rate corrective_rate lateral_rate")
    | _all(_FLOAT, "minimum_clean_class_margin minimum_true_class_margin")
    | _all(_COUNT, "distinct_candidate_classes previous_candidates next_candidates")
    | _all(_DOUBLE, "previous_class_change_rate previous_adverse_rate")
    | _all(_DOUBLE, "next_class_change_rate next_adverse_rate")
    | _all(_DOUBLE, "previous_minus_next_class_change_rate")
    | {f"time_tertile_{i}_class_change_rate": _DOUBLE for i in (1, 2, 3)}
    | {f"feature_quartile_{i}_class_change_rate": _DOUBLE for i in (1, 2, 3, 4)}
    | _all(_COUNT, "paired_neither_changed paired_next_only_changed")
    | _all(_COUNT, "paired_previous_only_changed paired_both_changed")
    | {"paired_direction_discordance": _DOUBLE}
    | {"input_array_sha256": _TEXT, "clean_scores": _VECTOR},
    # A row for each source. It counts the neighbors in which the label's score is below another's,
    # those in which it shares the top, and those whose scores differ at all from the clean ones.
    # A loss or a tie that only the model itself gave, as `rechecks` has it, counts as one.
    "ties": _SOURCE
    | {"clean_true_class_margin": _FLOAT}
    | _all(_COUNT, "losing_unique tied_unique scores_changed_unique"),
    # With `verdict_only`, in place of `sources` and `candidates`: a row for each source. The least
    # margin is over the moves `tried`. The move is the most decisive adverse one of them, if any.
    "verdicts": _all(_INT, "audit_rank source_index label clean_prediction")
    | {"clean_correct": _FLAG, "clean_margin": _FLOAT, "horizon_steps": _INT}
    | _all(_COUNT, "input_count unique_candidates tried")
    | {"minimum_true_class_margin": _FLOAT}
    | _all(_INT, "candidate_index from_bin to_bin feature to_feature prediction")
    | {"input_array_sha256": _TEXT, "clean_scores": _VECTOR},
    # A row for each candidate, in audit order and then by candidate_index. A deletion has a null
    # destination, an insertion a null origin. Outcome-only studies have null scores.
    "candidates": _CANDIDATE
    | _all(_INT, "from_bin to_bin feature to_feature multiplicity candidate_prediction")
    | {"transition_code": _CODE}
    | _all(_FLOAT, "candidate_top1_margin candidate_clean_class_margin")
    | _all(_FLOAT, "candidate_true_class_margin delta_clean_class_score delta_true_class_score")
    | _all(_FLOAT, "score_l2_change score_linf_change score_cosine_distance")
    | {"scores": _VECTOR},
    # The rows of `candidates`. Each metric has one value for each boundary.
    "traces": _CANDIDATE | {"transition_code": _CODE} | dict.fromkeys(TRACE_METRICS, _VECTOR),
    # A row for each class-changing candidate and boundary; `boundary` is a position from 0.
    "replacements": _CANDIDATE
    | {"transition_code": _CODE, "boundary": _INT, "prediction": _INT}
    | _all(_FLOAT, "clean_class_margin true_class_margin")
    | {"scores": _VECTOR},
    # A row for each vulnerable source: the last of `attempts` adverse moves tried on the reference.
    "confirmations": _CANDIDATE
    | _all(_INT, "attempts reference_clean_prediction reference_prediction")
    | {"confirmed": _FLAG},
    # A row for each source: the candidates in which the label has its least margins, least first,
    # and the most that a move shifts that margin; null where too few moves shift it to tell.
    "closest_calls": _SOURCE
    | {"clean_scores": _VECTOR, "candidates": pa.list_(_INT), "margins": _VECTOR, "swing": _FLOAT},
    # A row for each source whose verdict was put to the model itself: what the model gave for the
    # clean input, and for the neighbor in which it gave the label the least margin, if any ran.
    # `in_batches` and `alone` count the inputs that it ran.
    "rechecks": _all(_INT, "source_index clean_prediction")
    | {"clean_true_class_margin": _FLOAT}
    | _all(_INT, "candidate_index from_bin to_bin feature to_feature prediction")
    | {"minimum_true_class_margin": _FLOAT}
    | _all(_COUNT, "in_batches alone"),
    # A row for each confirmed witness: the first spike that it changes, and the bin from which its
    # class, the `rival`, stays ahead. `neuron` is flat and `place` has its axes. An excess is the
    # membrane minus the threshold. Where no spike changes, those columns are null.
    "explanations": _CANDIDATE
    | {"rival": _INT, "layer": _TEXT, "step": _INT, "neuron": _INT, "place": pa.list_(_INT)}
    | _all(_INT, "clean_spikes moved_spikes")
    | _all(_FLOAT, "clean_excess moved_excess")
    | {"overtaken_bin": _INT},
    # A row for each of those and each spiking layer: how many of its neurons differ at each step.
    "spread": _all(_INT, "source_index position")
    | {"layer": _TEXT, "neurons": _INT, "changed_spikes": pa.list_(_INT)},
    # A row for each of those and some bins: the label's score minus the rival's, if the input fell
    # silent after that bin.
    "leads": _all(_INT, "source_index bin") | _all(_FLOAT, "clean_lead moved_lead"),
    # A row for each source, policy and candidate. Ranks start at 1.
    "rankings": _SOURCE
    | {"policy": _TEXT, "candidate_index": _INT, "move_score": _FLOAT, "rank": _INT},
    # A row for each source. The gradient is [horizon_steps, features], flattened; null if huge.
    "gradients": _all(_INT, "source_index rival_class")
    | _all(_VECTOR, "surrogate_clean_scores runner_up_gradient"),
    # A row for each vulnerable source and policy: its best-ranked adverse move, evaluated afresh.
    "witnesses": _SOURCE
    | {"policy": _TEXT}
    | _all(_INT, "candidate_index rank recorded_prediction prediction"),
    # A row for each correct source. Fewer moves than `lower` leave the label winning alone, and
    # fewer than `lower_strict` never make it lose. `upper` is the length of a witness, after which
    # the model itself gives `prediction`, and the label has `margin`. Without one those two are
    # null, and `margin` is the least that the search reached.
    "attacks": _all(_INT, "source_index label lower lower_strict upper prediction")
    | {"margin": _FLOAT, "refuted": _INT}
    | _all(_COUNT, "proof_inputs evaluations"),
    # A row for each move of each witness, in an order in which they can be made.
    "attack_moves": _all(_INT, "source_index step from_bin to_bin feature to_feature"),
    # A row for each correct source and budget. If it is `broken`, the witness has `used` so much of
    # the budget, and the model itself gives `prediction`. `exhaustive`: no allowed input breaks it.
    "budgets": _SOURCE
    | {"budget": _TEXT, "label": _INT, "target": _INT, "broken": _FLAG, "used": _COUNT}
    | {"prediction": _INT, "exhaustive": _FLAG, "refuted": _INT, "evaluations": _COUNT},
    # A row for each cell that a budget's witness changes, with what it adds to the count there.
    "budget_edits": _SOURCE | {"budget": _TEXT} | _all(_INT, "bin feature amount"),
    # A row for each source, noise and draw.
    "noise": _all(_INT, "source_index label") | {"noise": _TEXT} | _all(_INT, "draw prediction"),
    # A row for each source, standard deviation and draw. `events_moved` have left their bins.
    "jitter": _all(_INT, "source_index label")
    | {"jitter_ms": _DOUBLE}
    | _all(_INT, "draw prediction")
    | _all(_COUNT, "events events_moved"),
    # A row for each utterance. Variants: split, contract (native or batch), engine, device.
    "benchmark": _all(_INT, "source_index label prediction horizon_steps") | {"scores": _VECTOR},
    # A row for each utterance and condition: native, padded, batch, reversed; then isolated,
    # q_isolated, k_isolated and corrected, each also with _reversed; and corrected_native.
    "controls": _SOURCE
    | {"condition": _TEXT}
    | _all(_INT, "label prediction native_horizon padded_horizon")
    | {"scores": _VECTOR},
    # A row for each utterance: its padded singleton's scores, split as in Eq. A.1.
    "padding": _SOURCE | _all(_VECTOR, "prefix_scores extra_scores"),
    # A row for each pair of sources and mode (original, q, k, qk).
    "pairs": {"pair": _INT, "mode": _TEXT}
    | _all(_INT, "x_source y_source padded_horizon order_changed_labels")
    | _all(_DOUBLE, "order_score_max_abs duplicate_x_position_score_max_abs")
    | _all(_DOUBLE, "versus_padded_singleton_max_abs"),
    # A row for each replayed candidate, beside what the census recorded. Variants: engine, device.
    "replay": _CANDIDATE
    | _all(_INT, "label recorded_prediction")
    | {"recorded_transition_code": _CODE}
    | _all(_INT, "clean_prediction prediction")
    | {"transition_code": _CODE}
    | _all(_VECTOR, "scores recorded_scores"),
    # A row for each count-readout replica (A, B) and source. T0 to T3 sum to `candidates`.
    "replicas": {"replica": _TEXT, "seed": _COUNT}
    | _all(_INT, "source_index label clean_prediction")
    | {"clean_correct": _FLAG, "clean_top2_margin": _DOUBLE}
    | _all(_COUNT, "candidates T0 T1 T2 T3 T1_final_layer adverse corrective lateral")
    | _all(_COUNT, "null_replays"),
    # A row for each replica and utterance of the whole split.
    "replica_validation": {"replica": _TEXT}
    | _all(_INT, "source_index label prediction")
    | {"logits": _VECTOR},
    # Numbers that an imported archive gives only as totals, without the rows behind them.
    "totals": {"name": _TEXT, "value": _DOUBLE},
}


def kind_of(table: str) -> str:
    return table.partition("-")[0]


def build_table(table: str, columns: Mapping[str, Any]) -> pa.Table:
    """Columns as an Arrow table of the schema's types.

    A scalar is repeated. A 2-D array gives a list a row. None, NaN and masked entries are null.
    """
    schema = SCHEMAS[kind_of(table)]
    if unknown := set(columns) - set(schema):
        raise KeyError(f"The table {table} has no column {sorted(unknown)}.")
    repeated = {name for name, value in columns.items() if value is None or np.isscalar(value)}
    rows = next((len(value) for name, value in columns.items() if name not in repeated), 1)
    arrays = {}
    for name, kind in schema.items():
        if name in repeated:
            one = _array([columns[name]], kind)
            arrays[name] = one if rows == 1 else pa.repeat(one[0], rows)
        elif name in columns:
            arrays[name] = _array(columns[name], kind)
    return pa.table(arrays)


def table_of_rows(table: str, rows: Sequence[Sequence[Any]]) -> pa.Table:
    """Rows that each hold every column, in the schema's order. There may be none."""
    names = SCHEMAS[kind_of(table)]
    return build_table(table, {name: [row[i] for row in rows] for i, name in enumerate(names)})


def vectors(chunks: Sequence[np.ndarray]) -> pa.ChunkedArray:
    """2-D arrays as one column with a list a row. Their memory is shared, not copied."""
    return pa.chunked_array([_array(chunk, _VECTOR) for chunk in chunks], _VECTOR)


def _array(values: Any, kind: pa.DataType) -> pa.Array:
    if isinstance(values, np.ndarray) and values.ndim == 2:
        offsets = pa.array(np.arange(len(values) + 1) * values.shape[1], pa.int32())
        return pa.ListArray.from_arrays(offsets, pa.array(values.ravel()).cast(kind.value_type))
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        values = pa.array(values, from_pandas=True)
    return values if values.type == kind else values.cast(kind)
