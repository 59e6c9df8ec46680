"""Outcomes, vulnerable sources, accuracy and geometry."""

from functools import partial

import numpy as np
import pandas as pd

from ssc_geometry.analysis.census import correct_sources
from ssc_geometry.analysis.findings import Findings
from ssc_geometry.analysis.robustness import Standing
from ssc_geometry.records.study import Study
from ssc_geometry.report import plots
from ssc_geometry.report.blocks import OUTCOMES, Figure, NotRun, Section
from ssc_geometry.report.conclusion import move_words
from ssc_geometry.report.tables import (
    NOT_APPLICABLE,
    NOT_RECORDED,
    TOO_FEW,
    Table,
    cell,
    contrast_columns,
    count,
    if_enough,
    named,
    plural,
    show,
)

NO_CENSUS = NotRun(
    "The census was not run, or has not finished.",
    "ssc-geometry audit --checkpoint MODEL.pt --data EVENTS.h5 --out DIR",
)
_CONTRASTS = {
    "preceding_minus_following": "Earlier minus later moves",
    "time_late_minus_early": "Last minus first third of time",
    "feature_high_minus_low": "Highest minus lowest quarter of features",
}
_WEIGHTINGS = {"equal_source": "Each source equally", "pooled": "Each candidate equally"}


def no_census(study: Study) -> NotRun:
    if study.manifest.verdict_only and study.has("verdicts"):
        return NotRun("A census is needed, and verdict_only makes none.")
    return NO_CENSUS


def partition_table(findings: Findings) -> Table:
    partition = findings.partition
    absent = NOT_RECORDED if partition["weighted"].isna().any() else NOT_APPLICABLE
    columns = {
        "Outcome": named("outcome", OUTCOMES),
        "Unique": count("unique"),
        "Share": cell("{unique_share:.4%}"),
        "Event-weighted": count("weighted", absent),
        "Weighted share": cell("{weighted_share:.4%}", absent),
        "Sources": count("sources"),
    }
    note = (
        "Unique counts each distinct input once. Event-weighted counts it once for each event "
        "that could make the move. A source can have several outcomes."
    )
    return Table("table_3", "Outcome of every neighbor", partition.reset_index(), columns, note)


def vulnerable_table(findings: Findings) -> Table:
    frame = findings.concentration
    frame = frame.assign(class_name=[findings.study.class_name(n) for n in frame["label"]])
    columns = {
        "Source": cell("{source_index}"),
        "Class": cell("{class_name}"),
        "Clean margin": cell("{clean_margin:.3f}"),
        "Adverse": count("adverse_unique"),
        "Neighbors": count("unique_candidates"),
        "Rate": cell("{adverse_rate:.2%}"),
        "Running share": cell("{cumulative_share:.1%}"),
    }
    standings = findings.standings.set_index("source_index")["engine_standing"]
    strict = frame["source_index"].map(standings) == Standing.BROKEN
    if not strict.all():
        frame["strict"] = strict
        columns["Break"] = named("strict", {True: "strict", False: "tie"})
    if findings.confirmed is not None:
        frame["confirmed"] = [findings.confirmed.get(n, False) for n in frame["source_index"]]
        columns["Confirmed"] = named("confirmed", {True: "yes", False: "no"})
    return Table("vulnerable_sources", "Vulnerable sources, worst first", frame, columns, labels=2)


def outcomes(findings: Findings) -> Section:
    section = Section("census", "Census")
    if not findings.study.has("sources"):
        section.blocks.append(no_census(findings.study))
        return section
    sizes, partition = findings.study.sources["unique_candidates"], findings.partition
    section.blocks.append(
        f"The census tried every way of {move_words(findings.study)}: "
        f"{plural(sizes.sum(), 'neighbor')} of {plural(len(sizes), 'source')}, from "
        f"{sizes.min():,} to {sizes.max():,} a source. A move is adverse if it turns a correct "
        "answer wrong, corrective if it turns a wrong one correct, and lateral if it swaps one "
        "wrong answer for another."
    )
    section.blocks.append(partition_table(findings))
    if partition.loc["changed", "unique"]:
        panels = [plots.preserved_shares, plots.change_shares]
        caption = "How many neighbors change the class, and in which way."
        section.blocks.append(Figure("figure_2", caption, [partial(p, partition) for p in panels]))
    if sizes.sum():
        section.blocks.extend([_accuracy_table(findings), _geometry_table(findings)])
    return section


