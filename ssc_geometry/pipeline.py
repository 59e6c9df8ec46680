"""Which stages a study gets, and in which order. Behind both `audit()` and the commands."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from ssc_geometry.data.panel import fill_panel
from ssc_geometry.errors import InputError
from ssc_geometry.files import atomic
from ssc_geometry.models.devices import canonical_torch, choose_device
from ssc_geometry.progress import Progress
from ssc_geometry.records.verify import verify_records
from ssc_geometry.records.writer import StudyWriter, write_study
from ssc_geometry.report import write_report
from ssc_geometry.stages import opening
from ssc_geometry.stages.benchmark import run_benchmark
from ssc_geometry.stages.census import Machines, run_census
from ssc_geometry.stages.check import INPUTS, check_model
from ssc_geometry.stages.controls import run_controls
from ssc_geometry.stages.opening import Design
from ssc_geometry.stages.replay import run_replay
from ssc_geometry.stages.search import run_search
from ssc_geometry.stages.splits import Split
from ssc_geometry.stages.subjects import Checkpoint, Foreign, Subject

POPULATION, GROUP_SIZE = 300, 64  # Of the benchmark and the controls, inside an audit.


@dataclass(frozen=True)
class Run:
    """A study that is open for writing, with the model and the machines that work on it."""

    writer: StudyWriter
    subject: Subject
    machines: Machines
    progress: Progress
    design: Design = field(default_factory=Design)

    @property
    def device(self) -> str:
        return choose_device(self.machines.device)

    @property
    def means(self) -> dict[str, Any]:
        """The keyword arguments that most stages share."""
        return {"device": self.device, "workers": self.machines.workers, "progress": self.progress}

    def spikescr(self, stage: str) -> Checkpoint:
        if not isinstance(self.subject, Checkpoint):
            raise InputError(f"The {stage} stage is defined for SpikeSCR checkpoints only.")
        return self.subject

    def keep_checkpoint(self) -> None:
        """Copy the checkpoint into the study, for one that will not stay where it lies."""
        binding = self.writer.manifest.checkpoint
        if binding and self.subject.binding.path and Path(self.subject.binding.path).is_absolute():
            with atomic(self.writer.folder / binding.name) as copy:
                shutil.copyfile(self.subject.binding.path, copy)
            binding.path = binding.name

    def census(self) -> None:
        run_census(
            self.writer, self.subject, self.design.neighborhood, self.machines, self.progress
        )

    def search(self) -> None:
        run_search(self.writer, self.spikescr("search").model, **self.means)

    def benchmark(self, split: Split, population: Sequence[int], contract: str, group: int) -> str:
        options = {"contract": contract, "group_size": group, **self.means}
        return run_benchmark(self.writer, self.subject, split, population, **options)

    def controls(self, split: Split, population: Sequence[int], group: int) -> None:
        model = self.spikescr("controls").model
        run_controls(self.writer, model, split, population, group_size=group, **self.means)

    def audit(self, split: Split, size: int = POPULATION, test: Split | None = None) -> Path:
        """Every stage that the inputs allow, then the report, whose path is returned."""
        manifest, panel = self.writer.manifest, self.design.panel
        population = fill_panel(list(panel.positions) if panel else [], len(split), size)
        if test:
            opening.check_fit(self.subject, test)
        if "checks" not in manifest.details:
            opening.record_check(opening.run_check(self.subject, split), manifest, self.progress)
        manifest.details["skipped"] = skipped = self._skipped()
        self.writer.save()
        self.census()
        if "search" not in skipped:
            self.search()
        for contract in ["native", "batch"] if isinstance(self.subject, Checkpoint) else ["native"]:
            self.benchmark(split, population, contract, GROUP_SIZE)
            if test:
                self.benchmark(test, range(len(test)), contract, GROUP_SIZE)
        if "controls" not in skipped:
            self.controls(split, population, GROUP_SIZE)
        self._replays()
        for stage, reason in skipped.items():
            self.progress.note(f"Skipped {stage}: {reason}.")
        return write_report(self.writer.study, self.progress)

    def _skipped(self) -> dict[str, str]:
        skipped = {"replicas": "they audit two other networks, and run only when asked for"}
        if isinstance(self.subject, Foreign):
            skipped["search"] = "it needs SpikeSCR's surrogate gradients"
            skipped["controls"] = "they are SpikeSCR's; the check covers batches and padding"
        elif self.subject.model.shape.classes == 1:
            skipped["search"] = "a model with one class has no rival to move toward"
        elif self.design.outcomes_only:
            skipped["search"] = "its rankings would be larger than an outcome-only study"
        return {
            stage: why for stage, why in skipped.items() if stage not in self.writer.manifest.tables
        }

    def _replays(self) -> None:
        """On the census's engine and on the reference; on a GPU host, on both devices."""
        engines = [self.subject.engine(self.device)]
        if isinstance(self.subject, Checkpoint):
            builders = self.subject.engine, self.subject.judge
            engines = [build(device) for build in builders for device in {self.device, "cpu"}]
        for engine in engines:
            run_replay(self.writer, engine, workers=self.machines.workers, progress=self.progress)


@contextmanager
def begin(
    subject: Subject,
    split: Split,
    design: Design,
    out: Path | str,
    machines: Machines,
    progress: Progress,
) -> Iterator[Run]:
    """Start a study or resume it. As text, `out` is the command whose default folder to use."""
    choose_device(None if machines.scheduler else machines.device)
    with ExitStack() as stack:
        stack.enter_context(_torch_for(subject, machines))
        subject, manifest = opening.describe(subject, split, design, progress)
        if isinstance(subject, Foreign):
            stack.enter_context(subject.adapter.evaluating())
        folder = out if isinstance(out, Path) else opening.default_folder(out, manifest)
        writer = stack.enter_context(write_study(folder, manifest))
        opening.demand_same_behaviour(writer.manifest, manifest, folder)
        verify_records(writer.study, unfinished_ok=True)
        if design.class_names:  # They decide no record, so a later run may correct them.
            writer.manifest.class_names = design.class_names
            writer.save()
        progress.note("\n".join([f"Study: {folder}", *manifest.notes]))
        if design.panel:
            opening.store_inputs(writer, split, design.panel)
        yield Run(writer, subject, machines, progress, design)


@contextmanager
def reopen(folder: Path, subject: Subject, machines: Machines, progress: Progress) -> Iterator[Run]:
    """Add a stage to a study that exists."""
    choose_device(machines.device)
    with write_study(folder) as writer, _torch_for(subject, machines), subject.adapter.evaluating():
        verify_records(writer.study, unfinished_ok=True)
        if isinstance(subject, Foreign) and writer.study.has("inputs"):
            inputs = [counts for _, _, counts in islice(writer.study.inputs(), INPUTS)]
            check_model(subject.adapter, inputs).demand_pass()
        yield Run(writer, subject, machines, progress)


def _torch_for(subject: Subject, machines: Machines) -> Any:
    """A foreign model runs one batch at a time, so torch itself gets the cores."""
    return canonical_torch(machines.workers if isinstance(subject, Foreign) else 1)
