"""`audit`: run every stage that the inputs allow, then the report."""

import argparse
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from ssc_geometry import pipeline
from ssc_geometry.cli import arguments, census, runs
from ssc_geometry.cli.terminal import Terminal
from ssc_geometry.errors import InputError
from ssc_geometry.records.archive import import_archive
from ssc_geometry.records.study import Study
from ssc_geometry.report.stage_summaries import print_map_comparison
from ssc_geometry.report.summary import print_summary
from ssc_geometry.stages.compact import reproduction
from ssc_geometry.stages.splits import Split, open_split


def configure(parser: argparse.ArgumentParser) -> None:
    census.configure(parser)
    add = parser.add_argument
    add("--test-data", type=arguments.path, metavar="F.h5", help="a split to benchmark only")
    add(
        "--archive",
        type=arguments.path,
        metavar="PATH",
        help="audit the checkpoint and panel of the author's archive, and compare the maps",
    )


def run(options: argparse.Namespace, terminal: Terminal) -> None:
    with ExitStack() as stack:
        published = _published(options, terminal, stack) if options.archive else None
        if published and not options.data:
            inputs = Split.of_study(published)
        else:
            inputs = stack.enter_context(runs.split(options))
        test = None
        if options.test_data:
            opened = open_split(options.test_data, runs.binning(options))
            test = replace(stack.enter_context(opened), name="test")
        plan, out = runs.design(options, inputs), options.out or "audit"
        if published and options.sources is None and options.source_ids is None:
            theirs = inputs.pick([source for source, _, _ in published.inputs()])
            plan = replace(plan, panel=replace(theirs, selection="the archive's panel"))
        subject, machines = runs.subject(options), runs.machines(options)
        with pipeline.begin(subject, inputs, plan, out, machines, terminal) as audit:
            if published:
                audit.keep_checkpoint()
            report = audit.audit(inputs, test=test)
        study = Study(report.parent)
        print_summary(study, terminal.console)
        if published:
            print_map_comparison(study, published, terminal.console)
        if verdict := reproduction(study):
            terminal.note(verdict)
        terminal.note(f"Report: {report}")


def _published(options: argparse.Namespace, terminal: Terminal, stack: ExitStack) -> Study:
    """The archive, imported for the length of the run. Its checkpoint becomes the default one."""
    folder = Path(stack.enter_context(TemporaryDirectory()), "archive")
    study = import_archive(options.archive, folder, terminal)
    terminal.note("\n".join(study.manifest.notes))
    if not study.has("inputs") or not (study.manifest.checkpoint or options.checkpoint):
        raise InputError(
            f"{options.archive} lacks data/panel/inputs.npz or data/model/checkpoint.pt."
        )
    options.checkpoint = options.checkpoint or runs.found(
        study, study.manifest.checkpoint, None, "--checkpoint"
    )
    return study
