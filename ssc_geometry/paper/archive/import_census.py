"""The archive's panel, census, traces and search, as tables with one part a source."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ssc_geometry.paper.archive import layout
from ssc_geometry.paper.archive.source import Archive, Arrays
from ssc_geometry.records.schemas import SCHEMAS, Transition, kind_of
from ssc_geometry.records.writer import StudyWriter

_KEY = ("source_index", "candidate_index")
_CHANGES = [code for code in Transition if code != Transition.PRESERVED]
_WHOLE_NUMBERS = (
    "source_index", "label", "clean_prediction", "horizon_steps", "unique_candidates",
    "class_changed_unique", "adverse_unique", "corrective_unique", "lateral_unique",
)  # fmt: skip


def known(table: str, columns: Mapping[str, Any] | pd.DataFrame) -> dict[str, Any]:
    """Those of the archive's columns that our table has under the same name."""
    return {name: columns[name] for name in SCHEMAS[kind_of(table)] if name in columns}


def check_counts(frame: pd.DataFrame, names: Iterable[str]) -> None:
    for name in names:
        if frame[name].dtype.kind not in "iu" or (frame[name] < 0).any():
            raise ValueError(f"its column {name} must hold a whole number of 0 or more in each row")


def _write(writer: StudyWriter, name: str, parts: Iterable[Mapping[str, Any]]) -> None:
    table = writer.table(name, bit_exact=False)
    for number, columns in enumerate(parts):
        table.write(number, columns)
    table.finish()


def _by_source(columns: Arrays) -> Iterator[Arrays]:
    index = columns["source_index"]
    starts = np.flatnonzero(np.diff(index)) + 1
    if any(len(column) != len(index) for column in columns.values()):
        raise ValueError("its arrays differ in length")
    if len(np.unique(index[np.r_[0, starts]] if len(index) else [0])) <= len(starts):
        raise ValueError("the rows of one source do not lie together")
    for start, end in zip([0, *starts], [*starts, len(index)], strict=True):
        yield {name: column[start:end] for name, column in columns.items()}


def sources(archive: Archive, writer: StudyWriter) -> None:
    if layout.SOURCES not in archive:
        return
    with archive.frame(layout.SOURCES) as stored:
        check_counts(stored, _WHOLE_NUMBERS)
        if stored["source_index"].duplicated().any():
            raise ValueError("it lists a source twice")
        frame = stored.sort_values("audit_rank").set_index("source_index", drop=False)
        frame = frame.astype({"clean_correct": bool, "clean_margin": np.float32})
    columns = known("sources", frame)
    if layout.PANEL in archive:
        with archive.frame(layout.PANEL) as panel:
            hashes = panel.set_index("source_index")["input_array_sha256"]
            columns["input_array_sha256"] = hashes.reindex(frame.index)
    if layout.CLEAN_SCORES in archive:
        with archive.arrays(layout.CLEAN_SCORES) as clean:
            rows = pd.Series(range(len(clean["scores"])), clean["source_index"]).loc[frame.index]
            columns["clean_scores"] = clean["scores"][rows]
    if layout.CANDIDATES in archive:
        columns |= _weighted_counts(archive, writer, frame)
    with archive.reading(layout.SOURCES):
        writer.put("sources", columns, bit_exact=False)


def _weighted_counts(archive: Archive, writer: StudyWriter, frame: pd.DataFrame) -> Arrays:
    """The source table lacks them. On the way, its unique counts are held against the census."""
    names = "source_index", "transition_code", "multiplicity"
    with archive.arrays(layout.CANDIDATES, *names) as census:
        shape = len(frame), len(Transition)
        position = frame.index.get_indexer(census["source_index"])
        if (position < 0).any():
            raise ValueError(f"it has a source that {layout.SOURCES} lacks")
        cells = np.ravel_multi_index((position, census["transition_code"]), shape)
        unique, weighted = (
            np.bincount(cells, weights, np.prod(shape)).reshape(shape).astype(np.int64)
            for weights in (None, census["multiplicity"])
        )
    stated = frame[[f"{code.name.lower()}_unique" for code in _CHANGES]].to_numpy()
    differs = (stated != unique[:, 1:]).any(axis=1) | (frame["unique_candidates"] != unique.sum(1))
    if differs.any():
        writer.manifest.notes.append(
            f"The archive contradicts itself: {layout.SOURCES} and {layout.CANDIDATES} give "
            f"different counts for source {frame.index[differs][0]}."
        )
    return {f"{code.name.lower()}_weighted": weighted[:, code] for code in _CHANGES}


def inputs(archive: Archive, writer: StudyWriter) -> None:
    listing = next((name for name in (layout.PANEL, layout.SOURCES) if name in archive), None)
    if listing is None or layout.INPUTS not in archive:
        return
    with archive.frame(listing) as frame:
        panel = frame.sort_values("audit_rank")[["source_index", "label"]].to_numpy().tolist()

    def part(source: int, label: int, counts: np.ndarray) -> dict[str, Any]:
        horizon, features = counts.shape
        shape = {"horizon_steps": horizon, "features": features}
        return {"source_index": source, "label": label, **shape, "counts": counts.reshape(1, -1)}

    with archive.arrays(layout.INPUTS) as arrays:
        _write(
            writer, "inputs", (part(i, label, arrays[layout.input_key(i)]) for i, label in panel)
        )


