"""`benchmark`: classification metrics of a whole split."""

import argparse

from ssc_geometry.cli import options
from ssc_geometry.pipeline import running
from ssc_geometry.report.stage_summaries import print_benchmark
from ssc_geometry.support.terminal import Terminal


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_whole_split(parser)
    options.add_option(parser, "benchmark_contract", "--contract", default="native")


def run(parsed: argparse.Namespace, terminal: Terminal) -> None:
    request = options.request_of(parsed, stages=["benchmark", "report"], has_panel=False)
    outcome = running.run(request, terminal)
    for table in outcome.results["benchmark"]:
        print_benchmark(outcome.study, table, terminal.console)
    terminal.note(f"Report: {outcome.results['report']}")
