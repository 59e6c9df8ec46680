"""Table 9 and §4.7."""

from ssc_geometry.analysis.findings import Findings
from ssc_geometry.analysis.statistics import ratio
from ssc_geometry.paper.values.setting import Setting, Values, under


def partition(findings: Findings, setting: Setting) -> Values:
    if findings.readout_partition is None:
        return
    for replica, counts in findings.readout_partition.rename(columns=str.lower).items():
        changed_traces = counts[["T1", "T2", "T3"]].sum()
        for measure, count in counts.rename(str.lower).items():
            yield f"table9.{measure}.{replica}", count
            yield f"s4_7.{measure}.{replica}", count
            yield f"s4_7.{measure}_share.{replica}", ratio(count, changed_traces)
        both = counts[["vulnerable", "clean_correct"]].tolist()
        yield f"s4_7.adverse_sensitive_of_correct.{replica}", both


def validation(findings: Findings, setting: Setting) -> Values:
    accuracy = {name.lower(): run.accuracy for name, run in findings.replica_validation.items()}
    if {"a", "b"} <= accuracy.keys():
        accuracy["difference"] = accuracy["b"] - accuracy["a"]
    yield from under("s4_7.validation_accuracy", accuracy)


def comparison(findings: Findings, setting: Setting) -> Values:
    if (paired := findings.replica_comparison) is None:
        return
    rows, changed = paired.sources, paired.models.loc["changed"]
    yield "s4_7.t3_ratio", ratio(changed["b"], changed["a"])
    driving = ~rows["clean_correct_a"] & rows["clean_correct_b"] & (rows["adverse_b"] > 0)
    groups = {
        "panel": rows,
        "both_correct": rows[rows["clean_correct_a"] & rows["clean_correct_b"]],
        "four_sources": rows[driving],
        "other_sources": rows[~driving],
    }
    names = {"changed": "t3", "adverse": "adverse"}
    for group, members in groups.items():
        yield from under(
            f"s4_7.{group}", {"n": len(members), "ids": sorted(members["source_index"])}
        )
        for rate, name in names.items():
            yield from under(
                f"s4_7.{group}.{name}", {m: members[f"{rate}_{m}"].sum() for m in "ab"}
            )
    for (cohort, rate), row in paired.cohorts.iterrows():
        yield from under(f"s4_7.{cohort}.{names[rate]}_rate_difference", row)


DERIVATIONS = (partition, validation, comparison)