def _accuracy_table(findings: Findings) -> Table:
    columns = {
        "Weighting": named("weighting", _WEIGHTINGS),
        "Clean": cell("{clean_accuracy:.4%}"),
        "Corrective": cell("+{corrective:.4%}"),
        "Adverse": cell("-{adverse:.4%}"),
        "After a move": cell("{neighbor_accuracy:.4%}"),
    }
    title, note = "Accuracy before and after one random move", "Over the sources with a neighbor."
    return Table("accuracy", title, findings.accuracy.reset_index(), columns, note)


def _geometry_table(findings: Findings) -> Table:
    columns = {"Class-change rate of": named("contrast", _CONTRASTS)} | contrast_columns(5)
    note = (
        "Sign-flip tests over sources; q is Benjamini-Hochberg's. A source takes part if it has "
        "moves in both groups."
    )
    title = "Does it matter where a move lies?"
    return Table("geometry", title, findings.geometry.reset_index(), columns, note)


def vulnerability(findings: Findings) -> Section:
    section = Section("vulnerability", "Vulnerable sources")
    if not findings.study.has("sources"):
        section.blocks.append(no_census(findings.study))
    elif not findings.incidence.correct:
        section.blocks.append("No source is classified correctly, so no move can be adverse.")
    elif not findings.incidence.vulnerable:
        where = " on the engine" if len(findings.overruled) else ""
        section.blocks.append(f"No correct source has an adverse neighbor{where}.")
    else:
        panels = [
            partial(plots.margin_scatter, correct_sources(findings.study.sources)),
            partial(plots.concentration, findings.concentration),
        ]
        caption = (
            "Each correct source's adverse rate against its clean margin, the lead of its best "
            "score over the second; and how the adverse moves add up."
        )
        section.blocks.extend(
            [
                _margin_words(findings),
                Figure("figure_3", caption, [*panels]),
                vulnerable_table(findings),
            ]
        )
        if not findings.picked_by_hand:  # Its intervals are for a population.
            section.blocks.append(_rate_table(findings))
    return section


def _margin_words(findings: Findings) -> str:
    test = findings.margin_test
    if np.isnan(test.rho):
        return f"Whether a small clean margin goes with adverse moves cannot be told: {TOO_FEW}."
    p = f"one-sided p = {test.p:.4f}" if test.testable else f"{TOO_FEW} share a label for a test"
    return (
        f"Over the correct sources, the rank correlation of clean margin and adverse rate is "
        f"{show(test.rho, '.4f')} ({p}). The test permutes rates within each label."
    )


def _rate_table(findings: Findings) -> Table:
    rate = findings.adverse_rate
    # Resampling labels of one source each changes nothing, and would give an interval of no width.
    within = rate.within_labels if rate.sources > rate.labels else (np.nan, np.nan)
    frame = pd.DataFrame(
        [
            ("Within labels, as in the paper", *within),
            ("Across all correct sources", *rate.unstratified),
        ],
        columns=["resampling", "low", "high"],
    )
    columns = {
        "Resampling": cell("{resampling}"),
        "Mean rate": cell("{mean:.4%}"),
        "95% interval": if_enough("[{low:.4%}, {high:.4%}]"),
    }
    note = (
        f"{plural(rate.sources, 'source')} in {plural(rate.labels, 'label')}. With few sources "
        "in a label, resampling within labels makes the interval too narrow."
    )
    title = "Adverse rate of a correct source"
    return Table(
        "adverse_rate", title, frame.assign(mean=rate.mean, sources=rate.sources), columns, note
    )
