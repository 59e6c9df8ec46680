"""`data`: download SSC or SHD."""

import argparse

from ssc_geometry.cli import arguments
from ssc_geometry.data.downloads import DATASETS, PUBLISHERS, fetch
from ssc_geometry.errors import InputError
from ssc_geometry.support.terminal import Terminal


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", nargs="?", choices=list(DATASETS), default="ssc")
    parser.add_argument("--split", choices=["train", "valid", "test"], help="default: all")
    parser.add_argument("--out", type=arguments.path, metavar="DIR", help="default: your cache")
    parser.add_argument("--mirror", metavar="URL", help="a folder to use in the publisher's place")
    parser.add_argument("--offline", action="store_true", help="only check the files that are here")


def run(options: argparse.Namespace, terminal: Terminal) -> None:
    files = DATASETS[options.dataset]
    wanted = [name for name in files if options.split is None or f"_{options.split}." in name]
    if not wanted:
        raise InputError(f"{options.dataset.upper()} has no {options.split} split.")
    hosts = [options.mirror.rstrip("/") + "/"] if options.mirror else PUBLISHERS
    failures = []
    for name in wanted:
        urls = [host + name for host in hosts]
        try:
            attempts = 0 if options.offline else 4
            terminal.note(
                f"Checked: {fetch(urls, name, files[name], options.out, terminal, attempts)}"
            )
        except InputError as error:
            failures.append(str(error))
    if failures:
        raise InputError("\n".join(failures))
