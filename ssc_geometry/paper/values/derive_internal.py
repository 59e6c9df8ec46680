"""Tables 5 to 8, §4.4 to §4.6."""

from ssc_geometry.analysis.findings import Findings
from ssc_geometry.paper.values.setting import Setting, Values, under


def _boundary(findings: Findings, position: int) -> str:
    return findings.study.manifest.boundaries[position].replace("_", "")


def traces(findings: Findings, setting: Setting) -> Values:
    if findings.traces is None:
        return
    final = findings.traces.final
    for outcome, row in final.iterrows():
        yield from under(f"table5.{outcome}", row[["median", "q1", "q3", "source_mean"]])
        yield from under(f"s4_4.{outcome}", row[["nonzero", "pooled_mean"]])
        yield f"s4_4.{outcome}.nonzero_share", row["nonzero"] / row["candidates"]
        for name in ("median", "q1", "q3"):
            yield f"s4_4.{outcome}.source_medians.{name}", row[f"medians_{name}"]
    zeros = final["candidates"] - final["nonzero"]
    yield "s4_4.changed.all_nonzero", not zeros.drop("preserved", errors="ignore").any()
    yield "s4_5.zero_response_candidates", zeros.sum()
    for subset in ("nonzero", "preserved_nonzero"):
        yield f"table7.{subset}.sources", findings.traces.subset_sources[subset]
    for (outcome, position), row in findings.trace_contrasts.iterrows():
        yield from under(f"table6.{_boundary(findings, position)}.{outcome}", row)
        yield from under(f"s4_4.{_boundary(findings, position)}.{outcome}", row)
    for (outcome, block), row in findings.branch_traces.iterrows():
        yield from under(f"s4_4.attention_minus_local.block{block}.{outcome}", row)
    if findings.correlations is not None:
        for subset, row in findings.correlations.iterrows():
            yield from under(f"table7.{subset}", row)


def replacements(findings: Findings, setting: Setting) -> Values:
    if (rates := findings.restoration_rates) is None:
        return
    manifest = findings.study.manifest
    clean = rates[rates["target"] == "clean"]
    for position, rows in clean.groupby("boundary"):
        restored = rows["restored"].sum() / rows["candidates"].sum()
        yield f"s4_6.control.{_boundary(findings, position)}", restored
    for _, row in clean[clean["outcome"] == "adverse"].iterrows():
        yield from under(f"table8.{_boundary(findings, row['boundary'])}", row)
    controls = [manifest.boundaries.index(name) for name in manifest.control_boundaries]
    branches = rates[~rates["boundary"].isin(controls)]
    for (outcome, target), rows in branches.groupby(["outcome", "target"]):
        yield from under(
            f"s4_6.{outcome}.{target}_restored", rows["source_mean"].agg(["min", "max"])
        )
    for (outcome, block), row in findings.branch_restoration.iterrows():
        yield from under(f"s4_6.attention_minus_local.block{block}.{outcome}", row)


DERIVATIONS = (traces, replacements)
