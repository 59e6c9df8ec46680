"""A request becomes a study. `audit()`, `check()` and the commands all come through here."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

from ssc_geometry.data.framing import Framing
from ssc_geometry.data.splits import Split, open_framed_split
from ssc_geometry.models.devices import canonical_torch
from ssc_geometry.models.draws import kept_streams
from ssc_geometry.pipeline import identity
from ssc_geometry.records.copying import copy_study
from ssc_geometry.records.inputs import store_inputs
from ssc_geometry.records.study import Study
from ssc_geometry.records.verify import find_bound_file, verify_table
from ssc_geometry.records.writer import StudyWriter, write_verified_study
from ssc_geometry.report import write_report
from ssc_geometry.request import Request
from ssc_geometry.stages import (
    attack,
    benchmark,
    budgets,
    census,
    controls,
    explain,
    noise,
    replay,
    replicas,
    search,
)
from ssc_geometry.stages.selection import refuse_unknown, select
from ssc_geometry.stages.stage import Job, Stage
from ssc_geometry.subjects.channels import channels_taken
from ssc_geometry.subjects.check import SAMPLES, check_model
from ssc_geometry.subjects.check.verdict import Verdict
from ssc_geometry.subjects.kinds import check_fit, load_subject, recall_subject
from ssc_geometry.subjects.protocol import Preparation, Subject
from ssc_geometry.support.progress import Progress

STAGES = (
    census.STAGE,
    explain.STAGE,
    search.STAGE,
    attack.STAGE,
    budgets.STAGE,
    noise.JITTER,
    noise.NOISE,
    benchmark.STAGE,
    controls.STAGE,
    replay.STAGE,
    replicas.STAGE,
    Stage("report", lambda job, writer: write_report(writer.study, job.progress)),
)


@dataclass(frozen=True)
class Outcome:
    study: Study
    results: dict[str, Any]  # What each stage returned; for `report`, the page's path.


@dataclass(frozen=True)
class Run:
    """A study that is open for writing, and the stages that it is about to get."""

    job: Job
    writer: StudyWriter
    stages: list[Stage]
    skipped: dict[str, str]

    def finish(self) -> Outcome:
        for name, reason in self.skipped.items():
            self.job.progress.note(f"Skipped {name}: {reason}.")
        results = {stage.name: stage.run(self.job, self.writer) for stage in self.stages}
        return Outcome(self.writer.study, results)


def run(request: Request, progress: Progress) -> Outcome:
    with start(request, progress) as started:
        return started.finish()


def check(request: Request) -> Verdict:
    """Only the check that every study begins with."""
    with kept_streams():
        subject = load_subject(request)
        with request.open_inputs(partial(channels_taken, subject)) as split, canonical_torch():
            subject = subject.fitted_to(split[0].counts, split.frame_shape)
            if not Verdict(list(subject.habits)).failures:
                check_fit(subject, split)
            return check_model(subject.adapter, split.samples(SAMPLES), subject.habits)


@contextmanager
def start(request: Request, progress: Progress) -> Iterator[Run]:
    """All that can be refused without any work is refused here, before a folder is made."""
    refuse_unknown(STAGES, request)
    with kept_streams(), ExitStack() as stack:
        if request.study:
            yield _reopen(request, Study(request.study), progress, stack)
        else:
            yield _begin(request, progress, stack)


@contextmanager
def start_without_model(request: Request) -> Iterator[StudyWriter]:
    """For the replicas, which bring their own networks: a study, or a new one of a panel alone."""
    if request.study:
        with write_verified_study(_folder_to_add_to(request, Study(request.study))) as writer:
            yield writer
        return
    with request.open_inputs() as split:
        panel = request.panel(split)
        manifest = identity.describe_inputs(request, split, panel)
        manifest.options["replicas"] = [str(path) for path in request.replica_checkpoints or []]
        with write_verified_study(identity.folder_for(request, manifest), manifest) as writer:
            store_inputs(writer, split, panel)
            yield writer


def _begin(request: Request, progress: Progress, stack: ExitStack) -> Run:
    """Start the study that the request describes, or resume it."""
    subject = load_subject(request)
    split = stack.enter_context(request.open_inputs(partial(channels_taken, subject), progress))
    panel = request.panel(split) if request.has_panel else None
    of_inputs = identity.describe_inputs(request, split, panel)
    with canonical_torch(request.cores):
        subject = subject.fitted_to(split[0].counts, split.frame_shape)
    Verdict(list(subject.habits)).demand_pass()
    check_fit(subject, split)
    test_split = _test_split(request, subject, stack)

    stored = partial(identity.earlier_study, request, of_inputs)
    sources = (lambda: (split[at].counts for at in panel.positions)) if panel else None
    preparation = Preparation(request, split.samples(SAMPLES), progress, stored, sources)
    subject = _prepare(subject, preparation, stack)
    job = Job(request, subject, progress, preparation.samples[0], lambda: split, panel, test_split)
    stages, skipped = select(STAGES, job)

    manifest = identity.with_subject(of_inputs, subject)
    manifest.details |= preparation.facts
    folder = identity.folder_for(request, manifest)
    writer = stack.enter_context(write_verified_study(folder, manifest))
    identity.demand_same_settings(writer.manifest, preparation.facts, folder)
    identity.demand_same_scores(writer.manifest, manifest, folder)
    if writer.study.has("inputs"):
        split.demand_same_counts(writer.study.inputs())
    if request.class_names:  # They decide no record, so a later run may correct them.
        writer.manifest.class_names = manifest.class_names
    skipped = {name: why for name, why in skipped.items() if name not in writer.manifest.tables}
    if request.stages is None:
        writer.manifest.details["skipped"] = skipped
    _keep(preparation, writer)
    progress.note("\n".join([f"Study: {folder}", *manifest.notes]))
    if writer.manifest.code_sha256 != manifest.code_sha256:
        progress.note("The code has changed since this study began. Each table records its own.")
    if panel:
        store_inputs(writer, split, panel)
    return Run(job, writer, stages, skipped)


def _reopen(request: Request, study: Study, progress: Progress, stack: ExitStack) -> Run:
    """Add stages to a study that exists."""
    subject = recall_subject(request, study)

    @cache
    def split() -> Split:
        """The study's own data, unless the request names another split."""
        made = study.manifest
        path = request.inputs or find_bound_file(study, made.data, None, "--data")
        framing = Framing.of_options(request.framing.options() | made.options)
        opened = stack.enter_context(open_framed_split(path, framing))
        check_fit(subject, opened)
        if made.data and made.data.sha256 == opened.binding.sha256 and study.has("inputs"):
            opened.demand_same_counts(study.inputs())
        return opened

    if study.has("inputs"):
        verify_table(study, "inputs")
        samples = [counts for _, _, counts in islice(study.inputs(), SAMPLES)]
    else:
        samples = split().samples(SAMPLES)
    with canonical_torch(request.cores):
        subject = subject.fitted_to(samples[0], study.frame_shape)
    preparation = Preparation(request, samples, progress, lambda _: study)
    job = Job(request, _prepare(subject, preparation, stack), progress, samples[0], split)
    identity.demand_same_settings(study.manifest, preparation.facts, study.folder)
    stages, skipped = select(STAGES, job)
    writer = stack.enter_context(write_verified_study(_folder_to_add_to(request, study)))
    _keep(preparation, writer)
    return Run(job, writer, stages, skipped)


