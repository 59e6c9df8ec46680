"""Jitter: displace every event in time by Gaussian noise, and classify the result."""

import hashlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial

import numpy as np

from ssc_geometry.data.binning import Events
from ssc_geometry.data.corpus import Source
from ssc_geometry.data.splits import Split
from ssc_geometry.errors import CheckError, InputError
from ssc_geometry.perturbations.neighborhoods import ADJACENT
from ssc_geometry.perturbations.noise import jittered
from ssc_geometry.records.manifest import MANIFEST, Manifest
from ssc_geometry.records.schemas import build_table
from ssc_geometry.records.study import Study
from ssc_geometry.records.writer import StudyWriter
from ssc_geometry.stages.by_source import fill_by_source, open_tables
from ssc_geometry.stages.stage import Job, Stage, demand_engine
from ssc_geometry.stages.worker import Records, Worker
from ssc_geometry.subjects.protocol import Subject

_EVENTS_A_CALL = 2**19

Task = tuple[Source, Events | None]


@dataclass(frozen=True)
class Settings:
    jitter_ms: list[float]
    jitter_draws: int
    bin_ms: float
    true_times: bool
    saturate: bool
    seed: int


class Jitterer(Worker[Task]):
    def __init__(self, settings: Settings, subject: Subject, devices: list[str]) -> None:
        super().__init__(subject, ADJACENT, devices[0])
        self._settings = settings

    def records(self, task: Task) -> Records:
        (source, times), settings = task, self._settings
        probe = self.engine.open(source.counts)
        draws = [(ms, draw) for ms in settings.jitter_ms for draw in range(settings.jitter_draws)]
        events = int(source.counts.sum()) if times is None else len(times.positions)
        size, predictions, moved = 1 + _EVENTS_A_CALL // (events + 1), [], []
        for first in range(0, len(draws), size):
            edits = []
            for row, (ms, draw) in enumerate(draws[first : first + size]):
                # A draw's noise is the same at every level, so that levels compare in pairs.
                rng = np.random.default_rng([settings.seed, source.id, draw])
                after, displaced = jittered(source.counts, times, ms / settings.bin_ms, rng)
                edits.append(self._edits(row, source.counts, after))
                moved.append(displaced)
            scores = probe.edited(np.concatenate(edits, axis=1), len(edits))
            if not np.isfinite(scores).all():
                raise CheckError(f"The model gave NaN or infinite scores near source {source.id}.")
            predictions += scores.argmax(1).tolist()
        columns = {
            "source_index": source.id,
            "label": source.label,
            "jitter_ms": [ms for ms, _ in draws],
            "draw": [draw for _, draw in draws],
            "prediction": predictions,
            "events": events,
            "events_moved": moved,
        }
        return {"jitter": build_table("jitter", columns)}

    def _edits(self, row: int, counts: np.ndarray, after: np.ndarray) -> np.ndarray:
        change = (np.minimum(after, 1) if self._settings.saturate else after) - counts
        bins, features = np.nonzero(change)
        return np.stack([np.full_like(bins, row), bins, features, change[bins, features]])


def run_jitter(job: Job, writer: StudyWriter) -> None:
    request, study, options = job.request, writer.study, writer.manifest.options
    assert request.jitter_ms
    split = _split_with_times(job, study)
    settings = Settings(
        jitter_ms=sorted(set(request.jitter_ms)),
        jitter_draws=request.jitter_draws,
        bin_ms=_bin_ms(job, writer.manifest),
        true_times=split is not None,
        saturate=options.get("saturate", False),
        seed=request.seed,
    )
    attributes = asdict(settings)
    if split is not None:  # The study is bound to counts, and other times can give the same counts.
        attributes["hash_of_event_times"] = _times_sha256(_tasks(study, split))
    tables = open_tables(job, writer, ["jitter"], **attributes)
    build, total = partial(Jitterer, settings), len(options["sources"])
    fill_by_source("Jitter", job, tables, build, _tasks(study, split), total)


def _validate(job: Job) -> None:
    folder = job.request.study or job.request.out
    has_study = folder is not None and (folder / MANIFEST).is_file()
    _bin_ms(job, Manifest.read(folder) if folder and has_study else None)
    demand_engine(job)


def _bin_ms(job: Job, stored: Manifest | None) -> float:
    """The width by which events were binned, or the one that the user gave, now or before."""
    request = job.request
    data = stored.data if stored and request.study else job.split().binding
    if data and "bin_ms" in data.details:
        return data.details["bin_ms"]
    if request.names_a_bin_width and not (stored and "bin_ms" in stored.options):
        return request.bin_ms
    if stored and stored.bin_ms:
        return stored.bin_ms
    raise InputError(
        "Jitter is in milliseconds, and counts do not say how long their bins last. Give bin_ms."
    )


def _split_with_times(job: Job, study: Study) -> Split | None:
    """A study keeps only counts. True times are in its event file, or in the events just given."""
    data, request = study.manifest.data, job.request
    if request.study and not (request.inputs or (data and data.path)):
        return None
    split = job.split()
    if data and split.binding.sha256 != data.sha256:
        raise InputError(f"{split.binding.name} is not the data that made {study.folder}.")
    return None if split.corpus.timed_events(0) is None else split


def _tasks(study: Study, split: Split | None) -> Iterator[Task]:
    positions = {source: position for position, source in enumerate(split.ids)} if split else {}
    for source in map(Source._make, study.inputs()):
        yield source, split.corpus.timed_events(positions[source.id]) if split else None


def _times_sha256(tasks: Iterator[Task]) -> str:
    digest = hashlib.sha256()
    for _, times in tasks:
        assert times is not None
        digest.update(times.positions.astype("<f8").tobytes())
        digest.update(times.features.astype("<i8").tobytes())
    return digest.hexdigest()


STAGE = Stage("jitter", run_jitter, validate=_validate, option="jitter_ms")
