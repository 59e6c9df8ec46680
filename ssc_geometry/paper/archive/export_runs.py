"""A study's benchmarks, controls, replay and replicas, as far as the archive has files for them."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from ssc_geometry.paper.archive import layout
from ssc_geometry.paper.archive.export_census import arrays_of, save, save_csv
from ssc_geometry.paper.archive.source import Arrays
from ssc_geometry.records.study import Study

_KEY = ["source_index", "candidate_index"]
_REPLICA_COLUMNS = [
    "seed", "source_index", "label", "clean_prediction", "clean_correct", "clean_top2_margin",
    "complete", "candidates", "candidates_done", "T0", "T1", "T2", "T3", "t3_rate",
    "adverse", "corrective", "lateral",
]  # fmt: skip


def _largest(variants: dict[str, dict[str, Any]]) -> str | None:
    return max(variants, key=lambda name: variants[name].get("population", 0), default=None)


def _run(study: Study, name: str, **equal: str) -> Arrays:
    table = study.arrow(name).sort_by("source_index")
    for column, value in equal.items():
        table = table.filter(pc.field(column) == value).drop_columns(column)
    return arrays_of(table)


def _plural(run: Arrays) -> Arrays:
    names = {"source_index": "source_indices", "label": "labels", "prediction": "predictions"}
    return {(names | {"horizon_steps": "lengths"}).get(key, key): run[key] for key in run}


def _with_confusion(run: Arrays) -> Arrays:
    classes = max(run["label"].max(), run["prediction"].max()) + 1
    confusion = np.zeros((run["scores"].shape[1] if "scores" in run else classes,) * 2, np.int64)
    np.add.at(confusion, (run["label"], run["prediction"]), 1)
    return run | {"confusion": confusion}


def _benchmark(study: Study, test: bool, **wanted: str) -> Arrays | None:
    """The layout knows two splits: any that is not the test split goes under validation."""
    variants = study.variants("benchmark", **wanted)
    name = _largest({n: made for n, made in variants.items() if (made["split"] == "test") == test})
    return _with_confusion(_run(study, name)) if name else None


def benchmarks(study: Study, root: Path) -> None:
    for split, file in layout.BATCHED.items():
        if run := _benchmark(study, split == "test", contract="batch"):
            save(root, file, _plural(run))
    if run := _benchmark(study, test=False, contract="native", device="cpu"):
        save(root, layout.CPU_SINGLETON, {k.removesuffix("_steps"): v for k, v in run.items()})


def controls(study: Study, root: Path) -> None:
    if (name := _largest(study.variants("controls"))) is None:
        return
    present = set(study.arrow(name, ["condition"])["condition"].unique().to_pylist())
    originals = {"batch": "original", "reversed": "original_reversed"}
    files = {
        layout.CONDITIONS: layout.CONDITION_KEYS,
        layout.ISOLATION: originals | layout.ISOLATION_KEYS,
    }
    for file, keys in files.items():
        if keys.keys() <= present:
            arrays: Arrays = {}
            for condition, key in keys.items():
                run = _run(study, name, condition=condition)
                arrays |= {f"{key}_{part}": run.pop(part) for part in ("scores", "prediction")}
                arrays |= run if condition == "batch" else {}
            save(root, file, arrays)


def replay(study: Study, root: Path) -> None:
    """The layout has one file for both devices, so it needs a replay on each."""
    names = {key: f"replay-reference-{device}" for device, key in layout.DEVICE_KEYS.items()}
    if not all(map(study.has, [*names.values(), "candidates"])):
        return
    rows = study.table("candidates", [*_KEY, "from_bin", "to_bin", "feature"]).fillna(-1)
    rows = rows.astype(int).rename_axis("geometry_row_index").reset_index()
    runs = {key: arrays_of(study.arrow(name)) for key, name in names.items()}
    for key, run in runs.items():
        places = pd.DataFrame({name: run[name] for name in _KEY}).reset_index(names=key)
        rows = rows.merge(places[run["recorded_transition_code"] != 0])
    arrays = {name: rows[name].to_numpy() for name in rows if name not in runs}
    for key, run in runs.items():
        for name in ("scores", "prediction", "clean_prediction", "transition_code"):
            arrays[f"{key}_{name}"] = run[name][rows[key]]
        arrays["label"] = run["label"][rows[key]]
        arrays["canonical_candidate_prediction"] = run["recorded_prediction"][rows[key]]
        arrays["canonical_transition_code"] = run["recorded_transition_code"][rows[key]]
    save(root, layout.REPLAY, arrays)


def replicas(study: Study, root: Path) -> None:
    if study.has("replicas"):
        frame = study.table("replicas").sort_values("replica", kind="stable")
        done = {"complete": True, "candidates_done": frame["candidates"]}
        frame = frame.assign(**done, t3_rate=frame["T3"] / frame["candidates"])
        save_csv(root, layout.REPLICAS, frame[_REPLICA_COLUMNS])
    if study.has("replica_validation"):
        for name, file in layout.REPLICA_VALIDATION.items():
            if len((run := _run(study, "replica_validation", replica=name))["label"]):
                save(root, file, _plural(run))


STEPS = (benchmarks, controls, replay, replicas)
