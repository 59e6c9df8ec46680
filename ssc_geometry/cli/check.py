"""`check`: test a model for randomness, leaking state and coupled batches."""

import argparse

from ssc_geometry.cli import options
from ssc_geometry.errors import CheckError
from ssc_geometry.pipeline import running
from ssc_geometry.support.terminal import Terminal


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)


def run(parsed: argparse.Namespace, terminal: Terminal) -> None:
    verdict = running.check(options.request_of(parsed))
    terminal.note(str(verdict))
    if verdict.failures:
        raise CheckError(f"The model cannot be audited as it is: see {verdict.failures[0].name}.")
