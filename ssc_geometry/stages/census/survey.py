"""Evaluate every neighbor of each source, keeping all cores busy from one source to the next."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, cycle, islice

import numpy as np
import pyarrow as pa

from ssc_geometry.data.corpus import Source
from ssc_geometry.data.neighborhoods import Moves, Neighborhood
from ssc_geometry.engines.protocol import Probe
from ssc_geometry.errors import CheckError
from ssc_geometry.progress import Advance, ignore
from ssc_geometry.records.outcomes import class_margin
from ssc_geometry.records.schemas import Transition, table_of_rows
from ssc_geometry.stages.census.tables import Outcomes, census_tables
from ssc_geometry.stages.subjects import Subject
from ssc_geometry.threads import map_threads

_WITNESSES_TRIED = 5

Records = dict[str, pa.Table]


@dataclass(frozen=True)
class _Opened:
    rank: int
    source: Source
    moves: Moves
    probe: Probe
    chunks: int


class Surveyor:
    """With several devices, the sources are dealt out to them in turn."""

    def __init__(
        self,
        subject: Subject,
        neighborhood: Neighborhood,
        outcomes_only: bool,
        devices: Sequence[str],
    ) -> None:
        self._engines = [subject.engine(device) for device in devices]
        self._judge = subject.judge(devices[0])
        self._neighborhood, self._outcomes_only = neighborhood, outcomes_only
        self._boundaries = [] if outcomes_only else list(self._engines[0].boundaries)
        self._unguarded = list(self._engines)

    def survey(
        self, ranked: Iterable[tuple[int, Source]], workers: int = 1, advance: Advance = ignore
    ) -> Iterator[tuple[int, Records]]:
        """Each source's audit rank, with its rows of every table."""

        def evaluate(task: tuple[_Opened, Moves]) -> tuple[_Opened, Outcomes]:
            outcomes = self._evaluate(*task)
            advance(len(task[1]))
            return task[0], outcomes

        threads = sum(engine.threads(workers) for engine in self._engines)
        results = map_threads(evaluate, self._tasks(ranked), threads)
        for opened, first in results:
            rest = (outcomes for _, outcomes in islice(results, opened.chunks - 1))
            yield opened.rank, self._records(opened, Outcomes.joined(chain([first], rest)))

    def _tasks(self, ranked: Iterable[tuple[int, Source]]) -> Iterator[tuple[_Opened, Moves]]:
        for (rank, source), engine in zip(ranked, cycle(self._engines)):
            moves, size = self._neighborhood.moves(source.counts), engine.chunk()
            if engine in self._unguarded:
                engine.guard(source.counts, moves)
                if len(moves):  # Else only a clean run was compared.
                    self._unguarded.remove(engine)
            firsts = range(0, max(1, len(moves)), size)
            opened = _Opened(rank, source, moves, engine.open(source.counts), len(firsts))
            yield from ((opened, moves[first : first + size]) for first in firsts)

    def _evaluate(self, opened: _Opened, moves: Moves) -> Outcomes:
        probe, clean = opened.probe, opened.probe.clean_scores
        scores, traces, replaced = Outcomes.none(len(self._boundaries), len(clean))
        if len(moves):
            found = probe.evaluate(moves, traces=bool(self._boundaries))
            scores, traces = found.scores, found.traces
        if not (np.isfinite(scores).all() and np.isfinite(clean).all()):
            raise CheckError(f"The model gave NaN or infinite scores on source {opened.source.id}.")
        changed = moves[scores.argmax(1) != clean.argmax()]
        if len(changed) and self._boundaries:
            replaced = probe.replace(changed)
            for name in self._engines[0].control_boundaries:
                if (replaced[:, self._boundaries.index(name)] != clean).any():
                    raise CheckError(
                        f"A positive control failed on source {opened.source.id}: the clean "
                        f"output of {name} did not give the clean scores."
                    )
        return Outcomes(scores, traces, replaced)

    def _records(self, opened: _Opened, outcomes: Outcomes) -> Records:
        source, clean = opened.source, opened.probe.clean_scores
        tables = census_tables(
            opened.rank, source, opened.moves, clean, outcomes, self._outcomes_only
        )
        codes = tables["candidates"]["transition_code"].to_numpy()
        adverse = np.flatnonzero(codes == Transition.ADVERSE)
        return tables | {"confirmations": self._confirm(opened, adverse, outcomes.scores)}

    def _confirm(self, opened: _Opened, adverse: np.ndarray, scores: np.ndarray) -> pa.Table:
        """Try the fixed witness on the judge; should it fail, a few of the most decisive others."""
        source, rows = opened.source, []
        if len(adverse):
            probe = self._judge.open(source.counts)
            clean = int(probe.clean_scores.argmax())
            margins = class_margin(scores[adverse[1:]], source.label)
            witnesses = [adverse[0], *adverse[1:][np.argsort(margins, kind="stable")]]
            for attempt, witness in enumerate(witnesses[:_WITNESSES_TRIED], start=1):
                prediction = int(probe.evaluate(opened.moves[[witness]]).scores.argmax())
                confirmed = clean == source.label != prediction
                rows = [(source.id, witness, attempt, clean, prediction, confirmed)]
                if confirmed or clean != source.label:
                    break
        return table_of_rows("confirmations", rows)
