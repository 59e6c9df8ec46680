"""`census`: evaluate every neighbor of each source."""

import argparse

from ssc_geometry.cli import options as shared
from ssc_geometry.cli import runs
from ssc_geometry.cli.terminal import Terminal
from ssc_geometry.report.summary import print_summary


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)
    shared.add_out(parser)
    shared.add_census(parser)


def run(options: argparse.Namespace, terminal: Terminal) -> None:
    with runs.begun(options, terminal, "census") as (study, _):
        study.census()
        print_summary(study.writer.study, terminal.console)
