"""Noise: change all of an input's events at random, and classify the result.

The stage `jitter` displaces them in time. The stage `noise` loses some, or adds others.
"""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from functools import partial
from itertools import product

import numpy as np

from ssc_geometry.data.corpus import Source
from ssc_geometry.engines.protocol import Engine
from ssc_geometry.errors import CheckError, InputError
from ssc_geometry.perturbations.neighborhoods import ADJACENT
from ssc_geometry.perturbations.noise import Noise, jittered
from ssc_geometry.records.schemas import build_table
from ssc_geometry.records.writer import StudyWriter
from ssc_geometry.stages import timing
from ssc_geometry.stages.by_source import fill_by_source, open_tables
from ssc_geometry.stages.census.rechecks import batch_size_of
from ssc_geometry.stages.model_at_hand import ModelAtHand, rounds_apart
from ssc_geometry.stages.stage import Job, Stage, demand_engine
from ssc_geometry.stages.timing import Timed
from ssc_geometry.stages.worker import Records, Worker
from ssc_geometry.subjects.protocol import Subject

_EDITS_A_CALL = 2**19


@dataclass(frozen=True)
class Settings:
    jitter_draws: int
    bin_ms: float | None
    true_times: bool
    saturate: bool
    seed: int


class Disturber(Worker[Timed]):
    """It fills the table `jitter` or `noise`. `levels` are deviations in ms, or names of noise."""

    def __init__(
        self,
        table: str,
        levels: list,
        settings: Settings,
        batch_size: int,
        subject: Subject,
        devices: list[str],
    ) -> None:
        super().__init__(subject, ADJACENT, devices[0])
        self._table, self._settings, self._batch_size = table, settings, batch_size
        self._model = ModelAtHand(subject, devices[0]) if rounds_apart(self.engine) else None
        self._draws = list(product(levels, range(settings.jitter_draws)))

    def records(self, task: Timed) -> Records:
        (source, times), settings = task, self._settings
        moved: list[int] = []

        def disturbed() -> Iterator[np.ndarray]:
            for level, draw in self._draws:
                # A draw has one seed at every level, so that levels compare in pairs.
                rng = np.random.default_rng([settings.seed, source.id, draw])
                if self._table == "noise":
                    after = Noise.named(level).applied(source.counts, times, settings.bin_ms, rng)
                else:
                    after, displaced = jittered(source.counts, times, level / settings.bin_ms, rng)
                    moved.append(displaced)
                yield np.minimum(after, 1) if settings.saturate else after

        columns = {
            "source_index": source.id,
            "label": source.label,
            _LEVELS[self._table]: [level for level, _ in self._draws],
            "draw": [draw for _, draw in self._draws],
            "prediction": self._predicted(source, disturbed()),
        }
        if self._table == "jitter":
            events = int(source.counts.sum()) if times is None else len(times.positions)
            columns |= {"events": events, "events_moved": moved}
        return {self._table: build_table(self._table, columns)}

    def _predicted(self, source: Source, inputs: Iterable[np.ndarray]) -> list[int]:
        if self._model is None:
            return list(_predictions(self.engine, source, inputs))
        with self._model.in_use:
            model = self._model.in_batches(min(self._batch_size, len(self._draws) + 1))
            return list(_predictions(model, source, inputs))


_LEVELS = {"jitter": "jitter_ms", "noise": "noise"}  # Each table's column, and option.


def _predictions(engine: Engine, source: Source, inputs: Iterable[np.ndarray]) -> Iterator[int]:
    probe = engine.open(source.counts)
    for edits in _calls(source.counts, inputs):
        scores = probe.edited(np.concatenate(edits, axis=1), len(edits))
        if not np.isfinite(scores).all():
            raise CheckError(f"The model gave NaN or infinite scores near source {source.id}.")
        yield from scores.argmax(1).tolist()


def _calls(counts: np.ndarray, inputs: Iterable[np.ndarray]) -> Iterator[list[np.ndarray]]:
    """The edits that make each input, for as many at a time as memory takes with ease."""
    edits: list[np.ndarray] = []
    size = 0
    for after in inputs:
        if size > _EDITS_A_CALL:
            yield edits
            edits, size = [], 0
        change = after - counts
        bins, features = np.nonzero(change)
        row = np.full_like(bins, len(edits))
        edits.append(np.stack([row, bins, features, change[bins, features]]))
        size += len(bins)
    yield edits


def _run(table: str, job: Job, writer: StudyWriter) -> None:
    request, study, options = job.request, writer.study, writer.manifest.options
    given = getattr(request, _LEVELS[table])
    levels = sorted(set(given)) if table == "jitter" else list(dict.fromkeys(given))
    split = timing.split_with_times(job, study)
    needs_width = "Jitter" if table == "jitter" else _in_time(given)
    settings = Settings(
        jitter_draws=request.jitter_draws,
        bin_ms=timing.bin_ms(job, needs_width, writer.manifest) if needs_width else None,
        true_times=split is not None,
        saturate=options.get("saturate", False),
        seed=request.seed,
    )
    attributes = {_LEVELS[table]: levels} | asdict(settings) | timing.times_binding(study, split)
    tables = open_tables(job, writer, [table], **attributes)
    build = partial(Disturber, table, levels, settings, batch_size_of(study))
    tasks = timing.timed_sources(study, split)
    fill_by_source(table.capitalize(), job, tables, build, tasks, len(options["sources"]))


def _in_time(names: Iterable[str]) -> str | None:
    return next((name for name in names if Noise.named(name).unit), None)


def _validate_jitter(job: Job) -> None:
    timing.bin_ms(job, "Jitter")
    demand_engine(job)


def _validate_noise(job: Job) -> None:
    names = job.request.noise or ()
    if name := _in_time(names):
        timing.bin_ms(job, name)
    features = job.sample.shape[1]
    for name in names:
        if (noise := Noise.named(name)).kind == "hot" and noise.level > features:
            raise InputError(f"{name} asks for more features than an input's {features:,}.")
    demand_engine(job)


JITTER = Stage("jitter", partial(_run, "jitter"), validate=_validate_jitter, option="jitter_ms")
NOISE = Stage("noise", partial(_run, "noise"), validate=_validate_noise, option="noise")
