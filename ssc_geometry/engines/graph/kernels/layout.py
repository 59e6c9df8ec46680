"""Decide where every value lies in memory, and write that down as a schedule.

The schedule has a row for each step, and a column for each address that a kernel needs. So the
first step, a warm-up, a delay or a constant that varies in time is data, and needs no code.
"""

from dataclasses import dataclass

import numpy as np

from ssc_geometry.engines.graph.kernels.tiles import TILE, Output, View, tile_count, word_count
from ssc_geometry.graph.nodes import CaptureError, Constant, Gather, Graph

ALIGNMENT = 64
LARGEST_CLEAN_RUN = 1536 * 2**20  # Bytes. A worker holds a few, and offsets have 32 bits.


class Arena:
    """A buffer that is handed out piece by piece, and made only when its size is known."""

    def __init__(self) -> None:
        self.size = 0
        self._contents: list[tuple[int, np.ndarray]] = []

    def reserve(self, size: int) -> int:
        offset = self.size
        self.size += size + -size % ALIGNMENT
        return offset

    def add(self, array: np.ndarray) -> int:
        offset = self.reserve(array.nbytes)
        self._contents.append((offset, array))
        return offset

    def make(self) -> np.ndarray:
        buffer = zeros(self.size)
        for offset, array in self._contents:
            buffer[offset : offset + array.nbytes] = np.ravel(array).view(np.uint8)
        return buffer


@dataclass(frozen=True)
class Place:
    """A stored value's offsets at each step."""

    steps: np.ndarray
    mask: np.ndarray
    work: np.ndarray
    clean: np.ndarray


class Layout:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.clean, self.work, self.masks = Arena(), Arena(), Arena()
        self.fixed = Arena()  # Weights and indices, which are the same for every horizon.
        self.varying = Arena()  # Lists that are not.
        self.places: dict[int, Place] = {}
        self.sum_rows: dict[int, np.ndarray] = {}  # Where an integer sum keeps its integers.
        self._columns: dict[bytes, int] = {}
        # Offset 0 serves the steps at which a value is not needed: zeros, and nothing changed.
        widest = max(node.size for node in graph.nodes)
        self.clean.reserve(8 * TILE * tile_count(widest))
        self.masks.reserve(8 * word_count(widest))

    def store(self, number: int, steps: np.ndarray, shared_mask: int | None = None) -> None:
        """Give a node its rows. One with a `shared_mask` is read only just before it is written."""
        size, time = self.graph.nodes[number].size, np.arange(self.graph.steps)
        slots = 1 if shared_mask is not None else 1 + self.graph.longest_lags[number]
        row, mask = 4 * TILE * tile_count(size), 8 * word_count(size)
        first_mask = self.masks.reserve(slots * mask) if shared_mask is None else shared_mask
        self.places[number] = Place(
            steps,
            first_mask + time % slots * mask,
            self.work.reserve(slots * row) + time % slots * row,
            self.clean_rows(steps, row),
        )

    def clean_rows(self, steps: np.ndarray, row: int) -> np.ndarray:
        first = self.clean.reserve(int(steps.sum()) * row)
        self._demand_room()
        return np.where(steps, first + (np.cumsum(steps) - 1) * row, 0)

    def column(self, values: np.ndarray) -> int:
        return self._columns.setdefault(values.astype(np.int32).tobytes(), len(self._columns))

    def schedule(self) -> np.ndarray:
        return np.stack([np.frombuffer(column, np.int32) for column in self._columns], axis=1)

    def view(self, number: int, steps: np.ndarray) -> View:
        """A node for a reader that runs at these steps."""
        if number not in self.places:
            return self._view_through(self.graph.nodes[number])
        place = self.places[number]
        mask = np.where(steps & place.steps, place.mask, 0)
        return self._view(self.graph.nodes[number].size, mask, place.work, place.clean)

    def output(self, number: int) -> Output:
        place, last_read = self.places[number], np.zeros(self.graph.steps, int)
        for node in self.graph.nodes if self.graph.longest_lags[number] else ():
            for part in node.parts if isinstance(node, Gather) else ():
                if part.source == number:
                    read_at = np.flatnonzero(part.steps)
                    np.maximum.at(last_read, read_at - part.lag, read_at)
        view = self._view(self.graph.nodes[number].size, place.mask, place.work, place.clean)
        return Output(view, self.column(last_read) if last_read.any() else None)

    def constant_rows(self, constant: Constant, width: int) -> np.ndarray:
        """Its offset at each step, with rows of `width` elements."""
        rows = np.broadcast_to(constant.rows, (len(constant.rows), width))
        rows = padded(rows) if width > 1 else np.array(rows)
        first = self.clean.add(rows)
        self._demand_room()
        return first + constant.row_at * rows[0].nbytes

    def _demand_room(self) -> None:
        if self.clean.size > LARGEST_CLEAN_RUN:
            raise CaptureError(f"has more than {LARGEST_CLEAN_RUN >> 20:,} MB of states in one run")

    def _view_through(self, gather: object) -> View:
        """A gather whose parts are whole needs no copy: its reader looks at the source itself."""
        assert isinstance(gather, Gather)
        otherwise = self.graph.nodes[gather.otherwise]
        assert isinstance(otherwise, Constant)
        clean = self.constant_rows(otherwise, gather.size)
        mask, work = np.zeros_like(clean), np.zeros_like(clean)
        for part in gather.parts:
            place, steps = self.places[part.source], np.flatnonzero(part.steps)
            for column, offsets in ((mask, place.mask), (work, place.work), (clean, place.clean)):
                column[steps] = offsets[steps - part.lag]
        return self._view(gather.size, mask, work, clean)

    def _view(self, size: int, *offsets: np.ndarray) -> View:
        return View(size, *map(self.column, offsets))


def zeros(size: int) -> np.ndarray:
    """Bytes that start on a cache line."""
    raw = np.zeros(size + ALIGNMENT, np.uint8)
    first = -raw.ctypes.data % ALIGNMENT
    return raw[first : first + size]


def padded(array: np.ndarray, multiple: int = TILE) -> np.ndarray:
    """With zeros behind the last axis."""
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, -array.shape[-1] % multiple)])


def lists(keys: np.ndarray, key_count: int, *fields: np.ndarray) -> np.ndarray:
    """A list of rows for each key, in one int32 array.

    Elements `key` and `key + 1` give the positions of the key's rows. Row `position` begins at the
    element `position` times the number of fields.
    """
    header = -(-(key_count + 1) // len(fields))
    starts = header + np.cumsum(np.bincount(keys + 1, minlength=header * len(fields)))
    rows = np.stack(fields, axis=1)[np.argsort(keys, kind="stable")]
    return np.concatenate([starts, rows.ravel()], dtype=np.int32, casting="unsafe")


def tile_lists(keys: np.ndarray, members: np.ndarray, key_count: int) -> np.ndarray:
    """`lists` of distinct members."""
    pairs = np.unique(keys.astype(np.int64) << 32 | members)
    return lists(pairs >> 32, key_count, pairs & 0xFFFFFFFF)
