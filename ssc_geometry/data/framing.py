"""How events that are held in memory become counts: a camera's frames, or a cochlea's features."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any, NamedTuple, Self

import numpy as np

from ssc_geometry.data.binning import MAX_COUNT, MAX_HORIZON, PAPER_BINNING, UNITS, Binning
from ssc_geometry.data.datasets import is_whole
from ssc_geometry.errors import InputError

MAX_CELLS = 2**25
MAX_RECORDS = 20_000_000
MILLISECONDS = {"s": 1000.0, "ms": 1.0, "us": 0.001}
_NAME_THE_UNIT = 'Say what the events are timed in: time_unit="s", "ms" or "us".'
_SHORTEST_LIKELY_MS = 10
_CORNER = 0.75  # Events within this share of a sensor's width and height seem to be from a smaller.


class Events(NamedTuple):
    """An input's events. Each is counted in the bin that is the whole part of its position."""

    positions: np.ndarray  # In bins, as float64: from 0 to just under the horizon.
    features: np.ndarray  # Flat, as in the counts.
    horizon: int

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


@dataclass(frozen=True)
class Framing:
    """The user's options, of the same names. None is what the user has left unsaid."""

    bin_ms: float = PAPER_BINNING.bin_ms
    channel_group: int | None = None
    time_unit: str | None = None
    sensor_size: tuple[int, ...] | None = None
    steps: int | None = None
    saturate: bool = False

    @classmethod
    def of_options(cls, options: Mapping[str, Any]) -> Self:
        return cls(**{f.name: options[f.name] for f in fields(cls) if f.name in options})

    @property
    def binning(self) -> Binning:
        return Binning(self.bin_ms, self.channel_group or PAPER_BINNING.channel_group)

    @property
    def is_plain(self) -> bool:
        """Whether the paper's transform, `binning`, is all that it asks for."""
        return not (self.time_unit or self.sensor_size or self.steps or self.saturate)

    def options(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value}


