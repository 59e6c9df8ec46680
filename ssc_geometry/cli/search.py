"""`search`: rank a study's moves by surrogate gradients."""

import argparse
from contextlib import ExitStack

from ssc_geometry.cli import census, runs
from ssc_geometry.cli import options as shared
from ssc_geometry.cli.terminal import Terminal
from ssc_geometry.report.stage_summaries import print_search


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_study(parser, "a new one, with its census")
    census.configure(parser)


def run(options: argparse.Namespace, terminal: Terminal) -> None:
    with ExitStack() as stack:
        if options.study:
            study = stack.enter_context(runs.reopened(options, terminal, runs.named_study(options)))
        else:
            study, _ = stack.enter_context(runs.begun(options, terminal, "search"))
            study.spikescr("search")
            study.census()
        study.search()
        print_search(study.writer.study, terminal.console)
        runs.report(study)
