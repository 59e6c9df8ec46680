"""`compact`: write the small form of a study, which still replays and reports."""

import argparse

from ssc_geometry.cli import arguments
from ssc_geometry.records.study import Study
from ssc_geometry.stages.compact import write_compact
from ssc_geometry.terminal import Terminal


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study", type=arguments.path, metavar="DIR")
    parser.add_argument("--out", type=arguments.path, metavar="DIR", required=True)


def run(options: argparse.Namespace, terminal: Terminal) -> None:
    study = write_compact(Study(options.study), options.out, terminal)
    size = sum(file.stat().st_size for name in study.manifest.tables for file in study.files(name))
    terminal.note(f"{study.folder}: {size / 1e6:.1f} MB")
