"""`attack`: bracket the fewest moves that break each correct source."""

import argparse

from ssc_geometry.cli import census, options
from ssc_geometry.pipeline import running
from ssc_geometry.report.stage_summaries import print_attack
from ssc_geometry.support.terminal import Terminal


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_study(parser, "a new one, with its census")
    census.configure(parser)
    options.add_option(parser, "max_moves", default=40)
    options.add_option(parser, "attack_budget")


def run(parsed: argparse.Namespace, terminal: Terminal) -> None:
    outcome = running.run(options.request_of(parsed, stages=["attack", "report"]), terminal)
    print_attack(outcome.study, terminal.console)
    terminal.note(f"Report: {outcome.results['report']}")
