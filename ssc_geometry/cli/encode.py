"""`encode`: turn a folder of recordings into an event file."""

import argparse

from ssc_geometry.cli import arguments
from ssc_geometry.data.encode import encode
from ssc_geometry.support.terminal import Terminal


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", type=arguments.path, metavar="AUDIO_FOLDER", help="one subfolder a word"
    )
    parser.add_argument("--out", type=arguments.path, metavar="F.h5", required=True)
    parser.add_argument(
        "--split-by-speaker", action="store_true", help="write F_train.h5, F_valid.h5 and F_test.h5"
    )
    parser.add_argument("--seed", type=arguments.seed, default=0, help="of the nerve fibres' noise")
    arguments.add_workers(parser)


def run(options: argparse.Namespace, terminal: Terminal) -> None:
    written = encode(
        options.folder,
        options.out,
        split_by_speaker=options.split_by_speaker,
        seed=options.seed,
        workers=options.workers,
        progress=terminal,
    )
    for path, utterances in written.items():
        terminal.note(f"{path}: {utterances:,} utterances")
