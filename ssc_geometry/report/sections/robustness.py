"""How each source stands: robust, strictly broken, tied or wrong."""

import pandas as pd

from ssc_geometry.analysis.findings import Findings
from ssc_geometry.analysis.robustness import Standing
from ssc_geometry.report.blocks import Section
from ssc_geometry.report.conclusion import judge_name
from ssc_geometry.report.sections.census import no_census
from ssc_geometry.report.tables import NOT_APPLICABLE, Table, cell, count, named

_STANDINGS = {
    Standing.ROBUST: ("Robust", "wins alone, before and after every move"),
    Standing.BROKEN: ("Strictly broken", "wins alone, and loses after some move"),
    Standing.TIED_BY_A_MOVE: ("Tied by a move", "wins alone and never loses, but a move ties it"),
    Standing.TIED: ("Tied", "shares the top score before any move"),
    Standing.WRONG: ("Wrong", "loses before any move"),
}


def _names(findings: Findings) -> dict[str, str]:
    names = {str(standing): name for standing, (name, _) in _STANDINGS.items()}
    return names | ({str(Standing.ROBUST): "Constant"} if findings.robustness.constant else {})


def standings_table(findings: Findings) -> Table:
    found = findings.robustness
    frame = pd.DataFrame(
        [(str(key), words, found.standings[key]) for key, (_, words) in _STANDINGS.items()],
        columns=["standing", "meaning", "sources"],
    )
    columns = {
        "Standing": named("standing", _names(findings)),
        "The label's score": cell("{meaning}"),
        "Sources": count("sources"),
        "Share": cell("{share:.1%}"),
    }
    note = ""
    if "minimum_true_class_margin" not in findings.standings:
        note = "These records hold no margins, so a tie cannot be told from a strict break."
    frame = frame.assign(share=frame["sources"] / found.sources)
    return Table("standings", "How the sources stand", frame, columns, note, labels=2)


def _sources_table(findings: Findings) -> Table:
    study, rows = findings.study, findings.worst_first
    rows = rows.assign(class_name=[study.class_name(label) for label in rows["label"]])
    if findings.ties is not None:
        counted = ["source_index", "losing_unique", "tied_unique"]
        rows = rows.merge(findings.ties[counted], "left", on="source_index")
    columns = {
        "source_index": ("Source", cell("{source_index}")),
        "class_name": ("Class", cell("{class_name}")),
        "standing": ("Standing", named("standing", _names(findings))),
        "clean_margin": ("Clean margin", cell("{clean_margin:.3f}", NOT_APPLICABLE)),
        "unique_candidates": ("Neighbors", count("unique_candidates")),
        "tried": ("Tried", count("tried")),
        "adverse_unique": ("Adverse", count("adverse_unique")),
        "losing_unique": ("Label loses in", count("losing_unique")),
        "tied_unique": ("Label ties in", count("tied_unique")),
    }
    held = [key for key in columns if key in rows]
    note = "The clean margin is the lead of the best score over the second, before any move."
    shown = dict(columns[key] for key in held)
    title = "Every source, worst first"
    return Table("sources", title, rows[held], shown, note, labels=3, sortable=True)


def overruled_table(findings: Findings) -> Table | None:
    if findings.rechecks is None or findings.overruled.empty:
        return None
    judge = judge_name(findings.study)
    rows = findings.overruled[["source_index", "engine_standing", "standing"]]
    rows = rows.merge(findings.rechecks, on="source_index")
    columns = {
        "Source": cell("{source_index}"),
        "On the engine": named("engine_standing", _names(findings)),
        f"On {judge}": named("standing", _names(findings)),
        "Label's clean margin": cell("{clean_true_class_margin:.3g}"),
        "Worst candidate": cell("{candidate_index:.0f}"),
        "Its margin": cell("{minimum_true_class_margin:.3g}"),
    }
    note = (
        f"The margins are those of {judge}, whose standing counts in the accuracies. The census's "
        "tables, rates and maps show what the engine found."
    )
    return Table("overruled", "Where rounding decides the verdict", rows, columns, note, labels=3)


def sources(findings: Findings) -> Section:
    if not findings.has_verdicts:
        return Section("sources", "Sources", [no_census(findings.study)])
    tables = [standings_table(findings), overruled_table(findings), _sources_table(findings)]
    return Section("sources", "Sources", [table for table in tables if table])
