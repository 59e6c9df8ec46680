"""Spread sources over a dask.distributed cluster.

The model goes out once, each source travels with its task, and records come back the same way, so
no disk is shared. The scheduler gives a dead worker's sources to another.
"""

import logging
import pickle
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, nullcontext
from itertools import islice
from typing import Any
from uuid import uuid4

import cloudpickle
from distributed import Client, KilledWorker, WorkerPlugin, as_completed, get_worker

from ssc_geometry.errors import InputError
from ssc_geometry.models.devices import canonical_torch, choose_device
from ssc_geometry.records.manifest import code_sha256
from ssc_geometry.stages.stage import Job
from ssc_geometry.stages.worker import Build, Records, Worker
from ssc_geometry.subjects.protocol import Subject
from ssc_geometry.support.progress import Advance

_CONNECT_SECONDS = 10


class _Equipment(WorkerPlugin):
    """The scheduler gives this to every worker, also to one that joins later."""

    def __init__(self, subject: Subject, build: Build[Any], device: str | None) -> None:
        subject.adapter.rest()  # It must not travel with the last input's state.
        self._parcel = cloudpickle.dumps((subject, build))
        self._device, self._code = device, code_sha256()

    def setup(self, worker: Any) -> None:
        self._own, self._settings = threading.local(), ExitStack()
        self._turn = threading.Lock()
        self._shared: Worker[Any] | None = None
        self._settings.enter_context(canonical_torch())

    def teardown(self, worker: Any) -> None:
        self._settings.close()

    def survey(self, rank: int, task: Any) -> tuple[int, Records, int]:
        """Models hold state while they run, so each of a worker's threads gets its own copy.

        A function may use what its file holds, which no copy covers. Then the threads take turns.
        The last number is the progress that the task made.
        """
        progress: list[int] = []
        if not hasattr(self._own, "surveyor"):
            with self._turn:
                self._own.surveyor = self._shared or self._unpack()
        with self._turn if self._own.surveyor is self._shared else nullcontext():
            ((_, records),) = self._own.surveyor.survey([(rank, task)], advance=progress.append)
        return rank, records, sum(progress)

    def _unpack(self) -> Worker[Any]:
        if code_sha256() != self._code:
            raise InputError("A worker has another version of ssc-geometry than this machine.")
        try:
            subject, build = pickle.loads(self._parcel)
        except ImportError as error:
            raise InputError(f"A worker cannot import the model's code: {error}.") from None
        subject = subject.on_worker()
        adapter = subject.adapter
        self._settings.enter_context(adapter.evaluating())
        surveyor = build(subject, [choose_device(self._device)])
        if adapter.module is not adapter.owner or adapter.found:
            self._shared = surveyor
        return surveyor


def _survey_one(equipment: str, rank: int, task: Any) -> tuple[int, Records, int]:
    plugin: Any = get_worker().plugins[equipment]
    return plugin.survey(rank, task)


def survey_on_cluster(
    job: Job, build: Build[Any], ranked: Iterable[tuple[int, Any]], advance: Advance
) -> Iterator[tuple[int, Records]]:
    """Like `Worker.survey`, in the order in which sources finish."""
    address = job.request.scheduler
    logging.getLogger("distributed").setLevel(logging.ERROR)
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No dask scheduler answers at {address}: {error}") from error
    name, waiting = f"ssc-geometry-{uuid4().hex}", iter(ranked)
    with client, ExitStack() as cleanup:
        client.register_plugin(_Equipment(job.subject, build, job.request.device), name=name)
        cleanup.callback(client.unregister_worker_plugin, name)
        if not client.nthreads():
            job.progress.note(f"Waiting for a worker to join {address}.")
            client.wait_for_workers(1)
        running = as_completed(loop=client.loop)

        def top_up() -> None:
            """Two sources a thread keep the cluster busy and this machine's memory flat."""
            room = 2 * max(1, sum(client.nthreads().values())) - running.count()
            for rank, task in islice(waiting, max(0, room)):
                running.add(client.submit(_survey_one, name, rank, task, key=f"{name}-{rank}"))

        top_up()
        for future in running:
            try:
                rank, records, progress = future.result()
            except KilledWorker as error:
                raise InputError(
                    "Several workers died on one source, perhaps for lack of memory. Finished "
                    "sources are kept; the same command resumes."
                ) from error
            advance(progress)
            yield rank, records
            top_up()
