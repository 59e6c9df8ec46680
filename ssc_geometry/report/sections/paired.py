"""Two models on the same sources: any two studies, or the count-readout replicas."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ssc_geometry.analysis import paired
from ssc_geometry.analysis.findings import Findings
from ssc_geometry.analysis.paired import Comparison
from ssc_geometry.analysis.statistics import FEWEST_SOURCES
from ssc_geometry.report import plots
from ssc_geometry.report.blocks import COLORS, Block, Figure, Section, not_run
from ssc_geometry.report.tables import (
    NOT_RECORDED,
    TOO_FEW,
    Table,
    cell,
    count,
    named,
    plural,
)

_MEASURES = {
    "candidates": "Neighbors",
    "T0": "T0: spikes unchanged",
    "T1": "T1: spikes changed, counts preserved",
    "T1_final_layer": "Of T1: final layer changed",
    "T1_earlier_only": "Of T1: only earlier layers changed",
    "T2": "T2: counts changed, class preserved",
    "T3": "T3: class changed",
    "changed": "Neighbors that change the class",
    "adverse": "Adverse neighbors",
    "clean_correct": "Correct sources",
    "vulnerable": "Vulnerable sources",
    "robust": "Correct sources that no move changes",
    "T1_final_layer_sources": "Sources with a final-layer T1",
    "null_replays": "Null replays",
}
_COHORTS = {
    "panel": "All sources",
    "both_correct": "Correct in both",
    "only_b_correct": "Correct only in B",
    "only_a_correct": "Correct only in A",
    "both_wrong": "Wrong in both",
}
_RATES = {"changed": "Class change", "adverse": "Adverse"}
_WITHIN, _ACROSS = ["low", "high"], ["unstratified_low", "unstratified_high"]
_PAIRED = ["paired_low", "paired_high"]
_DRIVERS = 4


def measures_table(name: str, title: str, measures: pd.DataFrame) -> Table:
    frame = measures.loc[[key for key in _MEASURES if key in measures.index]].reset_index()
    columns = {"Measure": named("measure", _MEASURES)}
    columns |= {model.capitalize(): count(model, NOT_RECORDED) for model in measures}
    return Table(name, title, frame, columns)


def _cohorts(comparison: Comparison) -> pd.DataFrame:
    """In points, without the intervals that rest on too few sources."""
    cohorts = comparison.cohorts.copy()
    cohorts[["mean", *_WITHIN, *_ACROSS, *_PAIRED]] *= 100
    cohorts.loc[cohorts["sources"] <= cohorts["labels"], _WITHIN] = np.nan
    cohorts.loc[cohorts["sources"] < FEWEST_SOURCES, _WITHIN + _ACROSS + _PAIRED] = np.nan
    return cohorts


def verdict(comparison: Comparison) -> str:
    panel = _cohorts(comparison).loc[("panel", "changed")]
    if not panel["sources"]:
        return "No source has neighbors in both, so there is nothing to compare."
    if paired.drivers(comparison.sources).empty:
        return "Every source has the same class-change rate in A and in B."
    side = "higher" if panel["mean"] > 0 else "lower"
    words = f"B's class-change rate is {abs(panel['mean']):.2f} points {side} than A's"
    low, high = panel[_PAIRED]
    if np.isnan(low):
        return f"{words}, on {TOO_FEW} for an interval."
    doubt = "which includes no difference" if low <= 0 <= high else "which excludes zero"
    return f"{words}. The 95% interval is {low:+.2f} to {high:+.2f} for B minus A, {doubt}."


def comparison_blocks(comparison: Comparison, as_in_paper: bool = False) -> list[Block]:
    """The paper's bootstrap intervals are shown only for its own experiment, the replicas."""
    cohorts = _cohorts(comparison)
    columns = {
        "Cohort": named("cohort", _COHORTS),
        "Rate": named("rate", _RATES),
        "Sources": count("sources"),
        "In A": count("count_a"),
        "In B": count("count_b"),
        "B minus A": cell("{mean:+.4f}"),
        "95% interval": cell("[{paired_low:.4f}, {paired_high:.4f}]", TOO_FEW),
    }
    note = "Percentage points, with sources weighted equally and paired."
    if as_in_paper:
        columns["Within labels"] = cell("[{low:.4f}, {high:.4f}]", TOO_FEW)
        columns["Unstratified"] = cell("[{unstratified_low:.4f}, {unstratified_high:.4f}]", TOO_FEW)
        note += " The last two columns are bootstrap intervals, to set beside the paper's."
    frame = cohorts.reset_index()
    blocks: list[Block] = [Table("cohorts", "Difference by cohort", frame, columns, note, labels=2)]
    shown = frame[frame["cohort"].isin(["panel", "both_correct"]) & (frame["sources"] > 0)]
    if len(shown):
        names = shown["cohort"].map(_COHORTS) + ",\n" + shown["rate"].map(_RATES).str.lower()
        panels = [
            partial(plots.paired_rates, comparison.sources),
            partial(
                plots.paired_intervals if as_in_paper else _intervals, shown.assign(name=names)
            ),
        ]
        caption = "Each source in both models, and the mean difference."
        blocks.insert(0, Figure("paired", caption, [*panels]))
    return blocks + _driver_blocks(paired.drivers(comparison.sources))


