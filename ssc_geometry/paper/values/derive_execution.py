"""Table 2, §4.1, §4.8 and Appendix A."""

from dataclasses import asdict
from math import isinf

import numpy as np

from ssc_geometry.analysis import execution, replay
from ssc_geometry.analysis.census import CHANGES
from ssc_geometry.analysis.execution import Run
from ssc_geometry.analysis.findings import Findings
from ssc_geometry.analysis.statistics import ratio
from ssc_geometry.paper.archive.layout import DEVICE_KEYS, benchmark_table
from ssc_geometry.paper.values.setting import Setting, Values, under

_BENCHMARKS = {
    "archived": ("validation_batch256", benchmark_table("valid", "batch", "cuda")),
    "gpu": ("validation_gpu_singleton", benchmark_table("valid", "native", "cuda")),
    "cpu": ("validation_cpu_singleton", benchmark_table("valid", "native", "cpu")),
    "test": ("test_batch256", benchmark_table("test", "batch", "cuda")),
}
_CONTRASTS = (
    ("cpu", "native"),
    ("native", "padded"),
    ("padded", "batch256"),
    ("native", "batch256"),
    ("batch256", "reversed"),
    ("padded", "isolated"),
    ("isolated", "isolated_reversed"),
    ("archived", "batch256"),
)
# The text repeats some cells of Table A.1.
_REPEATED = {
    ("batch256", "reversed"): "s4_1.reversed_order",
    ("native", "batch256"): "a1.native_vs_batch256",
    ("padded", "isolated"): "a3.padded_vs_isolated",
}


def _runs(findings: Findings) -> dict[str, Run]:
    """The benchmarks and the conditions, under the names that the ids use."""
    runs = {short: findings.benchmarks.get(table) for short, (_, table) in _BENCHMARKS.items()}
    runs |= findings.conditions | {"batch256": findings.conditions.get("batch")}
    return {name: run for name, run in runs.items() if run}


def benchmarks(findings: Findings, setting: Setting) -> Values:
    runs = _runs(findings)
    for short in _BENCHMARKS.keys() & runs.keys():
        yield from under(f"table2.{_BENCHMARKS[short][0]}", asdict(execution.metrics(runs[short])))
    if {"archived", "cpu"} <= runs.keys():
        changes = execution.label_changes(runs["archived"], runs["cpu"])
        yield from under("s4_1.batch256_vs_cpu", asdict(changes))


def panel(findings: Findings, setting: Setting) -> Values:
    if not findings.study.has("sources"):
        return
    runs, sources = _runs(findings), findings.study.sources
    clean = Run.of(
        findings.study.arrow("sources").rename_columns(
            {"clean_prediction": "prediction"}
            | ({"clean_scores": "scores"} if "clean_scores" in sources else {})
        )
    )
    if batched := runs.get("archived"):
        vulnerable = batched.at(findings.concentration["source_index"].to_numpy())
        wrong = vulnerable.prediction != vulnerable.label
        yield "s4_1.panel.adverse_sensitive_wrong_batch256", wrong.sum()
        yield (
            "s4_1.panel.correct_batch256",
            execution.metrics(batched.at(clean.source_index)).correct,
        )
        yield "s4_1.panel.labels_differing", execution.label_changes(clean, batched).changed
    if {"cpu", "native"} <= runs.keys():
        changes = execution.label_changes(runs["cpu"].at(clean.source_index), runs["native"])
        yield "s4_8.panel_clean_labels_differing", changes.changed
    if "native" in runs and (gaps := execution.run_gaps(clean, runs["native"])):
        yield "a1.panel_scores_bitwise_equal", gaps.identical == len(sources)


