"""Audit a model from Python."""

import inspect
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import wraps
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

from ssc_geometry.data.corpus import UNLABELLED
from ssc_geometry.pipeline import running
from ssc_geometry.pipeline.loading import StudyWithSummary
from ssc_geometry.report.summary import print_summary
from ssc_geometry.request import Request
from ssc_geometry.request.kinds import is_path
from ssc_geometry.request.options import MODEL_GROUPS, Group, Option
from ssc_geometry.request.request import OPTIONS
from ssc_geometry.subjects.check.verdict import Verdict
from ssc_geometry.support.progress import SILENT
from ssc_geometry.support.terminal import Terminal
from ssc_geometry.training import hardening
from ssc_geometry.training.treatment import TREATMENT_OPTIONS, Treatment

Result = TypeVar("Result")


def _with_options(
    *groups: Group, own: Iterable[Option] = ()
) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Spell a function's `**options` out in its signature and its help, and refuse any other."""
    named = {option.name: option for option in own}
    options = [*named.values()]
    options += [o for o in OPTIONS.values() if o.group in groups and o.name not in named]
    keywords = [
        inspect.Parameter(
            option.name,
            inspect.Parameter.KEYWORD_ONLY,
            default=option.default,
            annotation=option.annotation,
        )
        for option in options
    ]
    lines = [
        textwrap.fill(f"    {option.name}: {option.help}", 92, subsequent_indent=" " * 8)
        for option in options
    ]

    def decorate(function: Callable[..., Result]) -> Callable[..., Result]:
        written = inspect.signature(function)
        *positional, _ = written.parameters.values()
        signature = written.replace(parameters=[*positional, *keywords])

        @wraps(function)
        def spelled_out(*arguments: Any, **given: Any) -> Result:
            signature.bind(*arguments, **given)
            return function(*arguments, **given)

        spelled_out.__signature__ = signature  # type: ignore[attr-defined]
        spelled_out.__doc__ = "\n".join([inspect.getdoc(function) or "", *lines])
        return spelled_out

    return decorate


@_with_options(*Group)
def audit(
    model: Any,
    inputs: Any,
    labels: Any = None,
    out: str | PathLike[str] | None = None,
    **options: Any,
) -> StudyWithSummary:
    """Evaluate every neighbor of every input, and write records and a report into `out`.

    The same call resumes an interrupted one. Bad input raises `InputError`; a model that fails its
    check raises `CheckError`.

    Args:
        model: Maps float counts [B,T,F] to scores [B,C]. Or the path of a SpikeSCR checkpoint,
            which gets the exact engine and every stage. Or a NIR file or graph, with `nir_options`.
        inputs: Counts [T,F] or frames [T,P,H,W], events with the fields t, x and perhaps y and p,
            a dataset of (input, label) pairs such as Tonic's, or an event file.
        labels: A class number, name or one-hot row for each input, unless they bring their own.
        out: The study's folder. The default is one under `out/`.
    """
    folder = None if out is None else Path(out).expanduser()
    request = Request(model, inputs, labels, folder, **options)
    if not request.names_a_panel:
        request = replace(request, sources="all")
    terminal = Terminal()
    outcome = running.run(request, SILENT if request.quiet else terminal)
    if not request.quiet:
        print_summary(outcome.study, terminal.console)
        if page := outcome.results.get("report"):
            terminal.note(f"Report: {page}")
    return StudyWithSummary(outcome.study.folder)


@_with_options(*MODEL_GROUPS)
def check(model: Any, inputs: Any, **options: Any) -> Verdict:
    """Test a model for randomness, leaking state and coupled batches.

    Print the result. Its `failures` are the findings that would stop an audit.

    Args:
        model, inputs: As for `audit`. Labels are not needed.
    """
    labels = None if is_path(inputs) else UNLABELLED
    return running.check(Request(model, inputs, labels, **options))


@_with_options(*Group, own=TREATMENT_OPTIONS.values())
def harden(
    model: Any, train: Any, valid: Any, *, out: str | PathLike[str] | None = None, **options: Any
) -> Any:
    """Fine-tune a copy of a model against moves, and return it in evaluation mode.

    The model stays as it was. The same call resumes an interrupted one. Options that concern only
    a study, such as `stages`, are accepted and not used, so one dictionary can serve `audit` too.

    Args:
        model: As for `audit`. Its scores must have gradients with respect to its weights.
        train: A dataset of (input, label) pairs, or an event file.
        valid: Likewise. It selects the epoch, so judge the result on other inputs.
        out: The folder for `checkpoint.pt` and `epochs.csv`. Default: `out/harden-METHOD`.
    """
    own = {name: options.pop(name) for name in TREATMENT_OPTIONS if name in options}
    folder = None if out is None else Path(out).expanduser()
    request = Request(model, train, out=folder, **options)
    progress = SILENT if request.quiet else Terminal()
    return hardening.harden(request, valid, Treatment(**own), progress)
