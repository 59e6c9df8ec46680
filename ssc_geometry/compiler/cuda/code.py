"""Render kernels as CUDA C. A worker is a warp, and each of its 32 threads is a lane.

Every value is one variable in each lane, so a scalar and a vector are written alike. They differ
only where they meet memory. Lanes read what others wrote, so a barrier stands on both sides of
each store. `frame.py` makes a whole function of these lines.
"""

import itertools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager as Block
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np

from ssc_geometry.compiler.backend import ARGUMENTS
from ssc_geometry.compiler.code import F32, FLAG, I32, I64, POINTER, Code, Kind, Value, Variable

WARP = 32
BARRIER = "__syncwarp();"

_ONLY_READ = ("fixed", "varying", "schedule", "clean", "edit_starts", "edits")
_INTEGERS = {1: "bool", 8: "signed char", 16: "short", 32: "int", 64: "long long"}
# C leaves it open what these do to a signed integer that is too large, or negative.
_UNSIGNED = {"add": "+", "sub": "-", "mul": "*", "quotient": "/", "remainder": "%"}
_UNSIGNED |= {"shift_left": "<<", "shift_right": ">>"}
_SYMBOLS = _UNSIGNED | {"div": "/", "and": "&", "or": "|", "xor": "^"}
_SYMBOLS |= {"gt": ">", "ge": ">=", "lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_FUNCTIONS = {"abs": "fabs", "sqrt": "sqrt", "floor": "floor", "trunc": "trunc", "round": "rint"}
_BITS_AS = {"float": "__int_as_float", "double": "__longlong_as_double"}
_BITS_AS |= {"int": "__float_as_int", "long long": "__double_as_longlong"}


class CudaCode(Code):
    def __init__(self) -> None:
        self.arguments = {name: Value(self, kind, name) for name, kind in ARGUMENTS.items()}
        self._names = (f"v{number}" for number in itertools.count())
        self._slots: list[str] = []
        self._lines: list[str] = []
        self._only_read = set(_ONLY_READ)  # Pointers to memory that no launch changes.
        self._team = WARP  # So many lanes share their scalars. Fewer do in a divided loop.
        self._team_of_slot: dict[str, int] = {}
        self._appends: list[Callable[[], None]] | None = None  # They wait for their round's end.

    def body(self, result: Value) -> str:
        """Statements that set `result`, given the arguments, `neighbor` and `lane`."""
        return "\n".join([*self._slots, *self._lines, f"result = {result.raw};"])

    def constant(self, number: float, kind: Kind) -> Value:
        if kind.family == "real":  # By its bits, which serves NaN and infinity too.
            bits = np.array(number, f"float{kind.bits}").view(f"int{kind.bits}").item()
            whole = self.constant(bits, Kind("integer", kind.bits))
            return Value(self, kind, f"{_BITS_AS[c_type(kind)]}({whole.raw})")
        whole_number = int(number) % 2**64
        return Value(self, kind, f"({c_type(kind)}){whole_number}{'ull' * (whole_number >= 2**31)}")

    def apply(self, operation: str, kind: Kind, *operands: Value) -> Value:
        match operation, operands:
            case "where", [flag, a, b]:
                return self._new(kind, f"{flag.raw} ? {a.raw} : {b.raw}")
            case "offset", [pointer, offset]:
                moved = self._new(kind, f"{pointer.raw} + {offset.raw}")
                if pointer.raw in self._only_read:
                    self._only_read.add(moved.raw)
                return moved
            case "load", [pointer]:
                how = "__ldg" if pointer.raw in self._only_read else "*"
                return self._new(kind, _in_lanes(kind, f"{how}({self._address(pointer, kind)})"))
            case "read" | "widen" | "convert", [a]:
                return self._new(kind, f"({c_type(kind)}){a.raw}")
            case "is_set", [pointer]:
                return self._new(kind, f"{pointer.raw} != nullptr")
            case "reinterpret", [a]:
                how = _BITS_AS[c_type(kind)] if a.kind.family != kind.family else ""
                return self._new(kind, f"{how}({a.raw})")
            case "ballot", [flags]:
                self._demand_warp("A ballot")
                inside = f"lane < {flags.kind.lanes} && " * (flags.kind.lanes < WARP)
                return self._new(kind, f"__ballot_sync(ALL, {inside}{flags.raw})")
            case "as_flags", [word]:
                return self._new(kind, f"{word.raw} >> lane % {kind.lanes} & 1")
            case "lowest_bit", [word]:
                return self._new(kind, f"__ffsll({word.raw}) - 1")
            case _, [a]:
                return self._new(kind, f"{_FUNCTIONS[operation]}{'f' * (kind.bits == 32)}({a.raw})")
        a, b = operands
        is_unsigned = operation in _UNSIGNED and kind.family == "integer"
        cast = f"({_unsigned(kind)})" * is_unsigned
        return self._new(kind, f"{cast}{a.raw} {_SYMBOLS[operation]} {cast}{b.raw}")

    def declare(self, kind: Kind) -> Value:
        slot = Value(self, kind, next(self._names))
        self._slots.append(f"{c_type(kind)} {slot.raw} = 0;")
        self._team_of_slot[slot.raw] = self._team
        return slot

    def assign(self, slot: Value, value: Value) -> None:
        if self._team_of_slot[slot.raw] != self._team:
            raise ValueError("A divided loop sets an outer variable. Use `merge` or `append`.")
        self._lines.append(f"{slot.raw} = {value.raw};")

    def store(self, pointer: Value, value: Value) -> None:
        inside = f"if (lane < {value.kind.lanes}) " if 1 < value.kind.lanes < WARP else ""
        with self._between_barriers():
            self._lines.append(f"{inside}*({self._address(pointer, value.kind)}) = {value.raw};")

    def clear(self, pointer: Value, nbytes: Value) -> None:
        with self.share_out(0, nbytes // I64.nbytes) as word:
            pointer.store(self.value(0), word)

    def gather(self, row: Value, indices: Value, lanes: int) -> Value:
        own, floats = indices.load(I32.times(lanes)), F32.times(lanes)
        return self._new(floats, _in_lanes(floats, f"((float*){row.raw})[{own.raw}]"))

    def either(self, condition: Value, rarely: bool = False) -> tuple[Block, Block]:
        return self._block(f"if ({condition.raw})"), self._block("else")

    @contextmanager
    def repeat_while(self, condition: Callable[[], Value]) -> Iterator[None]:
        appends, self._appends = self._appends, None  # A round can hold back one item only.
        with self._block("while (true)"):
            holds = condition()
            self._lines.append(f"if (!{holds.raw}) break;")
            yield
        self._appends = appends

    @contextmanager
    def each_neighbor(self) -> Iterator[Value]:
        yield Value(self, I64, "neighbor")  # The frame takes one after another from the queue.

    def share_out(self, start: Any, stop: Any, lanes_each: int = 1) -> Block[Value]:
        team = 1 << (lanes_each - 1).bit_length()
        if team >= self._team:
            return self.count(start, stop)
        return self._divided(self.value(start), self.value(stop), team)

    def merge(self, operation: Literal["add", "or"], pointer: Value, value: Value) -> None:
        if self._team == WARP:
            return super().merge(operation, pointer, value)
        once = f"if (lane % {self._team} == 0) " * (self._team > 1)
        address = self._address(pointer, value.kind)
        self._lines.append(f"{once}merge_{operation}({address}, {value.raw});")

    def append(self, length: Variable, keep: Value, *items: tuple[Value, Value]) -> None:
        """The lanes meet after each round, and count how many before them keep an item."""
        if self._team == WARP:
            return super().append(length, keep, *items)
        if self._appends is None or self._team > 1:
            raise ValueError("A round can append only with one lane, and in no inner loop.")
        is_kept = self.variable(keep, FLAG)
        held = [(self.variable(array, POINTER), Variable(item)) for array, item in items]

        def place() -> None:
            votes = self._new(I32, f"__ballot_sync(ALL, {is_kept.value.raw})")
            before = self._new(I64, f"__popc({votes.raw} & ((1u << lane) - 1))")
            with self._block(f"if ({is_kept.value.raw})"), self._in_teams_of(1):
                for array, item in held:
                    array.value.store(item.value, length.value + before)
                is_kept.value = 0
            length.value += self._new(I64, f"__popc({votes.raw})")

        self._appends.append(place)

    def any_bit(self, pointer: Value, words: Any) -> Value:
        if self._team != WARP:
            return super().any_bit(pointer, words)
        union = self.declare(I64).raw
        self._lines.append(f"{union} = 0;")
        with self._block(f"for (int i = lane; i < {self.value(words).raw}; i += {WARP})"):
            self._lines.append(f"{union} |= ((long long*){pointer.raw})[i];")
        return self._new(FLAG, f"__ballot_sync(ALL, {union} != 0) != 0")

    @contextmanager
    def _divided(self, start: Value, stop: Value, team: int) -> Iterator[Value]:
        """The lanes at hand form teams, which run so many rounds side by side."""
        offered, outer, first = self._team, self._appends, next(self._names)
        own: list[Callable[[], None]] = []
        self._appends = own if offered == WARP else None
        limits = f"int {first} = {start.raw}; {first} < (int){stop.raw}"
        with self._between_barriers(), self._block(f"for ({limits}; {first} += {offered // team})"):
            position = self._new(I64, f"{first} + lane % {offered} / {team}")
            is_inside = f"(int){position.raw} < (int){stop.raw}"
            with self._block(f"if ({is_inside})"), self._in_teams_of(team):
                yield position
            for place in own:
                place()
        self._appends = outer

    @contextmanager
    def _in_teams_of(self, lanes: int) -> Iterator[None]:
        before, self._team = self._team, lanes
        yield
        self._team = before

    @contextmanager
    def _between_barriers(self) -> Iterator[None]:
        """In a divided loop the lanes keep to their own memory, and need none."""
        barriers = [BARRIER] if self._team == WARP else []
        self._lines += barriers
        yield
        self._lines += barriers

    @contextmanager
    def _block(self, head: str) -> Iterator[None]:
        self._lines.append(f"{head} {{")
        yield
        self._lines.append("}")

    def _new(self, kind: Kind, expression: str) -> Value:
        if kind.lanes > WARP:
            raise ValueError(f"A vector of {kind.lanes} elements is wider than a warp.")
        name = next(self._names)
        self._lines.append(f"{c_type(kind)} {name} = {expression};")
        return Value(self, kind, name)

    def _address(self, pointer: Value, kind: Kind) -> str:
        if kind.lanes == 1:
            return f"({c_type(kind)}*){pointer.raw}"
        self._demand_warp("A vector")
        return f"({c_type(kind)}*){pointer.raw} + lane"

    def _demand_warp(self, what: str) -> None:
        if self._team != WARP:
            raise ValueError(f"{what} needs the whole warp, and a loop has divided it.")


def c_type(kind: Kind) -> str:
    if kind.family == "integer":
        return _INTEGERS[kind.bits]
    return "char*" if kind.family == "pointer" else "float" if kind.bits == 32 else "double"


def _unsigned(kind: Kind) -> str:
    return "unsigned " + c_type(kind).removeprefix("signed ")


def _in_lanes(kind: Kind, expression: str) -> str:
    """The lanes beyond a short vector get zero, and touch no memory."""
    return f"lane < {kind.lanes} ? {expression} : 0" if 1 < kind.lanes < WARP else expression
