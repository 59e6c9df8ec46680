"""An attack's success against its budget, and a witness before and after."""

from functools import partial

import pandas as pd
from matplotlib.axes import Axes

from ssc_geometry.analysis.budgets import success
from ssc_geometry.analysis.findings import Findings
from ssc_geometry.records.study import Study
from ssc_geometry.report import threats
from ssc_geometry.report.blocks import COLORS, Figure, NotRun, Section, command, figures_of
from ssc_geometry.report.conclusion import judge_name
from ssc_geometry.report.frames import draw_frames
from ssc_geometry.report.plots import curve
from ssc_geometry.report.tables import Table, cell, count


def budgets(findings: Findings) -> Section:
    study, section = findings.study, Section("budgets", "Attacks within a budget")
    if not study.has("budgets"):
        way = command(study, "budgets", "--budgets", "radius:1,total:500")
        section.blocks.append(NotRun("No budget was asked for.", way))
        return section
    rows, made = study.table("budgets"), study.manifest.tables["budgets"].attributes
    if rows.empty:
        section.blocks.append("No source is classified correctly, so there was none to attack.")
        return section
    found = success(rows, len(study.manifest.options["sources"]))
    if findings.picked_by_hand:
        found[["low", "high"]] = float("nan")
    families = threats.on_axes(found, "budget").groupby("family", sort=False)
    panels = [partial(_curve, str(family), own) for family, own in families]
    caption = "The share of the attacked sources that broke. Bars are 95 % intervals."
    section.blocks.append(threats.budget_rules(made, judge_name(study)))
    section.blocks.extend(figures_of("budget_success", caption, panels))
    section.blocks.append(_table(found, made["bin_ms"]))
    if rows["broken"].any():
        section.blocks.append(_witness(study, rows[rows["broken"]], found))
    return section


def _curve(family: str, rows: pd.DataFrame, axes: Axes) -> None:
    curve(axes, rows["size"], rows["success"], rows["low"], rows["high"], COLORS["adverse"])
    axes.set(title=f"Success within {family.split()[0]} (%)", xlabel=threats.SIZES[family])


def _table(found: pd.DataFrame, bin_ms: float | None) -> Table:
    columns = {
        "Budget": lambda row: threats.in_bins(row["budget"], bin_ms),
        "Broken": cell("{broken:,} of {attacked:,}"),
        "Success": cell("{success:.1%}"),
        "95 % interval": cell("{low:.1%} to {high:.1%}"),
        "Median used": cell("{median_used:g}", "–"),
        "Not broken": cell("{unbroken:.1%}"),
        "Proven unbreakable": count("proven"),
    }
    note = (
        "Not broken is the share of all sources that are right and withstood this attack. A "
        "stronger one may break them, unless they are proven: every allowed input was tried."
    )
    return Table("budgets", "Success under each budget", found, columns, note)


def _witness(study: Study, broken: pd.DataFrame, found: pd.DataFrame) -> Figure:
    """The cheapest of the first budget that has any."""
    budget = found.loc[found["broken"] > 0, "budget"].iloc[0]
    row = broken[broken["budget"] == budget].sort_values("used", kind="stable").iloc[0]
    source = int(row["source_index"])
    before, after = study.input(source), study.attacked(source, budget)
    label, prediction = (study.class_name(int(row[key])) for key in ("label", "prediction"))
    caption = (
        f"Source {source} within {budget}, of which it uses {row['used']:,.0f}. Before, it is "
        f"classified as {label}, and after as {prediction}. Blue cells lose counts, and orange "
        "ones gain them."
    )
    panels = [partial(draw_frames, before, after, is_after) for is_after in (False, True)]
    return Figure("budget_witness", caption, [*panels])
