"""`check`: test a model for randomness, leaking state and coupled batches."""

import argparse

from ssc_geometry.cli import options as shared
from ssc_geometry.cli import runs
from ssc_geometry.cli.terminal import Terminal
from ssc_geometry.errors import CheckError
from ssc_geometry.models.devices import canonical_torch
from ssc_geometry.stages.opening import check_fit, run_check


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)


def run(options: argparse.Namespace, terminal: Terminal) -> None:
    subject = runs.subject(options)
    with runs.split(options) as inputs, canonical_torch():
        check_fit(subject, inputs)
        verdict = run_check(subject, inputs)
    terminal.note(str(verdict))
    if verdict.failures:
        raise CheckError(f"The model cannot be audited as it is: see {verdict.failures[0].name}.")
