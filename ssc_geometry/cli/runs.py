"""Turn the options of `cli.options` into a model, its data and an open study."""

import pkgutil
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from ssc_geometry import pipeline
from ssc_geometry.cli.terminal import Terminal
from ssc_geometry.data.binning import Binning
from ssc_geometry.data.neighborhoods import as_neighborhood
from ssc_geometry.errors import InputError
from ssc_geometry.models.adapter import Adapter
from ssc_geometry.models.checkpoint import read_checkpoint
from ssc_geometry.models.devices import choose_device
from ssc_geometry.pipeline import Run
from ssc_geometry.records.copying import copy_study
from ssc_geometry.records.manifest import Binding
from ssc_geometry.records.study import Study
from ssc_geometry.records.verify import locate
from ssc_geometry.report import write_report
from ssc_geometry.resources import BUNDLED_DATA, BUNDLED_MODEL
from ssc_geometry.stages.census import Machines
from ssc_geometry.stages.opening import Design, check_fit
from ssc_geometry.stages.splits import Panel, Split, open_split
from ssc_geometry.stages.subjects import Checkpoint, Foreign, Subject, refuse_foreign_options
from ssc_geometry.threads import core_count


def machines(options: Namespace) -> Machines:
    scheduler = getattr(options, "scheduler", None)
    return Machines(options.workers or core_count(), options.device, scheduler)


def subject(options: Namespace) -> Subject:
    if not options.model:
        others = ("readout", "reset", "boundaries", "batch_size")
        refuse_foreign_options(options.layout, **{name: vars(options)[name] for name in others})
        path = options.checkpoint or BUNDLED_MODEL
        return Checkpoint.load(path, options.engine or "exact", options.dense)
    if options.engine:
        raise InputError("--engine is for SpikeSCR. A --model runs in its own arithmetic.")
    factory = _imported(options.model)
    try:
        model = factory()
        if options.checkpoint:
            model.load_state_dict(read_checkpoint(options.checkpoint)[0])
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{options.model} gave no model: {type(error).__name__}: {error}"
        ) from error
    device = choose_device(None if getattr(options, "scheduler", None) else options.device)
    adapter = Adapter(model, options.layout, options.readout, options.reset, device)
    return Foreign.bind(adapter, tuple(options.boundaries), options.batch_size, options.checkpoint)


def binning(options: Namespace) -> Binning:
    return Binning(options.bin_ms, options.channel_group)


def split(options: Namespace) -> AbstractContextManager[Split]:
    return open_split(options.data or BUNDLED_DATA, binning(options))


def panel(options: Namespace, inputs: Split) -> Panel:
    if options.source_ids is not None:
        return inputs.pick(options.source_ids)
    if options.sources == "all":
        return inputs.everything()
    return inputs.draw(options.sources, options.seed)


def design(options: Namespace, inputs: Split) -> Design:
    name = options.neighborhood
    own = ":" in name and not name.startswith("shift:")
    return Design(
        panel(options, inputs),
        as_neighborhood(_imported(name) if own else name),
        options.outcomes_only,
        options.allow_test_split,
        options.class_names,
    )


@contextmanager
def begun(options: Namespace, terminal: Terminal, command: str) -> Iterator[tuple[Run, Split]]:
    """A new or resumed study. It has a panel if the command takes the census's options."""
    model = subject(options)
    with split(options) as inputs:
        plan = design(options, inputs) if "sources" in options else Design()
        out = options.out or command
        with pipeline.begin(model, inputs, plan, out, machines(options), terminal) as run:
            yield run, inputs


def named_study(options: Namespace) -> Path:
    """The folder that a stage adds to: DIR, or with --out a copy of it."""
    if vars(options).get("sources") or vars(options).get("source_ids") is not None:
        raise InputError(f"{options.study} has its own sources. Name a study or a panel, not both.")
    return copy_study(Study(options.study), options.out).folder if options.out else options.study


@contextmanager
def reopened(options: Namespace, terminal: Terminal, folder: Path) -> Iterator[Run]:
    """A study that exists, with the model that made it, found by its hash."""
    study = Study(folder)
    manifest = study.manifest
    if manifest.contract == "general" and manifest.checkpoint:
        model = _same_foreign_model(options, study, manifest.checkpoint)
    else:
        path = found(study, manifest.checkpoint, options.checkpoint, "--checkpoint")
        model = Checkpoint.load(path, options.engine or "exact", options.dense)
    with pipeline.reopen(folder, model, machines(options), terminal) as run:
        yield run


@contextmanager
def with_split(options: Namespace, terminal: Terminal, command: str) -> Iterator[tuple[Run, Split]]:
    """The study named as DIR with its data, or with --data another split; else a new study."""
    if options.study is None:
        with begun(options, terminal, command) as pair:
            yield pair
        return
    with reopened(options, terminal, named_study(options)) as run:
        made = run.writer.manifest
        path = options.data or found(run.writer.study, made.data, None, "--data")
        with open_split(path, binning(Namespace(**vars(options) | made.options))) as inputs:
            check_fit(run.subject, inputs)
            yield run, inputs


def found(study: Study, binding: Binding | None, given: Path | None, flag: str) -> Path:
    if binding is None:
        raise InputError(f"{study.folder} was made without {flag}, which this stage needs.")
    if (path := locate(study, binding, given)) is None:
        raise InputError(
            f"{binding.name}, which made {study.folder}, is not here. Name it with {flag}."
        )
    return path


def report(run: Run) -> None:
    run.progress.note(f"Report: {write_report(run.writer.study, run.progress)}")


def _same_foreign_model(options: Namespace, study: Study, binding: Binding) -> Subject:
    made = study.manifest
    if not options.model:
        raise InputError(
            f"{study.folder} is a study of another architecture. Name it with --model."
        )
    vars(options).update({key: made.options[key] for key in ("layout", "batch_size")})
    options.readout = options.readout or made.options["readout"]
    options.reset = options.reset or binding.details.get("reset")
    if binding.details.get("weights") and not options.checkpoint:
        options.checkpoint = found(study, made.weights, None, "--checkpoint")
    model = subject(options)
    if model.binding.sha256 != binding.sha256:
        raise InputError(f"{options.model} is not the model that made {study.folder}.")
    return model


def _imported(name: str) -> Any:
    """What `package.module:name` names. As with `python -m`, the current folder is searched."""
    if "" not in sys.path:
        sys.path.insert(0, "")
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:  # Importing runs the user's code, which can raise anything.
        raise InputError(f"{name} cannot be imported: {type(error).__name__}: {error}") from error
