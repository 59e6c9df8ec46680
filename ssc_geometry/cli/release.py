"""`release`: write the whole capsule as one file."""

import argparse
from pathlib import Path

from ssc_geometry.capsule.release import NAME, write_release
from ssc_geometry.cli import arguments
from ssc_geometry.records.study import Study
from ssc_geometry.support.resources import ROOT
from ssc_geometry.support.terminal import Terminal


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        type=arguments.path,
        default=Path("out/archive"),
        metavar="DIR",
        help="the folder for the .tar.gz file and its hash (default: %(default)s)",
    )
    parser.add_argument("--study", type=arguments.path, metavar="DIR", help="add a full study")


def run(options: argparse.Namespace, terminal: Terminal) -> None:
    study = Study(options.study) if options.study else None
    path = options.out / f"{NAME}{'-with-study' if study else ''}.tar.gz"
    terminal.note(f"{write_release(ROOT, path, study, terminal)}  {path}")
