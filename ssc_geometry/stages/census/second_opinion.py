"""Put an engine's verdict to the model itself.

The model first runs each source's clean input and closest calls. If it gives the engine's scores,
and rounding cannot decide many spikes, that is all. Otherwise it also gets the neighbors that are
in doubt. Batches only screen: a loss or a tie counts once the model gives it on that input alone.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from ssc_geometry.data.corpus import Source
from ssc_geometry.engines.edits import dense_changes
from ssc_geometry.engines.general import GeneralEngine
from ssc_geometry.engines.protocol import Engine, Rounding
from ssc_geometry.graph.capture.proof import SCORE_TOLERANCE, scores_agree
from ssc_geometry.models.devices import canonical_torch
from ssc_geometry.records.outcomes import class_margin
from ssc_geometry.stages.census.closest import ClosestCalls, score_rounding
from ssc_geometry.stages.census.survey import demand_finite
from ssc_geometry.support.threads import map_threads

_FIRST_CALLS = 3
_NEIGHBORS_A_LONE_CALL = 1000  # Where only lone runs are a check, few neighbors get one call.
# A spike that rounding flips disturbs a network as a move does. A source is out of its reach if
# the label leads everywhere by so many times the most that any move, or rounding, has shifted it.
_SAFE_SWINGS = 2
_CELLS_AT_ONCE = 2**22


@dataclass(frozen=True)
class Case:
    """A source with some inputs around it, and what the engine found there."""

    source: Source
    inputs: int
    edits: Callable[[np.ndarray], np.ndarray]  # Of some of the inputs, as by `Moves.edits()`.
    closest: ClosestCalls

    @property
    def clean_margin(self) -> float:
        return float(class_margin(self.closest.clean_scores, self.source.label))

    @property
    def least_margin(self) -> float:
        return float(self.closest.margins.min(initial=self.clean_margin))

    def counts(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        clean = self.source.counts
        if len(rows):
            at_once = max(1, _CELLS_AT_ONCE // clean.size)
            for changes in dense_changes(self.edits(rows), len(rows), at_once, clean.shape):
                yield from clean + changes


@dataclass
class Opinion:
    """What the model gave. `found` has the label's margin and the prediction, by input."""

    clean_margin: float
    clean_prediction: int
    found: dict[int, tuple[float, int]] = field(default_factory=dict)
    in_batches: int = 0
    alone: int = 0
    is_complete: bool = True  # False if more inputs were in doubt than it was allowed to run.

    @property
    def worst(self) -> int | None:
        return min(self.found, key=lambda row: self.found[row][0], default=None)

    @property
    def least_margin(self) -> float:
        return min((margin for margin, _ in self.found.values()), default=np.inf)


