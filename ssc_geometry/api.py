"""Audit a model from Python."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ssc_geometry import pipeline
from ssc_geometry.cli.terminal import Terminal
from ssc_geometry.data.binning import PAPER_BINNING, Binning
from ssc_geometry.data.corpus import ArrayCorpus, holds_pairs
from ssc_geometry.data.neighborhoods import Moves, Neighborhood, as_neighborhood
from ssc_geometry.data.panel import PAPER_SEED
from ssc_geometry.errors import InputError
from ssc_geometry.loading import load
from ssc_geometry.models.adapter import Adapter
from ssc_geometry.models.devices import canonical_torch, choose_device
from ssc_geometry.progress import SILENT
from ssc_geometry.records.study import Study
from ssc_geometry.report.summary import print_summary
from ssc_geometry.stages.census import Machines
from ssc_geometry.stages.check.findings import Verdict
from ssc_geometry.stages.opening import Design, run_check
from ssc_geometry.stages.splits import Split, open_split
from ssc_geometry.stages.subjects import Checkpoint, Foreign, Subject, refuse_foreign_options
from ssc_geometry.threads import core_count


def audit(
    model: Any,
    inputs: Any,
    labels: Any = None,
    out: str | PathLike[str] | None = None,
    *,
    boundaries: Sequence[str] = (),
    layout: str = "BTF",
    readout: str | Callable[[Any], Any] | None = None,
    reset: str | Callable[[], Any] | None = None,
    class_names: Sequence[str] = (),
    neighborhood: str | Neighborhood | Callable[[np.ndarray], Moves] = "adjacent",
    sources: int | None = None,
    source_ids: Sequence[int] | None = None,
    seed: int = PAPER_SEED,
    outcomes_only: bool = False,
    allow_test_split: bool = False,
    bin_ms: float = PAPER_BINNING.bin_ms,
    channel_group: int = PAPER_BINNING.channel_group,
    batch_size: int | None = None,
    device: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    quiet: bool = False,
) -> Study:
    """Evaluate every neighbor of every input, and write records and a report into `out`.

    The same call resumes an interrupted one. Bad input raises `InputError`; a model that fails its
    check raises `CheckError`.

    Args:
        model: Maps float counts [B,T,F] to scores [B,C]. Or the path of a SpikeSCR checkpoint,
            which gets the exact engine and every stage.
        inputs: Count arrays or tensors [T,F], a dataset of (input, label) pairs, or an event file.
        labels: A class number for each input, unless the inputs bring their own.
        out: The study's folder. The default is one under `out/`.
        boundaries: The modules to trace and replace, named as in `model.named_modules()`.
        layout: "BTF" or "TBF": the axes of the model's input, and of outputs at every step.
        readout: For outputs at every step: "sum", "mean", "max", "last" or "softmax_sum". Or a
            function from whatever the model returns to scores.
        reset: A function, or the name of a method, that returns the model to rest. spikingjelly's
            and snnTorch's neurons need none.
        class_names: For the report.
        neighborhood: "adjacent", "shift:K", "feature", "delete", "insert", or a function from
            counts to `Moves`.
        sources: Audit a label-stratified panel of this size, drawn with `seed`. Default: all.
        source_ids: Audit these inputs.
        outcomes_only: Keep no scores, traces or replacements.
        allow_test_split: Perturb an event file that is named as a test split.
        bin_ms, channel_group: How events become counts.
        batch_size: Inputs a call, if the check finds batches safe. Default: up to 128.
        device: Move the model there. Default: where it is; for a checkpoint, a GPU if there is one.
        workers: Threads. Default: all cores.
        scheduler: The address of a dask.distributed scheduler to run the census on.
        quiet: Print nothing.
    """
    for name, value in {"sources": sources, "batch_size": batch_size, "workers": workers}.items():
        if value is not None and not (isinstance(value, int | np.integer) and value > 0):
            raise InputError(f"{name} must be a positive whole number, not {value!r}.")
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"seed must be a whole number from 0, not {seed!r}.")
    for name, values in {"source_ids": source_ids, "class_names": class_names}.items():
        if isinstance(values, str | Mapping | int | np.integer):
            raise InputError(f"{name} must be a list, not a {type(values).__name__}.")
    if sources and source_ids is not None:
        raise InputError("Give sources or source_ids, not both.")
    subject = _subject(model, layout, readout, reset, device, boundaries, batch_size)
    if isinstance(subject, Foreign) and not scheduler:
        device = subject.adapter.device
    machines, terminal = Machines(workers or core_count(), device, scheduler), Terminal()
    with _split(inputs, labels, Binning(bin_ms, channel_group)) as split:
        if source_ids is not None:
            panel = split.pick([int(source) for source in source_ids])
        else:
            panel = split.draw(sources, seed) if sources else split.everything()
        names = [str(name) for name in class_names]
        design = Design(
            panel, as_neighborhood(neighborhood), outcomes_only, allow_test_split, names
        )
        folder = "audit" if out is None else Path(out).expanduser()
        progress = SILENT if quiet else terminal
        with pipeline.begin(subject, split, design, folder, machines, progress) as run:
            report = run.audit(split)
    study = load(report.parent)
    if not quiet:
        print_summary(study, terminal.console)
        terminal.note(f"Report: {report}")
    return study


def check(
    model: Any,
    inputs: Any,
    *,
    layout: str = "BTF",
    readout: str | Callable[[Any], Any] | None = None,
    reset: str | Callable[[], Any] | None = None,
    bin_ms: float = PAPER_BINNING.bin_ms,
    channel_group: int = PAPER_BINNING.channel_group,
    device: str | None = None,
) -> Verdict:
    """Test a model for randomness, leaking state and coupled batches. Arguments are `audit`'s.

    Print the result. Its `failures` are the findings that would stop an audit.
    """
    subject = _subject(model, layout, readout, reset, device)
    labels = None if _is_path(inputs) or holds_pairs(inputs) else np.zeros(len(inputs), int)
    with _split(inputs, labels, Binning(bin_ms, channel_group)) as split, canonical_torch():
        return run_check(subject, split)


def _is_path(given: Any) -> bool:
    return isinstance(given, str | PathLike)


def _subject(
    model: Any,
    layout: str,
    readout: Any,
    reset: Any,
    device: str | None,
    boundaries: Sequence[str] = (),
    batch_size: int | None = None,
) -> Subject:
    if _is_path(model):
        refuse_foreign_options(
            layout, readout=readout, reset=reset, boundaries=boundaries, batch_size=batch_size
        )
        return Checkpoint.load(Path(model).expanduser())
    adapter = Adapter(model, layout, readout, reset, device and choose_device(str(device)))
    names = [boundaries] if isinstance(boundaries, str) else boundaries
    return Foreign.bind(adapter, tuple(dict.fromkeys(names)), batch_size and int(batch_size))


@contextmanager
def _split(inputs: Any, labels: Any, binning: Binning) -> Iterator[Split]:
    if not _is_path(inputs):
        yield Split.of_arrays(ArrayCorpus(inputs, labels, binning))
        return
    if labels is not None:
        raise InputError("An event file has its own labels. Leave out `labels`.")
    with open_split(Path(inputs).expanduser(), binning) as split:
        yield split
