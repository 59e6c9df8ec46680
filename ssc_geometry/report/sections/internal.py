"""Inside the network: traces, and replacement with the clean activation."""

from functools import partial

import pandas as pd

from ssc_geometry.analysis.findings import Findings
from ssc_geometry.report import plots
from ssc_geometry.report.blocks import OUTCOMES, Figure, NotRun, Section
from ssc_geometry.report.sections.census import NO_CENSUS, no_census
from ssc_geometry.report.tables import (
    Cell,
    Table,
    cell,
    contrast_columns,
    count,
    if_enough,
    named,
)

_OUTCOME = {"Outcome": named("outcome", OUTCOMES)}
_SUBSETS = {
    "all": "All neighbors",
    "nonzero": "With a change there",
    "preserved_nonzero": "Preserved, with a change there",
}
_TARGETS = {"clean": "Clean class", "truth": "Label"}


def _absent(findings: Findings, what: str) -> NotRun:
    study = findings.study
    if not study.has("sources"):
        return no_census(study)
    if not study.manifest.boundaries:
        remedy = "ssc_geometry.audit(model, inputs, labels, out=DIR, boundaries=[MODULE, ...])"
        return NotRun(f"No {what} were recorded, because no boundary was named.", remedy)
    return NotRun(f"This study holds no {what}. A full census records them.", NO_CENSUS.command)


def _with_names(frame: pd.DataFrame, findings: Findings) -> pd.DataFrame:
    names = dict(enumerate(findings.study.manifest.boundaries))
    return frame.assign(boundary_name=frame["boundary"].map(names))


def _branch_table(name: str, title: str, contrasts: pd.DataFrame) -> list[Table]:
    columns = _OUTCOME | {"Block": count("block")} | contrast_columns(4)
    return [Table(name, title, contrasts.reset_index(), columns, folded=True)][: len(contrasts)]


def traces(findings: Findings) -> Section:
    section = Section("traces", "Traces")
    if findings.traces is None:
        section.blocks.append(_absent(findings, "traces"))
        return section
    final, last = findings.traces.final, findings.study.manifest.boundaries[-1]
    words = "A trace measures how far a move shifts the activations at a boundary."
    if "preserved" in final.index:
        share = final.loc["preserved", "nonzero"] / final.loc["preserved", "candidates"]
        words += f" Of the neighbors that keep their class, {share:.2%} shift those at {last}."
    columns = _OUTCOME | {
        "Candidates": count("candidates"),
        "Sources": count("sources"),
        "Median [quartiles]": cell("{median:.4f} [{q1:.4f}, {q3:.4f}]"),
        "Mean of sources": cell("{source_mean:.4f}"),
    }
    title = "Relative L2 change at the last boundary"
    section.blocks.extend([words, Table("table_5", title, final.reset_index(), columns)])
    if len(findings.trace_contrasts):
        section.blocks.extend([_figure(findings), _contrast_table(findings)])
    title = "Attention minus local path: relative L2 change"
    section.blocks.extend(_branch_table("branch_traces", title, findings.branch_traces))
    if findings.correlations is not None:
        section.blocks.append(_correlation_table(findings.correlations))
    return section


def _figure(findings: Findings) -> Figure:
    boundaries = findings.study.manifest.boundaries
    panels = [partial(plots.trace_contrasts, findings.trace_contrasts, boundaries)]
    caption = "How much more a class-changing move disturbs each boundary than a harmless one."
    if len(rates := _adverse_restoration(findings)):
        panels.append(partial(plots.restoration, rates))
        caption += (
            " And how often the clean activation undoes an adverse move, with 95% intervals if "
            "there are enough sources."
        )
    return Figure("figure_4", caption, [*panels])


def _contrast_table(findings: Findings) -> Table:
    frame = _with_names(findings.trace_contrasts.reset_index(), findings)
    columns = _OUTCOME | {"Boundary": cell("{boundary_name}")} | contrast_columns(4)
    title = "Change beyond that of the same source's preserved neighbors"
    return Table("table_6", title, frame, columns, labels=2, folded=True)


def _correlation_table(correlations: pd.DataFrame) -> Table:
    columns = {
        "Candidates": named("candidates", _SUBSETS),
        "Score distance": cell("{score_l2:.4f}"),
        "Absolute margin change": cell("{absolute_margin:.4f}"),
        "Signed margin change": cell("{signed_margin:.4f}"),
    }
    title = "Does the change at the last boundary predict the change in scores?"
    note = "Spearman correlations within each source; the median over sources."
    return Table("table_7", title, correlations.reset_index(), columns, note)


def _adverse_restoration(findings: Findings) -> pd.DataFrame:
    """At the boundaries that are not positive controls."""
    if findings.restoration_rates is None:
        return pd.DataFrame()
    rates = _with_names(findings.restoration_rates, findings)
    rates = rates[~rates["boundary_name"].isin(findings.study.manifest.control_boundaries)]
    return rates.query("target == 'clean' and outcome == 'adverse'")


def replacement(findings: Findings) -> Section:
    study, section = findings.study, Section("replacement", "Replacement")
    if findings.restoration_rates is None:
        idle = study.has("sources") and not findings.partition.loc["changed", "unique"]
        nothing = "No move changes a class, so there was nothing to restore."
        section.blocks.append(nothing if idle else _absent(findings, "replacements"))
        return section
    rates = _with_names(findings.restoration_rates, findings)
    words = (
        "Each class-changing move was run again with one boundary's output replaced by the clean "
        "one. Success shows that the clean state there suffices, not that it is the cause."
    )
    is_control = rates["boundary_name"].isin(study.manifest.control_boundaries)
    if len(controls := rates[is_control & (rates["target"] == "clean")]):
        words += (
            f" The positive controls ({', '.join(study.manifest.control_boundaries)}) must always "
            f"restore the clean class: {controls['restored'].sum():,} of "
            f"{controls['candidates'].sum():,} did."
        )
    section.blocks.append(words)
    columns: dict[str, Cell] = {
        "Boundary": cell("{boundary_name}"),
        "Sources": count("sources"),
        "Pooled": cell("{pooled:.2%}"),
        "Mean of sources": cell("{source_mean:.2%}"),
        "95% interval": if_enough("[{low:.2%}, {high:.2%}]"),
    }
    if len(adverse := _adverse_restoration(findings)):
        section.blocks.append(Table("table_8", "Adverse moves undone", adverse, columns))
    columns = {"Restored to": named("target", _TARGETS)} | _OUTCOME | columns
    note = "For a corrective or lateral move, the clean class is a wrong one."
    title = "Restoration for every outcome and boundary"
    section.blocks.append(Table("restoration", title, rates, columns, note, labels=3, folded=True))
    title = "Attention minus local path: share restored"
    section.blocks.extend(_branch_table("branch_restoration", title, findings.branch_restoration))
    return section
