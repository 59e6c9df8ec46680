"""`paper`: check the paper's printed values against the author's records."""

import argparse
from collections import Counter
from pathlib import Path

import pandas as pd

from ssc_geometry.analysis.findings import Findings
from ssc_geometry.cli import arguments
from ssc_geometry.errors import CheckError, InputError
from ssc_geometry.paper.archive import download_archive, published_study
from ssc_geometry.paper.archive.importer import convert
from ssc_geometry.paper.archive.source import open_archive
from ssc_geometry.paper.values import check
from ssc_geometry.paper.values.check import MATCH, MISMATCH, UNCHECKED, Checked
from ssc_geometry.paper.values.setting import Setting
from ssc_geometry.records.study import Study
from ssc_geometry.report.blocks import print_blocks
from ssc_geometry.report.page import write_sections
from ssc_geometry.report.tables import Table, cell, count, plural
from ssc_geometry.support.terminal import Terminal


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        type=arguments.path,
        default=Path("out/paper"),
        metavar="DIR",
        help="for values.csv, the tables and the figures (default: %(default)s)",
    )
    parser.add_argument(
        "--archive", type=arguments.path, metavar="PATH", help="a local copy: the zip or a folder"
    )
    parser.add_argument("--offline", action="store_true", help="do not try the download")
    parser.add_argument("--strict", action="store_true", help="fail if a value is unchecked")


def run(options: argparse.Namespace, terminal: Terminal) -> None:
    study, setting = _records(options, terminal), Setting.read()
    findings = Findings(study, setting.budgets)
    write_sections(findings, options.out, terminal, figure_prefix="figure_")
    results = check.check_values(findings, setting)
    check.write_values(results, options.out / "values.csv")
    print_blocks([table for table in _tables(results) if len(table.frame)], terminal.console)
    statuses = Counter(result.status for result in results)
    bases = Counter(result.value.basis for result in results if result.status == MATCH)
    for line in [
        *study.manifest.notes,
        check.erratum(),
        f"Values, tables and figures: {options.out}",
        f"{len(results)} printed values: {statuses[MATCH]} match ({bases[check.RECOMPUTED]} "
        f"recomputed, {bases[check.READ_BACK]} read back), {statuses[MISMATCH]} mismatch, "
        f"{statuses[UNCHECKED]} unchecked.",
    ]:
        terminal.note(line)
    if statuses[MISMATCH]:
        raise CheckError(f"The records contradict {plural(statuses[MISMATCH], 'printed value')}.")
    if options.strict and statuses[UNCHECKED]:
        raise CheckError(f"--strict: {plural(statuses[UNCHECKED], 'value')} could not be checked.")


def _records(options: argparse.Namespace, terminal: Terminal) -> Study:
    path = options.archive
    if path is None and not options.offline:
        try:
            path = download_archive(terminal)
        except InputError as error:
            terminal.note(f"{error}\nChecking what is bundled. --archive takes a local copy.")
    if path is None:
        return published_study()
    with open_archive(path) as archive:
        study = convert(archive, options.out / f"study-{archive.sha256[:12]}", terminal)
    terminal.note(f"The archive as a study: {study.folder}")
    return study


def _tables(results: list[Checked]) -> list[Table]:
    lacking = Counter(file for result in results for file in result.lacks).most_common()
    wrong = [
        (result.value.id, result.value.printed, result.regenerated or "not in these records")
        for result in results
        if result.status == MISMATCH
    ]
    return [
        Table(
            "lacking",
            "Files that the unchecked values need",
            pd.DataFrame(lacking, columns=["file", "values"]),
            {"File": cell("{file}"), "Values": count("values")},
        ),
        Table(
            "mismatches",
            "Mismatches",
            pd.DataFrame(wrong, columns=["id", "printed", "regenerated"]),
            {key.capitalize(): cell(f"{{{key}}}") for key in ("id", "printed", "regenerated")},
        ),
    ]
