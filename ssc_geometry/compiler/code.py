"""The interface against which kernels are written: Python's operators and `with` blocks.

One *worker* runs one neighbor: a thread of a CPU, or a warp of a GPU. A *vector* has an element in
each of its lanes, and a *scalar* is the same in all, so the lanes never branch apart. Every lane
sees memory change in the order of the code; a back end that needs barriers for that places them.
Floating-point operations are rounded one by one, and never reordered or fused. Integers wrap.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager as Block
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple


class Kind(NamedTuple):
    family: Literal["integer", "real", "pointer"]
    bits: int
    lanes: int = 1

    def times(self, lanes: int) -> "Kind":
        """A vector of so many elements. With one, it is a scalar."""
        return Kind(self.family, self.bits, lanes)

    @property
    def nbytes(self) -> int:
        return self.lanes * self.bits // 8


FLAG, I32, I64 = Kind("integer", 1), Kind("integer", 32), Kind("integer", 64)
F32, F64, POINTER = Kind("real", 32), Kind("real", 64), Kind("pointer", 64)


def _binary(operation: str, compares: bool = False) -> Callable[["Value", Any], "Value"]:
    def method(self: "Value", other: Any) -> "Value":
        result = FLAG.times(self.kind.lanes) if compares else self.kind
        return self.code.apply(operation, result, self, self.code.value(other, self.kind))

    return method


class Value:
    """A scalar, a vector or a pointer. A plain number or a scalar on the right is widened."""

    def __init__(self, code: "Code", kind: Kind, raw: Any) -> None:
        self.code, self.kind, self.raw = code, kind, raw  # Only the back end reads `raw`.

    __add__, __sub__, __mul__ = map(_binary, ("add", "sub", "mul"))
    __and__, __or__, __xor__ = map(_binary, ("and", "or", "xor"))
    __lshift__, __rshift__ = map(_binary, ("shift_left", "shift_right"))  # These fill with zeros.
    __floordiv__, __mod__ = map(_binary, ("quotient", "remainder"))  # Of integers from 0 up.
    __gt__, __ge__, __lt__, __le__ = (_binary(name, True) for name in ("gt", "ge", "lt", "le"))
    equals, differs = _binary("eq", True), _binary("ne", True)

    def __abs__(self) -> "Value":
        return self.code.apply("abs", self.kind, self)

    def where(self, chosen: Any, otherwise: Any, kind: Kind | None = None) -> "Value":
        kind = kind or (chosen if isinstance(chosen, Value) else otherwise).kind
        choices = self.code.value(chosen, kind), self.code.value(otherwise, kind)
        return self.code.apply("where", kind, self, *choices)

    def to(self, element: Kind) -> "Value":
        """Convert each element: to the nearest float, or toward zero. A flag becomes 0 or 1."""
        kind = element.times(self.kind.lanes)
        return self if kind == self.kind else self.code.apply("convert", kind, self)

    def bits_as(self, element: Kind) -> "Value":
        return self.code.apply("reinterpret", element.times(self.kind.lanes), self)

    def ballot(self) -> "Value":
        """A vector of flags as one word, with the first lane's in its lowest bit."""
        return self.code.apply("ballot", I64, self)

    def as_flags(self, lanes: int) -> "Value":
        """The reverse of a ballot."""
        return self.code.apply("as_flags", FLAG.times(lanes), self)

    def at(self, offset: Any) -> "Value":
        """This pointer, so many bytes further on."""
        return self.code.apply("offset", POINTER, self, self.code.value(offset))

    def load(self, kind: Kind, position: Any = 0) -> "Value":
        """An item of the array of `kind` that this points to."""
        return self.code.apply("load", kind, self.at(position * kind.nbytes))

    def store(self, value: "Value", position: Any = 0) -> None:
        self.code.store(self.at(position * value.kind.nbytes), value)

    def number(self, position: Any) -> "Value":
        """An item of the int32 array that this points to, widened to reckon with."""
        return self.load(I32, position).to(I64)

    def is_set(self) -> "Value":
        """Whether this pointer is other than null."""
        return self.code.apply("is_set", FLAG, self)


class Variable:
    def __init__(self, initial: Value) -> None:
        self._code, self._slot = initial.code, initial.code.declare(initial.kind)
        self.value = initial

    @property
    def value(self) -> Value:
        return self._code.apply("read", self._slot.kind, self._slot)

    @value.setter
    def value(self, value: Any) -> None:
        self._code.assign(self._slot, self._code.value(value, self._slot.kind))


