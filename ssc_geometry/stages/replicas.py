"""The census of two count-readout replicas (§3.10): how far each move's effect reaches."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from ssc_geometry.data.events import EventFile, open_events
from ssc_geometry.errors import CheckError, InputError
from ssc_geometry.networks.replicas.definition import Network, Run, quantise, run
from ssc_geometry.networks.replicas.kernels import Effects, evaluate
from ssc_geometry.networks.replicas.model import load_count_readout
from ssc_geometry.perturbations.neighborhoods import ADJACENT, Moves
from ssc_geometry.records.outcomes import top_margin, transition_codes
from ssc_geometry.records.schemas import Transition
from ssc_geometry.records.verify import find_bound_file
from ssc_geometry.records.writer import StudyWriter, TableWriter
from ssc_geometry.request import Request
from ssc_geometry.stages.resumable import fill_parts
from ssc_geometry.stages.stage import Job, Stage
from ssc_geometry.support.files import sha256_file
from ssc_geometry.support.progress import Progress
from ssc_geometry.support.resources import BUNDLED

BUNDLED_REPLICAS = (BUNDLED / "replica_a.pt", BUNDLED / "replica_b.pt")
_MOVES_A_BATCH = 1024
_UTTERANCES_A_PART = 128
_NEED_EVENTS = "and the replicas need the events themselves: they bin them in their own way."


@dataclass(frozen=True)
class _Replica:
    name: str
    seed: int | None
    network: Network


def add_replicas(request: Request, writer: StudyWriter, progress: Progress) -> None:
    """Find the event file that made the study, and run the replicas on it."""
    binding = writer.manifest.data
    if binding is None or binding.path is None:
        raise InputError(f"{writer.folder} was not made from an event file, {_NEED_EVENTS}")
    given = Path(request.inputs) if request.study and request.inputs else None
    with open_events(find_bound_file(writer.study, binding, given, "--data")) as data:
        checkpoints = request.replica_checkpoints
        run_replicas(writer, data, checkpoints, workers=request.cores, progress=progress)


def _validate(job: Job) -> None:
    events = job.split().corpus
    if not isinstance(events, EventFile):
        raise InputError(f"The inputs are not an event file, {_NEED_EVENTS}")
    _load(job.request.replica_checkpoints or BUNDLED_REPLICAS, events)


def run_replicas(
    writer: StudyWriter,
    data: EventFile,
    checkpoints: Sequence[Path] | None = None,
    *,
    workers: int,
    progress: Progress,
) -> None:
    """Write `replicas` for the study's sources, and `replica_validation` for all of `data`."""
    paths = checkpoints or BUNDLED_REPLICAS
    replicas = _load(paths, data)
    sources = _sources(writer, data, replicas[0].network, progress)
    hashes = [sha256_file(path) for path in paths]
    census = writer.table("replicas", bit_exact=True, checkpoints=hashes)
    validation = writer.table("replica_validation", bit_exact=True, checkpoints=hashes)
    if checkpoints is None:
        progress.note("The bundled replicas know 13 words, and learned them from our own events.")

    def audit(replica: _Replica, index: int) -> dict[str, Any]:
        counts = replica.network.shape.counts(*data.events(index))
        outcomes = count_outcomes(replica.network, counts, int(data.labels[index]))
        return {"replica": replica.name, "seed": replica.seed, "source_index": index, **outcomes}

    def classify(replica: _Replica, indices: np.ndarray) -> dict[str, Any]:
        inputs = (replica.network.shape.counts(*data.events(index)) for index in indices)
        logits = np.array([run(replica.network, counts).logits for counts in inputs])
        return {
            "replica": replica.name,
            "source_index": indices,
            "label": data.labels[indices],
            "prediction": logits.argmax(1),
            "logits": logits,
        }

    def fill(title: str, table: TableWriter, job: Any, items: Sequence[Any]) -> None:
        parts = list(product(replicas, items))
        fill_parts(title, [table], lambda part: [job(*part)], parts, workers, progress)

    # The split comes first: it is short, and finds a bad utterance before the long work.
    starts = range(_UTTERANCES_A_PART, len(data), _UTTERANCES_A_PART)
    fill("Replica split", validation, classify, np.split(np.arange(len(data)), starts))
    fill("Replica census", census, audit, sources)


