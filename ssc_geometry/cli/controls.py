"""`controls`: padding, batch order and q/k isolation, on a whole split."""

import argparse

from ssc_geometry.cli import options as shared
from ssc_geometry.cli import runs
from ssc_geometry.cli.terminal import Terminal
from ssc_geometry.report.stage_summaries import print_controls


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_study(parser, "a new one")
    shared.add_model(parser)
    shared.add_out(parser)
    shared.add_group_size(parser)


def run(options: argparse.Namespace, terminal: Terminal) -> None:
    with runs.with_split(options, terminal, "controls") as (study, inputs):
        study.controls(inputs, range(len(inputs)), options.group_size)
        print_controls(study.writer.study, terminal.console)
        runs.report(study)
