"""`report`: write a study's report.html, tables and figures."""

import argparse

from ssc_geometry.cli import answers, arguments
from ssc_geometry.records.study import Study
from ssc_geometry.records.verify import verify_records
from ssc_geometry.report import write_report
from ssc_geometry.report.summary import print_summary
from ssc_geometry.support.terminal import Terminal


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study", type=arguments.path, metavar="DIR")
    answers.add_flags(parser)


def run(options: argparse.Namespace, terminal: Terminal) -> None:
    study = Study(options.study)
    verify_records(study, unfinished_ok=True)
    path = write_report(study, terminal)
    print_summary(study, terminal.console)
    terminal.note(f"Report: {path}")
    answers.answer(options, study, terminal)
