"""What turns sources into records, on this machine or on one of a cluster's threads."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from itertools import cycle
from typing import Any, Generic, TypeVar

import pyarrow as pa

from ssc_geometry.data.corpus import Source
from ssc_geometry.engines.protocol import Engine
from ssc_geometry.models.devices import canonical_torch
from ssc_geometry.perturbations.neighborhoods import Neighborhood
from ssc_geometry.subjects.protocol import Subject
from ssc_geometry.support.progress import Advance, ignore
from ssc_geometry.support.threads import map_threads

Task = TypeVar("Task")  # For `Worker.dealt`: a `Source`, or a tuple that begins with one.
Records = dict[str, pa.Table]  # By the table's name.


class Worker(Generic[Task]):
    """A stage overrides `records`, or `survey` if one task is to keep several threads busy."""

    def __init__(self, subject: Subject, neighborhood: Neighborhood, *devices: str) -> None:
        self._engines = [subject.engine(device) for device in devices]
        self._unguarded = list(self._engines)
        self.engine, self.neighborhood = self._engines[0], neighborhood

    def records(self, task: Task) -> Records:
        """A task's rows of each table. As many threads call this as the engine asks for."""
        raise NotImplementedError

    def survey(
        self, ranked: Iterable[tuple[int, Task]], workers: int = 1, advance: Advance = ignore
    ) -> Iterator[tuple[int, Records]]:
        """Each task's rank with its records, in order."""
        dealt, threads = self.dealt(ranked, workers), self.threads(workers)
        for result in map_threads(lambda x: (x[0], self.records(x[1])), dealt, threads):
            advance(1)
            yield result

    def threads(self, workers: int) -> int:
        return sum(engine.threads(workers) for engine in self._engines)

    def dealt(
        self, ranked: Iterable[tuple[int, Any]], workers: int
    ) -> Iterator[tuple[int, Task, Engine]]:
        """The tasks go to the devices' engines in turn, each of which first passes its guard."""
        for (rank, task), engine in zip(ranked, cycle(self._engines)):
            if engine in self._unguarded:
                counts = (task if isinstance(task, Source) else task[0]).counts
                moves = self.neighborhood.moves(counts)
                # Exact sums are the same on any number of threads.
                with canonical_torch(workers) if engine.bit_exact else nullcontext():
                    engine.guard(counts, moves)
                if len(moves):  # Else only a clean run was compared.
                    self._unguarded.remove(engine)
            yield rank, task, engine


Build = Callable[[Subject, list[str]], Worker[Task]]  # Makes a worker for these devices.
