"""A paragraph of methods for a paper, filled from a study's manifest and records."""

from ssc_geometry.analysis.findings import Findings
from ssc_geometry.analysis.robustness import Standing
from ssc_geometry.records.study import Study
from ssc_geometry.report.blocks import Block, Section
from ssc_geometry.report.conclusion import (
    by_hand_words,
    engine_words,
    judge_name,
    move_words,
    recheck_words,
)
from ssc_geometry.report.sections.census import no_census
from ssc_geometry.report.tables import plural
from ssc_geometry.report.threats import budget_rules, noise_rules


def methods(findings: Findings) -> Section:
    study, section = findings.study, Section("methods", "Methods, for a paper")
    judge = judge_name(study, "the original model")
    if not findings.has_verdicts:
        section.blocks.extend(_threats(study, judge) or [no_census(study)])
        return section
    sentences = [_setting(findings), by_hand_words(findings), _search(findings)]
    sentences.append(engine_words(study, judge))
    if findings.confirmed:
        sentences.append(
            f"An adverse move was confirmed on {judge}, one input at a time, for "
            f"{sum(findings.confirmed.values()):,} of the "
            f"{plural(findings.robustness.vulnerable, 'input')} that had one."
        )
    sentences += [recheck_words(findings, judge), _result(findings)]
    section.blocks.extend([" ".join(filter(None, sentences)), *_threats(study, judge)])
    return section


def _threats(study: Study, judge: str) -> list[Block]:
    paragraphs: list[Block] = []
    if study.has("budgets"):
        paragraphs.append(budget_rules(study.manifest.tables["budgets"].attributes, judge))
    if study.has("noise"):
        made = study.manifest.tables["noise"].attributes
        paragraphs.append(noise_rules(made["noise"], made["jitter_draws"], made["saturate"]))
    return paragraphs


def _setting(findings: Findings) -> str:
    manifest = findings.study.manifest
    model = manifest.checkpoint.name if manifest.checkpoint else "the model"
    words = f"We audited {model} on {plural(len(findings.standings), 'input')}"
    if manifest.data and manifest.data.path:
        words += f" from {manifest.data.name}"
    if (selection := manifest.options.get("selection")) and not findings.picked_by_hand:
        words += f" (selection: {selection})"
    if width := manifest.bin_ms:
        words += f", as counts in bins of {width:g} ms"
    return words + _tool(findings.study)


def _tool(study: Study) -> str:
    if "archive" in study.manifest.details:  # Another program made an import's records.
        return "."
    return f", with ssc-geometry {study.manifest.runtime.get('ssc_geometry', '')}."


def _search(findings: Findings) -> str:
    rows = findings.standings
    neighbors = plural(rows["unique_candidates"].sum(), "neighbor")
    words = f"An input's neighbors are all the results of {move_words(findings.study)}. "
    if not findings.study.manifest.verdict_only:
        return f"{words}We evaluated every one, {neighbors} in all."
    return (
        f"{words}We searched each correctly classified input until a neighbor broke it or none "
        f"was left, which took {rows['tried'].sum():,} of {neighbors}."
    )


def _result(findings: Findings) -> str:
    found = findings.robustness
    if found.constant:
        return "The scores were the same on every input, so no claim of robustness is made."
    interval = ""
    if found.robust_interval:
        low, high = found.robust_interval
        interval = f" (95% Clopper–Pearson interval {low:.1%} to {high:.1%})"
    tied = found.standings[Standing.TIED] + found.standings[Standing.TIED_BY_A_MOVE]
    return (
        "An input is robust if its label alone has the highest score, on it and on every neighbor"
        + (f"; ties alone ruled out {plural(tied, 'input')}" if tied else "")
        + f". Robust accuracy was {found.robust_accuracy:.1%}{interval}, and clean accuracy "
        f"{found.clean_accuracy:.1%}."
    )
