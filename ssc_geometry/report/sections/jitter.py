"""Accuracy under jitter, and whether one-move vulnerability predicts it."""

from dataclasses import asdict
from functools import partial

import pandas as pd
from matplotlib.axes import Axes

from ssc_geometry.analysis import noise as analysis
from ssc_geometry.analysis.findings import Findings
from ssc_geometry.records.manifest import Manifest
from ssc_geometry.report.blocks import COLORS, Figure, NotRun, Section, command
from ssc_geometry.report.plots import curve
from ssc_geometry.report.tables import Table, cell, plural

_JITTER_AXIS = "Standard deviation of the jitter (ms)"
_SIGNIFICANT = 0.05
ACCURACY_COLUMNS = {
    "Accuracy": cell("{accuracy:.1%}"),
    "95 % over sources": cell("{low:.1%} to {high:.1%}"),
    "95 % over draws": cell("{draws_low:.1%} to {draws_high:.1%}"),
}
TWO_INTERVALS = "The first interval is for other inputs like these; the second, for just these."


def jitter(findings: Findings) -> Section:
    study, section = findings.study, Section("jitter", "Jitter")
    if not study.has("jitter"):
        way = command(study, "jitter", "--jitter-ms", "0,1,2,5")
        section.blocks.append(NotRun("No jitter was asked for.", way))
        return section
    rows = study.table("jitter")
    accuracy, failures = analysis.jitter_accuracy(rows), analysis.failure_rates(rows)
    words, by_level = _prediction(findings, failures)
    panels = [partial(_accuracy, accuracy)]
    if len(by_level):
        panels.append(partial(_failures, by_level))
    caption = "Every event is displaced at once. Bars are 95 % intervals over sources."
    section.blocks.extend(
        [
            _method(study.manifest),
            Figure("jitter", caption, [*panels]),
            _accuracy_table(accuracy),
            words,
        ]
    )
    if len(by_level):
        section.blocks.append(_prediction_table(by_level))
    return section


def _method(manifest: Manifest) -> str:
    made = manifest.tables["jitter"].attributes
    times = "its true time" if made["true_times"] else "a random time within its bin"
    kept = "Cells were then capped at one count." if made["saturate"] else "No count was lost."
    bins, doubt = f" in bins of {made['bin_ms']:g} ms", ""
    were_events = made["true_times"] or (manifest.data and "bin_ms" in manifest.data.details)
    if not (were_events or manifest.bin_ms):  # Earlier releases ran without a width.
        bins = ""
        doubt = (
            " Nobody gave the width of a bin, so these are no true milliseconds: a jitter of "
            f"{made['bin_ms']:g} stands for one bin."
        )
    return (
        f"Each event was displaced from {times} by Gaussian noise, and counted again{bins}, in "
        f"{plural(made['jitter_draws'], 'draw')} for each source and jitter. {kept}{doubt}"
    )


def _prediction(findings: Findings, failures: pd.DataFrame) -> tuple[str, pd.DataFrame]:
    """The answer in words, from one test over all jitters, and the same measures for each."""
    question = "Does one-move vulnerability predict failure under jitter?"
    if not findings.has_verdicts or failures.empty:
        return f"{question} That needs a census, and a jitter above 0.", pd.DataFrame()
    correct = findings.standings.query("clean_correct").set_index("source_index")
    failures, vulnerable = failures.loc[correct.index], correct["vulnerable"].to_numpy(bool)
    found = analysis.prediction(failures.mean(axis=1).to_numpy(), vulnerable)
    if found is None:
        which = "every" if vulnerable.any() else "no"
        return (
            f"{question} This study cannot tell: {which} correct source is vulnerable.",
            pd.DataFrame(),
        )
    answer = (
        "Here it does." if found.p <= _SIGNIFICANT else "This study does not show that it does."
    )
    words = (
        f"{question} {answer} Over all jitters above 0, the "
        f"{plural(found.vulnerable, 'vulnerable source')} failed in "
        f"{found.vulnerable_failures:.1%} of draws, and the other {found.others:,} correct ones "
        f"in {found.other_failures:.1%} (AUC {found.auc:.2f}, one-sided p = {found.p:.2g})."
    )
    lowest_margins = correct["clean_margin"].rank(method="first").to_numpy() <= found.vulnerable
    if by_margin := analysis.prediction(failures.mean(axis=1).to_numpy(), lowest_margins):
        words += (
            " Picking as many sources by their narrow clean margins, which needs no census, gives "
            f"an AUC of {by_margin.auc:.2f}."
        )
    levels = {ms: analysis.prediction(failures[ms].to_numpy(), vulnerable) for ms in failures}
    return words, pd.DataFrame([{"jitter_ms": ms, **asdict(x)} for ms, x in levels.items() if x])


def _accuracy(accuracy: pd.DataFrame, axes: Axes) -> None:
    bounds = accuracy["low"], accuracy["high"]
    curve(axes, accuracy["jitter_ms"], accuracy["accuracy"], *bounds, COLORS["corrective"])
    axes.set(title="Accuracy (%)", xlabel=_JITTER_AXIS)


def _failures(by_level: pd.DataFrame, axes: Axes) -> None:
    for column, name, style, color in [
        ("vulnerable_failures", "Vulnerable to one move", "o-", COLORS["adverse"]),
        ("other_failures", "Other correct sources", "s--", COLORS["changed"]),
    ]:
        shares = 100 * by_level[column]
        axes.plot(
            by_level["jitter_ms"], shares, style, color=color, ms=4, label=name, clip_on=False
        )
    axes.set(title="Draws that fail (%)", xlabel=_JITTER_AXIS, ylim=(0, None))
    axes.legend(loc="best")


def _accuracy_table(accuracy: pd.DataFrame) -> Table:
    columns = {
        "Jitter (ms)": cell("{jitter_ms:g}"),
        "Events that left their bin": cell("{moved:.1%}"),
        **ACCURACY_COLUMNS,
    }
    title = "Accuracy under jitter"
    return Table("jitter_accuracy", title, accuracy, columns, TWO_INTERVALS, labels=0)


def _prediction_table(by_level: pd.DataFrame) -> Table:
    columns = {
        "Jitter (ms)": cell("{jitter_ms:g}"),
        "Vulnerable fail": cell("{vulnerable_failures:.1%}"),
        "Others fail": cell("{other_failures:.1%}"),
        "AUC": cell("{auc:.2f}"),
        "95 % interval": cell("{low:.2f} to {high:.2f}"),
    }
    note = (
        "The AUC is the chance that a vulnerable source fails more often than another correct one. "
        "At 0.5, vulnerability tells nothing."
    )
    title = "One-move vulnerability and failure under jitter"
    return Table("jitter_prediction", title, by_level, columns, note, labels=0)
