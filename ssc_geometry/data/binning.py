"""The paper's transform from events to a matrix of counts, [time bin, feature]."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ssc_geometry.data import clock
from ssc_geometry.errors import InputError

UNITS = 700
MAX_HORIZON = 2_000
MAX_COUNT = 65_535


class Events(NamedTuple):
    """An input's events. Each is counted in the bin that is the whole part of its position."""

    positions: np.ndarray  # In bins, as float64: from 0 to just under the horizon.
    features: np.ndarray  # Flat, as in the counts.
    horizon: int

    @classmethod
    def closed(cls, positions: np.ndarray, features: np.ndarray, horizon: int) -> Self:
        """The last bin also takes the events on its far edge."""
        return cls(np.minimum(positions, np.nextafter(horizon, 0)), features, horizon)

    def cells(self, features: int) -> np.ndarray:
        return self.positions.astype(np.int64) * features + self.features

    def counts(self, features: int) -> np.ndarray:
        """As uint16 [T,F]."""
        cells, events = np.unique(self.cells(features), return_counts=True)
        if (most := events.max(initial=0)) > MAX_COUNT:
            raise InputError(f"A cell holds {most:,} events; the limit is {MAX_COUNT:,}.")
        counts = np.zeros((self.horizon, features), np.uint16)
        counts.flat[cells] = events
        return counts


def closed_horizon(positions: np.ndarray) -> int:
    """The paper's number of bins, in which an event on the last edge begins no new one."""
    return max(1, math.ceil(positions.max(initial=0)))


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
        return closed_horizon(clock.positions(times, self.bin_ms))

    def events(self, times: np.ndarray, units: np.ndarray) -> Events:
        """Times are in seconds, in any order."""
        positions = clock.positions(times, self.bin_ms)
        features = units.astype(np.int64) // self.channel_group
        return Events.closed(positions, features, closed_horizon(positions))

    def counts(self, times: np.ndarray, units: np.ndarray) -> np.ndarray:
        return self.events(times, units).counts(self.features)


PAPER_BINNING = Binning()


def pad(inputs: list[np.ndarray], horizon: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """A float32 batch [B,T,F], zero-padded to the longest or to `horizon`, and its valid steps."""
    lengths = np.array([len(counts) for counts in inputs])
    steps = max(horizon, lengths.max())
    batch = np.zeros((len(inputs), steps, inputs[0].shape[1]), np.float32)
    for row, counts in zip(batch, inputs, strict=True):
        row[: len(counts)] = counts
    return batch, np.arange(steps) < lengths[:, None]
