"""`replicas`: audit the two count-readout networks on a study's sources."""

import argparse
from pathlib import Path

from ssc_geometry.cli import arguments, runs
from ssc_geometry.cli import options as shared
from ssc_geometry.cli.terminal import Terminal
from ssc_geometry.data.events import open_events
from ssc_geometry.errors import InputError
from ssc_geometry.records.verify import locate, verify_records
from ssc_geometry.records.writer import write_study
from ssc_geometry.report import write_report
from ssc_geometry.report.stage_summaries import print_replicas
from ssc_geometry.resources import BUNDLED_DATA
from ssc_geometry.stages import opening
from ssc_geometry.stages.replicas import run_replicas
from ssc_geometry.stages.splits import open_split
from ssc_geometry.threads import core_count


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_study(parser, "a new one, of the replicas alone")
    parser.add_argument(
        "--data", type=arguments.path, metavar="F.h5", help="default: the study's, or the bundled"
    )
    shared.add_panel(parser)
    shared.add_out(parser)
    parser.add_argument(
        "--checkpoints",
        type=arguments.path,
        nargs=2,
        metavar=("A", "B"),
        help="from `train --recipe replica` (default: the bundled pair)",
    )
    arguments.add_workers(parser)


def run(options: argparse.Namespace, terminal: Terminal) -> None:
    options.study = runs.named_study(options) if options.study else _new_study(options)
    with write_study(options.study) as writer:
        verify_records(writer.study, unfinished_ok=True)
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


def _new_study(options: argparse.Namespace) -> Path:
    """A study that holds only the panel's inputs."""
    with open_split(options.data or BUNDLED_DATA) as inputs:
        panel = runs.panel(options, inputs)
        manifest = opening.describe_inputs(inputs, opening.Design(panel))
        manifest.options["replicas"] = [str(path) for path in options.checkpoints or []]
        folder = options.out or opening.default_folder("replicas", manifest)
        with write_study(folder, manifest) as writer:
            opening.store_inputs(writer, inputs, panel)
    return folder
