"""`verify`: check a study, or the whole capsule, against its hashes."""

import argparse

from ssc_geometry.cli import arguments
from ssc_geometry.cli.terminal import Terminal
from ssc_geometry.records.study import Study
from ssc_geometry.records.verify import verify_study


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study", type=arguments.path, metavar="DIR")
    parser.add_argument("--checkpoint", type=arguments.path, metavar="F", help="if it has moved")
    parser.add_argument("--data", type=arguments.path, metavar="F.h5", help="if it has moved")


def run(options: argparse.Namespace, terminal: Terminal) -> None:
    for fact in verify_study(Study(options.study), options.checkpoint, options.data):
        terminal.note(fact)
