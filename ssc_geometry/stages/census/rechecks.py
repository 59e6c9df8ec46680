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
from ssc_geometry.stages.census.closest import ClosestCalls
from ssc_geometry.stages.census.second_opinion import Case, Opinion, SecondOpinion
from ssc_geometry.stages.census.survey import Records
from ssc_geometry.stages.stage import Job
from ssc_geometry.subjects.protocol import Subject

_SOURCES_A_PART = 32  # Their first inputs fill one batch.

Part = list[tuple[Source, ClosestCalls]]


class Rechecker:
    """One is built on this machine, or one for each of a cluster's threads."""

    def __init__(
        self,
        neighborhood: Neighborhood,
        batch_size: int,
        workers: int,
        subject: Subject,
        devices: list[str],
    ) -> None:
        self._neighborhood = neighborhood
        engine, judge = subject.engine(devices[0]), subject.judge(devices[0])
        self._second = SecondOpinion(engine, judge, batch_size, workers)

    def survey(self, ranked: Iterable[tuple[int, Part]]) -> Iterator[tuple[int, Records]]:
        return ((number, {"rechecks": self._rechecked(part)}) for number, part in ranked)

    def _rechecked(self, part: Part) -> pa.Table:
        cases, moves = [], []
        for source, closest in part:
            own = self._neighborhood.moves(source.counts)
            case = Case(source, len(own), partial(_edits, own), closest)
            if self._second.takes(case):
                cases.append(case)
                moves.append(own)
        return table_of_rows("rechecks", list(map(_row, cases, moves, self._second.on(cases))))


def fill_rechecks(job: Job, writer: StudyWriter, neighborhood: Neighborhood) -> None:
    request, subject, study = job.request, job.subject, writer.study
    table = writer.table("rechecks", bit_exact=False)
    total = -(-len(study.manifest.options["sources"]) // _SOURCES_A_PART)
    done = {number for number in range(total) if table.has(number)}
    ranked = ((number, part) for number, part in enumerate(_parts(study)) if number not in done)
    workers = 1 if request.scheduler else request.cores
    build = partial(Rechecker, neighborhood, batch_size_of(study), workers)
    if request.scheduler:
        from ssc_geometry.stages.census.cluster import survey_on_cluster

        results = survey_on_cluster(
            request.scheduler, subject, build, request.device, ranked, job.progress
        )
    else:
        results = build(subject, [subject.device]).survey(ranked)
    with job.progress.task("Confirmation", total, len(done)) as advance:
        for number, records in results:
            table.write(number, records["rechecks"])
            advance(1)
    table.finish()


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
