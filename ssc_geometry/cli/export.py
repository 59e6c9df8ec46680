"""`export`: write a study in the layout of the author's archive."""

import argparse

from ssc_geometry.cli import arguments
from ssc_geometry.paper.archive import export_archive
from ssc_geometry.records.study import Study
from ssc_geometry.support.terminal import Terminal


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study", type=arguments.path, metavar="DIR")
    parser.add_argument(
        "--out", type=arguments.path, required=True, metavar="FOLDER", help="a new or empty folder"
    )


def run(options: argparse.Namespace, terminal: Terminal) -> None:
    files = export_archive(Study(options.study), options.out, terminal)
    terminal.note(f"Wrote {len(files)} files to {options.out}. Its README.txt describes them.")
