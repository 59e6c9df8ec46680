"""`audit`: run every stage that the inputs allow, then the report."""

import argparse
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from ssc_geometry.cli import answers, arguments, options
from ssc_geometry.data.splits import Split
from ssc_geometry.errors import CheckError, InputError
from ssc_geometry.paper.archive import import_archive
from ssc_geometry.pipeline import running
from ssc_geometry.records.copying import keep_checkpoint
from ssc_geometry.records.inputs import stored_split
from ssc_geometry.records.study import Study
from ssc_geometry.records.verify import find_bound_file
from ssc_geometry.report.stage_summaries import print_map_comparison
from ssc_geometry.report.summary import print_summary
from ssc_geometry.request import Request
from ssc_geometry.request.options import Group
from ssc_geometry.stages.compact import NOT_REPRODUCED, reproduction
from ssc_geometry.support.terminal import Terminal


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_census(parser)
    options.add_groups(parser, Group.STAGES)
    parser.add_argument(
        "--archive",
        type=arguments.path,
        metavar="PATH",
        help="audit the checkpoint and panel of the author's archive, and compare the maps",
    )


def run(parsed: argparse.Namespace, terminal: Terminal) -> None:
    request, published = options.request_of(parsed), None
    with ExitStack() as stack:
        if parsed.archive:
            folder = Path(stack.enter_context(TemporaryDirectory()), "archive")
            published = import_archive(parsed.archive, folder, terminal)
            terminal.note("\n".join(published.manifest.notes))
            checkpoint = _checkpoint(parsed, published)
            request = options.request_of(parsed, checkpoint=checkpoint)
            split = stack.enter_context(request.open_inputs()) if parsed.data else None
            request = _as_published(request, split or stored_split(published), published)
        with running.start(request, terminal) as started:
            if published:
                keep_checkpoint(started.writer, checkpoint)
            outcome = started.finish()
        print_summary(outcome.study, terminal.console)
        if published and outcome.study.has("sources"):
            print_map_comparison(outcome.study, published, terminal.console)
    if page := outcome.results.get("report"):
        terminal.note(f"Report: {page}")
    answers.answer(parsed, outcome.study, terminal)
    if outcome.study.has("sources") and (verdict := reproduction(outcome.study)):
        if verdict.startswith(NOT_REPRODUCED):
            raise CheckError(verdict)
        terminal.note(verdict)


def _checkpoint(parsed: argparse.Namespace, published: Study) -> Path:
    binding = published.manifest.checkpoint
    if not published.has("inputs") or not (binding or parsed.checkpoint):
        raise InputError(
            f"{parsed.archive} lacks data/panel/inputs.npz or data/model/checkpoint.pt."
        )
    return parsed.checkpoint or find_bound_file(published, binding, None, "--checkpoint")


def _as_published(request: Request, split: Split, published: Study) -> Request:
    """The request on `split`, with the archive's panel unless the user named another."""
    if request.names_a_panel:
        return replace(request, inputs=split)
    panel = split.pick([source for source, _, _ in published.inputs()])
    return replace(request, inputs=split, sources=replace(panel, selection="the archive's panel"))
