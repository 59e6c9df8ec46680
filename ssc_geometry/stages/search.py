"""Search (§3.7): rank each source's moves by surrogate gradients, then read their outcomes."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ssc_geometry.data.corpus import Source
from ssc_geometry.engines.protocol import Differentiable, Engine
from ssc_geometry.errors import CheckError
from ssc_geometry.perturbations.neighborhoods import Moves
from ssc_geometry.records.schemas import POLICIES, Transition, build_table, table_of_rows
from ssc_geometry.records.study import Study
from ssc_geometry.records.writer import StudyWriter
from ssc_geometry.request import Request
from ssc_geometry.stages.model_gradients import scores_and_gradients
from ssc_geometry.stages.recorded import MOVE_COLUMNS, moves_of, sources_with
from ssc_geometry.stages.resumable import fill_parts
from ssc_geometry.stages.stage import Job, Stage

_TABLES = ("rankings", "gradients", "witnesses")
_GRADIENT_CELLS = 2**24  # Large inputs get fewer rivals.
_STORED_CELLS = 2**21
_FEW_STEPS, _FEW_CELLS = 2**11, 2**20  # In a whole panel: ranking all of it takes about a second.


def _leads(rivals: np.ndarray, predicted: int, classes: int) -> np.ndarray:
    """[rival, class]: the weights that give each rival's score minus the predicted one's."""
    return (rivals[:, None] == np.arange(classes)) - np.eye(1, classes, predicted)


def move_scores(gradients: np.ndarray, leads: np.ndarray, moves: Moves) -> list[np.ndarray]:
    """Each move's first-order promise, under each of `POLICIES`. Rival 0 is the runner-up."""
    gains = np.zeros((len(leads), len(moves)), np.float32)
    rows, bins, features, amounts = moves.edits()
    np.add.at(gains.T, rows, (gradients[:, bins, features] * amounts.astype(np.float32)).T)
    return [gains[0], gains.max(0), (gains + leads[:, None]).max(0)]


def run_search(job: Job, writer: StudyWriter) -> None:
    """The rankings are finished and hashed before any move's outcome is read."""
    study, subject, progress = writer.study, job.subject, job.progress
    if study.has("witnesses"):
        return
    reference, engine = subject.judge(subject.device), subject.engine(subject.device)
    most_rivals = subject.traits.most_rivals
    only_vulnerable = most_rivals is not None and _is_kept_short(job, study)
    made: dict[str, Any] = {"bit_exact": False, "device": subject.device}
    if most_rivals:
        made |= {"only_vulnerable": only_vulnerable, "rivals": most_rivals}
    rankings, gradients, witnesses = (writer.table(name, **made) for name in _TABLES)
    chosen = study.sources.query("adverse_unique > 0") if only_vulnerable else study.sources
    clean_scores = chosen.set_index("source_index")["clean_scores"].to_dict()
    parts = {source: part for part, source in enumerate(clean_scores)}
    if not parts:
        for empty in (rankings, gradients, witnesses):
            empty.write(0, table_of_rows(empty.name, []))

    def rank(item: tuple[Source, pa.Table]) -> tuple[pa.Table, dict[str, Any]]:
        source, clean = item[0], clean_scores[item[0].id]
        classes = np.argsort(-clean, kind="stable")
        if most_rivals:
            classes = classes[: 1 + np.clip(_GRADIENT_CELLS // source.counts.size, 1, most_rivals)]
        leads = _leads(classes[1:], classes[0], len(clean))
        if surrogate := subject.with_gradients(reference.device):
            scores, slopes = scores_and_gradients(surrogate, reference.device, source.counts, leads)
        else:
            probe = engine.open(source.counts)
            assert isinstance(probe, Differentiable)
            scores, slopes = probe.clean_scores, probe.gradients(leads)
        is_copy = subject.traits.surrogate_is_copy
        if is_copy and (scores != reference.open(source.counts).clean_scores).any():
            raise CheckError(f"Gradient mode changed the forward pass of source {source.id}.")
        return _rank(source, moves_of(*item), classes, scores, np.nan_to_num(slopes, copy=False))

    def witness(item: tuple[Source, pa.Table]) -> list[pa.Table]:
        ranks = rankings.read(parts[item[0].id])["rank"].to_numpy()
        return [table_of_rows("witnesses", list(_first_witnesses(reference, *item, ranks)))]

    def items(columns: Sequence[str]) -> Iterator[tuple[Source, pa.Table]]:
        if parts:
            yield from (item for item in sources_with(study, columns) if item[0].id in parts)

    threads, total = reference.threads(job.request.cores), len(parts)
    moves = items(MOVE_COLUMNS)
    fill_parts("Gradients", [rankings, gradients], rank, moves, threads, progress, total)
    outcomes = items([*MOVE_COLUMNS, "transition_code", "candidate_prediction"])
    fill_parts("Witnesses", [witnesses], witness, outcomes, threads, progress, total)


def _is_kept_short(job: Job, study: Study) -> bool:
    """A ranking is scored only where there is a break to find, so a default audit ranks no more."""
    if begun := study.manifest.tables.get("rankings"):
        return bool(begun.attributes["only_vulnerable"])
    steps = int(study.sources["horizon_steps"].sum())
    is_small = steps <= _FEW_STEPS and steps * math.prod(study.frame_shape) <= _FEW_CELLS
    return job.request.stages is None and not is_small


def _rank(
    source: Source, moves: Moves, classes: np.ndarray, scores: np.ndarray, gradients: np.ndarray
) -> tuple[pa.Table, dict[str, Any]]:
    """A source's rows. `classes` are the predicted one, then the rivals of `gradients`."""
    promises = np.stack(move_scores(gradients, scores[classes[1:]] - scores[classes[0]], moves))
    rankings = {
        "source_index": source.id,
        "policy": np.repeat(POLICIES, len(moves)),
        "candidate_index": np.tile(np.arange(len(moves)), len(POLICIES)),
        "move_score": promises.ravel(),
        "rank": np.argsort(np.argsort(-promises, kind="stable")).ravel() + 1,
    }
    is_stored = gradients[0].size <= _STORED_CELLS
    return build_table("rankings", rankings), {
        "source_index": source.id,
        "rival_class": classes[1],
        "surrogate_clean_scores": scores[None],
        "runner_up_gradient": gradients[0].reshape(1, -1) if is_stored else None,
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


def _left_out(request: Request) -> str | None:
    if request.outcomes_only:
        return "its rankings would be larger than an outcome-only study"
    return None


STAGE = Stage("search", run_search, needs=("census",), left_out=_left_out)
