"""A study at a glance, for the terminal and for a notebook."""

from rich.console import Console
from rich.text import Text

from ssc_geometry.analysis.findings import Findings
from ssc_geometry.records.study import Study
from ssc_geometry.report.blocks import print_blocks
from ssc_geometry.report.conclusion import conclude
from ssc_geometry.report.rendering import render
from ssc_geometry.report.sections.census import partition_table, vulnerable_table
from ssc_geometry.report.sections.robustness import overruled_table, standings_table
from ssc_geometry.report.tables import Table


def _tables(findings: Findings) -> list[Table]:
    tables = [standings_table(findings), overruled_table(findings)] if findings.has_verdicts else []
    if findings.study.has("sources"):
        tables += [partition_table(findings), vulnerable_table(findings)]
    return [table for table in tables if table and len(table.frame)]


def print_summary(study: Study, console: Console) -> None:
    """The finding in words, then the standings, the outcomes and the vulnerable sources."""
    findings = Findings(study)
    conclusion = conclude(findings)
    console.print(Text(f"\n{conclusion.headline}", "bold"), soft_wrap=True)
    points = [f"{point.topic}: {point.sentence}" for point in conclusion.points]
    print_blocks([*filter(None, [conclusion.lead]), *points, *_tables(findings)], console)
    for note in study.manifest.notes:
        console.print(Text(f"Note: {note}"))


def summary_html(study: Study) -> str:
    findings = Findings(study)
    return render(
        "summary.html", study=study, conclusion=conclude(findings), tables=_tables(findings)
    )
