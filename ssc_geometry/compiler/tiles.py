"""How kernels see a node's value: as the clean run's, except in the tiles that are marked changed.

A *tile* has an element for each of the back end's lanes. Every stored value has a clean row for
each step, a working row, and a mask with a bit for each tile. Where the bit is set, the working row
holds the neighbor's value. A kernel visits only the tiles that its inputs' masks mark.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ssc_geometry.compiler.code import F32, I32, I64, Code, Value, Variable

WORD_BITS = I64.bits


def pieces(size: int, each: int) -> int:
    """How many pieces of `each` elements it takes to hold `size`."""
    return -(-size // each)


@dataclass(frozen=True)
class Always:
    """An offset that is the same at every step. It stands in the code, and not in the schedule."""

    offset: int


@dataclass(frozen=True)
class View:
    """A value's extent, and the columns of the schedule that say where it lies at each step."""

    size: int
    tiles: int
    mask: int | Always
    work: int | Always
    clean: int
    read_until: int | None = None  # Of an output that later steps read: the last of them.


@dataclass(frozen=True)
class Step:
    """What a kernel has at hand while one step of one neighbor is computed."""

    code: Code
    lanes: int
    time: Value
    row: Value  # This step's row of the schedule.
    next_edit: Variable
    end_of_edits: Value
    traces: Value  # This neighbor's.
    overflow: Variable

    def __getitem__(self, argument: str) -> Value:
        return self.code.arguments[argument]

    def place(self, buffer: str, column: int | Always) -> Value:
        offset = column.offset if isinstance(column, Always) else self.row.number(column)
        return self[buffer].at(offset)

    def mask(self, offset: int, bits: int) -> "Mask":
        """One that the kernel has reserved for itself."""
        return Mask(self["masks"].at(offset), pieces(bits, WORD_BITS))

    def open(self, view: View) -> "Tiles":
        mask = Mask(self.place("masks", view.mask), pieces(view.tiles, WORD_BITS))
        work, clean = self.place("work", view.work), self.place("clean", view.clean)
        return Tiles(mask, work, clean, view.size, self.lanes)


@dataclass(frozen=True)
class Scales:
    """Where an integer sum's lie among the fixed arrays, and after how many tiles they recur."""

    offset: int
    period: int

    def applied(self, step: Step, tile: Value, sums: Value) -> Value:
        scales = step["fixed"].at(self.offset)
        return sums.to(F32) * scales.load(F32.times(step.lanes), tile % self.period)


@dataclass(frozen=True)
class Mask:
    pointer: Value
    words: int | Value

    def has(self, tile: Value) -> Value:
        return (self.pointer.load(I64, tile // WORD_BITS) >> tile % WORD_BITS & 1).differs(0)

    def mark(self, tile: Value, flag: Value | None = None) -> None:
        bit = tile.code.value(1) if flag is None else flag.to(I64)
        word = self.pointer.at(tile // WORD_BITS * I64.nbytes)
        tile.code.merge("or", word, bit << tile % WORD_BITS)

    def clear(self) -> None:
        self.pointer.code.clear(self.pointer, self.pointer.code.value(self.words * I64.nbytes))

    def any(self) -> Value:
        if self.words == 1:
            return self.pointer.load(I64).differs(0)
        return self.pointer.code.any_bit(self.pointer, self.words)

    @contextmanager
    def each(self) -> Iterator[Value]:
        code = self.pointer.code
        with code.count(0, self.words) as word, code.set_bits(self.pointer.load(I64, word)) as bit:
            yield word * WORD_BITS + bit


class Tiles:
    """A value at one step."""

    def __init__(self, mask: Mask, work: Value, clean: Value, size: int, lanes: int) -> None:
        self.mask, self.work, self.clean, self.size, self.lanes = mask, work, clean, size, lanes
        self._floats = F32.times(lanes)

    def current(self, tile: Value) -> Value:
        self._prefetch(tile, steps=1)
        return self.mask.has(tile).where(self.work, self.clean).load(self._floats, tile)

    def working(self, tile: Value) -> Value:
        return self.work.load(self._floats, tile)

    def unchanged(self, tile: Value) -> Value:
        return self.clean.load(self._floats, tile)

    def differing(self, tile: Value, value: Value, again_in: int = 1) -> Value:
        """A bit for each element whose bits are not the clean ones.

        `again_in` is the number of steps after which the caller is likely to ask again.
        """
        self._prefetch(tile, again_in)
        flags = value.bits_as(I32).differs(self.unchanged(tile).bits_as(I32))
        return flags.ballot() & self.inside(tile)

    def inside(self, tile: Value) -> Value:
        """A bit for each element but the padding that fills the last tile."""
        whole_tiles, rest = divmod(self.size, self.lanes)
        every = tile.code.value(2**self.lanes - 1)
        return tile.equals(whole_tiles).where(2**rest - 1, every) if rest else every

    def put(self, tile: Value, value: Value) -> None:
        """Write a tile that is not marked yet, and mark it if it has changed."""
        self.work.store(value, tile)
        self.mask.mark(tile, self.differing(tile, value).differs(0))

    def fill(self, tile: Value) -> None:
        """Make the working row hold this tile, whether it has changed or not."""
        self.work.store(self.current(tile), tile)

    def claim(self, tile: Value) -> None:
        """Fill and mark a tile, so that single elements of it can be written."""
        with tile.code.when(self.mask.has(tile).equals(0)):
            self.work.store(self.unchanged(tile), tile)
            self.mask.mark(tile)

    def _prefetch(self, tile: Value, steps: int) -> None:
        """A change tends to stay in its tile, and a long clean run does not fit the cache."""
        later = tile + steps * pieces(self.size, self.lanes)
        tile.code.prefetch(self.clean.at(later * self._floats.nbytes))


@contextmanager
def listed(lists: Value, key: Value) -> Iterator[Value]:
    """Each member of one key's list; see `layout.lists`."""
    with key.code.count(lists.number(key), lists.number(key + 1)) as position:
        yield lists.number(position)
