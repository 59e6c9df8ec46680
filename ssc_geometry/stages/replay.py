"""Replay (§4.8): evaluate recorded candidates again, and set the results beside the records."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ssc_geometry.data.corpus import Source
from ssc_geometry.engines.protocol import Engine
from ssc_geometry.errors import CheckError, InputError
from ssc_geometry.models.devices import device_kind
from ssc_geometry.records.outcomes import transition_codes
from ssc_geometry.records.schemas import Transition
from ssc_geometry.records.study import Study, matrix
from ssc_geometry.records.writer import StudyWriter
from ssc_geometry.stages.recorded import MOVE_COLUMNS, moves_of, sources_with
from ssc_geometry.stages.resumable import fill_parts
from ssc_geometry.stages.stage import Job, Stage, demand_engine
from ssc_geometry.support.progress import Progress


@dataclass(frozen=True)
class Sample:
    """How many of a source's class-changing and preserved candidates to take. None takes all."""

    changing: int | None
    preserved: int
    words: str

    def rows(self, source: int, codes: np.ndarray) -> np.ndarray:
        """Those with the least hashes. A library's random stream might change over the years."""
        mixed = np.arange(len(codes), dtype=np.uint64) + np.uint64((source + 1) << 32)
        for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # The finaliser of SplitMix64.
            mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(factor)
        order = np.argsort(mixed, kind="stable")
        changing, preserved = order[codes[order] != 0], order[codes[order] == 0]
        fixed_witness = np.flatnonzero(codes == Transition.ADVERSE)[:1]
        chosen = changing[: self.changing], preserved[: self.preserved], fixed_witness
        return np.unique(np.concatenate(chosen))


COMPLETE = Sample(None, 64, "every class-changing candidate, and 64 preserved ones a source")
BRIEF = Sample(3, 1, "every witness, and 3 class-changing and 1 preserved candidate a source")


class Replayed(NamedTuple):
    table: str
    bit_for_bit: bool  # Whether the records had to come back in every bit, and so did.


def replay_study(job: Job, writer: StudyWriter) -> list[Replayed]:
    """An audit replays on all of the subject's engines. A reopened study tests the chosen one."""
    request, subject = job.request, job.subject
    if request.study:
        engines = [subject.engine(subject.device)]
        if writer.study.has(replay_name(engines[0])):
            writer.discard(replay_name(engines[0]))  # It says nothing of today's machine.
    else:
        engines = subject.replay_engines()
    results = []
    for engine in engines:
        table = run_replay(
            writer,
            engine,
            complete=request.replay_all,
            workers=request.cores,
            progress=job.progress,
        )
        results.append(Replayed(table, _demands_same_bits(writer.study, engine)))
    return results


def _demands_same_bits(study: Study, engine: Engine) -> bool:
    return engine.bit_exact and study.manifest.tables["candidates"].bit_exact


def replay_name(engine: Engine) -> str:
    return f"replay-{engine.name}-{device_kind(engine.device)}"


def run_replay(
    writer: StudyWriter, engine: Engine, *, complete: bool = False, workers: int, progress: Progress
) -> str:
    """Returns the table's name. Exact records that do not come back bit for bit raise CheckError.

    The other engines are slow, so unless `complete` they take a brief sample.
    """
    study, name = writer.study, replay_name(engine)
    if not (study.has("candidates") and study.has("inputs")):
        raise InputError(f"{study.folder} lacks its candidates or their inputs: nothing to replay.")
    if study.has(name):
        return name
    sample = COMPLETE if complete or engine.bit_exact else BRIEF
    made = {"engine": engine.name, "device": device_kind(engine.device), "sample": sample.words}
    if name in study.manifest.tables and study.manifest.tables[name].attributes != made:
        writer.discard(name)  # An interrupted replay of another sample.
    _guard(engine, study)
    witnesses, clean_scores = _witnesses(study), {}
    if _demands_same_bits(study, engine):
        clean_scores = study.sources.set_index("source_index")["clean_scores"].to_dict()

    def replay(item: tuple[Source, pa.Table]) -> list[dict[str, Any]]:
        source, candidates = item
        rows = sample.rows(source.id, candidates["transition_code"].to_numpy())
        recorded = candidates.take(np.union1d(rows, witnesses.get(source.id, rows)))
        return [_replay_source(engine, source, recorded, clean_scores.get(source.id))]

    wanted = [*MOVE_COLUMNS, "candidate_index", "candidate_prediction", "transition_code"]
    wanted += ["scores"] if study.has("candidates", "scores") else []
    # A replay tests a machine and may take witnesses from any device, so it is no exact record.
    table, items = writer.table(name, bit_exact=False, **made), sources_with(study, wanted)
    title, threads = f"Replay: {engine.name}", engine.threads(workers)
    try:
        fill_parts(title, [table], replay, items, threads, progress, len(study.sources))
    except CheckError:
        writer.discard(name)
        raise
    return name


