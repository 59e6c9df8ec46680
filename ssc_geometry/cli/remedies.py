"""`remedies`: compare the methods of `harden` on a small network."""

import argparse
from functools import partial
from pathlib import Path

from ssc_geometry.cli import arguments
from ssc_geometry.errors import InputError
from ssc_geometry.report.blocks import print_blocks
from ssc_geometry.report.remedies import write_remedies
from ssc_geometry.support.terminal import Terminal


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_file = partial(add, type=arguments.path, metavar="F.h5")
    add_file("--train", help="trains the network, and then every method")
    add_file("--valid", help="selects the epochs")
    add_file("--test-data", help="judges the methods (default: F_test.h5 by F_train.h5)")
    add("--results", type=arguments.path, metavar="F", help="only table this sources.parquet")
    add("--out", type=arguments.path, metavar="DIR", default=Path("out/remedies"))
    add("--toy", action="store_true", help="a tiny size, which only shows that it runs")
    arguments.add_device(parser)
    arguments.add_workers(parser)


def run(options: argparse.Namespace, terminal: Terminal) -> None:
    if options.results and (options.train or options.valid or options.test_data):
        raise InputError("--results tables a finished trial. Leave out the event files.")
    results = options.results or _run_trial(options, terminal)
    print_blocks(write_remedies(results, options.out), terminal.console)
    terminal.note(f"The tables and the figure are in {options.out}.")


def _run_trial(options: argparse.Namespace, terminal: Terminal) -> Path:
    from ssc_geometry.training import trial  # Tabling stored results needs no torch.

    if not (options.train and options.valid):
        raise InputError("Give both --train and --valid; to make, DATA and VALID.")
    files = trial.Files(options.train, options.valid, options.test_data or _sibling(options.train))
    design = trial.TOY if options.toy else trial.FULL
    return trial.run(design, files, options.out, options.device, options.workers, terminal)


def _sibling(train: Path) -> Path:
    test = train.with_name(train.name.replace("_train.h5", "_test.h5"))
    if test == train or not test.exists():
        raise InputError(
            "The methods are judged on speakers that neither training nor selection has seen, and "
            f"no test split lies beside {train}. Name one with --test-data; to make, TEST_DATA."
        )
    return test