def count_outcomes(network: Network, counts: np.ndarray, label: int) -> dict[str, Any]:
    """One source's columns of `replicas`, from every adjacent-bin move."""
    clean, moves = run(network, counts), ADJACENT.moves(counts)
    predicted = int(clean.logits.argmax())
    outcomes, transitions, final_layer = np.zeros(4, int), np.zeros(len(Transition), int), 0
    starts = range(0, len(moves), _MOVES_A_BATCH)
    for start in starts:
        batch = moves[start : start + _MOVES_A_BATCH]
        _replay_null(network, clean, batch)
        effects = evaluate(network, clean, batch.ends())
        predictions = effects.logits.argmax(1)
        traced = effects.branch_spikes + effects.final_spikes > 0
        outcome = np.select([predictions != predicted, effects.counts > 0, traced], [3, 2, 1], 0)
        _confirm(network, counts, batch, effects, int(outcome.argmax()))
        outcomes += np.bincount(outcome, minlength=len(outcomes))
        codes = transition_codes(predictions, predicted, label)
        transitions += np.bincount(codes, minlength=len(transitions))
        final_layer += int(np.count_nonzero(effects.final_spikes[outcome == 1]))
    return {
        "label": label,
        "clean_prediction": predicted,
        "clean_correct": predicted == label,
        "clean_top2_margin": float(top_margin(clean.logits)),
        "candidates": len(moves),
        **{f"T{i}": int(count) for i, count in enumerate(outcomes)},
        "T1_final_layer": final_layer,
        **{kind.name.lower(): int(transitions[kind]) for kind in Transition if kind},
        "null_replays": len(starts),
    }


def _replay_null(network: Network, clean: Run, batch: Moves) -> None:
    """Take a count and put it back. The kernel, run over every step, must find nothing changed."""
    origin = batch.ends()[:1, :2]
    null = evaluate(network, clean, np.hstack([origin, origin]), whole=True)
    if null.branch_spikes[0] or null.final_spikes[0] or (null.logits[0] != clean.logits).any():
        raise CheckError("A null replay failed: the unchanged input gave other spikes or logits.")


def _confirm(
    network: Network, counts: np.ndarray, batch: Moves, effects: Effects, row: int
) -> None:
    """Evaluate one move afresh, by the definition."""
    if (run(network, batch[[row]].apply(counts)[0]).logits != effects.logits[row]).any():
        raise CheckError(
            f"The kernel and the definition disagree on the move of feature {batch.feature[row]} "
            f"from bin {batch.from_bin[row]} to bin {batch.to_bin[row]}."
        )


def _load(paths: Sequence[Path], data: EventFile) -> list[_Replica]:
    if len(paths) != 2:
        raise InputError(f"The comparison takes two checkpoints, not {len(paths)}.")
    replicas = []
    for name, path in zip("AB", paths, strict=True):
        model, seed = load_count_readout(path)
        if len(outside := np.flatnonzero((data.labels < 0) | (data.labels >= model.shape.classes))):
            raise InputError(
                f"{data.path}, utterance {outside[0]}: its label is {data.labels[outside[0]]}, "
                f"and {path} has the classes 0 to {model.shape.classes - 1}."
            )
        replicas.append(_Replica(name, seed, quantise(model)))
    if len({replica.network.shape.binning for replica in replicas}) > 1:
        raise InputError(f"{paths[0]} and {paths[1]} bin events differently, so cannot be paired.")
    return replicas


def _sources(
    writer: StudyWriter, data: EventFile, network: Network, progress: Progress
) -> list[int]:
    """The study's sources in audit order, once they have been found in `data`."""
    inputs = writer.study.table("inputs", ["source_index", "label"])
    sources, shape, cut = inputs["source_index"].tolist(), network.shape, 0
    for index, label in zip(sources, inputs["label"], strict=True):
        if index >= len(data) or data.labels[index] != label:
            raise InputError(
                f"{data.path} has no utterance {index} with the label {label}, so it is not the "
                f"file that made {writer.folder}."
            )
        cut += shape.binning.horizon(data.events(index)[0]) > shape.steps
    if cut:
        progress.note(f"{cut} source(s) last over a second; the replicas hear the first second.")
    return sources


STAGE = Stage(
    "replicas",
    lambda job, writer: add_replicas(job.request, writer, job.progress),
    left_out=lambda request: "they audit two other networks, and run only when asked for",
    validate=_validate,
)
