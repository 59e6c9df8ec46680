"""For programs that call a command: its summary as JSON, and a gate on its robust accuracy."""

import argparse
import json
import math

from ssc_geometry.analysis.summary import summarize
from ssc_geometry.errors import CheckError
from ssc_geometry.records.study import Study
from ssc_geometry.support.terminal import Terminal


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("for scripts and CI").add_argument
    add("--json", action="store_true", help="print the summary as JSON, and all else to stderr")
    add(
        "--min-robust-accuracy",
        type=_fraction,
        metavar="X",
        help="exit with 1 if the robust accuracy is below this fraction, such as 0.8",
    )


def answer(parsed: argparse.Namespace, study: Study, terminal: Terminal) -> None:
    least = parsed.min_robust_accuracy
    if not parsed.json and least is None:
        return
    summary = summarize(study)
    if parsed.json:
        terminal.answer(json.dumps(summary, indent=2, allow_nan=False))
    if least and summary["constant"]:
        raise CheckError("The model is constant, and so not robust: its scores never vary.")
    if least and summary["robust_accuracy"] < least:
        raise CheckError(
            f"The robust accuracy is {summary['robust_accuracy']:.6g} ({summary['robust']:,} of "
            f"{summary['sources']:,} sources), below the required {least:g}."
        )


def _fraction(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value <= 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a fraction from 0 to 1, such as 0.8")
    return value
