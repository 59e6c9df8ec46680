"""`replicas`: audit the two count-readout networks on a study's sources."""

import argparse

from ssc_geometry.cli import arguments
from ssc_geometry.cli.terminal import Terminal
from ssc_geometry.data.events import open_events
from ssc_geometry.errors import InputError
from ssc_geometry.records.verify import locate
from ssc_geometry.records.writer import write_study
from ssc_geometry.report import write_report
from ssc_geometry.report.stage_summaries import print_replicas
from ssc_geometry.stages.replicas import run_replicas
from ssc_geometry.threads import core_count


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study", type=arguments.path, metavar="DIR")
    parser.add_argument("--data", type=arguments.path, metavar="F.h5", help="if it has moved")
    parser.add_argument(
        "--checkpoints",
        type=arguments.path,
        nargs=2,
        metavar=("A", "B"),
        help="from `train --recipe replica` (default: the bundled pair)",
    )
    arguments.add_workers(parser)


def run(options: argparse.Namespace, terminal: Terminal) -> None:
    with write_study(options.study) as writer:
        binding = writer.manifest.data
        if binding is None or binding.path is None:
            raise InputError(
                f"{options.study} was not made from an event file, and the replicas need the "
                "events themselves: they bin them in their own way."
            )
        path = locate(writer.study, binding, options.data)
        if path is None:
            raise InputError(f"{binding.name}, which made the study, is not here. Use --data.")
        with open_events(path) as data:
            workers = options.workers or core_count()
            run_replicas(writer, data, options.checkpoints, workers=workers, progress=terminal)
        print_replicas(writer.study, terminal.console)
        terminal.note(f"Report: {write_report(writer.study, terminal)}")
