"""Decide where every value of a plan lies in memory, and write that down as a schedule.

The schedule has a row for each step, and a column for each address that a kernel needs. So the
first step, a warm-up, a delay or a constant that varies in time is data, and needs no code.
"""

from dataclasses import dataclass, replace

import numpy as np

from ssc_geometry.compiler.backend import Tuning
from ssc_geometry.compiler.code import F32, F64, I64, Kind
from ssc_geometry.compiler.lifetimes import slots_of, stretches_of
from ssc_geometry.compiler.plan import Plan
from ssc_geometry.compiler.tiles import WORD_BITS, Always, Scales, View, pieces
from ssc_geometry.graph.editing import sources
from ssc_geometry.graph.nodes import CaptureError, Constant, Elementwise, Gather, Graph, IntegerSum

LARGEST_CLEAN_RUN = 1536 * 2**20  # Bytes. A worker holds a few, and offsets have 32 bits.
_LONGEST_PERIOD = 2048
_CACHE_LINE = 64  # The host's.


class Arena:
    """A buffer that is handed out piece by piece, and made only when its size is known."""

    def __init__(self, alignment: int, is_a_run: bool = False) -> None:
        self.size, self._alignment, self._is_a_run = 0, alignment, is_a_run
        self._contents: list[tuple[int, np.ndarray]] = []

    def reserve(self, size: int) -> int:
        offset = self.size
        self.size += size + -size % self._alignment
        if self._is_a_run and self.size > LARGEST_CLEAN_RUN:
            raise CaptureError(f"has more than {LARGEST_CLEAN_RUN >> 20:,} MB of states in one run")
        return offset

    def add(self, array: np.ndarray) -> int:
        offset = self.reserve(array.nbytes)
        self._contents.append((offset, array))
        return offset

    def make(self) -> np.ndarray:
        buffer = aligned_zeros(self.size)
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
    """The arenas are the buffers of `backend.ARGUMENTS`. Kernels add what they need to them."""

    def __init__(self, plan: Plan, tuning: Tuning) -> None:
        self.plan, self.graph, self.tuning, self.lanes = plan, plan.graph, tuning, tuning.lanes
        tile = F32.times(self.lanes).nbytes
        self.work, self.fixed, self.varying = Arena(tile), Arena(tile), Arena(tile)
        self.clean, self.masks = Arena(tile, is_a_run=True), Arena(I64.nbytes)
        self.places: dict[int, Place] = {}
        self.sum_rows: dict[int, np.ndarray] = {}  # Where an integer sum keeps its integers.
        self.unscaled = _unscaled(self.graph)
        self._columns: dict[bytes, int] = {}
        # Offset 0 serves the steps at which a value is not needed: zeros, and nothing changed.
        widest = max(node.size for node in self.graph.nodes)
        self.clean.reserve(self.row_bytes(widest, F64))
        self.new_mask(self.tiles(widest))
        # These come first, so that their offsets are the same for every horizon.
        self._steady = {
            number: self._steady_row(node)
            for reader in self.graph.nodes
            for number in reader.operands
            if isinstance(reader, Elementwise)
            and isinstance(node := self.graph.nodes[number], Constant)
            and len(node.rows) == 1
        }
        self.stretches = stretches_of(plan, tuning)
        slots = slots_of(plan, self.stretches)
        for group in plan.groups:
            tiles = self.tiles(self.graph.nodes[group.nodes[0]].size)
            for number in group.results:
                masks = [self.new_mask(tiles) for _ in range(slots[number])]
                self._store(number, group.steps, masks)
            # A state is read only just before it is written, and a kernel's states share a mask.
            shared = [self.new_mask(tiles)] if group.states else []
            for number in group.states:
                self._store(number, group.steps, shared)

    def tiles(self, size: int) -> int:
        return pieces(size, self.lanes)

    def row_bytes(self, size: int, element: Kind = F32) -> int:
        return self.tiles(size) * element.times(self.lanes).nbytes

    def new_mask(self, bits: int) -> int:
        return self.masks.reserve(pieces(bits, WORD_BITS) * I64.nbytes)

    def clean_rows(self, steps: np.ndarray, row_bytes: int) -> np.ndarray:
        first = self.clean.reserve(int(steps.sum()) * row_bytes)
        return np.where(steps, first + (np.cumsum(steps) - 1) * row_bytes, 0)

    def constant_rows(self, constant: Constant, width: int) -> np.ndarray:
        """Its offset at each step, with rows of `width` elements."""
        rows = np.broadcast_to(constant.rows, (len(constant.rows), width))
        rows = padded(rows, self.lanes) if width > 1 else np.array(rows)
        return self.clean.add(rows) + constant.row_at * rows[0].nbytes

    def constant(self, number: int) -> tuple[int | Always, int]:
        """Where an elementwise node's argument lies, and its tiles: 0 for a single number."""
        node = self.graph.nodes[number]
        assert isinstance(node, Constant)
        if number in self._steady:
            return self._steady[number]
        width = node.rows.shape[1]
        return self.column(self.constant_rows(node, width)), self.tiles(width) * (width > 1)

    def scales(self, number: int) -> Scales:
        node = self.graph.nodes[number]
        assert isinstance(node, IntegerSum)
        row = periodic(np.resize(node.scale, (1, node.size)), self.lanes)
        return Scales(self.fixed.add(row), row.size // self.lanes)

    def _steady_row(self, node: Constant) -> tuple[Always, int]:
        row = periodic(node.rows, self.lanes) if node.rows.size > 1 else node.rows
        return Always(self.clean.add(row)), row.size // self.lanes

    def column(self, values: np.ndarray) -> int:
        return self._columns.setdefault(values.astype(np.int32).tobytes(), len(self._columns))

    def schedule(self) -> np.ndarray:
        return np.stack([np.frombuffer(column, np.int32) for column in self._columns], axis=1)

    def view(self, number: int, steps: np.ndarray) -> View:
        """A node for a reader that runs at these steps."""
        node = self.graph.nodes[number]
        if place := self.places.get(number):
            offsets = np.where(place.steps | ~steps, place.mask, 0), place.work, place.clean
        else:
            assert isinstance(node, Gather)
            offsets = self._offsets_through(node)
        return self._view(node.size, *offsets)

    def output(self, number: int) -> View:
        place, last_read = self.places[number], np.zeros(self.graph.steps, int)
        for node in self.graph.nodes if self.graph.longest_lags[number] else ():
            for part in node.parts if isinstance(node, Gather) else ():
                if part.source == number:
                    read_at = np.flatnonzero(part.steps)
                    np.maximum.at(last_read, read_at - part.lag, read_at)
        view = self._view(self.graph.nodes[number].size, place.mask, place.work, place.clean)
        return replace(view, read_until=self.column(last_read) if last_read.any() else None)

    def _view(self, size: int, mask: np.ndarray, work: np.ndarray, clean: np.ndarray) -> View:
        own = (self.column(x) if np.ptp(x) else Always(int(x[0])) for x in (mask, work))
        return View(size, self.tiles(size), next(own), next(own), self.column(clean))

    def _store(self, number: int, steps: np.ndarray, masks: list[int]) -> None:
        """Each mask gets a working row, and the steps take turns in them."""
        row = self.row_bytes(self.graph.nodes[number].size)
        slot = (np.cumsum(steps) - 1) % len(masks)
        work = self.work.reserve(len(masks) * row) + slot * row
        self.places[number] = Place(steps, np.array(masks)[slot], work, self.clean_rows(steps, row))

    def _offsets_through(self, gather: Gather) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A gather whose parts are whole needs no copy: its reader looks at the source itself."""
        otherwise = self.graph.nodes[gather.otherwise]
        assert isinstance(otherwise, Constant)
        clean = self.constant_rows(otherwise, gather.size)
        mask, work = np.zeros_like(clean), np.zeros_like(clean)
        for part in gather.parts:
            place, steps = self.places[part.source], np.flatnonzero(part.steps)
            for column, offsets in ((mask, place.mask), (work, place.work), (clean, place.clean)):
                column[steps] = offsets[steps - part.lag]
        return mask, work, clean


def _unscaled(graph: Graph) -> set[int]:
    """The sums that are stored only as their integers. Their readers scale them."""
    nodes = graph.nodes
    narrow = {n for n, node in enumerate(nodes) if isinstance(node, IntegerSum) and not node.wide}
    return narrow - {
        n for node in nodes if not isinstance(node, Elementwise) for n in sources(node)
    }


def aligned_zeros(size: int) -> np.ndarray:
    """Bytes that start on a cache line."""
    raw = np.zeros(size + _CACHE_LINE, np.uint8)
    first = -raw.ctypes.data % _CACHE_LINE
    return raw[first : first + size]


def padded(array: np.ndarray, multiple: int) -> np.ndarray:
    """With zeros behind the last axis."""
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, -array.shape[-1] % multiple)])


def periodic(row: np.ndarray, lanes: int) -> np.ndarray:
    """The fewest whole tiles whose repetition gives a row [1, size], as of a layer's gains."""
    bits, size = row[0].view(np.int32), row.size
    for period in range(lanes, min(size // 2, _LONGEST_PERIOD) + 1, lanes):
        if bits[period] == bits[0] and np.array_equal(bits[period:], bits[:-period]):
            return row[:, :period]
    return padded(row, lanes)


def lists(keys: np.ndarray, key_count: int, *fields: np.ndarray) -> np.ndarray:
    """A list of rows for each key, in one int32 array.

    Elements `key` and `key + 1` give the positions of the key's rows. Row `position` begins at the
    element `position` times the number of fields.
    """
    header = -(-(key_count + 1) // len(fields))
    starts = header + np.cumsum(np.bincount(keys + 1, minlength=header * len(fields)))
    rows = np.stack(fields, axis=1)[np.argsort(keys, kind="stable")]
    return np.concatenate([starts, rows.ravel()], dtype=np.int32, casting="unsafe")


def distinct_lists(keys: np.ndarray, members: np.ndarray, key_count: int) -> np.ndarray:
    """`lists` of distinct members."""
    pairs = np.unique(keys.astype(np.int64) << 32 | members)
    return lists(pairs >> 32, key_count, pairs & 0xFFFFFFFF)
