"""Labelled inputs from wherever a user has them: an event file, arrays, tensors or a dataset."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from ssc_geometry.data.binning import MAX_COUNT, MAX_HORIZON, PAPER_BINNING, Binning
from ssc_geometry.data.events import events_fault
from ssc_geometry.errors import InputError

MAX_CELLS = 2_000_000


class Source(NamedTuple):
    id: int  # The `source_index` of records.
    label: int
    counts: np.ndarray


class Corpus(Protocol):
    labels: np.ndarray
    class_names: list[str]

    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> np.ndarray:
        """Counts as uint16 [T,F]."""


class ArrayCorpus:
    """Count arrays or tensors with their labels, or, without labels, (input, label) pairs.

    As in Tonic, an input may have further axes, which are flattened into features, or be a record
    array of events with `t` in microseconds and `x` as the channel.
    """

    def __init__(self, inputs: Any, labels: Any = None, binning: Binning = PAPER_BINNING) -> None:
        self._inputs, self._binning, self._paired = _by_position(inputs), binning, labels is None
        if labels is not None and holds_pairs(inputs):
            raise InputError("The inputs are (input, label) pairs. Leave out `labels`.")
        if labels is None:
            labels = [self._pair(index)[1] for index in range(len(inputs))]
        if not np.iterable(labels):
            raise InputError(f"Give a label for each input, in a list, not {labels!r}.")
        values = np.array([_as_array(label) for label in labels])
        if values.shape != (len(inputs),):
            raise InputError(f"There are {len(inputs)} inputs, but labels of shape {values.shape}.")
        if not _whole(values):
            raise InputError("Labels must be class numbers. Give names as class_names.")
        self.labels: np.ndarray = values.astype(np.int64)
        self.class_names: list[str] = []

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> np.ndarray:
        values = _as_array(self._pair(index)[0] if self._paired else self._inputs[index])
        if fields := values.dtype.names:
            if not {"t", "x"} <= set(fields) or "y" in fields:
                raise InputError(
                    f"Input {index} has the fields {fields}. Bin it into frames first."
                )
            seconds = values["t"] / 1e6
            if fault := events_fault(seconds, values["x"], self._binning):
                raise InputError(f"Input {index}: {fault}")
            return self._binning.counts(seconds, values["x"])
        if fault := _counts_fault(values):
            raise InputError(f"Input {index} {fault}")
        return values.reshape(len(values), -1).astype(np.uint16)

    def _pair(self, index: int) -> Sequence[Any]:
        pair = self._inputs[index]
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InputError("Give labels, or inputs that are (input, label) pairs.")
        return pair


def check_corpus(corpus: Corpus, features: int, classes: int) -> None:
    """Read every input once, so that a bad one stops the run now and not in an hour."""
    for index, label in enumerate(corpus.labels):
        if not 0 <= label < classes:
            raise InputError(
                f"Utterance {index} has the label {label}; the model's classes are 0 to "
                f"{classes - 1}."
            )
        if (found := corpus[index].shape[1]) != features:
            raise InputError(f"Utterance {index} has {found} features; the model takes {features}.")


def holds_pairs(inputs: Any) -> bool:
    first = _by_position(inputs)[0]
    return isinstance(first, tuple | list) and len(first) == 2 and np.ndim(first[1]) == 0


def _by_position(inputs: Any) -> Any:
    """pandas would look a number up in its index, which need not be the position."""
    indexed = hasattr(inputs, "__len__") and hasattr(inputs, "__getitem__")
    if not indexed or isinstance(inputs, Mapping) or len(inputs) == 0:
        raise InputError(
            "The inputs must be a sequence, such as a list, of one or more. "
            "Of a DataLoader, pass its dataset."
        )
    return getattr(inputs, "iloc", inputs)


def _as_array(value: Any) -> np.ndarray:
    tensor = hasattr(value, "detach")
    return np.asarray(value.detach().cpu().to_dense().double() if tensor else value)


def _whole(values: np.ndarray) -> bool:
    if values.dtype.kind == "f":
        return bool((np.isfinite(values) & (values == np.floor(values))).all())
    return values.dtype.kind in "biu"


def _counts_fault(values: np.ndarray) -> str | None:
    if values.ndim < 2 or values.size == 0:
        return f"has the shape {values.shape}; it must be [time bins, features]."
    if len(values) > MAX_HORIZON or values.size > MAX_CELLS:
        limits = f"{MAX_HORIZON:,} bins and {MAX_CELLS:,} cells"
        return f"has the shape {values.shape}; the limits are {limits}."
    if not _whole(values) or values.min() < 0 or float(values.max()) > MAX_COUNT:
        return f"must hold counts, whole numbers from 0 to {MAX_COUNT:,}. Scale them in the model."
    return None