def _intervals(cohorts: pd.DataFrame, axes: Axes) -> None:
    places, color = np.arange(len(cohorts)), COLORS["adverse"]
    axes.hlines(places, cohorts["paired_low"], cohorts["paired_high"], color, linewidth=2)
    axes.plot(cohorts["mean"], places, "o", color=color, ms=4)
    axes.axvline(0, color=COLORS["preserved"], linewidth=0.8)
    axes.set_yticks(places, cohorts["name"])
    axes.set(title="B minus A, with 95% intervals", xlabel="Difference in rate (points)")
    axes.set_ylim(len(cohorts) - 0.5, -0.5)


def _driver_blocks(drivers: pd.DataFrame) -> list[Block]:
    if drivers.empty:
        return []
    frame = drivers.assign(points=100 * drivers["contribution"])
    yes_no = {True: "yes", False: "no"}
    columns = {
        "Source": cell("{source_index}"),
        "Correct in A": named("clean_correct_a", yes_no),
        "Correct in B": named("clean_correct_b", yes_no),
        "Changes in A": count("changed_a"),
        "Changes in B": count("changed_b"),
        "Points of the difference": cell("{points:+.4f}"),
    }
    blocks: list[Block] = [Table("drivers", "Sources that drive the difference", frame, columns)]
    if len(frame) > _DRIVERS:
        top, rest = frame["points"].iloc[:_DRIVERS], frame["points"].iloc[_DRIVERS:]
        blocks.insert(
            0,
            f"The {_DRIVERS} sources that differ most contribute {top.sum():+.2f} points; the "
            f"{plural(len(rest), 'other source')} with a difference, {rest.sum():+.2f}.",
        )
    return blocks


def replicas(findings: Findings) -> Section:
    section = Section("replicas", "Count-readout replicas")
    if findings.readout_partition is None:
        section.blocks.append(not_run(findings.study, "replicas"))
        return section
    words = "Two seeds, A and B, of a second architecture, audited in its own bins and channels."
    for name, found in findings.replica_validation.items():
        words += f" {name} gets {found.correct:,} of {found.n:,} right ({found.accuracy:.2%})."
    measures = findings.readout_partition.drop("changed").dropna(how="all")
    section.blocks.extend([words, measures_table("table_9", "Spikes, counts, decision", measures)])
    if comparison := findings.replica_comparison:
        section.blocks.append(verdict(comparison))
        section.blocks.extend(comparison_blocks(comparison, as_in_paper=True))
    return section
