"""Evaluate every neighbor of each source, keeping all cores busy from one source to the next."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ssc_geometry.data.corpus import Source
from ssc_geometry.engines.protocol import Probe
from ssc_geometry.errors import CheckError
from ssc_geometry.perturbations.neighborhoods import Moves, Neighborhood
from ssc_geometry.records.schemas import TRACE_METRICS, table_of_rows
from ssc_geometry.stages.census.closest import closest_calls
from ssc_geometry.stages.census.forecast import fair_order
from ssc_geometry.stages.census.outcomes import Outcomes
from ssc_geometry.stages.census.positive_controls import failed_control
from ssc_geometry.stages.census.tables import census_tables
from ssc_geometry.stages.worker import Records, Worker
from ssc_geometry.subjects.protocol import Subject
from ssc_geometry.support.progress import Advance, ignore
from ssc_geometry.support.threads import map_threads

_WITNESSES_TRIED = 5
_MOVES_A_CARDS_CALL = 2**14  # It would end a smaller one sooner than the host can make the next.


@dataclass(frozen=True)
class _Opened:
    rank: int
    source: Source
    moves: Moves
    probe: Probe
    order: np.ndarray  # Of its chunks, as they are evaluated.


class Surveyor(Worker[Source]):
    """Only the thread that reads `survey` calls the judge, which need not be safe for threads."""

    def __init__(
        self,
        subject: Subject,
        neighborhood: Neighborhood,
        outcomes_only: bool,
        devices: Sequence[str],
    ) -> None:
        super().__init__(subject, neighborhood, *devices)
        self._judge, self._outcomes_only = subject.judge(devices[0]), outcomes_only
        self._boundaries = [] if outcomes_only else list(self.engine.boundaries)

    def survey(
        self, ranked: Iterable[tuple[int, Source]], workers: int = 1, advance: Advance = ignore
    ) -> Iterator[tuple[int, Records]]:
        """Each source's audit rank, with its rows of every table. Progress is in candidates."""
        tasks, threads = self._tasks(ranked, workers, advance), self.threads(workers)
        chunks: list[Outcomes] = []
        for opened, outcomes in map_threads(self._evaluate, tasks, threads):
            advance(len(outcomes.predictions))
            chunks.append(outcomes)
            if len(chunks) == len(opened.order):
                in_order = [chunks[turn] for turn in np.argsort(opened.order)]
                yield opened.rank, self._records(opened, Outcomes.joined(in_order))
                chunks = []

    def _tasks(
        self, ranked: Iterable[tuple[int, Source]], workers: int, advance: Advance
    ) -> Iterator[tuple[_Opened, Moves]]:
        for rank, source, engine in self.dealt(ranked, workers):
            advance(0)  # The guard is over, so a clock that starts now times the census alone.
            moves, size = self.neighborhood.moves(source.counts), engine.chunk()
            if engine.bit_exact and engine.device != "cpu" and not self._boundaries:
                size = max(size, _MOVES_A_CARDS_CALL)
            order = fair_order(len(range(0, max(1, len(moves)), size)))
            opened = _Opened(rank, source, moves, engine.open(source.counts), order)
            demand_finite(opened.probe.clean_scores, source)
            yield from ((opened, moves[first : first + size]) for first in order * size)

    def _evaluate(self, task: tuple[_Opened, Moves]) -> tuple[_Opened, Outcomes]:
        opened, moves = task
        source, probe, clean = opened.source, opened.probe, opened.probe.clean_scores
        scores = np.empty((0, len(clean)), np.float32)
        traces = np.empty((0, len(self._boundaries), len(TRACE_METRICS)), np.float32)
        if len(moves):
            evaluation = probe.evaluate(moves, traces=bool(self._boundaries))
            scores, traces = evaluation.scores, evaluation.traces
        demand_finite(scores, source)
        outcomes = Outcomes.of(scores, clean, source.label, keep_scores=not self._outcomes_only)
        if not self._boundaries:
            return opened, outcomes
        changed = outcomes.predictions != clean.argmax()
        replaced = np.empty((0, len(self._boundaries), len(clean)), np.float32)
        if changed.any():
            replaced = probe.replace(moves[changed])
        if fault := failed_control(self.engine, clean, scores[changed], traces[changed], replaced):
            raise CheckError(f"A positive control failed on source {source.id}: {fault}.")
        return opened, replace(outcomes, traces=[traces], replaced=[replaced])

    def _records(self, opened: _Opened, outcomes: Outcomes) -> Records:
        source, clean = opened.source, opened.probe.clean_scores
        tables = census_tables(opened.rank, source, opened.moves, clean, outcomes)
        is_correct = clean.argmax() == source.label
        adverse = np.flatnonzero(is_correct & (outcomes.predictions != source.label))
        # The fixed witness comes first; should it fail, the most decisive of the others.
        others = adverse[1:][np.argsort(outcomes.label_margins[adverse[1:]], kind="stable")]
        witnesses = np.concatenate([adverse[:1], others])
        closest = closest_calls(clean, source.label, outcomes.label_margins)
        return tables | {
            "closest_calls": closest.table(source.id),
            "confirmations": self._confirm(source, opened.moves, witnesses),
        }

    def _confirm(self, source: Source, moves: Moves, witnesses: np.ndarray) -> pa.Table:
        """Try the first few adverse moves on the judge, until one holds."""
        rows = []
        if len(witnesses):
            probe = self._judge.open(source.counts)
            clean = int(probe.clean_scores.argmax())
            for attempt, witness in enumerate(witnesses[:_WITNESSES_TRIED], start=1):
                prediction = int(probe.evaluate(moves[[witness]]).scores.argmax())
                confirmed = clean == source.label != prediction
                rows = [(source.id, witness, attempt, clean, prediction, confirmed)]
                if confirmed or clean != source.label:
                    break
        return table_of_rows("confirmations", rows)


def demand_finite(scores: np.ndarray, source: Source) -> None:
    if not np.isfinite(scores).all():
        raise CheckError(f"The model gave NaN or infinite scores on source {source.id}.")
