"""The benchmark (§4.1): a split's predictions under a named execution contract."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ssc_geometry.data.corpus import Source
from ssc_geometry.errors import InputError
from ssc_geometry.models.devices import device_kind
from ssc_geometry.progress import Progress
from ssc_geometry.records.writer import StudyWriter
from ssc_geometry.stages.batches import batch_threads, groups, padded_softmax, summed
from ssc_geometry.stages.parts import fill_parts
from ssc_geometry.stages.splits import Split
from ssc_geometry.stages.subjects import Checkpoint, Subject


def run_benchmark(
    writer: StudyWriter,
    subject: Subject,
    split: Split,
    population: Sequence[int],
    *,
    contract: str,
    group_size: int,
    device: str,
    workers: int,
    progress: Progress,
) -> str:
    """`native` runs each input alone at its own horizon; `batch` pads groups. Returns the table."""
    if contract == "batch" and not isinstance(subject, Checkpoint):
        raise InputError("Padded batches are defined for SpikeSCR only. Use --contract native.")
    exact = subject.contract == "exact" and contract == "native"
    engine = subject.engine(device) if exact else subject.judge(device)

    def classify(positions: Sequence[int]) -> list[dict[str, Any]]:
        sources: list[Source] = [split[position] for position in positions]
        inputs = [source.counts for source in sources]
        if isinstance(subject, Checkpoint) and contract == "batch":
            scores = summed(padded_softmax(subject.model, inputs, device))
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
    table = writer.table(name, bit_exact=exact, **attributes)
    threads = engine.threads(workers)
    if contract == "batch":
        threads = batch_threads(workers, group_size, device)
    fill_parts("Benchmark", [table], classify, groups(population, group_size), threads, progress)
    return name
