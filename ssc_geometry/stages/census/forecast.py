"""Say how long a census will take, as soon as its first chunks have shown their speed."""

import time

from ssc_geometry.support.progress import Advance, Progress

_ENOUGH_SECONDS, _ENOUGH_SHARE = 2, 0.1


class Forecast:
    """An `Advance`. Its clock starts at the first call, which comes after any compiling."""

    def __init__(self, candidates: int, advance: Advance, progress: Progress) -> None:
        self._candidates, self._advance, self._progress = candidates, advance, progress
        self._start: float | None = None
        self._timed, self._said = 0, False

    def __call__(self, candidates: int) -> None:
        self._advance(candidates)
        if self._start is None:
            self._start = time.perf_counter()
            return
        self._timed += candidates
        seconds = time.perf_counter() - self._start
        enough = seconds >= _ENOUGH_SECONDS or self._timed >= _ENOUGH_SHARE * self._candidates
        if enough and self._timed and not self._said:
            self._said, speed = True, self._timed / seconds
            decimals = 2 if speed < 10 else 0
            self._progress.note(
                f"At {speed:,.{decimals}f} candidates a second, the census will take about "
                f"{_duration(self._candidates / speed)}."
            )


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3_600), ("minutes", 60), ("seconds", 1)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return "a second"
