"""`controls`: padding, batch order and q/k isolation, on a whole split."""

import argparse

from ssc_geometry.cli import options
from ssc_geometry.pipeline import running
from ssc_geometry.report.stage_summaries import print_controls
from ssc_geometry.support.terminal import Terminal


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_whole_split(parser)


def run(parsed: argparse.Namespace, terminal: Terminal) -> None:
    request = options.request_of(parsed, stages=["controls", "report"], has_panel=False)
    outcome = running.run(request, terminal)
    print_controls(outcome.study, terminal.console)
    terminal.note(f"Report: {outcome.results['report']}")
