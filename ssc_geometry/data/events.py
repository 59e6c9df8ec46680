"""Read SSC and SHD event files, one utterance at a time."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np

from ssc_geometry.data.binning import MAX_HORIZON, PAPER_BINNING, UNITS, Binning, Events
from ssc_geometry.data.unpack import unpacked
from ssc_geometry.errors import InputError
from ssc_geometry.support.files import check_readable

MAX_EVENTS = 1_000_000


class EventFile:
    """An open event file. `file[i]` is utterance i as counts; `labels[i]` is its class."""

    def __init__(self, file: h5py.File, path: Path, binning: Binning) -> None:
        self.path = path
        self.binning = binning
        self.frame_shape: tuple[int, ...] = (binning.features,)
        self.notes: list[str] = []
        named = re.search(r"_(train|valid|test)\.h5", path.name)
        self.split = named[1] if named else "data"  # As in `ssc_valid.h5`.
        for name in ("spikes/times", "spikes/units", "labels"):
            if not isinstance(file.get(name), h5py.Dataset) or file[name].ndim == 0:
                raise InputError(f"{path} lacks the dataset {name}, so it is not in SSC's layout.")
        self._times, self._units = file["spikes/times"], file["spikes/units"]
        labels = file["labels"]
        if not len(self._times) == len(self._units) == len(labels):
            raise InputError(
                f"{path} has {len(self._times)} rows of times, {len(self._units)} of units "
                f"and {len(labels)} labels."
            )
        if len(labels) == 0:
            raise InputError(f"{path} holds no utterances.")
        if labels.ndim != 1 or labels.dtype.kind not in "iu":
            raise InputError(f"{path}: labels must be one integer an utterance.")
        self.labels: np.ndarray = labels[:].astype(np.int64)
        keys = np.ravel(file.get("extra/keys", []))
        self.class_names = [
            k.decode(errors="replace") if isinstance(k, bytes) else str(k) for k in keys
        ]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> np.ndarray:
        times, units = self.events(index)
        try:
            return self.binning.counts(times, units)
        except InputError as error:
            raise InputError(f"{self.path}, utterance {index}: {error}") from error

    def timed_events(self, index: int) -> Events:
        return self.binning.events(*self.events(index))

    def events(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """An utterance's times and units as stored, once they have been checked."""
        times, units = self.unchecked_events(index)
        if fault := events_fault(times, units, self.binning):
            raise InputError(f"{self.path}, utterance {index}: {fault}")
        return times, units

    def unchecked_events(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        try:
            return np.asarray(self._times[index]), np.asarray(self._units[index])
        except OSError as error:
            raise InputError(f"{self.path}, utterance {index}, is damaged: {error}") from error


class EventRecords:
    """An event file as a dataset of dictionaries, for more than the paper's transform."""

    def __init__(self, file: EventFile) -> None:
        self._file, self.classes = file, file.class_names

    def __len__(self) -> int:
        return len(self._file)

    def __getitem__(self, index: int) -> tuple[dict[str, np.ndarray], int]:
        times, units = self._file.unchecked_events(index)
        return {"t": times, "x": units}, self._file.labels[index]


def events_fault(times: np.ndarray, units: np.ndarray, binning: Binning) -> str | None:
    if times.ndim != 1 or units.ndim != 1 or times.dtype.kind not in "fiu":
        return "times and units must each be a row of numbers."
    if len(times) != len(units):
        return f"it has {len(times)} times but {len(units)} units."
    if len(times) == 0:
        return None
    if len(times) > MAX_EVENTS:
        return f"it has {len(times):,} events; the limit is {MAX_EVENTS:,}."
    seconds = times.astype(np.float64)
    if not np.isfinite(seconds).all():
        return "a time is NaN or infinite. Times must be in seconds; float16 ends at 65,504."
    if seconds.min() < 0:
        return f"a time is negative ({seconds.min():g})."
    if units.dtype.kind not in "iu":
        return f"units must be integers, not {units.dtype}."
    if units.min() < 0 or units.max() >= UNITS:
        unit = units.min() if units.min() < 0 else units.max()
        return f"unit {unit} is out of the range 0 to {UNITS - 1}."
    span = np.ptp(seconds)
    horizon = math.ceil(span * 1000 / binning.bin_ms)  # At most one too many, and quickly had.
    if horizon > MAX_HORIZON and binning.horizon(times) > MAX_HORIZON:
        found = f"its horizon is {horizon:,} bins of {binning.bin_ms:g} ms"
        unit = "microseconds" if span > 20_000 else "milliseconds"
        advice = f"Times must be in seconds; these look like {unit}. If so, give time_unit."
        if span < 20:
            advice += " If they are seconds, use wider bins or shorter utterances."
        return f"{found}; the limit is {MAX_HORIZON:,}. {advice}"
    return None


@contextmanager
def open_events(path: Path, binning: Binning = PAPER_BINNING) -> Iterator[EventFile]:
    """Open an `.h5`, `.h5.gz` or `.h5.zip` file in SSC's layout."""
    check_readable(path)
    with unpacked(path) as plain:
        if not h5py.is_hdf5(plain):
            raise InputError(f"{path} is not an HDF5 file.")
        try:
            file = h5py.File(plain, "r")
        except OSError as error:
            raise InputError(f"{path} is cut short or damaged: {error}") from error
        with file:
            yield EventFile(file, path, binning)
