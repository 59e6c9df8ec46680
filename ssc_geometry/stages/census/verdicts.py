"""`verdict_only`: settle whether each source is robust, with as few evaluations as will do."""

from collections.abc import Iterable, Iterator
from contextlib import closing

import numpy as np

from ssc_geometry.data.corpus import Source
from ssc_geometry.engines.protocol import Engine
from ssc_geometry.perturbations.neighborhoods import NOWHERE, Moves
from ssc_geometry.records.outcomes import class_margin
from ssc_geometry.records.schemas import build_table
from ssc_geometry.stages.census import ordering
from ssc_geometry.stages.census.closest import closest_calls
from ssc_geometry.stages.census.survey import Surveyor, demand_finite
from ssc_geometry.stages.census.tables import clean_columns, least
from ssc_geometry.stages.worker import Records
from ssc_geometry.support.progress import Advance, ignore
from ssc_geometry.support.threads import map_threads

_UNTRIED = -1

Found = tuple[np.ndarray, np.ndarray, np.ndarray]  # Candidates, their predictions and margins.


class _Search:
    """One source, and what has been tried on it."""

    def __init__(self, rank: int, source: Source, moves: Moves, engine: Engine) -> None:
        self.rank, self.source, self.moves, self.engine = rank, source, moves, engine
        self.probe = engine.open(source.counts)
        self.clean = self.probe.clean_scores
        demand_finite(self.clean, source)
        self.predictions = np.full(len(moves), _UNTRIED)
        self.margins = np.full(len(moves), np.inf, np.float32)  # Of the label. Untried: infinite.
        self.settled = bool(self.clean.argmax() != source.label)
        # A label that is right only by a tie has no strict break. Any adverse move settles it.
        self._tied = class_margin(self.clean, source.label) == 0

    def evaluate(self, rows: np.ndarray) -> Found:
        scores = self.probe.evaluate(self.moves[rows]).scores
        demand_finite(scores, self.source)
        return rows, scores.argmax(1), class_margin(scores, self.source.label)

    def take(self, results: Iterable[Found]) -> None:
        """Results are taken in order, so the records do not depend on the number of threads."""
        for rows, predictions, margins in results:
            self.predictions[rows], self.margins[rows] = predictions, margins
            if (predictions != self.source.label).any() if self._tied else (margins < 0).any():
                self.settled = True
                return


class VerdictSurveyor(Surveyor):
    """Sources are scouted side by side. One that withstands that gets all threads for its rest."""

    def survey(
        self, ranked: Iterable[tuple[int, Source]], workers: int = 1, advance: Advance = ignore
    ) -> Iterator[tuple[int, Records]]:
        for search in map_threads(self._scout, self.dealt(ranked, workers), self.threads(workers)):
            if not search.settled:
                calls = ordering.remaining(search.margins, search.engine.chunk())
                results = map_threads(search.evaluate, calls, search.engine.threads(workers))
                with closing(results):
                    search.take(results)
            advance(len(search.moves))
            yield search.rank, self._verdict(search)

    def _scout(self, dealt: tuple[int, Source, Engine]) -> _Search:
        rank, source, engine = dealt
        search = _Search(rank, source, self.neighborhood.moves(source.counts), engine)
        if not search.settled:
            calls = ordering.likeliest(search.moves, search.margins, engine.chunk())
            search.take(map(search.evaluate, calls))
        return search

    def _verdict(self, search: _Search) -> Records:
        source, tried = search.source, search.predictions != _UNTRIED
        adverse = np.flatnonzero(tried & (search.predictions != source.label))
        adverse = adverse[np.argsort(search.margins[adverse], kind="stable")]
        witness = {"candidate_index": adverse[:1], "prediction": search.predictions[adverse[:1]]}
        for name in ("from_bin", "to_bin", "feature", "to_feature"):
            witness[name] = np.ma.masked_equal(getattr(search.moves, name)[adverse[:1]], NOWHERE)
        row = {
            "audit_rank": search.rank,
            "source_index": source.id,
            **clean_columns(source, search.clean),
            "unique_candidates": len(search.moves),
            "tried": np.count_nonzero(tried),
            "minimum_true_class_margin": least(search.margins[tried]),
            **(witness if len(adverse) else dict.fromkeys(witness)),
        }
        closest = closest_calls(search.clean, source.label, search.margins)
        return {
            "verdicts": build_table("verdicts", row),
            "closest_calls": closest.table(source.id),
            "confirmations": self._confirm(source, search.moves, adverse),
        }
