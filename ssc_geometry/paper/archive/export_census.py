"""A study's panel, census, traces and search, as the archive's files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ssc_geometry.paper.archive import layout
from ssc_geometry.paper.archive.source import Arrays
from ssc_geometry.records.schemas import POLICIES, TRACE_METRICS, Transition
from ssc_geometry.records.study import Study, matrix
from ssc_geometry.support.files import write_json

_KEY = ["source_index", "candidate_index"]
_PANEL = ["audit_rank", "source_index", "label", "horizon_steps", "input_count"]
_NOT_IN_SOURCES = r"^(adverse|corrective|lateral)_weighted$|^input_array_sha256$|^clean_scores$"


def target(root: Path, name: str) -> Path:
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    return root / name


def save(root: Path, name: str, arrays: Mapping[str, Any]) -> None:
    """What is None is left out."""
    present = {key: value for key, value in arrays.items() if value is not None}
    np.savez_compressed(target(root, name), **present)


def save_csv(root: Path, name: str, frame: pd.DataFrame) -> None:
    # Widened first, so that the digits of a float32 are those of its exact value.
    wide = frame.astype(dict.fromkeys(frame.select_dtypes(np.float32), np.float64))
    wide.to_csv(target(root, name), index=False, lineterminator="\n")


def arrays_of(table: pa.Table) -> Arrays:
    """A null integer becomes -1. A list column with a null in it is left out."""
    arrays = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_integer(column.type):
            arrays[name] = column.fill_null(-1).to_numpy()
        elif not pa.types.is_list(column.type):
            arrays[name] = column.to_numpy()
        elif not column.null_count:
            arrays[name] = matrix(column)
    return arrays


def sources(study: Study, root: Path) -> None:
    if not study.has("sources"):
        return
    frame = study.sources.astype({"clean_correct": int})
    save_csv(root, layout.SOURCES, frame.drop(columns=frame.filter(regex=_NOT_IN_SOURCES).columns))
    if "input_array_sha256" in frame:
        save_csv(root, layout.PANEL, frame[[*_PANEL, "unique_candidates", "input_array_sha256"]])
    if (scores := arrays_of(study.arrow("sources")).get("clean_scores")) is not None:
        save(root, layout.CLEAN_SCORES, {"source_index": frame["source_index"], "scores": scores})
    if study.has("inputs"):
        save(root, layout.INPUTS, {layout.input_key(i): counts for i, _, counts in study.inputs()})


def candidates(study: Study, root: Path) -> None:
    if not all(map(study.has, ("candidates", "sources", "inputs"))):
        return
    stored = pq.read_schema(study.files("candidates")[0]).names
    arrays = arrays_of(study.arrow("candidates", [name for name in stored if name != "scores"]))
    index = arrays["source_index"]
    own = study.sources.set_index("source_index")
    for name in ("audit_rank", "label", "clean_prediction"):
        arrays[name] = own[name].loc[index].to_numpy()
    shapes = study.table("inputs", ["source_index", "horizon_steps", "features"])
    last = np.maximum(shapes.set_index("source_index").loc[index].to_numpy() - 1, 1)
    whole = (arrays["from_bin"] >= 0) & (arrays["to_bin"] >= 0)
    arrays["direction"] = np.where(whole, arrays["to_bin"] - arrays["from_bin"], 0)
    for axis, (name, origin) in enumerate([("time", "from_bin"), ("feature", "feature")]):
        place = np.where(arrays[origin] >= 0, arrays[origin] / last[:, axis], np.nan)
        arrays[f"{name}_normalized"] = place.astype(np.float32)
    if np.array_equal(arrays["feature"], arrays["to_feature"]):
        del arrays["to_feature"]
    save(root, layout.CANDIDATES, arrays)


def internal(study: Study, root: Path) -> None:
    boundaries = study.manifest.boundaries
    if not boundaries or not (study.has("traces") or study.has("replacements")):
        return
    rows = "candidates" if study.has("candidates") else "traces"
    wanted = [n for n in (*_KEY, "transition_code", "multiplicity") if study.has(rows, n)]
    arrays = arrays_of(study.arrow(rows, wanted))
    arrays |= {"stage_names": np.array(boundaries), "metric_names": np.array(TRACE_METRICS)}
    if study.has("traces"):
        metrics = [matrix(study.arrow("traces", [name])[name]) for name in TRACE_METRICS]
        arrays["trace_metrics"] = np.stack(metrics, axis=2)
    if study.has("replacements"):
        changed = arrays["transition_code"] != Transition.PRESERVED
        arrays |= {f"patch_{name}": arrays[name][changed] for name in _KEY}
        patches = arrays_of(study.arrow("replacements"))
        # The archive has them in the order of the census, and then by boundary.
        census = pd.MultiIndex.from_arrays([arrays[f"patch_{name}"] for name in _KEY])
        places = census.get_indexer(pd.MultiIndex.from_arrays([patches[name] for name in _KEY]))
        order = np.lexsort((patches["boundary"], places))
        for name in patches.keys() - {*_KEY, "boundary", "transition_code"}:
            shape = len(census), len(boundaries), *patches[name].shape[1:]
            arrays[f"patch_{name}"] = patches[name][order].reshape(shape)
    save(root, layout.INTERNAL, arrays)


def rankings(study: Study, root: Path) -> None:
    if not all(map(study.has, ("rankings", "gradients", "sources"))):
        return
    gradients = study.arrow("gradients").sort_by("source_index")
    flat = gradients["runner_up_gradient"].combine_chunks()
    each = arrays_of(gradients.drop_columns("runner_up_gradient"))
    own = study.sources.set_index("source_index").loc[each["source_index"]]
    common = {
        "source_index": each["source_index"],
        "source_offsets": np.r_[0, own["unique_candidates"].cumsum()],
        "policy_names": np.array(POLICIES),
    }
    table = study.arrow("rankings")

    def by_policy(column: str, order: str) -> np.ndarray:
        keys = [("source_index", "ascending"), (order, "ascending")]
        rows = (table.filter(pc.field("policy") == policy).sort_by(keys) for policy in POLICIES)
        return np.stack([part[column].to_numpy() for part in rows])

    save(root, layout.MOVE_SCORES, common | {"move_scores": by_policy("move_score", _KEY[1])})
    save(root, layout.RANKS, common | each | {"ranked_candidate_index": by_policy(_KEY[1], "rank")})
    stretches = {
        "source_index": each["source_index"],
        "horizon": own["horizon_steps"],
        "gradient_offsets": np.r_[0, np.cumsum(pc.list_value_length(flat))],
        "runner_up_input_gradients": flat.flatten().to_numpy(),
    }
    save(root, layout.GRADIENTS, stretches)


def witnesses(study: Study, root: Path) -> None:
    if not study.has("witnesses") or not study.has("sources"):
        return
    frame = study.table("witnesses").merge(study.sources[["source_index", "label"]])
    single, content = frame["policy"] == POLICIES[0], {}
    for position, (group, rows) in enumerate([("runner_up", single), ("all_target", ~single)]):
        names = {ours: theirs[position] for ours, theirs in layout.WITNESS_KEYS.items()}
        content[group] = {"rows": frame[rows].rename(columns=names).to_dict("records")}
    write_json(root / layout.WITNESSES, content)


STEPS = (sources, candidates, internal, rankings, witnesses)
