"""`replay`: evaluate a study's recorded candidates again."""

import argparse
from pathlib import Path

from ssc_geometry.cli import arguments, runs
from ssc_geometry.cli import options as shared
from ssc_geometry.cli.terminal import Terminal
from ssc_geometry.errors import InputError
from ssc_geometry.records.archive import import_archive
from ssc_geometry.records.copying import copy_study
from ssc_geometry.records.study import Study
from ssc_geometry.report.stage_summaries import print_replay
from ssc_geometry.resources import BUNDLED_STUDY
from ssc_geometry.stages.replay import replay_name, run_replay


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_study(parser, "a copy of the committed one")
    shared.add_model(parser)
    add = parser.add_argument
    add(
        "--out", type=arguments.path, metavar="DIR", help="replay in a copy, and leave DIR as it is"
    )
    add("--archive", type=arguments.path, metavar="PATH", help="replay the author's archive")
    add("--all", action="store_true", help="every class-changing candidate, on the reference too")


def run(options: argparse.Namespace, terminal: Terminal) -> None:
    with runs.reopened(options, terminal, _folder(options, terminal)) as study:
        writer, engine = study.writer, study.subject.engine(study.device)
        if writer.study.has(replay_name(engine)):
            writer.discard(replay_name(engine))  # An old result says nothing of today's machine.
        workers = study.machines.workers
        table = run_replay(writer, engine, complete=options.all, workers=workers, progress=terminal)
        print_replay(writer.study, table, terminal.console)
        runs.report(study)
        if engine.name == writer.manifest.contract == "exact":
            rows = writer.manifest.tables[table].rows
            terminal.note(f"Bit-exact: all {rows:,} replayed candidates equal their records.")


def _folder(options: argparse.Namespace, terminal: Terminal) -> Path:
    if options.archive and options.study:
        raise InputError("Name a study or an archive, not both.")
    if options.archive:
        out = options.out or Path("out", f"replay-{options.archive.resolve().stem}")
        study = import_archive(options.archive, out, terminal)
        terminal.note("\n".join(study.manifest.notes))
        return out
    if options.study:
        return runs.named_study(options)
    if not BUNDLED_STUDY.is_dir():
        raise InputError("Name a study: the committed one comes with a clone or a release archive.")
    original = Study(BUNDLED_STUDY)
    digest = original.manifest.tables["sources"].canonical_sha256
    return copy_study(original, options.out or Path("out", f"replay-bundled-{digest:.8}")).folder
