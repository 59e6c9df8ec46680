"""`benchmark`: classification metrics of a whole split."""

import argparse

from ssc_geometry.cli import options as shared
from ssc_geometry.cli import runs
from ssc_geometry.cli.terminal import Terminal
from ssc_geometry.report.stage_summaries import print_benchmark


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_study(parser, "a new one")
    shared.add_model(parser)
    shared.add_out(parser)
    shared.add_group_size(parser)
    parser.add_argument(
        "--contract",
        choices=["native", "batch"],
        default="native",
        help="each utterance alone at its own horizon (default), or the reference's padded batches",
    )


def run(options: argparse.Namespace, terminal: Terminal) -> None:
    with runs.with_split(options, terminal, "benchmark") as (study, inputs):
        table = study.benchmark(inputs, range(len(inputs)), options.contract, options.group_size)
        print_benchmark(study.writer.study, table, terminal.console)
        runs.report(study)