def controls(findings: Findings, setting: Setting) -> Values:
    runs = _runs(findings)
    for a, b in _CONTRASTS:
        prefix = f"table_a1.{a}_vs_{b}"
        if {a, b} <= runs.keys():
            changes = asdict(execution.label_changes(runs[a], runs[b]))
            yield from under(prefix, changes)
            yield from under(_REPEATED.get((a, b), prefix), changes)
        else:
            alone = {f"accuracy_{side}": runs.get(name) for side, name in [("a", a), ("b", b)]}
            yield from under(
                prefix, {k: execution.metrics(r).accuracy for k, r in alone.items() if r}
            )
    if findings.padding_effect is not None:
        for _, row in findings.padding_effect.iterrows():
            ends = f"{row['least']:.0f}", "up" if isinf(row["most"]) else f"{row['most']:.0f}"
            yield from under(f"table_a2.added_{'_'.join(dict.fromkeys(ends))}", row)


def isolation(findings: Findings, setting: Setting) -> Values:
    runs = findings.conditions
    if not {"isolated", "isolated_reversed"} <= runs.keys():
        return
    if gaps := execution.run_gaps(runs["isolated"], runs["isolated_reversed"]):
        yield "a3.isolated.order_invariant_sources", gaps.identical
    if "padded" in runs and (gaps := execution.run_gaps(runs["padded"], runs["isolated"])):
        summary = asdict(gaps) | {"sources_above": gaps.above_tolerance}
        yield from under("a3.padded_vs_isolated.score_gap", summary)
        for source in setting.named_sources:
            found = (runs[name].at(np.array([source])) for name in ("padded", "isolated"))
            classes = [label for run in found for label in run.prediction]
            yield f"a3.padded_vs_isolated.source{source}_classes", classes


def recorded_totals(findings: Findings, setting: Setting) -> Values:
    totals = findings.totals
    if parts := findings.padding_decomposition:
        yield from under("a2", asdict(parts))
    yield "s4_1.padding.diagnostic_sources", totals.get("padding.diagnostic_sources")
    slips = [totals.get(f"padding.{run}_label_disagreements") for run in ("native", "padded")]
    yield "a2.labels_reproduced", None if None in slips else not any(slips)
    if (table := findings.beside_controls("pairs")) is not None:
        pairs = table.to_pandas()
        joint, order = pairs["mode"] == "qk", pairs["order_score_max_abs"]
        yield "a3.pairs.n", pairs["pair"].nunique()
        yield "a3.pairs.order_gap_without_joint_isolation", (order[~joint] > 0).all()
        yield "a3.pairs.joint_order_gap", order[joint].max()
        yield "a3.pairs.joint_vs_padded_gap", pairs["versus_padded_singleton_max_abs"][joint].max()


def devices(findings: Findings, setting: Setting) -> Values:
    names = {key.lower(): f"replay-reference-{device}" for device, key in DEVICE_KEYS.items()}
    if not all(map(findings.study.has, names.values())):
        return
    tables = {device: findings.study.arrow(name) for device, name in names.items()}
    both = replay.pair_replays(*tables.values())
    for name, count in [("same_label", both.same_label), ("same_type", both.same_type)]:
        yield from under(f"s4_8.{name}", {"n": count, "share": ratio(count, both.candidates)})
    yield from under("s4_8.score_gap", asdict(both.gaps) if both.gaps else {})
    for device, table in tables.items():
        agreement = replay.agreement(table)
        yield f"s4_8.adverse_sources.{device}", replay.persistence(table).replayed
        for outcome, row in agreement.iterrows():
            yield from under(f"table_a3.{outcome}", row.add_prefix(f"{device}_"))
        kept, adverse = agreement.loc["adverse", ["same_type", "candidates"]]
        yield from under(f"s4_8.adverse_kept_{device}", {"n": kept, "share": ratio(kept, adverse)})
        yield from under(
            f"s4_8.back_to_clean_{device}", agreement.loc[list(CHANGES), "back_to_clean"]
        )
    yield "a4.preserved_replayed", agreement.loc["preserved", "candidates"] > 0


DERIVATIONS = (benchmarks, panel, controls, isolation, recorded_totals, devices)
