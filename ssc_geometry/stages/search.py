"""Search (§3.7): rank each source's moves by surrogate gradients, then meet the outcomes."""

import copy
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from ssc_geometry.data.corpus import Source
from ssc_geometry.data.neighborhoods import Moves
from ssc_geometry.engines.protocol import Engine
from ssc_geometry.engines.reference import ReferenceEngine
from ssc_geometry.errors import CheckError
from ssc_geometry.models.neurons import LIF
from ssc_geometry.models.spikescr import SpikeSCR
from ssc_geometry.models.training.fused import FusedLIF
from ssc_geometry.progress import Progress
from ssc_geometry.records.schemas import POLICIES, Transition, build_table, table_of_rows
from ssc_geometry.records.writer import StudyWriter
from ssc_geometry.stages.parts import fill_parts
from ssc_geometry.stages.recorded import MOVE_COLUMNS, moves_of, sources_with


def rival_gradients(
    model: SpikeSCR, counts: np.ndarray, predicted: int, device: str
) -> tuple[np.ndarray, np.ndarray]:
    """The scores [C], and the gradient [C,T,F] of each class's score minus the predicted one's.

    One singleton forward pass serves every class: a batch of copies would be coupled. Only the
    neurons carry surrogate gradients; batch norm and dropout stay in evaluation mode.
    """
    surrogate = copy.deepcopy(model).to(device)
    for module in list(surrogate.modules()):
        for name, child in module.named_children():
            if isinstance(child, LIF):
                setattr(module, name, FusedLIF())
    x = torch.tensor(counts[None], dtype=torch.float32, device=device, requires_grad=True)
    scores = surrogate(x)[0]
    gradients = np.zeros((len(scores), *counts.shape), np.float32)
    for rival in set(range(len(scores))) - {predicted}:
        (gradient,) = torch.autograd.grad(scores[rival] - scores[predicted], x, retain_graph=True)
        gradients[rival] = gradient[0].cpu().numpy()
    return scores.detach().cpu().numpy(), gradients


def move_scores(
    gradients: np.ndarray, scores: np.ndarray, moves: Moves, predicted: int, runner_up: int
) -> list[np.ndarray]:
    """Each move's first-order promise, under each of `POLICIES`."""
    gains = np.zeros((len(scores), len(moves)), np.float32)
    rows, bins, features, amounts = moves.edits()
    np.add.at(gains.T, rows, (gradients[:, bins, features] * amounts.astype(np.float32)).T)
    rivals = np.arange(len(scores)) != predicted
    margins = gains + (scores - scores[predicted])[:, None]
    return [gains[runner_up], gains[rivals].max(0), margins[rivals].max(0)]


def run_search(
    writer: StudyWriter, model: SpikeSCR, *, device: str, workers: int, progress: Progress
) -> None:
    """The rankings are finished and hashed before any outcome is read."""
    study, reference = writer.study, ReferenceEngine(model, device)
    if study.has("witnesses"):
        return
    threads, total = reference.threads(workers), len(study.sources)
    table = partial(writer.table, bit_exact=False, device=device)
    rankings, gradients = table("rankings"), table("gradients")
    clean_scores = study.sources.set_index("source_index")["clean_scores"].to_dict()
    parts = {source: part for part, source in enumerate(clean_scores)}

    def rank(item: tuple[Source, pa.Table]) -> tuple[pa.Table, dict[str, Any]]:
        source = item[0]
        return _rank(model, reference, source, moves_of(*item), clean_scores[source.id])

    def witness(item: tuple[Source, pa.Table]) -> list[pa.Table]:
        ranks = rankings.read(parts[item[0].id])["rank"].to_numpy()
        return [table_of_rows("witnesses", list(_first_witnesses(reference, *item, ranks)))]

    moves = sources_with(study, MOVE_COLUMNS)
    fill_parts("Gradients", [rankings, gradients], rank, moves, threads, progress, total)
    outcomes = sources_with(study, [*MOVE_COLUMNS, "transition_code", "candidate_prediction"])
    fill_parts("Witnesses", [table("witnesses")], witness, outcomes, threads, progress, total)


def _rank(
    model: SpikeSCR, reference: Engine, source: Source, moves: Moves, clean_scores: np.ndarray
) -> tuple[pa.Table, dict[str, Any]]:
    """A source's rows of `rankings` and of `gradients`."""
    predicted, runner_up = np.argsort(-clean_scores, kind="stable")[:2]
    scores, gradients = rival_gradients(model, source.counts, predicted, reference.device)
    if (scores != reference.open(source.counts).clean_scores).any():
        raise CheckError(f"Gradient mode changed the forward pass of source {source.id}.")
    promises = np.stack(move_scores(gradients, scores, moves, predicted, runner_up))
    rankings = {
        "source_index": source.id,
        "policy": np.repeat(POLICIES, len(moves)),
        "candidate_index": np.tile(np.arange(len(moves)), len(POLICIES)),
        "move_score": promises.ravel(),
        "rank": np.argsort(np.argsort(-promises, kind="stable")).ravel() + 1,
    }
    return build_table("rankings", rankings), {
        "source_index": source.id,
        "rival_class": runner_up,
        "surrogate_clean_scores": scores[None],
        "runner_up_gradient": gradients[runner_up].reshape(1, -1),
    }


def _first_witnesses(
    reference: Engine, source: Source, candidates: pa.Table, ranks: np.ndarray
) -> Iterator[tuple[Any, ...]]:
    """Each policy's best-ranked adverse move, evaluated afresh."""
    adverse = np.flatnonzero(candidates["transition_code"].to_numpy() == Transition.ADVERSE)
    if not len(adverse):
        return
    probe = reference.open(source.counts)
    for policy, ranked in zip(POLICIES, ranks.reshape(len(POLICIES), -1), strict=True):
        first = int(adverse[ranked[adverse].argmin()])
        fresh = probe.evaluate(moves_of(source, candidates.slice(first, 1))).scores.argmax()
        recorded = candidates["candidate_prediction"][first].as_py()
        yield source.id, policy, first, ranked[first], recorded, fresh
