"""`explain`: say why each witness breaks its source."""

import argparse

from ssc_geometry.cli import answers, census, options
from ssc_geometry.pipeline import running
from ssc_geometry.report.sections.explanations import Explained
from ssc_geometry.support.terminal import Terminal


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_study(parser, "a new one, with its census")
    census.configure(parser)


def run(parsed: argparse.Namespace, terminal: Terminal) -> None:
    outcome = running.run(options.request_of(parsed, stages=["explain", "report"]), terminal)
    explained = Explained(outcome.study)
    for source in explained.rows.index:
        terminal.note(f"Source {source}. {explained.sentence(source)}")
    terminal.note(f"Report: {outcome.results['report']}")
    answers.answer(parsed, outcome.study, terminal)