def _folder_to_add_to(request: Request, study: Study) -> Path:
    """With `out`, the stages go into a copy, and the study stays as it is."""
    return copy_study(study, request.out).folder if request.out else study.folder


def _test_split(request: Request, subject: Subject, stack: ExitStack) -> Split | None:
    if request.test_data is None:
        return None
    split = stack.enter_context(open_framed_split(request.test_data, request.framing))
    check_fit(subject, split)
    return replace(split, name="test")


def _prepare(subject: Subject, preparation: Preparation, stack: ExitStack) -> Subject:
    """The prepared subject, in evaluation mode and with torch set up for it until `stack` ends."""
    cores = preparation.request.cores
    with canonical_torch(cores if subject.traits.torch_gets_cores else 1):
        prepared = subject.prepare(preparation)
    stack.enter_context(canonical_torch(cores if prepared.traits.torch_gets_cores else 1))
    stack.enter_context(prepared.adapter.evaluating())
    return prepared


def _keep(preparation: Preparation, writer: StudyWriter) -> None:
    """Store what the preparation found. What an earlier run stored stays as it is."""
    for name, fact in preparation.facts.items():
        writer.manifest.details.setdefault(name, fact)
    if preparation.request.names_a_bin_width and "bin_ms" not in writer.manifest.options:
        writer.manifest.details["bin_ms"] = preparation.request.bin_ms  # Counts do not say it.
    for name, content in preparation.files.items():
        if name not in writer.manifest.attachments:
            writer.attach(name, content)
    writer.save()
