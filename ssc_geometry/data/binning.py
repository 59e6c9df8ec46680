"""The paper's transform from events to a matrix of counts, [time bin, feature]."""

import math
from dataclasses import dataclass

import numpy as np

from ssc_geometry.errors import InputError

UNITS = 700
MAX_HORIZON = 2_000
MAX_COUNT = 65_535


@dataclass(frozen=True)
class Binning:
    """Bins of `bin_ms` from an utterance's first event; `channel_group` units to a feature."""

    bin_ms: float = 5.0
    channel_group: int = 5

    def __post_init__(self) -> None:
        if not (0 < self.bin_ms < math.inf and self.channel_group >= 1):
            raise InputError("The bin width and the channel group must be positive.")

    @property
    def features(self) -> int:
        return math.ceil(UNITS / self.channel_group)

    def horizon(self, times: np.ndarray) -> int:
        span = float(times.max()) - float(times.min()) if len(times) else 0.0
        return max(1, math.ceil(span * 1000 / self.bin_ms))

    def positions(self, times: np.ndarray) -> np.ndarray:
        """Times in seconds, as bins since the first of them."""
        seconds = times.astype(np.float64)  # Arithmetic in SSC's float16 would misplace events.
        return (seconds - seconds.min(initial=np.inf)) * 1000 / self.bin_ms

    def counts(self, times: np.ndarray, units: np.ndarray) -> np.ndarray:
        """Counts as uint16. Times are in seconds, in any order; the last bin is closed."""
        horizon = self.horizon(times)
        if len(times) == 0:
            return np.zeros((horizon, self.features), np.uint16)
        bins = np.minimum(self.positions(times).astype(np.int64), horizon - 1)
        cells = bins * self.features + units.astype(np.int64) // self.channel_group
        counts = np.bincount(cells, minlength=horizon * self.features)
        if counts.max() > MAX_COUNT:
            raise InputError(f"A cell holds {counts.max():,} events; the limit is {MAX_COUNT:,}.")
        return counts.reshape(horizon, self.features).astype(np.uint16)


PAPER_BINNING = Binning()


def pad(inputs: list[np.ndarray], horizon: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """A float32 batch [B,T,F], zero-padded to the longest or to `horizon`, and its valid steps."""
    lengths = np.array([len(counts) for counts in inputs])
    steps = max(horizon, lengths.max())
    batch = np.zeros((len(inputs), steps, inputs[0].shape[1]), np.float32)
    for row, counts in zip(batch, inputs, strict=True):
        row[: len(counts)] = counts
    return batch, np.arange(steps) < lengths[:, None]
