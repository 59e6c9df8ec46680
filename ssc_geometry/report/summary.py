"""A study at a glance, for the terminal and for a notebook."""

from rich.console import Console
from rich.text import Text

from ssc_geometry.analysis.findings import Findings
from ssc_geometry.records.study import Study
from ssc_geometry.report.finding import finding
from ssc_geometry.report.parts import print_blocks
from ssc_geometry.report.rendering import render
from ssc_geometry.report.sections.census import partition_table, vulnerable_table
from ssc_geometry.report.tables import Table


def _tables(findings: Findings) -> list[Table]:
    if not findings.study.has("sources"):
        return []
    tables = [partition_table(findings), vulnerable_table(findings)]
    return [table for table in tables if len(table.frame)]


def print_summary(study: Study, console: Console) -> None:
    """The outcome partition, the vulnerable sources, and the finding in words."""
    findings = Findings(study)
    print_blocks([*_tables(findings)], console)
    found = finding(findings)
    console.print(Text(found.headline, "bold"))
    for point in found.points:
        console.print(Text(f"{point.topic}: {point.sentence}"))
    for note in study.manifest.notes:
        console.print(Text(f"Note: {note}"))


def summary_html(study: Study) -> str:
    findings = Findings(study)
    return render("summary.html", study=study, finding=finding(findings), tables=_tables(findings))
