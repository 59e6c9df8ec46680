"""The census's last step: the table `rechecks`, which holds the model's own word on each source."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from ssc_geometry.data.corpus import Source
from ssc_geometry.perturbations.neighborhoods import NOWHERE, Moves, Neighborhood
from ssc_geometry.records.schemas import table_of_rows
from ssc_geometry.records.study import Study
from ssc_geometry.records.writer import StudyWriter
from ssc_geometry.stages.by_source import fill_by_source
from ssc_geometry.stages.census.closest import ClosestCalls
from ssc_geometry.stages.census.second_opinion import Case, Opinion, SecondOpinion
from ssc_geometry.stages.stage import Job
from ssc_geometry.stages.worker import Records, Worker
from ssc_geometry.subjects.protocol import Subject
from ssc_geometry.support.progress import Advance, ignore

_SOURCES_A_PART = 32  # Their first inputs fill one batch.

Part = list[tuple[Source, ClosestCalls]]


class Rechecker(Worker[Part]):
    def __init__(
        self, neighborhood: Neighborhood, batch_size: int, subject: Subject, devices: list[str]
    ) -> None:
        super().__init__(subject, neighborhood, devices[0])
        self._judge, self._batch_size = subject.judge(devices[0]), batch_size

    def survey(
        self, ranked: Iterable[tuple[int, Part]], workers: int = 1, advance: Advance = ignore
    ) -> Iterator[tuple[int, Records]]:
        """One part at a time, since the model need not be safe for threads."""
        second = SecondOpinion(self.engine, self._judge, self._batch_size, workers)
        for number, part in ranked:
            yield number, {"rechecks": self._rechecked(second, part)}
            advance(1)

    def _rechecked(self, second: SecondOpinion, part: Part) -> pa.Table:
        cases, moves = [], []
        for source, closest in part:
            own = self.neighborhood.moves(source.counts)
            case = Case(source, len(own), partial(_edits, own), closest)
            if second.takes(case):
                cases.append(case)
                moves.append(own)
        return table_of_rows("rechecks", list(map(_row, cases, moves, second.on(cases))))


def fill_rechecks(job: Job, writer: StudyWriter, neighborhood: Neighborhood) -> None:
    study = writer.study
    table = writer.table("rechecks", bit_exact=False)
    total = -(-len(study.manifest.options["sources"]) // _SOURCES_A_PART)
    build = partial(Rechecker, neighborhood, batch_size_of(study))
    fill_by_source("Confirmation", job, [table], build, _parts(study), total)


def batch_size_of(study: Study) -> int:
    """The batch that the check found safe for the study's model."""
    return study.manifest.options.get("batch_size") or 1


def _parts(study: Study) -> Iterator[Part]:
    """A strict break that the model has confirmed needs no second opinion."""
    confirmed = set(study.table("confirmations").query("confirmed")["source_index"])
    calls = map(ClosestCalls.of_row, study.arrow("closest_calls").to_pylist())
    sources = zip((Source(*row) for row in study.inputs()), calls, strict=True)
    while part := list(islice(sources, _SOURCES_A_PART)):
        yield [
            (source, closest)
            for source, closest in part
            if not (source.id in confirmed and closest.margins[0] < 0)
        ]


def _edits(moves: Moves, rows: np.ndarray) -> np.ndarray:
    return moves[rows].edits()


def _row(case: Case, moves: Moves, opinion: Opinion) -> list[Any]:
    worst: list[Any] = [None] * 7
    if (row := opinion.worst) is not None:
        ends = (moves.from_bin[row], moves.to_bin[row], moves.feature[row], moves.to_feature[row])
        margin, prediction = opinion.found[row]
        worst = [row, *(None if end == NOWHERE else int(end) for end in ends), prediction, margin]
    clean = [case.source.id, opinion.clean_prediction, float(opinion.clean_margin)]
    return [*clean, *worst, opinion.in_batches, opinion.alone]
