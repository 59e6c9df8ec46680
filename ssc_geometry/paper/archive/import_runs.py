"""The archive's benchmarks, execution controls, replay and replicas."""

import pandas as pd
import pyarrow as pa

from ssc_geometry.paper.archive import layout
from ssc_geometry.paper.archive.import_census import check_counts, known
from ssc_geometry.paper.archive.source import Archive, Arrays
from ssc_geometry.records.schemas import SCHEMAS, build_table
from ssc_geometry.records.writer import StudyWriter

_PADDING_TOTALS = {
    "changed_sources": "selected_from_historical_padding_changes",
    "control_sources": "unchanged_positive_padding_controls",
    "diagnostic_sources": "diagnostic_sources",
    "restored_without_added_bins": "new_padding_changes_restored_by_excluding_extra_bins",
    "changed_in_prefix": "prefix_only_labels_different_from_native",
    "changed_by_extra_output": "native_plus_observed_extra_changes_label",
    "native_label_disagreements": "historical_native_label_disagreements",
    "padded_label_disagreements": "historical_padded_label_disagreements",
}
# Each run: a file, then its keys for predictions, scores and horizons. Some files repeat another's
# predictions; the first file that is present is used.
_BENCHMARKS = {
    ("valid", "batch", "cuda"): [
        (layout.BATCHED["valid"], "predictions", "scores", "lengths"),
        (layout.CONDITIONS, "archived_GPU_B256_prediction", "", "native_horizon"),
        (layout.CPU_SINGLETON, "archived_B256_prediction", "", "horizon"),
    ],
    ("valid", "native", "cuda"): [
        (layout.CONDITIONS, "B1_native_prediction", "B1_native_scores", "native_horizon"),
    ],
    ("valid", "native", "cpu"): [
        (layout.CPU_SINGLETON, "prediction", "scores", "horizon"),
        (layout.CONDITIONS, "CPU_B1_prediction", "", "native_horizon"),
    ],
    ("test", "batch", "cuda"): [(layout.BATCHED["test"], "predictions", "scores", "lengths")],
}


def _utterances(arrays: Arrays) -> Arrays:
    """Some files name these in the plural."""
    plural = "source_indices" in arrays
    index, label = ("source_indices", "labels") if plural else ("source_index", "label")
    return {"source_index": arrays[index], "label": arrays[label]}


def benchmarks(archive: Archive, writer: StudyWriter) -> None:
    for (split, contract, device), places in _BENCHMARKS.items():
        for file, prediction, scores, horizon in (p for p in places if p[0] in archive):
            with archive.arrays(file) as arrays:
                if prediction not in arrays and file != places[0][0]:
                    continue
                columns = _utterances(arrays) | {"prediction": arrays[prediction]}
                optional = {"scores": arrays.get(scores), "horizon_steps": arrays.get(horizon)}
                writer.put(
                    layout.benchmark_table(split, contract, device),
                    columns | optional,
                    bit_exact=False,
                    split=split,
                    contract=contract,
                    engine="reference",
                    device=device,
                    population=len(columns["label"]),
                    group_size=layout.GROUP_SIZE if contract == "batch" else 1,
                )
            break


def controls(archive: Archive, writer: StudyWriter) -> None:
    tables = []
    files = {layout.CONDITIONS: layout.CONDITION_KEYS, layout.ISOLATION: layout.ISOLATION_KEYS}
    for file in filter(archive.__contains__, files):
        with archive.arrays(file) as arrays:
            horizons = {name: arrays.get(name) for name in ("native_horizon", "padded_horizon")}
            for condition, key in files[file].items():
                scores = arrays[f"{key}_scores"]
                run = {"condition": condition, "scores": scores}
                run["prediction"] = arrays.get(f"{key}_prediction", scores.argmax(axis=1))
                tables.append(build_table("controls", _utterances(arrays) | horizons | run))
    if tables:
        made = {"population": len(tables[0]), "group_size": layout.GROUP_SIZE, "device": "cuda"}
        writer.put("controls-valid", pa.concat_tables(tables), bit_exact=False, **made)


