"""Events do not say what they are timed in. These are the signs that the assumed unit is wrong."""

import statistics

import numpy as np

from ssc_geometry.data.binning import MAX_HORIZON
from ssc_geometry.data.clock import MILLISECONDS

NAME_THE_UNIT = 'Say what the events are timed in: time_unit="s", "ms", "us" or "ns".'
UNIT_NAMES = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}

# Few recordings to classify are outside this range. A wrong unit is off by a factor of 1,000.
_BRIEF_MS, _LONG_MS = 100, 100_000
_BUSIEST_FEATURE_HZ = 200  # No sensor's pixels or channels fire this often on average.


class UnitSigns:
    """A tally of the times of one corpus, read in the assumed `unit`."""

    def __init__(self, unit: str) -> None:
        self.unit = unit
        self._durations_ms: list[float] = []
        self._events, self._has_fractions = 0, False

    def add(self, times: np.ndarray, origin: float | None) -> None:
        if len(times) == 0:
            return
        duration = times.max().item() - (times.min().item() if origin is None else origin)
        if duration > 0:
            self._durations_ms.append(duration * float(MILLISECONDS[self.unit]))
            self._events += len(times)
        if times.dtype.kind == "f":  # Seconds times 1e6 are whole but for their rounding.
            self._has_fractions |= bool((abs(times - np.rint(times)) > 2 * np.spacing(times)).any())

    def doubt(self, bin_ms: float, steps: int | None, features: int) -> str | None:
        """What speaks against the unit, to follow "Read as microseconds, ". None if nothing."""
        if not self._durations_ms:
            return None
        longest, usual = max(self._durations_ms), statistics.median(self._durations_ms)
        bins = f"{steps:,} steps of {bin_ms:g} ms" if steps else f"bins of {bin_ms:g} ms"
        if steps and _is_too_long(usual, steps * bin_ms):
            return f"a usual input lasts {usual:g} ms, and nearly all of it comes after its {bins}"
        if self.unit == "s":
            return None  # No unit is longer, so brief inputs speak for no other.
        if _is_too_brief(longest, bin_ms, steps):
            return f"the longest input lasts only {longest:g} ms, in {bins}"
        if self._has_fractions:
            return "the times have fractions of a microsecond, which a sensor's clock does not give"
        a_second = 1000 * self._events / sum(self._durations_ms)
        if a_second > max(10**6, _BUSIEST_FEATURE_HZ * features):
            return f"the sensor gives {a_second:,.0f} events a second"
        return None


def _is_too_long(duration_ms: float, window_ms: float) -> bool:
    return duration_ms > window_ms * (30 if duration_ms > _LONG_MS else 200)


def _is_too_brief(duration_ms: float, bin_ms: float, steps: int | None) -> bool:
    if steps:
        return duration_ms < steps * bin_ms / (3 if duration_ms < _BRIEF_MS else 20)
    fits_as_milliseconds = 1000 * duration_ms <= MAX_HORIZON * bin_ms
    return fits_as_milliseconds or duration_ms <= min(15, 3 * bin_ms)
