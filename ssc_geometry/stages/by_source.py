"""Fill tables source by source, on this machine's threads or on a cluster."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import pyarrow as pa

from ssc_geometry.perturbations.neighborhoods import Neighborhood
from ssc_geometry.records.writer import StudyWriter, TableWriter
from ssc_geometry.stages.stage import Job
from ssc_geometry.subjects.protocol import Subject
from ssc_geometry.support.threads import map_threads

Task = TypeVar("Task", bound=tuple[Any, ...])  # Its first member is the `Source`.
Records = dict[str, pa.Table]


class Worker(ABC, Generic[Task]):
    """One is built on this machine, or one for each of a cluster's threads."""

    def __init__(self, subject: Subject, neighborhood: Neighborhood, device: str) -> None:
        self.engine, self.neighborhood = subject.engine(device), neighborhood
        self._is_guarded = False

    @abstractmethod
    def records(self, task: Task) -> Records:
        """A source's rows of each table. As many threads call this as the engine asks for."""

    def survey(
        self, ranked: Iterable[tuple[int, Task]], workers: int = 1
    ) -> Iterator[tuple[int, Records]]:
        threads = self.engine.threads(workers)
        return map_threads(lambda x: (x[0], self.records(x[1])), self._guarded(ranked), threads)

    def _guarded(self, ranked: Iterable[tuple[int, Task]]) -> Iterator[tuple[int, Task]]:
        for rank, task in ranked:
            if not self._is_guarded:
                counts = task[0].counts
                moves = self.neighborhood.moves(counts)
                self.engine.guard(counts, moves)
                self._is_guarded = len(moves) > 0
            yield rank, task


def open_tables(
    job: Job, writer: StudyWriter, names: Sequence[str], **attributes: Any
) -> list[TableWriter]:
    """Tables that were made with other options are refused, but in a copy they are made anew."""
    is_copy = job.request.study is not None and job.request.out is not None
    for name in names:
        entry = writer.manifest.tables.get(name)
        if is_copy and entry and entry.attributes != attributes:
            writer.discard(name)
    return [writer.table(name, bit_exact=False, **attributes) for name in names]


def fill_by_source(
    title: str,
    job: Job,
    tables: Sequence[TableWriter],
    build: Callable[[Subject, list[str]], Worker[Task]],
    tasks: Iterable[Task],
    total: int,
) -> None:
    """Each task gives one part of each table. `build` makes a worker for a subject and devices."""
    request, progress = job.request, job.progress
    done = {part for part in range(total) if all(table.has(part) for table in tables)}
    ranked = ((part, task) for part, task in enumerate(tasks) if part not in done)
    if len(done) < total:
        if request.scheduler:
            from ssc_geometry.stages.census.cluster import survey_on_cluster

            results = survey_on_cluster(
                request.scheduler, job.subject, build, request.device, ranked, progress
            )
        else:
            results = build(job.subject, [job.subject.device]).survey(ranked, request.cores)
        with progress.task(title, total, len(done)) as advance:
            for part, records in results:
                for table in tables:
                    table.write(part, records[table.name])
                advance(1)
    for table in tables:
        table.finish()
