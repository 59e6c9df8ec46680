"""`census`: evaluate every neighbor of each source."""

import argparse

from ssc_geometry.cli import answers, options
from ssc_geometry.pipeline import running
from ssc_geometry.report.summary import print_summary
from ssc_geometry.request.options import Group
from ssc_geometry.support.terminal import Terminal


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_out(parser)
    options.add_groups(parser, Group.PANEL, Group.CENSUS, Group.TERMINAL)
    answers.add_flags(parser)


def run(parsed: argparse.Namespace, terminal: Terminal) -> None:
    outcome = running.run(options.request_of(parsed, stages=["census"]), terminal)
    print_summary(outcome.study, terminal.console)
    answers.answer(parsed, outcome.study, terminal)
