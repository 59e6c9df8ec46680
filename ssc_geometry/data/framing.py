"""How events that are held in memory become counts: a camera's frames, or a cochlea's features."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Self

import numpy as np

from ssc_geometry.data import clock
from ssc_geometry.data.binning import (
    MAX_HORIZON,
    PAPER_BINNING,
    UNITS,
    Binning,
    Events,
    closed_horizon,
)
from ssc_geometry.data.datasets import is_whole
from ssc_geometry.data.time_units import NAME_THE_UNIT, UNIT_NAMES, UnitSigns
from ssc_geometry.errors import InputError

MAX_CELLS = 2**25
MAX_RECORDS = 20_000_000


@dataclass(frozen=True)
class Framing:
    """The user's options, of the same names. None is what the user has left unsaid."""

    bin_ms: float = PAPER_BINNING.bin_ms
    channel_group: int | None = None
    time_unit: str | None = None
    sensor_size: tuple[int, ...] | None = None
    steps: int | None = None
    saturate: bool = False
    time_origin: float | None = None
    time_axis: int | None = None

    @classmethod
    def of_options(cls, options: Mapping[str, Any]) -> Self:
        return cls(**{f.name: options[f.name] for f in fields(cls) if f.name in options})

    @property
    def binning(self) -> Binning:
        return Binning(self.bin_ms, self.channel_group or PAPER_BINNING.channel_group)

    @property
    def is_plain(self) -> bool:
        """Whether the paper's transform, `binning`, is all that it asks for."""
        return self.options().keys() <= {"bin_ms", "channel_group"}

    def without_unit(self, assumed: str) -> Self:
        """Naming the unit that is assumed anyway gives the same study."""
        return replace(self, time_unit=None) if self.time_unit == assumed else self

    def options(self) -> dict[str, Any]:
        said = asdict(self).items()
        return {name: value for name, value in said if value or (name, value) == ("time_origin", 0)}


class Framer:
    """Bins the events of one corpus. Some faults show only in the whole, so it keeps a tally.

    Its errors continue a sentence that begins with the input's name.
    """

    def __init__(
        self, framing: Framing, camera: bool, declared_size: Any, assumed_unit: str
    ) -> None:
        if framing.time_axis:
            raise InputError(
                "holds events, which have no axes. Leave out time_axis. If the model takes time "
                "on another axis, say so in layout."
            )
        self.framing, self.camera = framing, camera
        self.unit = framing.time_unit or assumed_unit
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
        self.channels_used = self._rows_used = self._polarities_used = 0
        self._signs: set[int] = set()
        self._events = self._dropped = self._longest = 0
        self._unit_signs = UnitSigns(self.unit)

    @property
    def frame_shape(self) -> tuple[int, ...]:
        columns = math.ceil(self.width / self.group)
        if self.camera or self.polarities > 1:
            return self.polarities, self.height, columns
        return (columns,)

    def events(self, columns: Mapping[str, np.ndarray]) -> Events:
        times = self._times(columns)
        features = self._features(columns)
        framing = self.framing
        positions = clock.positions(times, framing.bin_ms, self.unit, framing.time_origin)
        horizon = self._horizon(positions)
        kept = (positions >= 0) & (positions < (framing.steps or math.inf))
        if len(kept) and not kept.any():
            raise InputError(
                f"has no event in its {horizon:,} steps: its times run from {times.min()} to "
                f"{times.max()}. {self._advice()}"
            )
        self._unit_signs.add(times, framing.time_origin)
        self._events += len(times)
        self._dropped += int(np.count_nonzero(~kept))
        self._longest = max(self._longest, horizon)
        return Events.closed(positions[kept], features[kept], horizon)

    def refuse_guesses(self, time_is_rescaled: bool) -> None:
        """Once every input has been seen: refuse a default that the events speak against."""
        framing, features = self.framing, self.width * self.height * self.polarities
        if framing.time_unit is None:
            if time_is_rescaled:
                raise InputError(f"The dataset's transform rescales time. {NAME_THE_UNIT}")
            if doubt := self._unit_signs.doubt(framing.bin_ms, framing.steps, features):
                raise InputError(f"Read as {UNIT_NAMES[self.unit]}, {doubt}. {NAME_THE_UNIT}")
        unsaid = framing.channel_group is None and framing.sensor_size is None
        if unsaid and self.group > 1 and 0 < self.channels_used <= self.frame_shape[-1]:
            raise InputError(
                f"The events use only channels 0 to {self.channels_used - 1} of {self.width}. If "
                "they have been reduced already, pass channel_group=1. To join them all the "
                f"same, pass channel_group={self.group}."
            )

    def refuse_stale_size(self) -> None:
        """A transform that crops or resizes leaves the dataset's `sensor_size` as it was.

        So after one that may, the size holds only if the events reach its far edges.
        """
        model_settles_it = self.framing.channel_group == 1 and len(self.frame_shape) == 1
        if self.framing.sensor_size or model_settles_it or not self._events:
            return
        used = self.channels_used, self._rows_used, self._polarities_used
        if used != (self.width, self.height, self.polarities):
            raise InputError(
                f"The dataset declares a sensor of {self._size()}, but after its transform the "
                f"events reach only {used}. Give the size that the model was trained on: "
                "sensor_size=(width, height, polarities)."
            )

    def note(self) -> str:
        """What was done to the events, for every reader of the study."""
        unit = self.framing.time_unit or f"{self.unit} (the default time_unit)"
        words = (
            f"Events, timed in {unit}, were counted in bins of {self.framing.bin_ms:g} ms from "
            f"{self._start()}; the longest horizon is {self._longest:,}. "
        )
        if self.camera:
            words += f"The sensor_size is {self.width, self.height, self.polarities}."
        else:
            words += f"There are {self.width} channels, and channel_group is {self.group}."
        if self._dropped:
            before = "" if self.framing.time_origin is None else " or before time_origin"
            words += (
                f" {self._dropped:,} of {self._events:,} events came after the last of the steps"
                f"{before}, and were left out."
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
        return times

    def _horizon(self, positions: np.ndarray) -> int:
        last = positions.max(initial=0)
        needed = math.floor(last) + 1 if self.camera else closed_horizon(positions)
        horizon = self.framing.steps or needed
        if horizon > MAX_HORIZON or horizon * math.prod(self.frame_shape) > MAX_CELLS:
            raise InputError(
                f"would need at least the shape {horizon, *self.frame_shape}; the limits are "
                f"{MAX_HORIZON:,} bins and {MAX_CELLS:,} cells. Use a wider bin_ms or fewer steps. "
                + self._advice()
            )
        return horizon

    def _advice(self) -> str:
        return f'The times were read with time_unit="{self.unit}", and binned from {self._start()}.'

    def _start(self) -> str:
        origin = self.framing.time_origin
        return "each input's first event" if origin is None else f"time_origin={origin}"

    def _features(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        if ("y" in columns) != self.camera or (self.height > 1 and not self.camera):
            has = "has" if "y" in columns else "lacks"
            raise InputError(f"{has} the field y, which does not fit a sensor of {self._size()}.")
        x = self._coordinate("x", columns["x"], self.width)
        y = self._coordinate("y", columns["y"], self.height) if self.camera else 0
        polarity = self._polarity(columns.get("p"))
        self.channels_used = max(self.channels_used, int(x.max(initial=-1)) + 1)
        self._rows_used = max(self._rows_used, int(np.max(y, initial=-1)) + 1)
        self._polarities_used = max(self._polarities_used, int(np.max(polarity, initial=-1)) + 1)
        rows = polarity * self.height + y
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