def replay(archive: Archive, writer: StudyWriter) -> None:
    if layout.REPLAY not in archive:
        return
    with archive.arrays(layout.REPLAY) as arrays:
        columns = {name: arrays[name] for name in ("source_index", "candidate_index", "label")}
        columns["recorded_prediction"] = arrays["canonical_candidate_prediction"]
        columns["recorded_transition_code"] = arrays["canonical_transition_code"]
        for device, key in layout.DEVICE_KEYS.items():
            for name in ("clean_prediction", "prediction", "transition_code", "scores"):
                columns[name] = arrays[f"{key}_{name}"]
            made = {"engine": "reference", "device": device, "sample": "as archived"}
            writer.put(f"replay-reference-{device}", columns, bit_exact=False, **made)


def _replica_names(frame: pd.DataFrame) -> dict[int, str]:
    return dict(zip(frame["seed"].unique().tolist(), "AB", strict=True))


def replicas(archive: Archive, writer: StudyWriter) -> None:
    if layout.REPLICAS in archive:
        with archive.frame(layout.REPLICAS) as frame:
            check_counts(frame, ["source_index", "label", "candidates", "T0", "T1", "T2", "T3"])
            check_counts(frame, ["adverse"])
            frame["replica"] = frame["seed"].map(_replica_names(frame))
            columns = known("replicas", frame) | {"clean_correct": frame["clean_correct"]}
            writer.put("replicas", columns, bit_exact=False)
    tables = []
    for name, file in layout.REPLICA_VALIDATION.items():
        if file in archive:
            with archive.arrays(file) as arrays:
                run = {"replica": name, "prediction": arrays["predictions"]}
                run["logits"] = arrays["logits"]
                tables.append(build_table("replica_validation", _utterances(arrays) | run))
    if tables:
        writer.put("replica_validation", pa.concat_tables(tables), bit_exact=False)


def summaries(archive: Archive, writer: StudyWriter) -> None:
    """What the archive holds only as totals, and the pair controls that lie among them."""
    totals = _replica_totals(archive) if layout.REPLICAS in archive else {}
    if layout.EXECUTION_SUMMARY in archive:
        with archive.json(layout.EXECUTION_SUMMARY) as content:
            padding = content["isolation_and_replay"]["padding_decomposition"]
            present = {name: key for name, key in _PADDING_TOTALS.items() if key in padding}
            totals |= {f"padding.{name}": float(padding[key]) for name, key in present.items()}
            rows = content["isolation_and_replay"]["B_pair_controls"]["pairs"]
            columns = {name: [row[name] for row in rows] for name in SCHEMAS["pairs"]}
            writer.put("pairs-valid", columns, bit_exact=False, device="cuda")
    if totals:
        columns = {"name": list(totals), "value": list(totals.values())}
        writer.put("totals", columns, bit_exact=False)


def _replica_totals(archive: Archive) -> dict[str, float]:
    totals = {}
    with archive.frame(layout.REPLICAS) as frame:
        names = _replica_names(frame)
    if layout.READOUT in archive:
        with archive.frame(layout.READOUT) as frame:
            rows = frame[frame["scope"] == "complete_panel"].set_index("seed")
            for seed, name in names.items():
                for ours, theirs in layout.READOUT_KEYS.items():
                    totals[f"replica.{name}.{ours}"] = float(rows.loc[seed, theirs])
    if layout.REPLICA_SUMMARY in archive:
        with archive.json(layout.REPLICA_SUMMARY) as content:
            for seed, name in names.items():
                count = content["seed_results"][str(seed)][
                    "final_trace_changed_count_preserved_sources"
                ]
                totals[f"replica.{name}.T1_final_layer_sources"] = float(count)
    return totals


STEPS = (benchmarks, controls, replay, replicas, summaries)
