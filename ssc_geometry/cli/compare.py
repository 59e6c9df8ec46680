"""`compare`: the paired analysis of two studies of the same sources."""

import argparse
from pathlib import Path

from ssc_geometry.cli import arguments
from ssc_geometry.cli.terminal import Terminal
from ssc_geometry.records.study import Study
from ssc_geometry.report.comparison import write_comparison
from ssc_geometry.report.parts import print_blocks


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", type=arguments.path, metavar="A", help="a study")
    parser.add_argument("b", type=arguments.path, metavar="B", help="one of the same sources")
    parser.add_argument(
        "--out",
        type=arguments.path,
        metavar="DIR",
        help="where compare.html goes (default: out/compare-A-B)",
    )


def run(options: argparse.Namespace, terminal: Terminal) -> None:
    names = (folder.resolve().name for folder in (options.a, options.b))
    out = options.out or Path("out", "-".join(["compare", *names]))
    path, section = write_comparison(Study(options.a), Study(options.b), out)
    print_blocks(section.blocks, terminal.console)
    terminal.note(f"Page: {path}")