def _guard(engine: Engine, study: Study) -> None:
    """Faulty kernels would otherwise be reported as records that do not come back."""
    for source, candidates in sources_with(study, MOVE_COLUMNS):
        if len(candidates):
            engine.guard(source.counts, moves_of(source, candidates))
            return


def _replay_source(
    engine: Engine, source: Source, recorded: pa.Table, exact_clean: np.ndarray | None
) -> dict[str, Any]:
    """Given the recorded clean scores of an exact study, demand the same bits throughout."""
    probe, moves = engine.open(source.counts), moves_of(source, recorded)
    clean, size = probe.clean_scores, engine.chunk()
    chunks = (probe.evaluate(moves[i : i + size]).scores for i in range(0, len(moves), size))
    scores = np.concatenate([np.empty((0, len(clean)), np.float32), *chunks])
    codes = transition_codes(scores.argmax(1), int(clean.argmax()), source.label)
    if exact_clean is not None:
        _demand_same_bits(source, recorded, scores, codes, clean, exact_clean)
    return {
        "source_index": source.id,
        "candidate_index": recorded["candidate_index"],
        "label": source.label,
        "recorded_prediction": recorded["candidate_prediction"],
        "recorded_transition_code": recorded["transition_code"],
        "clean_prediction": clean.argmax(),
        "prediction": scores.argmax(1),
        "transition_code": codes,
        "scores": scores,
        "recorded_scores": recorded["scores"] if "scores" in recorded.column_names else None,
    }


def _witnesses(study: Study) -> dict[int, np.ndarray]:
    """By source: the candidates that a confirmation or a search named."""
    tables = [name for name in ("confirmations", "witnesses") if study.has(name)]
    by_source: dict[int, np.ndarray] = {}
    for name in tables:
        for source, rows in study.by_source(name, ["candidate_index"]):
            named = rows["candidate_index"].to_numpy()
            by_source[source] = np.union1d(named, by_source.get(source, named))
    return by_source


def _demand_same_bits(
    source: Source,
    recorded: pa.Table,
    scores: np.ndarray,
    codes: np.ndarray,
    clean: np.ndarray,
    recorded_clean: np.ndarray,
) -> None:
    differs = recorded["candidate_prediction"].to_numpy() != scores.argmax(1)
    differs |= recorded["transition_code"].to_numpy() != codes
    kept = recorded["scores"].is_valid().to_numpy()
    if kept.any():
        before = matrix(recorded["scores"].drop_null())
        differs[kept] |= (before.view(np.uint32) != scores[kept].view(np.uint32)).any(1)
    if differs.any() or clean.tobytes() != recorded_clean.tobytes():
        first = recorded["candidate_index"].to_numpy()[differs][:1]
        where = (
            f"candidate {first[0]} and {differs.sum() - 1} more"
            if len(first)
            else "its clean scores"
        )
        raise CheckError(
            f"The exact records did not come back bit for bit: source {source.id} differs in "
            f"{where}. The records, the code or this machine's arithmetic have changed."
        )


STAGE = Stage("replay", replay_study, needs=("census",), validate=demand_engine)
