"""Labelled inputs from wherever a user has them: an event file, arrays, tensors or a dataset."""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from ssc_geometry.data import datasets, transforms
from ssc_geometry.data.binning import MAX_COUNT, PAPER_BINNING, Binning, Events
from ssc_geometry.data.counts import checked_counts, time_axis_advice
from ssc_geometry.data.datasets import StatedClasses
from ssc_geometry.data.framing import Framer, Framing
from ssc_geometry.data.spool import Spool
from ssc_geometry.errors import InputError
from ssc_geometry.support.progress import SILENT, Progress

UNLABELLED = object()  # As `labels`: none are needed, and those of the inputs are passed over.
_READ_TWICE = 16  # So many inputs are read again, to see whether the dataset varies.
_MANY_INPUTS = 200  # From here on, reading shows its progress.

# From a horizon, the fewest channels that will do, and the number assumed, to the model's number.
ChannelsTaken = Callable[[int, int, int], int]


class Source(NamedTuple):
    id: int  # The `source_index` of records.
    label: int
    counts: np.ndarray


class Corpus(Protocol):
    labels: np.ndarray
    class_names: list[str]
    frame_shape: tuple[int, ...]  # The axes after time, which `F` runs over in C order.

    @property
    def notes(self) -> list[str]:
        """What a reader of the study should know about how the inputs were read."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> np.ndarray:
        """Counts as uint16 [T,F]."""

    def timed_events(self, index: int) -> Events | None:
        """The events behind the counts, with their true times. None if it was given counts."""


class ArrayCorpus:
    """Counts or events with their labels, or, without labels, a dataset of (input, label) items.

    Each input is read once, now, and kept. So a bad one stops the run before any work, and every
    stage sees the same input even if the dataset augments.
    """

    def __init__(
        self,
        inputs: Any,
        labels: Any = None,
        binning: Binning | Framing = PAPER_BINNING,
        class_names: Sequence[str] = (),
        progress: Progress = SILENT,
        assumed_unit: str = "us",
    ) -> None:
        if isinstance(binning, Binning):
            binning = Framing(binning.bin_ms, binning.channel_group)
        self.framing = binning
        self.class_names = datasets.declared_classes(inputs) if labels is None else []
        self.frame_shape: tuple[int, ...] = ()
        self.axes = 0  # Of one input of counts, as it was given.
        self.framer: Framer | None = None  # Only if the inputs are events.
        self._remarks: dict[str, None] = {}  # In order, and each once.
        self._kept, self._kept_features = Spool(), Spool()
        self._horizons: list[int] = []
        self.events_digest = hashlib.sha256()  # Of the events as given, whatever their bins.
        declared_size = datasets.declared(inputs, "sensor_size")
        self._new_framer = partial(
            Framer, self.framing, declared_size=declared_size, assumed_unit=assumed_unit
        )
        self._one_hot_width, self._labels_are_names = 0, False
        with datasets.own_random_streams():
            self.labels = self._read(inputs, labels, class_names or self.class_names, progress)
            self._compare_second_reading(inputs)
        if self.framer:
            if declared_size is not None and transforms.may_resize(inputs):
                self.framer.refuse_stale_size()
            self.framer.refuse_guesses(transforms.rescales_time(inputs))
        self.stated_classes = self._stated_classes(inputs)
        if self.stated_classes.number != len(self.class_names):
            self.class_names = []  # The labels are not the numbers of the dataset's own classes.

    @property
    def notes(self) -> list[str]:
        notes = [self.framer.note()] if self.framer else []
        if self.framing.saturate:
            notes.append(
                "Inputs and neighbors are saturated: a count above 1 became 1, and a move into "
                "an occupied cell is recorded as the deletion that it amounts to."
            )
        return [*notes, *self._remarks]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> np.ndarray:
        events = self.timed_events(index)
        counts = events.counts(math.prod(self.frame_shape)) if events else self._kept[index]
        return np.minimum(counts, 1) if self.framing.saturate else counts

    def timed_events(self, index: int) -> Events | None:
        if self.framer is None:
            return None
        return Events(self._kept[index], self._kept_features[index], self._horizons[index])

    def fit_channels(self, channels_taken: ChannelsTaken) -> None:
        """Events do not say how many channels there are, beyond those that fire. The model does."""
        framer, framing = self.framer, self.framing
        open_question = framing.channel_group == 1 and not framing.sensor_size
        if framer and open_question and len(self.frame_shape) == 1:
            framer.width = channels_taken(self._horizons[0], framer.channels_used, framer.width)
            self.frame_shape = framer.frame_shape

    def sha256(self) -> str:
        digest = hashlib.sha256(self.labels.astype("<i8").tobytes())
        features = math.prod(self.frame_shape)
        for index, horizon in enumerate(self._horizons):
            digest.update(repr((horizon, features)).encode())
            if len(self.frame_shape) > 1 and (events := self.timed_events(index)):
                # A camera's frames are nearly all zeros, which would take minutes to hash.
                digest.update(np.sort(events.cells(features)).astype("<i8").tobytes())
            else:
                digest.update(self[index].astype("<u2").tobytes())
        return digest.hexdigest()

    def _read(
        self, inputs: Any, labels: Any, names: Sequence[str], progress: Progress
    ) -> np.ndarray:
        """Keep every input, and return the labels."""
        items, count = datasets.by_position(inputs), len(inputs)
        given = _listed(labels, count)
        numbers = np.zeros(count, np.int64)
        shown = progress if count >= _MANY_INPUTS else SILENT
        with shown.task("Reading the inputs", count) as advance:
            for index in range(count):
                item = _item(items, index)
                if datasets.is_labelled(item):
                    if given is not None:
                        raise InputError("The inputs are (input, label) pairs. Leave out `labels`.")
                    item, label, *others = item
                    if others:
                        self._remark("Each item was read as (input, label); the rest was not used.")
                elif labels is None:
                    raise InputError(
                        "The inputs are not (input, label) pairs. Pair them, as with "
                        "list(zip(inputs, labels)), or give `audit` its argument labels."
                    )
                else:
                    label = given[index] if given else 0
                with _naming(index):
                    self._keep(item, index)
                    if labels is not UNLABELLED:
                        numbers[index] = self._class_number(label, names)
                advance(1)
        return numbers

    def _class_number(self, label: Any, names: Sequence[str]) -> int:
        number, values = datasets.class_number(label, names), datasets.as_array(label)
        if values.size > 1:
            self._one_hot_width = max(self._one_hot_width, values.size)
        self._labels_are_names |= values.dtype.kind in "SUO"
        return number

    def _stated_classes(self, inputs: Any) -> StatedClasses:
        if self._one_hot_width:
            return StatedClasses(self._one_hot_width, "the one-hot labels")
        count = datasets.declared_class_count(inputs)
        relabels = any(
            getattr(layer, "target_transform", None) is not None
            for layer in datasets.layers(inputs)
        )
        if self.labels.max() >= count or (relabels and not self._labels_are_names):
            return StatedClasses()  # The labels may no longer be the numbers of those classes.
        return StatedClasses(count, "the data")

    def _keep(self, value: Any, index: int) -> None:
        columns = datasets.event_fields(value)
        if index == 0 and columns:
            self.framer = self._new_framer(camera="y" in columns)
            self.frame_shape = self.framer.frame_shape
        if self.framer and columns:
            events = self.framer.events(columns)
            if len(events.positions) > MAX_COUNT:
                events.counts(math.prod(self.frame_shape))  # Refuses a cell that overflows.
            self._kept.append(events.positions)
            self._kept_features.append(events.features)
            self._horizons.append(events.horizon)
            for column in columns.values():
                self.events_digest.update(column.astype("<f8").tobytes())
        elif self.framer or columns:
            raise InputError("is not of the first one's kind. Give all as events or all as counts.")
        else:
            counts = checked_counts(value, self.framing)
            self.axes = self.axes or datasets.as_array(value).ndim
            self._meet_shape(counts)
            self._kept.append(counts.reshape(len(counts), -1))
            self._horizons.append(len(counts))

    def _meet_shape(self, counts: np.ndarray) -> None:
        shape = counts.shape[1:]
        self.frame_shape = self.frame_shape or shape
        found, first = math.prod(shape), math.prod(self.frame_shape)
        if found != first:
            raise InputError(
                f"has {found} features, and the first has {first}. Inputs may differ only in "
                f"their length in time. {time_axis_advice(self.framing)}"
            )
        if shape != self.frame_shape and counts.any():  # Tonic transposes an empty recording.
            self.frame_shape = (found,)
            self._remark("The inputs differ in their axes after time, so those were flattened.")

    def _compare_second_reading(self, inputs: Any) -> None:
        if isinstance(inputs, list | tuple) or hasattr(inputs, "dtype"):
            return  # Plain containers do not vary.
        items = datasets.by_position(inputs)
        for index in np.unique(np.linspace(0, len(self) - 1, _READ_TWICE).astype(int)).tolist():
            item = _item(items, index)
            with _naming(index):
                same = self._is_kept(item[0] if datasets.is_labelled(item) else item, index)
            if not same:
                self._remark(
                    "The dataset's inputs vary from one reading to the next, as under a random "
                    "transform. Each was read once, and every stage saw that draw."
                )
                return

    def _is_kept(self, value: Any, index: int) -> bool:
        if self.framer and (columns := datasets.event_fields(value)):
            again = self._new_framer(self.framer.camera).events(columns)  # Not into the tally.
            same_times = np.array_equal(again.positions, self._kept[index])
            return same_times and np.array_equal(again.features, self._kept_features[index])
        return np.array_equal(
            checked_counts(value, self.framing).ravel(), self._kept[index].ravel()
        )

    def _remark(self, note: str) -> None:
        self._remarks[note] = None


def check_corpus(corpus: Corpus, features: int, classes: int) -> None:
    """Meet every input once, so that a bad one stops the run now and not in an hour."""
    for index, label in enumerate(corpus.labels):
        if not 0 <= label < classes:
            raise InputError(
                f"Utterance {index} has the label {label}; the model gives {classes} scores, so "
                f"its classes are 0 to {classes - 1}. Correct the labels, or if those scores are "
                "not one for each class, pass a readout that makes them so."
            )
        if index and isinstance(corpus, ArrayCorpus):
            continue  # It has read them all, and they agree with the first.
        if (found := corpus[index].shape[1]) != features:
            raise InputError(f"Utterance {index} has {found} features; the model takes {features}.")


@contextmanager
def _naming(index: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Input {index} {error}") from error


def _item(items: Any, index: int) -> Any:
    try:
        return items[index]
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"The dataset failed to give input {index}: {type(error).__name__}: {error}"
        ) from error


def _listed(labels: Any, count: int) -> list[Any] | None:
    if labels is None or labels is UNLABELLED:
        return None
    if isinstance(labels, str) or not np.iterable(labels):
        raise InputError(f"Give a label for each input, in a list, not {labels!r}.")
    listed = list(np.asarray(labels) if hasattr(labels, "iloc") else labels)  # A table, by rows.
    if len(listed) != count:
        raise InputError(f"There are {count} inputs, but {len(listed)} labels.")
    return listed
