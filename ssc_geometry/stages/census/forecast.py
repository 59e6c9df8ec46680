"""Say how long a census will take, once a fair sample of it has shown its speed."""

import math
import time
from collections.abc import Sequence

import numpy as np

from ssc_geometry.support.progress import Advance, Progress, duration

# Sources differ in what a move costs, so it waits for a few, unless that takes long.
_LEAST_SECONDS, _ENOUGH_SOURCES, _ENOUGH_SECONDS = 2, 4, 20
_TOLERANCE = 1.3  # An estimate that is off by more is corrected.


class Forecast:
    """An `Advance`. Its clock starts at the first call, which comes after any compiling.

    `sources` has the candidates and the horizon of each source that is to come. A candidate costs
    in proportion to its horizon. `threads` work at once, so their chunks end in bursts.
    """

    def __init__(
        self, sources: Sequence[tuple[int, int]], threads: int, advance: Advance, progress: Progress
    ) -> None:
        self._candidates = np.cumsum([0, *(size for size, _ in sources)])
        self._work = np.cumsum([0, *(size * horizon for size, horizon in sources)])
        self._threads, self._advance, self._progress = threads, advance, progress
        self._start: float | None = None
        self._done, self._chunks = 0, 0
        self._said, self._said_after = math.inf, 0.0

    def __call__(self, candidates: int) -> None:
        self._advance(candidates)
        if self._start is None:
            self._start = time.perf_counter()
        elif candidates:
            self._done, self._chunks = self._done + candidates, self._chunks + 1
            if self._is_due(seconds := time.perf_counter() - self._start):
                self._estimate(seconds)

    def _is_due(self, seconds: float) -> bool:
        if self._done == self._candidates[-1] or seconds < max(
            _LEAST_SECONDS, 2 * self._said_after
        ):
            return False
        sources = np.searchsorted(self._candidates, self._done, "right") - 1
        wanted = min(_ENOUGH_SOURCES, (len(self._candidates) - 1) // 2)
        is_fair = sources >= wanted or seconds >= _ENOUGH_SECONDS
        return bool(is_fair and self._chunks % self._threads == 0)

    def _estimate(self, seconds: float) -> None:
        whole = seconds * self._work[-1] / np.interp(self._done, self._candidates, self._work)
        if 1 / _TOLERANCE < whole / self._said < _TOLERANCE:
            return
        speed = self._candidates[-1] / whole
        self._progress.note(
            f"At {speed:,.{2 if speed < 10 else 0}f} candidates a second, the census will take "
            f"about {duration(whole)}{' in all' if self._said_after else ''}."
        )
        self._said, self._said_after = whole, seconds


def fair_order(chunks: int) -> np.ndarray:
    """Early moves cost most. So start in the middle, and let any first few be spread evenly."""
    places = (0.5 + np.arange(chunks) * (5**0.5 - 1) / 2) % 1
    return np.argsort(np.argsort(places))
