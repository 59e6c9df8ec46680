"""Why a witness breaks its source: the first spike that it changes, and what follows from that.

Spikes are read from the model itself, so this works on any engine.
"""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from ssc_geometry.data.corpus import Source
from ssc_geometry.engines.protocol import Engine
from ssc_geometry.models.spikes import Layer, spiking_layers
from ssc_geometry.perturbations.neighborhoods import Moves
from ssc_geometry.records.schemas import table_of_rows
from ssc_geometry.records.study import Study
from ssc_geometry.records.writer import StudyWriter
from ssc_geometry.request import Request
from ssc_geometry.stages.recorded import MOVE_COLUMNS, moves_of, sources_with
from ssc_geometry.stages.resumable import fill_parts
from ssc_geometry.stages.stage import Job, Stage, demand_engine

TABLES = ("explanations", "spread", "leads")
_BINS_DRAWN = 16

Witness = tuple[Source, Moves, int, int]  # With its candidate index and the class that it gives.


def run_explain(job: Job, writer: StudyWriter) -> None:
    subject, study = job.subject, writer.study
    engine = subject.engine(subject.device)
    if not engine.bit_exact:  # It would run a whole batch for each input.
        engine = subject.judge(subject.device)
    confirmed = study.table("confirmations").query("confirmed")

    def explain(witness: Witness | None) -> list[pa.Table]:
        if witness is None:
            return [table_of_rows(name, []) for name in TABLES]
        source, move, candidate, rival = witness
        moved = move.apply(source.counts)[0].astype(np.uint16)
        before, after = (spiking_layers(subject.adapter, x) for x in (source.counts, moved))
        pairs = _paired(before, after)
        first_bin = int(move.edits()[1].min())
        leads, overtaken = _leads(engine, source, moved, first_bin, rival)
        first_change = _first_change(pairs, len(source.counts))
        rows = {
            "explanations": [(source.id, candidate, rival, *first_change, overtaken)],
            "spread": [(source.id, *row) for row in _spread(pairs)],
            "leads": [(source.id, *row) for row in leads],
        }
        return [table_of_rows(name, rows[name]) for name in TABLES]

    tables = [writer.table(name, bit_exact=False) for name in TABLES]
    if len(confirmed) and not tables[0].finished:
        source, move, *_ = next(_witnesses(study))
        engine.guard(source.counts, move)
    witnesses = _witnesses(study) if len(confirmed) else iter([None])
    fill_parts("Explain", tables, explain, witnesses, 1, job.progress, max(1, len(confirmed)))


def _witnesses(study: Study) -> Iterator[Witness]:
    confirmed = study.table("confirmations").query("confirmed").set_index("source_index")
    for source, rows in sources_with(study, MOVE_COLUMNS):
        if source.id in confirmed.index:
            candidate, rival = confirmed.loc[source.id, ["candidate_index", "reference_prediction"]]
            yield source, moves_of(source, rows.slice(candidate, 1)), int(candidate), int(rival)


def _paired(clean: list[Layer], moved: list[Layer]) -> list[tuple[Layer, Layer]]:
    """A model that branches on its data may run other layers for a neighbor."""
    others = {(layer.name, layer.spikes.shape): layer for layer in moved}
    return [(a, others[key]) for a in clean if (key := (a.name, a.spikes.shape)) in others]


def _spread(pairs: list[tuple[Layer, Layer]]) -> Iterator[tuple[Any, ...]]:
    for position, (clean, moved) in enumerate(pairs):
        changed = np.count_nonzero(clean.spikes != moved.spikes, axis=1).astype(np.int32)
        yield position, clean.name, clean.spikes.shape[1], changed


def _first_change(pairs: list[tuple[Layer, Layer]], horizon: int) -> tuple[Any, ...]:
    """The earliest step; within it the earliest layer, and then the lowest neuron.

    A layer that decides once for the whole input has no step. It is first only if no layer before
    it changes.
    """
    changes = [
        (int(np.argwhere(differs)[0, 0]), position, differs)
        for position, (clean, moved) in enumerate(pairs)
        if (differs := clean.spikes != moved.spikes).any()
    ]
    if not changes:
        return (None,) * 8
    has_steps = len(changes[0][2]) > 1 or horizon == 1
    # Steps of layers that run at another rate than the first are not comparable with its steps.
    rivals = [change for change in changes if len(change[2]) == len(changes[0][2])]
    step, position, differs = min(rivals, key=lambda change: change[:2])
    (clean, moved), neuron = pairs[position], int(differs[step].argmax())
    place = np.array(np.unravel_index(neuron, clean.shape or (1,)), np.int32)
    spikes = (int(layer.spikes[step, neuron]) for layer in (clean, moved))
    excesses = _excesses(clean, moved, step, neuron)
    return clean.name, step if has_steps else None, neuron, place, *spikes, *excesses


def _excesses(clean: Layer, moved: Layer, step: int, neuron: int) -> tuple[Any, Any]:
    """How far the neuron was above its threshold, without the move and with it."""
    lines = zip(clean.decisions, moved.decisions, strict=False)
    for before, after in sorted(lines, key=lambda pair: pair[0].rounds_from is None):
        results = before.results[step][neuron], after.results[step][neuron]
        if results[0] != results[1]:
            crossed = 0.0
            if before.rounds_from is not None:
                crossed = results[0] + (results[1] > results[0]) - before.rounds_from
            levels = [float(line.levels[step][neuron] - crossed) for line in (before, after)]
            # A model may as well ask whether the threshold is below the membrane.
            gains = moved.spikes[step, neuron] > clean.spikes[step, neuron]
            sign = 1 if (levels[1] > levels[0]) == gains else -1
            return sign * levels[0], sign * levels[1]
    return None, None


def _leads(
    engine: Engine, source: Source, moved: np.ndarray, first_bin: int, rival: int
) -> tuple[list[tuple[int, float, float]], int]:
    """The label's lead over its rival if the input fell silent after a bin, for some bins.

    Also the bin from which the rival stays ahead, for which no bin is skipped.
    """

    def lead_of(counts: np.ndarray) -> Callable[[int], float]:
        @cache
        def lead(last_bin: int) -> float:
            heard = counts * (np.arange(len(counts)) <= last_bin)[:, None]
            scores = engine.open(heard).clean_scores
            return float(scores[source.label] - scores[rival])

        # A silent bin adds nothing to what was heard.
        last_heard = np.maximum.accumulate(counts.any(1) * np.arange(len(counts)))
        return lambda last_bin: lead(int(last_heard[last_bin]))

    clean_lead, moved_lead = lead_of(source.counts), lead_of(moved)
    last_bin = max(first_bin, int(np.flatnonzero((source.counts | moved).any(1))[-1]))
    behind = last_bin
    while behind > 0 and moved_lead(behind - 1) <= 0:
        behind -= 1
    start = max(0, min(first_bin, behind) - 1)
    bins = set(np.linspace(start, last_bin, _BINS_DRAWN).round().astype(int).tolist())
    bins |= {max(0, behind - 1), behind}
    return [(b, clean_lead(b), moved_lead(b)) for b in sorted(bins)], behind


def _left_out(request: Request) -> str | None:
    return "an outcome-only study does not look inside the model" if request.outcomes_only else None


STAGE = Stage("explain", run_explain, needs=("census",), left_out=_left_out, validate=demand_engine)
