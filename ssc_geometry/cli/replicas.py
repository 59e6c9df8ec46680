"""`replicas`: audit the two count-readout networks on a study's sources."""

import argparse

from ssc_geometry.cli import arguments, options
from ssc_geometry.pipeline import running
from ssc_geometry.report import write_report
from ssc_geometry.report.stage_summaries import print_replicas
from ssc_geometry.request.options import Group
from ssc_geometry.stages.replicas import add_replicas
from ssc_geometry.support.terminal import Terminal


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_study(parser, "a new one, of the replicas alone")
    parser.add_argument(
        "--data", type=arguments.path, metavar="F.h5", help="default: the study's, or the bundled"
    )
    options.add_out(parser)
    options.add_option(parser, "replica_checkpoints", "--checkpoints")
    options.add_option(parser, "workers")
    options.add_groups(parser, Group.PANEL)


def run(parsed: argparse.Namespace, terminal: Terminal) -> None:
    request = options.request_of(parsed)
    with running.start_without_model(request) as writer:
        add_replicas(request, writer, terminal)
        print_replicas(writer.study, terminal.console)
        terminal.note(f"Report: {write_report(writer.study, terminal)}")
