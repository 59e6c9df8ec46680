"""`replay`: evaluate a study's recorded candidates again."""

import argparse
from pathlib import Path

from ssc_geometry.cli import arguments, options
from ssc_geometry.errors import InputError
from ssc_geometry.paper.archive import import_archive
from ssc_geometry.pipeline import running
from ssc_geometry.records.study import Study
from ssc_geometry.report.stage_summaries import print_replay
from ssc_geometry.support.resources import BUNDLED_STUDY
from ssc_geometry.support.terminal import Terminal


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_study(parser, "a copy of the committed one")
    options.add_model(parser)
    add = parser.add_argument
    add(
        "--out", type=arguments.path, metavar="DIR", help="replay in a copy, and leave DIR as it is"
    )
    add("--archive", type=arguments.path, metavar="PATH", help="replay the author's archive")
    options.add_option(parser, "replay_all", "--all")


def run(parsed: argparse.Namespace, terminal: Terminal) -> None:
    study, copy = _study_and_copy(parsed, terminal)
    request = options.request_of(parsed, stages=["replay", "report"], study=study, out=copy)
    outcome = running.run(request, terminal)
    (replayed,) = outcome.results["replay"]
    print_replay(outcome.study, replayed.table, terminal.console)
    terminal.note(f"Report: {outcome.results['report']}")
    if replayed.bit_for_bit:
        rows = outcome.study.manifest.tables[replayed.table].rows
        terminal.note(f"Bit-exact: all {rows:,} replayed candidates equal their records.")


def _study_and_copy(parsed: argparse.Namespace, terminal: Terminal) -> tuple[Path, Path | None]:
    """The study to replay, and the folder for a copy if the study must stay as it is."""
    if parsed.archive and parsed.study:
        raise InputError("Name a study or an archive, not both.")
    if parsed.archive:
        out = parsed.out or Path("out", f"replay-{parsed.archive.resolve().stem}")
        study = import_archive(parsed.archive, out, terminal)
        terminal.note("\n".join(study.manifest.notes))
        return out, None
    if parsed.study:
        return parsed.study, parsed.out
    if not BUNDLED_STUDY.is_dir():
        raise InputError("Name a study: the committed one comes with a clone or a release archive.")
    digest = Study(BUNDLED_STUDY).manifest.tables["sources"].canonical_sha256
    return BUNDLED_STUDY, parsed.out or Path("out", f"replay-bundled-{digest:.8}")
