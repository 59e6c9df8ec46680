"""`search`: rank a study's moves by surrogate gradients."""

import argparse

from ssc_geometry.cli import answers, census, options
from ssc_geometry.pipeline import running
from ssc_geometry.report.stage_summaries import print_search
from ssc_geometry.support.terminal import Terminal


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_study(parser, "a new one, with its census")
    census.configure(parser)


def run(parsed: argparse.Namespace, terminal: Terminal) -> None:
    outcome = running.run(options.request_of(parsed, stages=["search", "report"]), terminal)
    print_search(outcome.study, terminal.console)
    terminal.note(f"Report: {outcome.results['report']}")
    answers.answer(parsed, outcome.study, terminal)
