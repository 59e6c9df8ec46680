"""The benchmark (§4.1): a split's predictions under a named execution contract."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ssc_geometry.data.corpus import Source
from ssc_geometry.data.splits import Split, groups
from ssc_geometry.engines.protocol import Engine
from ssc_geometry.errors import InputError
from ssc_geometry.models.devices import device_kind
from ssc_geometry.networks.spikescr.padded import batch_threads, padded_softmax, summed
from ssc_geometry.perturbations.neighborhoods import ADJACENT
from ssc_geometry.records.writer import StudyWriter
from ssc_geometry.request import Request
from ssc_geometry.stages.resumable import fill_parts
from ssc_geometry.stages.stage import Job, Stage, unless_verdict_only
from ssc_geometry.subjects.protocol import Subject

# `native` runs each input alone at its own horizon; `batch` pads a group to its longest.
_PADDED = {"native": False, "batch": True}


def run_benchmark(job: Job, writer: StudyWriter) -> list[str]:
    """Returns the tables' names: one for each contract and split."""
    tables = []
    for contract in _contracts(job):
        tables.append(_benchmark(job, writer, contract, job.split(), job.population(writer)))
        if test := job.test_split:
            tables.append(_benchmark(job, writer, contract, test, range(len(test))))
    return tables


def _contracts(job: Job) -> Sequence[str]:
    chosen = job.request.benchmark_contract
    return [chosen] if chosen else job.subject.traits.benchmark_contracts


def _engine(subject: Subject, contract: str) -> Engine:
    return (
        subject.judge(subject.device) if _PADDED[contract] else subject.classifier(subject.device)
    )


def _validate(job: Job) -> None:
    job.split()
    for contract in _contracts(job):
        if contract not in job.subject.traits.benchmark_contracts:
            raise InputError("Padded batches are defined for SpikeSCR only. Use --contract native.")
        _engine(job.subject, contract)


def _benchmark(
    job: Job, writer: StudyWriter, contract: str, split: Split, population: Sequence[int]
) -> str:
    subject, device, group_size = job.subject, job.subject.device, job.request.group_size
    engine, padded = _engine(subject, contract), _PADDED[contract]

    def classify(positions: Sequence[int]) -> list[dict[str, Any]]:
        sources: list[Source] = [split[position] for position in positions]
        inputs = [source.counts for source in sources]
        if padded:
            scores = summed(padded_softmax(subject.adapter.model, inputs, device))
        else:
            scores = np.stack([engine.open(counts).clean_scores for counts in inputs])
        columns = {
            "source_index": [source.id for source in sources],
            "label": [source.label for source in sources],
            "prediction": scores.argmax(1),
            "horizon_steps": [len(counts) for counts in inputs],
            "scores": scores,
        }
        return [columns]

    made = {"split": split.name, "contract": contract, "engine": engine.name}
    made["device"] = device_kind(device)
    attributes: dict[str, Any] = made | {"population": len(population), "group_size": group_size}
    attributes["data_sha256"] = split.binding.sha256
    name = writer.free_name("-".join(["benchmark", *made.values()]), **attributes)
    if not writer.study.has(name):
        first = split[population[0]].counts
        engine.guard(first, ADJACENT.moves(first))
    table = writer.table(name, bit_exact=engine.bit_exact, **attributes)
    cores = job.request.cores
    threads = batch_threads(cores, group_size, device) if padded else engine.threads(cores)
    parts = groups(population, group_size)
    fill_parts("Benchmark", [table], classify, parts, threads, job.progress)
    return name


def _left_out(request: Request) -> str | None:
    return None if request.test_data else unless_verdict_only(request)


STAGE = Stage("benchmark", run_benchmark, left_out=_left_out, validate=_validate)