def candidates(archive: Archive, writer: StudyWriter) -> None:
    def with_nulls(part: Arrays) -> dict[str, Any]:
        """An export has -1 for the end that a deletion or an insertion lacks."""
        ends = ("from_bin", "to_bin", "feature", "to_feature")
        masked = {name: pa.array(part[name], mask=part[name] < 0) for name in ends}
        return part | masked | {"scores": None}

    if layout.CANDIDATES in archive:
        with archive.arrays(layout.CANDIDATES) as arrays:
            columns = {"to_feature": arrays["feature"]} | known("candidates", arrays)
            columns |= {name: arrays[name] for name in (*_KEY, "candidate_prediction")}
            _write(writer, "candidates", map(with_nulls, _by_source(columns)))


def internal(archive: Archive, writer: StudyWriter) -> None:
    if layout.INTERNAL not in archive:
        return
    with archive.arrays(layout.INTERNAL) as arrays:
        rows = {name: arrays[name] for name in (*_KEY, "transition_code")}
        if not np.isin(rows["transition_code"], list(Transition)).all():
            raise ValueError("it has an unknown transition code")
        if layout.CANDIDATES in archive:
            with archive.arrays(layout.CANDIDATES, *_KEY) as census:
                aligned = all(np.array_equal(census[name], rows[name]) for name in _KEY)
            if not aligned:
                raise ValueError(f"its rows are not those of {layout.CANDIDATES}")
        if "trace_metrics" in arrays:
            metrics = np.moveaxis(arrays["trace_metrics"], 2, 0)
            named = dict(zip(arrays["metric_names"].astype(str).tolist(), metrics, strict=True))
            _write(writer, "traces", _by_source(rows | named))
        if "patch_prediction" in arrays:
            _write(writer, "replacements", _by_source(_replacements(arrays, rows)))


def _replacements(arrays: Arrays, census: Arrays) -> Arrays:
    changed = census["transition_code"] != Transition.PRESERVED
    if not all(np.array_equal(census[name][changed], arrays[f"patch_{name}"]) for name in _KEY):
        raise ValueError("its replacements are not those of its class-changing candidates")
    patched, boundaries = arrays["patch_prediction"].shape
    columns = {name: np.repeat(column[changed], boundaries) for name, column in census.items()}
    columns["boundary"] = np.tile(np.arange(boundaries), patched)
    for name in ("prediction", "clean_class_margin", "true_class_margin", "scores"):
        if (values := arrays.get(f"patch_{name}")) is not None:
            columns[name] = values.reshape(patched * boundaries, *values.shape[2:])
    return columns


def rankings(archive: Archive, writer: StudyWriter) -> None:
    if layout.RANKS not in archive:
        return
    scores = None
    if layout.MOVE_SCORES in archive:
        with archive.arrays(layout.MOVE_SCORES) as arrays:
            scores = arrays["move_scores"]

    def part(source: int, start: int, end: int) -> dict[str, Any]:
        best_first = ranks["ranked_candidate_index"][:, start:end]
        policies, size = best_first.shape
        names = pa.array(ranks["policy_names"].astype(str).tolist())
        return {
            "source_index": source,
            "policy": names.take(np.repeat(np.arange(policies), size)),
            "candidate_index": np.tile(np.arange(size), policies),
            "move_score": None if scores is None else scores[:, start:end].ravel(),
            "rank": np.argsort(best_first, axis=1).ravel() + 1,
        }

    with archive.arrays(layout.RANKS) as ranks:
        offsets = ranks["source_offsets"]
        _write(writer, "rankings", map(part, ranks["source_index"], offsets[:-1], offsets[1:]))


def gradients(archive: Archive, writer: StudyWriter) -> None:
    if layout.GRADIENTS not in archive or layout.RANKS not in archive:
        return
    names = "source_index", "rival_class", "surrogate_clean_scores"
    with archive.arrays(layout.RANKS, *names) as columns, archive.arrays(layout.GRADIENTS) as flat:
        offsets = pa.array(flat["gradient_offsets"], pa.int32())
        stretches = pa.ListArray.from_arrays(offsets, flat["runner_up_input_gradients"])
        writer.put("gradients", columns | {"runner_up_gradient": stretches}, bit_exact=False)


def witnesses(archive: Archive, writer: StudyWriter) -> None:
    if layout.WITNESSES not in archive:
        return
    with archive.json(layout.WITNESSES) as content:
        rows = [
            {"policy": row.get("policy", group)}
            | {name: row[name] for name in _KEY}
            | {name: row[keys[position]] for name, keys in layout.WITNESS_KEYS.items()}
            for position, group in enumerate(("runner_up", "all_target"))
            for row in content[group]["rows"]
        ]
        columns = {name: [row[name] for row in rows] for name in SCHEMAS["witnesses"]}
        writer.put("witnesses", columns, bit_exact=False)


STEPS = (sources, inputs, candidates, internal, rankings, gradients, witnesses)