class SecondOpinion:
    """Only one thread at a time may use it, since a model need not be safe for threads."""

    def __init__(self, engine: Engine, judge: Engine, batch_size: int, workers: int = 1) -> None:
        assert isinstance(judge, GeneralEngine)
        self._engine, self._judge, self._workers = engine, judge, workers
        # Any other engine is the model's own batches, or its model has no batches to screen with.
        self._rounding = engine if isinstance(engine, Rounding) else None
        self._batch_size = batch_size
        self._rounding_decides = self._rounding is not None and self._rounding.rounding_decides()

    def takes(self, case: Case) -> bool:
        """Without batches the model can take robustness from a source, but cannot grant it."""
        has_rivals = len(case.closest.clean_scores) > 1
        return has_rivals and (self._rounding is not None or case.least_margin > 0)

    def on(self, cases: Sequence[Case], most: float = np.inf) -> Iterator[Opinion]:
        """`most` is the number of a case's inputs that may be in doubt."""
        if self._rounding is None:
            return map(self._without_batches, cases)
        first_looks = self._first_looks(cases)
        return (self._settled(case, first_looks[at], most) for at, case in enumerate(cases))

    def _without_batches(self, case: Case) -> Opinion:
        opinion, closest = self._clean_alone(case), case.closest
        first = min(_FIRST_CALLS, 1 + case.inputs // _NEIGHBORS_A_LONE_CALL)
        gap = abs(opinion.clean_margin - case.clean_margin)
        for place, (row, margin) in enumerate(
            zip(closest.candidates, closest.margins, strict=True)
        ):
            is_safe = place >= first and margin > _SAFE_SWINGS * gap
            if is_safe or opinion.clean_margin <= 0 or opinion.least_margin < 0:
                break
            gap = max(gap, abs(self._alone(case, opinion, int(row), margin) - margin))
        return opinion

    def _first_looks(self, cases: Sequence[Case]) -> dict[int, np.ndarray]:
        """By case, the scores of its clean input and first calls. Sources share their batches."""
        by_horizon: dict[int, list[int]] = defaultdict(list)
        for at, case in enumerate(cases):
            by_horizon[len(case.source.counts)].append(at)
        looks = {}
        for alike in by_horizon.values():
            inputs = (counts for at in alike for counts in _first_inputs(cases[at]))
            scores = (row for batch in self._in_batches(inputs) for row in batch)
            for at in alike:
                looks[at] = np.stack(list(islice(scores, 1 + len(_first_rows(cases[at])))))
                demand_finite(looks[at], cases[at].source)
        return looks

    def _settled(self, case: Case, first_look: np.ndarray, most: float) -> Opinion:
        closest, rows = case.closest, _first_rows(case)
        rounding = score_rounding(closest.clean_scores)
        expected = np.array([case.clean_margin, *closest.margins[: len(rows)]])
        margins = _keeping_ties(class_margin(first_look, case.source.label), expected, rounding)
        gaps = np.abs(margins - expected)
        tolerance = SCORE_TOLERANCE * np.abs(closest.clean_scores).max()
        agrees = (gaps <= tolerance) & (np.sign(margins) == np.sign(expected))
        agrees[0] &= scores_agree(first_look[0], closest.clean_scores)
        is_narrow = ((expected != 0) & (np.abs(expected) <= rounding)).any()
        # A break that gets here was not confirmed alone.
        is_sure = agrees.all() and not is_narrow and (expected[1:] >= 0).all()
        is_safe = min(margins.min(), expected.min()) > _SAFE_SWINGS * max(closest.swing, gaps.max())
        if is_safe or (is_sure and not self._rounding_decides):
            predictions = first_look.argmax(1).tolist()
            if margins[0] == 0:  # Rounding must not pick among tied classes.
                predictions[0] = int(closest.clean_scores.argmax())
            pairs = zip(margins[1:].tolist(), predictions[1:], strict=True)
            found = dict(zip(rows.tolist(), pairs, strict=True))
            return Opinion(margins[0], predictions[0], found, in_batches=len(first_look))
        opinion = self._clean_alone(case)
        opinion.in_batches = len(first_look)
        if max(opinion.clean_margin, case.least_margin) <= 0 or not case.inputs:
            return opinion
        by_engine, in_doubt = self._doubts(case, rounding)
        clean_agrees = agrees[0] and abs(opinion.clean_margin - case.clean_margin) <= tolerance
        if not (clean_agrees and in_doubt[rows[~agrees[1:]]].all()):
            in_doubt[:] = True  # They differ where no known rounding explains it.
        in_doubt[rows] = True
        opinion.is_complete = bool(np.count_nonzero(in_doubt) <= most)
        if opinion.is_complete:
            order = np.argsort(by_engine, kind="stable")
            self._screen(case, opinion, order[in_doubt[order]], by_engine)
        return opinion

    def _doubts(self, case: Case, rounding: float) -> tuple[np.ndarray, np.ndarray]:
        """The label's margin in each input, by the engine, and whether rounding may decide it."""
        assert self._rounding is not None
        # One batch of the model costs less than compiling the graph that counts.
        is_counted = self._rounding_decides and case.inputs > self._batch_size
        counts, classes = case.source.counts, len(case.closest.clean_scores)
        probe = self._rounding.open_counting(counts) if is_counted else self._engine.open(counts)
        size, every = self._engine.chunk(), np.arange(case.inputs)
        chunks = (every[first : first + size] for first in range(0, case.inputs, size))
        threads = self._engine.threads(self._workers)
        found = map_threads(lambda rows: probe.edited(case.edits(rows), len(rows)), chunks, threads)
        scores = np.concatenate(list(found))
        margins = class_margin(scores[:, :classes], case.source.label)
        is_near = scores[:, -1] > 0 if is_counted else self._rounding_decides
        return margins, is_near | (margins <= rounding)

    def _screen(
        self, case: Case, opinion: Opinion, rows: np.ndarray, by_engine: np.ndarray
    ) -> None:
        """Run these inputs in batches, and the suspects alone, until the label loses in one."""
        rounding, is_tied = score_rounding(case.closest.clean_scores), False
        for first in range(0, len(rows), self._batch_size):
            some = rows[first : first + self._batch_size]
            with canonical_torch(self._workers) if self._workers > 1 else nullcontext():
                (scores,) = self._in_batches(case.counts(some))
            demand_finite(scores, case.source)
            opinion.in_batches += len(some)
            margins = class_margin(scores, case.source.label)
            margins = _keeping_ties(margins, by_engine[some], rounding)
            least = np.minimum(margins, by_engine[some])
            for at in np.argsort(margins, kind="stable").tolist():
                row = int(some[at])
                if least[at] > rounding:
                    opinion.found[row] = float(margins[at]), int(scores[at].argmax())
                elif least[at] != 0 or not is_tied:  # A second tie would tell nothing new.
                    margin = self._alone(case, opinion, row, by_engine[row])
                    if margin < 0:
                        return
                    is_tied |= margin == 0

    def _clean_alone(self, case: Case) -> Opinion:
        return Opinion(*self._judged(case, case.source.counts, case.clean_margin), alone=1)

    def _alone(self, case: Case, opinion: Opinion, row: int, by_engine: float) -> float:
        (counts,) = case.counts(np.array([row]))
        opinion.found[row] = self._judged(case, counts, by_engine)
        opinion.alone += 1
        return opinion.found[row][0]

    def _judged(self, case: Case, counts: np.ndarray, by_engine: float) -> tuple[float, int]:
        scores = self._judge.open(counts).clean_scores
        demand_finite(scores, case.source)
        margin = class_margin(scores, case.source.label)
        return float(_keeping_ties(margin, by_engine, score_rounding(scores))), int(scores.argmax())

    def _in_batches(self, inputs: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        adapter, waiting = self._judge.adapter(), iter(inputs)
        while batch := list(islice(waiting, self._batch_size)):
            yield adapter(adapter.tensor(np.stack(batch)))


def _first_rows(case: Case) -> np.ndarray:
    """The neighbors of a source that is not right decide nothing."""
    return case.closest.candidates[: _FIRST_CALLS if case.clean_margin > 0 else 0]


def _first_inputs(case: Case) -> Iterator[np.ndarray]:
    yield case.source.counts
    yield from case.counts(_first_rows(case))


def _keeping_ties(
    margins: np.ndarray, by_engine: np.ndarray | float, rounding: float
) -> np.ndarray:
    """An exact tie is neither won nor lost by the rounding of a readout."""
    return np.where((by_engine == 0) & (np.abs(margins) <= rounding), 0, margins)
