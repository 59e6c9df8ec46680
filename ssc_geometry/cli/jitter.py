"""`jitter`: classify each source under Gaussian noise on its events' times."""

import argparse

from ssc_geometry.cli import census, options
from ssc_geometry.pipeline import running
from ssc_geometry.report.stage_summaries import print_jitter
from ssc_geometry.support.terminal import Terminal


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_study(parser, "a new one")
    census.configure(parser)
    options.add_option(parser, "jitter_ms", default=(0, 1, 2, 5, 10))
    options.add_option(parser, "jitter_draws")


def run(parsed: argparse.Namespace, terminal: Terminal) -> None:
    outcome = running.run(options.request_of(parsed, stages=["jitter", "report"]), terminal)
    print_jitter(outcome.study, terminal.console)
    terminal.note(f"Report: {outcome.results['report']}")
