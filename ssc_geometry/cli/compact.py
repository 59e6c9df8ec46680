"""`compact`: write the small form of a study, which still replays and reports."""

import argparse

from ssc_geometry.cli import arguments
from ssc_geometry.records.study import Study
from ssc_geometry.stages.compact import write_compact
from ssc_geometry.subjects.exact_form import GRAPH_FILE
from ssc_geometry.support.terminal import Terminal


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study", type=arguments.path, metavar="DIR")
    parser.add_argument("--out", type=arguments.path, metavar="DIR", required=True)
    parser.add_argument(
        "--with-weights",
        action="store_true",
        help=f"keep {GRAPH_FILE}, which holds your model's weights, so that anyone can replay it",
    )


def run(options: argparse.Namespace, terminal: Terminal) -> None:
    full = Study(options.study)
    study = write_compact(full, options.out, terminal, options.with_weights)
    size = sum(file.stat().st_size for file in study.folder.rglob("*") if file.is_file())
    terminal.note(f"{study.folder}: {size / 1e6:.1f} MB")
    if GRAPH_FILE in study.manifest.attachments:
        terminal.note(f"It holds the model's weights, in {GRAPH_FILE}: anyone can replay it.")
    elif GRAPH_FILE in full.manifest.attachments:
        terminal.note(
            "It holds no weights, so only who has the model can replay it, with --model. "
            "--with-weights keeps them."
        )
