"""`demo`: a short audit of a few bundled sources."""

import argparse

import numpy as np

from ssc_geometry import pipeline
from ssc_geometry.cli import arguments, runs
from ssc_geometry.cli import options as shared
from ssc_geometry.cli.terminal import Terminal
from ssc_geometry.records.outcomes import class_margin
from ssc_geometry.report.summary import print_summary
from ssc_geometry.resources import BUNDLED_DATA, BUNDLED_MODEL
from ssc_geometry.stages.census import Machines
from ssc_geometry.stages.opening import Design
from ssc_geometry.stages.splits import Panel, Split, open_split
from ssc_geometry.stages.subjects import Checkpoint
from ssc_geometry.threads import map_threads

_SOURCES, _LOWEST, _LOOKED_AT, _POPULATION = 3, 10, 100, 16


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_out(parser)
    arguments.add_workers(parser)
    arguments.add_device(parser)


def run(options: argparse.Namespace, terminal: Terminal) -> None:
    subject, machines = Checkpoint.load(BUNDLED_MODEL), runs.machines(options)
    with open_split(BUNDLED_DATA) as inputs:
        terminal.note(
            f"The demo audits {_SOURCES} sparse utterances, picked by low margin among the correct "
            "ones so that something flips. Its rates are far above a panel's."
        )
        plan = Design(_lowest_margins(subject, inputs, machines, terminal))
        with pipeline.begin(
            subject, inputs, plan, options.out or "demo", machines, terminal
        ) as demo:
            report = demo.audit(inputs, _POPULATION)
            print_summary(demo.writer.study, terminal.console)
    terminal.note(f"Report: {report}")


def _lowest_margins(
    subject: Checkpoint, inputs: Split, machines: Machines, terminal: Terminal
) -> Panel:
    engine, positions = subject.engine("cpu"), np.array(inputs.draw(_LOOKED_AT).positions)
    with terminal.task("Margins", len(positions)) as advance:

        def margin(position: int) -> float:
            _, label, counts = inputs[position]
            scores = engine.open(counts).clean_scores
            advance(1)
            return float(class_margin(scores, label))

        margins = np.array(list(map_threads(margin, positions.tolist(), machines.workers)))
    lowest = positions[np.argsort(np.where(margins > 0, margins, np.inf), kind="stable")[:_LOWEST]]
    quickest = sorted(lowest.tolist(), key=lambda at: np.count_nonzero(inputs[at].counts))
    return Panel(quickest[:_SOURCES], "picked for their low margins, so not representative")
