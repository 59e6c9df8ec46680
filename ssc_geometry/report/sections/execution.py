"""The benchmark, and how padding, batching and the device change a model's answers."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd

from ssc_geometry.analysis import execution
from ssc_geometry.analysis.execution import Run
from ssc_geometry.analysis.findings import Findings
from ssc_geometry.records.study import Study
from ssc_geometry.report import plots
from ssc_geometry.report.blocks import DEVICES, Figure, Section, not_run
from ssc_geometry.report.tables import NOT_RECORDED, Row, Table, cell, count, named, plural

_CONTRASTS = {
    ("native", "padded"): "Alone: own length to padded",
    ("padded", "batch"): "Padded alone to batch",
    ("native", "batch"): "Alone to batch",
    ("batch", "reversed"): "Batch to reversed batch",
    ("padded", "isolated"): "Padded alone to isolated batch",
    ("isolated", "isolated_reversed"): "q and k isolated: batch to reversed",
    ("q_isolated", "q_isolated_reversed"): "Only q isolated: batch to reversed",
    ("k_isolated", "k_isolated_reversed"): "Only k isolated: batch to reversed",
    ("corrected", "corrected_reversed"): "Corrected layout: batch to reversed",
    ("native", "corrected_native"): "Alone: public to corrected layout",
}
_MODES = {"original": "Nothing", "q": "Only q", "k": "Only k", "qk": "q and k"}
_AXES = ("contract", "engine", "device")


def _run_words(study: Study, table: str) -> list[str]:
    """Its split, and then each of `_AXES`."""
    made = study.manifest.tables[table].attributes
    grouping = f"batches of {made['group_size']}" if made["contract"] == "batch" else "alone"
    return [made["split"], grouping, made["engine"], DEVICES.get(made["device"], made["device"])]


def _run_name(study: Study, table: str) -> str:
    return ", ".join(_run_words(study, table))


def metrics_table(study: Study, runs: dict[str, Run]) -> Table:
    frame = pd.DataFrame(
        {"run": _run_name(study, name), **asdict(execution.metrics(run))}
        for name, run in runs.items()
    )
    columns = {
        "Split and execution": cell("{run}"),
        "Correct": cell("{correct:,} / {n:,}"),
        "Accuracy": cell("{accuracy:.4%}"),
        "Balanced": cell("{balanced_accuracy:.4%}"),
        "Macro-F1": cell("{macro_f1:.4%}"),
    }
    return Table("table_2", "Classification", frame, columns)


def benchmark(findings: Findings) -> Section:
    study, runs = findings.study, findings.benchmarks
    section = Section("benchmark", "Benchmark")
    if not runs:
        section.blocks.append(not_run(study, "benchmark"))
        return section
    name = max(runs, key=lambda name: len(runs[name].label))
    counts, classes = execution.confusion(runs[name]), execution.class_metrics(runs[name])
    classes.insert(0, "class_name", [study.class_name(label) for label in classes.index])
    panels = [
        partial(plots.confusion, counts, [study.class_name(label) for label in counts.index]),
        partial(plots.recall, classes.set_index("class_name")["recall"]),
    ]
    columns = {"Class": cell("{class_name}"), "Utterances": count("utterances")}
    columns |= {key.capitalize(): cell(f"{{{key}:.2%}}") for key in ("recall", "precision", "f1")}
    section.blocks.extend(
        [
            metrics_table(study, runs),
            Figure("confusion", f"Errors by class: {_run_name(study, name)}.", [*panels]),
            Table("classes", "Each class in that run", classes.reset_index(), columns, folded=True),
            _confusion_table(counts),
        ]
    )
    if pairs := _benchmark_pairs(findings):
        title = "The same utterances under two executions"
        section.blocks.append(_contrast_table("benchmark_contrasts", title, pairs))
    return section


def _confusion_table(counts: pd.DataFrame) -> Table:
    frame = counts.stack().rename("utterances").reset_index().query("utterances > 0")
    columns = {key.capitalize(): count(key) for key in frame}
    return Table("confusion", "Confusion counts in that run", frame, columns, labels=0, folded=True)


def _benchmark_pairs(findings: Findings, along: Sequence[str] = _AXES) -> dict[str, list[Run]]:
    """Runs of one split that differ in one of `along` and in nothing else."""
    study, runs, pairs = findings.study, findings.benchmarks, {}
    made, keys = study.variants("benchmark"), ("split", "data_sha256", *_AXES)
    for a, b in combinations(sorted(made), 2):
        differing = [key for key in keys if made[a].get(key) != made[b].get(key)]
        if len(differing) == 1 and differing[0] in along:
            words = zip(_run_words(study, a), _run_words(study, b), strict=True)
            name = ", ".join(x if x == y else f"{x} to {y}" for x, y in words)
            pairs[name] = [runs[a], runs[b]]
    return pairs


def _contrast_table(name: str, title: str, pairs: dict[str, list[Run]], note: str = "") -> Table:
    rows = []
    for contrast, runs in pairs.items():
        gaps = execution.run_gaps(*runs)
        scores = {
            "score_vectors_changed": gaps.vectors - gaps.identical if gaps else np.nan,
            **{f"score_gap_{k}": getattr(gaps, k, np.nan) for k in ("median", "p95", "max")},
        }
        rows.append({"contrast": contrast, **asdict(execution.label_changes(*runs)), **scores})
    columns = {
        "From A to B": cell("{contrast}"),
        "Accuracy A": cell("{accuracy_a:.2%}"),
        "Accuracy B": cell("{accuracy_b:.2%}"),
        "Labels changed": cell("{changed:,} ({changed_share:.2%})"),
        "Lost / won / other": cell(
            "{correct_to_wrong} / {wrong_to_correct} / {wrong_to_other_wrong}"
        ),
        "Scores changed": count("score_vectors_changed", NOT_RECORDED),
    }
    note += "Lost: correct to wrong. Won: wrong to correct. Other: wrong in both, differently."
    return Table(name, title, pd.DataFrame(rows), columns, note)


def _added(row: Row) -> str:
    if row["least"] == row["most"]:
        return f"{row['least']:.0f}"
    return f"{row['least']:.0f} " + (
        "or more" if np.isinf(row["most"]) else f"to {row['most']:.0f}"
    )


def padding(findings: Findings) -> Section:
    section = Section("padding", "Padding")
    if (effect := findings.padding_effect) is not None:
        columns = {
            "Added bins": _added,
            "Utterances": count("sources"),
            "Labels changed": count("changed"),
            "Rate": cell("{changed_share:.2%}"),
        }
        section.blocks.append(
            "Padding each utterance to the longest of its group changes "
            f"{effect['changed'].sum():,} of {plural(effect['sources'].sum(), 'label')}."
        )
        section.blocks.append(Table("table_a2", "Labels changed by padding", effect, columns))
    if (parts := findings.padding_decomposition) and parts.changed_sources:
        section.blocks.append(
            f"Of {plural(parts.changed_sources, 'changed label')}, leaving the added bins out of "
            f"the readout restores {parts.restored_without_added_bins:,}. Over those utterances "
            f"and {plural(parts.control_sources, 'padded control')}, "
            f"{parts.changed_in_prefix:,} differ within the original bins alone, and "
            f"{parts.changed_by_extra_output:,} change if only the added bins' scores are added."
        )
    return section if section.blocks else _without_controls(findings, section)


def _without_controls(findings: Findings, section: Section) -> Section:
    section.blocks.append(not_run(findings.study, "controls", "The controls were not run."))
    return section


def isolation(findings: Findings) -> Section:
    section, runs = Section("isolation", "Batch order and q/k isolation"), findings.conditions
    pairs = {
        words: [runs[a], runs[b]] for (a, b), words in _CONTRASTS.items() if {a, b} <= runs.keys()
    }
    if pairs and findings.controls_name:
        made = findings.study.manifest.tables[findings.controls_name].attributes
        devices = _benchmark_pairs(findings, ["device"])
        note = (
            f"{plural(made['population'], 'utterance')} in groups of {made['group_size']}, on the "
            f"{DEVICES.get(made['device'], made['device'])}. "
            f"{'' if devices else 'CPU against GPU: not run. '}"
        )
        section.blocks.extend(_order_words(runs))
        pairs = devices | pairs | _repeats(findings)
        section.blocks.append(_contrast_table("table_a1", "Execution controls", pairs, note))
    if (table := findings.beside_controls("pairs")) is not None and len(table):
        columns = {
            "Pair": cell("{x_source}, {y_source}"),
            "Isolated": named("mode", _MODES),
            "[x,y] against [y,x]": cell("{order_score_max_abs:.3g}"),
            "Within [x,x]": cell("{duplicate_x_position_score_max_abs:.3g}"),
            "Against alone": cell("{versus_padded_singleton_max_abs:.3g}"),
        }
        title = "Batches of two: the largest change in a score"
        section.blocks.append(Table("pairs", title, table.to_pandas(), columns, labels=2))
    return section if section.blocks else _without_controls(findings, section)


def _repeats(findings: Findings) -> dict[str, list[Run]]:
    """A batched benchmark of the controls' utterances and groups, against the controls' batch."""
    study, batch = findings.study, findings.conditions.get("batch")
    made = study.manifest.tables[str(findings.controls_name)].attributes
    alike = {key: made[key] for key in ("population", "group_size", "device")}
    for name in study.variants("benchmark", contract="batch", **alike):
        if batch and np.array_equal(findings.benchmarks[name].label, batch.label):
            return {"Benchmark's batch to the controls' batch": [findings.benchmarks[name], batch]}
    return {}


def _order_words(runs: dict[str, Run]) -> list[str]:
    sentences = []
    for a, b, opening in [
        ("batch", "reversed", "Reversing the order within each batch changes"),
        ("isolated", "isolated_reversed", "With q and k isolated by source, it changes"),
    ]:
        if {a, b} <= runs.keys() and (gaps := execution.run_gaps(runs[a], runs[b])):
            labels = plural(execution.label_changes(runs[a], runs[b]).changed, "label")
            vectors = plural(gaps.vectors - gaps.identical, "score vector")
            sentences.append(f"{opening} {labels} and {vectors}.")
    if "corrected_native" in runs:
        sentences.append(
            "The corrected layout permutes heads and time properly. Weights that were trained "
            "with the public layout were not fitted to it."
        )
    return [" ".join(sentences)] if sentences else []