class Code(ABC):
    """One function, written from top to bottom. A back end renders the abstract methods."""

    arguments: dict[str, Value]  # Those of `backend.ARGUMENTS`.

    @abstractmethod
    def constant(self, number: float, kind: Kind) -> Value: ...

    @abstractmethod
    def apply(self, operation: str, kind: Kind, *operands: Value) -> Value:
        """An operation with a result of `kind`: one that this file names, `clock`, or one of
        `div`, `sqrt`, `floor`, `trunc` and `round`, as `graph.operations` defines them."""

    @abstractmethod
    def declare(self, kind: Kind) -> Value:
        """A variable's slot, of this kind. It is assigned before it is read."""

    @abstractmethod
    def assign(self, slot: Value, value: Value) -> None: ...

    @abstractmethod
    def store(self, pointer: Value, value: Value) -> None: ...

    @abstractmethod
    def clear(self, pointer: Value, nbytes: Value) -> None:
        """Write zeros over whole words of 8 bytes."""

    @abstractmethod
    def gather(self, row: Value, indices: Value, lanes: int) -> Value:
        """The float32 row[indices[i]] in lane i, for a pointer to int32 `indices`."""

    @abstractmethod
    def either(self, condition: Value, rarely: bool = False) -> tuple[Block, Block]:
        """Two blocks, to be entered in turn: for when the condition holds, and for when not."""

    @abstractmethod
    def repeat_while(self, condition: Callable[[], Value]) -> Block: ...

    @abstractmethod
    def each_neighbor(self) -> Block[Value]:
        """The neighbors that fall to this worker, in any order."""

    def unzip(self, vectors: Sequence[Value]) -> list[Value]:
        """Deal the elements of n vectors out to n others. Needed only if the tuning asks for it."""
        raise NotImplementedError

    # These are right for any worker as they stand. A warp is quicker with forms of its own.

    def share_out(self, start: Any, stop: Any, lanes_each: int = 1) -> Block[Value]:
        """Like `count`, but the lanes may divide the rounds, and so have scalars of their own.

        A round is offered `lanes_each` lanes, for an inner `share_out`. It writes only where no
        other round does, or else by `merge` or `append`, and its lanes do not read each other's
        writes. With fewer than a warp's lanes it has no vectors, and sets no outer variable.
        """
        return self.count(start, stop)

    def merge(self, operation: Literal["add", "or"], pointer: Value, value: Value) -> None:
        """Combine a value into memory: atomically, where lanes have divided a loop."""
        pointer.store(self.apply(operation, value.kind, pointer.load(value.kind), value))

    def append(self, length: Variable, keep: Value, *items: tuple[Value, Value]) -> None:
        """If `keep`, add each (array, item), in the rounds' order. Arrays have room either way."""
        for array, item in items:
            array.store(item, length.value)
        length.value += keep.to(I64)

    def any_bit(self, pointer: Value, words: Any) -> Value:
        union = self.variable(0)
        with self.count(0, words) as word:
            union.value |= pointer.load(I64, word)
        return union.value.differs(0)

    def prefetch(self, pointer: Value) -> None:  # noqa: B027
        """A hint that this will soon be read. Any address is safe."""

    # The rest is made of the above.

    def value(self, given: Any, kind: Kind = I64) -> Value:
        """A scalar is widened to every lane. A short vector gains lanes that may hold anything."""
        if not isinstance(given, Value):
            return self.constant(given, kind)
        return self.apply("widen", kind, given) if given.kind.lanes < kind.lanes else given

    def variable(self, initial: Any, kind: Kind = I64) -> Variable:
        return Variable(self.value(initial, kind))

    @contextmanager
    def when(self, condition: Value, rarely: bool = False) -> Iterator[None]:
        then, otherwise = self.either(condition, rarely)
        with then:
            yield
        with otherwise:
            pass

    @contextmanager
    def count(self, start: Any, stop: Any) -> Iterator[Value]:
        counter = self.variable(start)
        with self.repeat_while(lambda: counter.value < stop):
            current = counter.value
            yield current
            counter.value = current + 1

    @contextmanager
    def set_bits(self, word: Value) -> Iterator[Value]:
        """The position of each bit that is set, from the lowest."""
        left = self.variable(word)
        with self.repeat_while(lambda: left.value.differs(0)):
            current = left.value
            left.value = current & (current - 1)
            yield self.apply("lowest_bit", I64, current)
