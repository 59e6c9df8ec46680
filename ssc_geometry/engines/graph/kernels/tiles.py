"""How kernels see a node's value: as the clean run's, except in the tiles that are marked changed.

A *tile* is 16 elements. Every stored value has a clean row for each step, a working row, and a
mask with a bit for each tile. Where the bit is set, the working row holds the neighbor's value.
A kernel visits only the tiles that its inputs' masks mark.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

from ssc_geometry.engines.graph.kernels.ir import F32, I32, I64, Code, Value, Variable, vector

TILE = 16
TILE_BYTES = 4 * TILE
FLOATS = vector(F32, TILE)


def tile_count(size: int) -> int:
    return -(-size // TILE)


def word_count(size: int) -> int:
    return -(-tile_count(size) // 64)


@dataclass(frozen=True)
class View:
    """The columns of the schedule that say, step by step, where a value lies."""

    size: int
    mask: int
    work: int
    clean: int


@dataclass(frozen=True)
class Output:
    view: View
    read_until: int | None  # The column with the last step that reads it, if a later one does.


@dataclass(frozen=True)
class Step:
    """What a kernel has at hand while one step of one neighbor is computed."""

    code: Code
    time: Value
    row: Value  # This step's row of the schedule.
    next_edit: Variable
    last_edit: Value
    traces: Value
    overflow: Variable

    def __getitem__(self, buffer: str) -> Value:
        return self.code.arguments[buffer]

    def place(self, buffer: str, column: int) -> Value:
        return self[buffer].at(self.row.number(column))

    def open(self, view: View) -> "Tiles":
        mask, work = self.place("masks", view.mask), self.place("work", view.work)
        return Tiles(
            Mask(mask, word_count(view.size)), work, self.place("clean", view.clean), view.size
        )


class Kernel(Protocol):
    """A frozen description, from which the code follows. It names no number of steps, so inputs
    of all horizons share one compilation."""

    @property
    def part(self) -> str:
        """What a profile calls it."""

    @property
    def inputs(self) -> tuple[View, ...]:
        """It is skipped at a step where none of these has changed. Without any, it always runs."""

    @property
    def outputs(self) -> tuple[Output, ...]: ...

    def emit(self, step: Step) -> None:
        """Write the code that sets each output's mask, and its working row in those tiles."""


@dataclass(frozen=True)
class Mask:
    pointer: Value
    words: int | Value

    def word(self, number: Value | int) -> Value:
        return self.pointer.at(number * 8)

    def has(self, tile: Value) -> Value:
        return (self.word(tile >> 6).load(I64) >> (tile & 63) & 1).differs(0)

    def mark(self, tile: Value, flag: Value | None = None) -> None:
        word = self.word(tile >> 6)
        bit = tile.code.value(1) if flag is None else flag.to(I64)
        word.store(word.load(I64) | bit << (tile & 63))

    def clear(self) -> None:
        self.pointer.code.clear(self.pointer, self.words * 8)

    def any(self) -> Value:
        assert isinstance(self.words, int)
        if self.words == 1:
            return self.pointer.load(I64).differs(0)
        code = self.pointer.code
        union = code.variable(0)
        with code.count(0, self.words) as number:
            union.value |= self.word(number).load(I64)
        return union.value.differs(0)

    @contextmanager
    def each(self) -> Iterator[Value]:
        code = self.pointer.code
        with code.count(0, self.words) as number, code.set_bits(self.word(number).load(I64)) as bit:
            yield number * 64 + bit


@dataclass(frozen=True)
class Tiles:
    """A value at one step."""

    mask: Mask
    work: Value
    clean: Value
    size: int

    def current(self, tile: Value) -> Value:
        self._prefetch(tile, steps=1)
        return self.mask.has(tile).where(self.work, self.clean).at(tile * TILE_BYTES).load(FLOATS)

    def working(self, tile: Value) -> Value:
        return self.work.at(tile * TILE_BYTES).load(FLOATS)

    def unchanged(self, tile: Value) -> Value:
        return self.clean.at(tile * TILE_BYTES).load(FLOATS)

    def write(self, tile: Value, value: Value) -> None:
        self.work.at(tile * TILE_BYTES).store(value)

    def differing(self, tile: Value, value: Value, again_in: int = 1) -> Value:
        """A bit for each element whose bits are not the clean ones.

        `again_in` is the number of steps after which the caller is likely to ask again.
        """
        self._prefetch(tile, again_in)
        flags = value.bits_as(I32).differs(self.unchanged(tile).bits_as(I32))
        return self.inside(tile, flags.packed())

    def inside(self, tile: Value, bits: Value) -> Value:
        """Without the bits of the padding that fills the last tile."""
        if not self.size % TILE:
            return bits
        is_last = tile.equals(self.size // TILE)
        return bits & is_last.where(2 ** (self.size % TILE) - 1, 2**TILE - 1, I64)

    def put(self, tile: Value, value: Value) -> None:
        """Write a tile that is not marked yet, and mark it if it has changed."""
        self.write(tile, value)
        self.mask.mark(tile, self.differing(tile, value).differs(0))

    def fill(self, tile: Value) -> None:
        """Make the working row hold this tile, whether it has changed or not."""
        self.write(tile, self.current(tile))

    def edit(self, element: Value) -> Value:
        """Where to write one element. Its tile is marked."""
        with element.code.when(self.mask.has(element >> 4) ^ 1):
            self.write(element >> 4, self.unchanged(element >> 4))
            self.mask.mark(element >> 4)
        return self.work.at(element * 4)

    def _prefetch(self, tile: Value, steps: int) -> None:
        """A change tends to stay in its tile, and a long clean run does not fit the cache."""
        self.clean.at((tile + steps * tile_count(self.size)) * TILE_BYTES).prefetch()


@contextmanager
def listed(lists: Value, key: Value) -> Iterator[Value]:
    """Each position in the list of one key; see `layout.lists`."""
    with key.code.count(lists.number(key), lists.number(key + 1)) as position:
        yield position