class Framer:
    """Bins the events of one corpus. Some faults show only in the whole, so it keeps a tally.

    Its errors continue a sentence that begins with the input's name.
    """

    def __init__(self, framing: Framing, camera: bool, declared_size: Any = None) -> None:
        self.framing, self.camera = framing, camera
        size = framing.sensor_size or declared_size
        if size is None and not camera:
            size = (UNITS, 1, 1)
        if np.shape(size) != (3,):
            raise InputError(
                "holds a camera's events. Give sensor_size=(width, height, polarities)."
            )
        self.width, self.height, self.polarities = map(int, size)
        if camera and (framing.channel_group or 1) > 1:
            raise InputError(
                "holds a camera's events. Leave out channel_group, a cochlea's option."
            )
        usual = PAPER_BINNING.channel_group if self.width == UNITS and not camera else 1
        self.group = framing.channel_group or usual
        self.channels_used = self._rows_used = 0
        self._signs: set[int] = set()
        self._events = self._dropped = self._longest = 0
        self._widest_span_ms, self._fractional_times = 0.0, False

    @property
    def frame_shape(self) -> tuple[int, ...]:
        columns = math.ceil(self.width / self.group)
        if self.camera or self.polarities > 1:
            return self.polarities, self.height, columns
        return (columns,)

    def events(self, columns: Mapping[str, np.ndarray]) -> Events:
        times = self._times(columns)
        features = self._features(columns)
        positions = self._positions(times)
        horizon = self._horizon(positions)
        if self.framing.steps:
            kept = positions < horizon
            if len(kept) and not kept.any():
                raise InputError(
                    f"has no event in its {horizon:,} steps: the first is in bin "
                    f"{positions.min():,.0f}. {self._advice()}"
                )
            positions, features = positions[kept], features[kept]
        self._events += len(times)
        self._dropped += len(times) - len(positions)
        self._longest = max(self._longest, horizon)
        return Events(np.minimum(positions, np.nextafter(horizon, 0)), features, horizon)

    def refuse_guesses(self) -> None:
        """Once every input has been seen: refuse a default that the events speak against."""
        framing, span = self.framing, self._widest_span_ms
        brief = span <= framing.bin_ms or (self._fractional_times and span < _SHORTEST_LIKELY_MS)
        if framing.time_unit is None and span > 0 and brief:
            raise InputError(
                f"Read as microseconds, the longest input lasts {span:g} ms, and a bin "
                f"{framing.bin_ms:g} ms. {_NAME_THE_UNIT}"
            )
        unsaid = framing.channel_group is None and framing.sensor_size is None
        if unsaid and self.group > 1 and 0 < self.channels_used <= self.frame_shape[-1]:
            raise InputError(
                f"The events use only channels 0 to {self.channels_used - 1} of {self.width}. If "
                "they have been reduced already, pass channel_group=1. To join them all the "
                f"same, pass channel_group={self.group}."
            )

    def refuse_stale_size(self) -> None:
        """A transform that crops or downsamples leaves the dataset's `sensor_size` as it was."""
        used = self.channels_used, self._rows_used
        in_corner = 0 < used[0] <= _CORNER * self.width and used[1] <= _CORNER * self.height
        if self.camera and self.framing.sensor_size is None and in_corner:
            raise InputError(
                f"The dataset declares a sensor of {self._size()}, but after its transform the "
                f"events reach only {used[0]} columns and {used[1]} rows. Give the size that the "
                "model was trained on: sensor_size=(width, height, polarities)."
            )

    def note(self) -> str:
        """What was done to the events, for every reader of the study."""
        unit = self.framing.time_unit or "us (the default time_unit)"
        start = "time 0" if self.camera else "each input's first event"
        words = (
            f"Events, timed in {unit}, were counted in bins of {self.framing.bin_ms:g} ms from "
            f"{start}; the longest horizon is {self._longest:,}. "
        )
        if self.camera:
            words += f"The sensor_size is {self.width, self.height, self.polarities}."
        else:
            words += f"There are {self.width} channels, and channel_group is {self.group}."
        if self._dropped:
            words += (
                f" {self._dropped:,} of {self._events:,} events came after the last of the steps, "
                "and were left out."
            )
        return words

    def _times(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        times = columns["t"]
        if any(row.ndim != 1 or row.dtype.kind not in "biuf" for row in columns.values()):
            raise InputError("must have a row of numbers in each field of its events.")
        if any(len(row) != len(times) for row in columns.values()):
            lengths = ", ".join(f"{len(row)} of {name}" for name, row in columns.items())
            raise InputError(f"has fields of unequal length: {lengths}.")
        if len(times) > MAX_RECORDS:
            raise InputError(f"has {len(times):,} events; the limit is {MAX_RECORDS:,}.")
        if not np.isfinite(times).all() or times.min(initial=0) < 0:
            raise InputError("has a time that is negative, NaN or infinite.")
        self._fractional_times |= not is_whole(times)
        return times.astype(np.float64)

    def _positions(self, times: np.ndarray) -> np.ndarray:
        if len(times) == 0:
            return times
        milliseconds = MILLISECONDS[self.framing.time_unit or "us"]
        self._widest_span_ms = max(self._widest_span_ms, np.ptp(times) * milliseconds)
        if self.framing.is_plain and not self.camera:
            # An event file's arithmetic, to the last bit: stored studies are bound to its counts.
            return self.framing.binning.positions(times / 1e6)
        start = 0 if self.camera else times.min()
        # Rounding keeps an event on a bin's edge from slipping into the bin before.
        return np.round((times - start) * milliseconds / self.framing.bin_ms, 9)

    def _horizon(self, positions: np.ndarray) -> int:
        last = positions.max(initial=0)
        needed = math.floor(last) + 1 if self.camera else max(1, math.ceil(last))
        horizon = self.framing.steps or needed
        if horizon > MAX_HORIZON or horizon * math.prod(self.frame_shape) > MAX_CELLS:
            raise InputError(
                f"would have the shape {horizon, *self.frame_shape}; the limits are "
                f"{MAX_HORIZON:,} bins and {MAX_CELLS:,} cells. Use a wider bin_ms or fewer steps. "
                + self._advice()
            )
        return horizon

    def _advice(self) -> str:
        unit = f'The times were read with time_unit="{self.framing.time_unit or "us"}".'
        return unit + (" A camera's bins start at time 0." if self.camera else "")

    def _features(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        if ("y" in columns) != self.camera or (self.height > 1 and not self.camera):
            has = "has" if "y" in columns else "lacks"
            raise InputError(f"{has} the field y, which does not fit a sensor of {self._size()}.")
        x = self._coordinate("x", columns["x"], self.width)
        y = self._coordinate("y", columns["y"], self.height) if self.camera else 0
        self.channels_used = max(self.channels_used, int(x.max(initial=-1)) + 1)
        self._rows_used = max(self._rows_used, int(np.max(y, initial=-1)) + 1)
        rows = self._polarity(columns.get("p")) * self.height + y
        return (rows * self.frame_shape[-1] + x // self.group).astype(np.int32)

    def _coordinate(self, name: str, values: np.ndarray, size: int) -> np.ndarray:
        if not is_whole(values):
            raise InputError(f"has an event whose {name} is not a whole number.")
        values = values.astype(np.int64)
        if len(outside := values[(values < 0) | (values >= size)]):
            raise InputError(
                f"has an event at {name} = {outside[0]}, out of the range 0 to {size - 1} of a "
                f"sensor of {self._size()}. Give the true sensor_size=(width, height, polarities)."
            )
        return values

    def _polarity(self, values: np.ndarray | None) -> np.ndarray | int:
        if values is None:
            if self.polarities > 1:
                raise InputError(f"lacks the field p, which a sensor of {self._size()} needs.")
            return 0
        if self.polarities > 2:
            return self._coordinate("p", values, self.polarities)
        self._signs |= set(np.unique(values).tolist())
        if self.polarities == 1:
            if len(self._signs) > 1:
                raise InputError(
                    "brings a second polarity. To keep them apart, pass "
                    f"sensor_size={self.width, self.height, 2}. To merge them, drop the field p."
                )
            return 0
        if not (self._signs <= {0, 1} or self._signs <= {-1, 1}):
            raise InputError(
                f"brings the polarities to {sorted(self._signs)[:5]}. "
                "The field p must be 0 and 1, -1 and 1, or bool."
            )
        return (values > 0).astype(np.int64)

    def _size(self) -> str:
        return str((self.width, self.height, self.polarities))
