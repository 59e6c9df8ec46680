"""The one place where an event's time becomes a bin.

A bin is cut into a whole number of ticks, each time is counted in ticks, and a division of whole
numbers gives its bin. So no event slips over an edge because 0.01 or 1/3 has no exact float.
"""

from fractions import Fraction
from functools import lru_cache

import numpy as np

from ssc_geometry.data.datasets import is_whole

MILLISECONDS = {
    "s": Fraction(1000),
    "ms": Fraction(1),
    "us": Fraction(1, 10**3),
    "ns": Fraction(1, 10**6),
}
_TICK_BITS = 40  # A bin has about 2**40 ticks, which leaves int64 room for millions of bins.
_MOST_TICKS = 2.0**62
_FLOAT64_DRIFT = 2**8  # In ticks: what sums and differences of float64 times may be off by.


def positions(
    times: np.ndarray, bin_ms: float, unit: str = "s", origin: float | None = None
) -> np.ndarray:
    """Times as float64 bins since `origin`, or since the first. The whole part is the bin."""
    if len(times) == 0:
        return np.zeros(0)
    ticks_a_bin, ticks_a_unit = _ticks(bin_ms, unit)
    is_exact = _is_exact(times)
    elapsed = _elapsed(times, origin, is_exact)
    ticks = np.rint(np.clip(elapsed * ticks_a_unit, -_MOST_TICKS, _MOST_TICKS)).astype(np.int64)
    rounding = np.zeros(1) if is_exact else _rounding(times, unit) * ticks_a_unit
    slack = np.clip(rounding, _FLOAT64_DRIFT, ticks_a_bin // 4).astype(np.int64)
    bins, past_edge = np.divmod(ticks + slack, ticks_a_bin)
    found = np.where(past_edge <= 2 * slack, bins, ticks / ticks_a_bin)
    return np.maximum(found, 0) if origin is None else found


@lru_cache
def _ticks(bin_ms: float, unit: str) -> tuple[int, float]:
    """The ticks in a bin and in one `unit`. Both are whole for a width such as 0.1 or 1/3."""
    meant = Fraction(bin_ms).limit_denominator(10**9) or Fraction(bin_ms)
    width = meant / MILLISECONDS[unit]
    ticks_a_bin = int(width.numerator * 2.0 ** (_TICK_BITS - width.numerator.bit_length()))
    return ticks_a_bin, float(ticks_a_bin / width)


def _is_exact(times: np.ndarray) -> bool:
    """Whether the times mean just what is stored: whole numbers, and the float16 of SSC and SHD.

    The paper bins float16 by its stored value, so a copy in a wider type is binned that way too.
    """
    if times.dtype.kind != "f" or times.dtype.itemsize == 2:
        return True
    with np.errstate(over="ignore"):
        if (times.astype(np.float16) == times).all():
            return True
    return is_whole(times) and bool(np.spacing(times.max()) <= 1)


def _elapsed(times: np.ndarray, origin: float | None, is_exact: bool) -> np.ndarray:
    """The first time is taken off before anything rounds, since a clock may count from 1970."""
    wide = times.astype(np.float64 if times.dtype.kind == "f" else np.int64)
    first = wide.min()
    stored = Fraction(first.item())
    if origin is not None:
        start = Fraction(str(origin))
    else:
        start = stored if is_exact else Fraction(str(times.min()))  # The decimal that it prints as.
    return (wide - first) + float(stored - start)


def _rounding(times: np.ndarray, unit: str) -> np.ndarray:
    """How far each float may lie from the time that was meant.

    Storing it costs half a spacing, and a change of unit a few. That much is allowed only below
    half a microsecond, so that one tick of a sensor's clock is never taken for rounding.
    """
    spacing = np.spacing(np.abs(times)).astype(np.float64)
    half_a_microsecond = float(MILLISECONDS["us"] / MILLISECONDS[unit]) / 2
    return np.clip(half_a_microsecond, spacing / 2, 3 * spacing)
