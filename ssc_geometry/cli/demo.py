"""`demo`: a short audit of a few bundled sources."""

import argparse
from dataclasses import replace

import numpy as np

from ssc_geometry.cli import options
from ssc_geometry.data.splits import Panel, Split
from ssc_geometry.pipeline import running
from ssc_geometry.records.outcomes import class_margin
from ssc_geometry.report.summary import print_summary
from ssc_geometry.request import Request
from ssc_geometry.request.options import Group
from ssc_geometry.subjects.kinds import load_subject
from ssc_geometry.support.terminal import Terminal
from ssc_geometry.support.threads import map_threads

_SOURCES, _LOWEST, _LOOKED_AT, _POPULATION = 3, 10, 100, 16


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_out(parser)
    options.add_groups(parser, Group.MACHINE)


def run(parsed: argparse.Namespace, terminal: Terminal) -> None:
    request = options.request_of(parsed, population=_POPULATION)
    with request.open_inputs() as split:
        terminal.note(
            f"The demo audits {_SOURCES} sparse utterances, picked by low margin among the correct "
            "ones so that something flips. Its rates are far above a panel's."
        )
        panel = _lowest_margins(request, split, terminal)
        outcome = running.run(replace(request, inputs=split, sources=panel), terminal)
    print_summary(outcome.study, terminal.console)
    terminal.note(f"Report: {outcome.results['report']}")


def _lowest_margins(request: Request, split: Split, terminal: Terminal) -> Panel:
    engine = load_subject(request).engine("cpu")
    positions = np.array(split.draw(_LOOKED_AT).positions)
    with terminal.task("Margins", len(positions)) as advance:

        def margin(position: int) -> float:
            _, label, counts = split[position]
            scores = engine.open(counts).clean_scores
            advance(1)
            return float(class_margin(scores, label))

        margins = np.array(list(map_threads(margin, positions.tolist(), request.cores)))
    lowest = positions[np.argsort(np.where(margins > 0, margins, np.inf), kind="stable")[:_LOWEST]]
    quickest = sorted(lowest.tolist(), key=lambda at: np.count_nonzero(split[at].counts))
    return Panel(quickest[:_SOURCES], "picked for being fragile")
