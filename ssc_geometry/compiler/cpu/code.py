"""Render kernels as LLVM's text. A worker is one thread.

A vector may have any length: LLVM maps it onto whatever registers the processor has. No operation
carries a fast-math flag, so LLVM may neither reorder nor fuse floating-point arithmetic.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager as Block
from contextlib import contextmanager

import numpy as np

from ssc_geometry.compiler.backend import ARGUMENTS
from ssc_geometry.compiler.code import F32, FLAG, I32, POINTER, Code, Kind, Value

FUNCTION = "evaluate"

_OF_INTEGERS = {name: name for name in ("add", "sub", "mul", "and", "or", "xor")}
_OF_INTEGERS |= {"shift_left": "shl", "shift_right": "lshr", "quotient": "udiv"}
_OF_INTEGERS |= {"remainder": "urem", "eq": "icmp eq", "ne": "icmp ne"}
_OF_INTEGERS |= {name: f"icmp s{name}" for name in ("gt", "ge", "lt", "le")}
_OF_REALS = {name: f"f{name}" for name in ("add", "sub", "mul", "div")} | {"ne": "fcmp une"}
_OF_REALS |= {name: f"fcmp o{name}" for name in ("gt", "ge", "lt", "le", "eq")}
_FUNCTIONS = {"abs": "fabs", "sqrt": "sqrt", "floor": "floor", "trunc": "trunc", "round": "rint"}


class LlvmCode(Code):
    def __init__(self) -> None:
        self.arguments = {name: Value(self, kind, f"%{name}") for name, kind in ARGUMENTS.items()}
        self._names = (f"v{number}" for number in itertools.count())
        self._slots: list[str] = []
        self._lines: list[str] = []
        self._declarations: set[str] = set()

    def source(self, result: Value) -> str:
        arguments = ", ".join(map(_typed, self.arguments.values())).replace("*", "* noalias")
        body = "\n".join([*self._slots, *self._lines, f"ret {_typed(result)}"])
        rarely = '!0 = !{!"branch_weights", i32 1, i32 99}'
        function = f"define {_type(result.kind)} @{FUNCTION}({arguments}) {{\n{body}\n}}"
        return "\n".join([function, *sorted(self._declarations), rarely])

    def constant(self, number: float, kind: Kind) -> Value:
        if kind.family == "real":  # LLVM spells a float32 by the bits of the equal float64.
            rounded = np.array(number, f"float{kind.bits}").astype(np.float64)
            text = f"0x{rounded.view(np.uint64).item():016X}"
        else:
            text = str(int(number))
        if kind.lanes > 1:
            text = "<" + ", ".join([f"{_type(kind.times(1))} {text}"] * kind.lanes) + ">"
        return Value(self, kind, text)

    def apply(self, operation: str, kind: Kind, *operands: Value) -> Value:
        match operation, operands:
            case "where", _:
                return self._new(kind, "select " + ", ".join(map(_typed, operands)))
            case "offset", [pointer, offset]:
                return self._new(kind, f"getelementptr i8, {_typed(pointer)}, {_typed(offset)}")
            case "load", [pointer]:
                return self._new(kind, f"load {_type(kind)}, {self._address(pointer, kind)}")
            case "read", [slot]:
                return self._new(kind, f"load {_type(kind)}, {_type(kind)}* {slot.raw}")
            case "is_set", [pointer]:
                return self._new(kind, f"icmp ne {_typed(pointer)}, null")
            case "convert" | "reinterpret", [a]:
                how = _conversion(a.kind, kind) if operation == "convert" else "bitcast"
                return self._new(kind, f"{how} {_typed(a)} to {_type(kind)}")
            case "ballot", [flags]:
                bits = self.apply("reinterpret", Kind("integer", flags.kind.lanes), flags)
                return self._new(kind, f"zext {_typed(bits)} to i64")
            case "as_flags", [word]:
                return self.apply("reinterpret", kind, word.to(Kind("integer", kind.lanes)))
            case "widen", [a]:
                short = self._join([a, a]) if a.kind.lanes == 1 else a
                return self._pick(short, short, [i % a.kind.lanes for i in range(kind.lanes)])
            case "lowest_bit", [word]:
                return self._new(kind, self._call("cttz.i64", kind, word, self.constant(1, FLAG)))
            case "clock", []:
                return self._new(kind, self._call("readcyclecounter", kind))
            case _, [a]:
                lanes = f"v{kind.lanes}" if kind.lanes > 1 else ""
                name = f"{_FUNCTIONS[operation]}.{lanes}f{kind.bits}"
                return self._new(kind, self._call(name, kind, a))
        a, b = operands
        instruction = (_OF_REALS if a.kind.family == "real" else _OF_INTEGERS)[operation]
        return self._new(kind, f"{instruction} {_typed(a)}, {b.raw}")

    def declare(self, kind: Kind) -> Value:
        slot = Value(self, kind, f"%{next(self._names)}")
        self._slots.append(f"{slot.raw} = alloca {_type(kind)}")  # LLVM makes registers of these.
        return slot

    def assign(self, slot: Value, value: Value) -> None:
        self._lines.append(f"store {_typed(value)}, {_type(slot.kind)}* {slot.raw}")

    def store(self, pointer: Value, value: Value) -> None:
        self._lines.append(f"store {_typed(value)}, {self._address(pointer, value.kind)}")

    def clear(self, pointer: Value, nbytes: Value) -> None:
        zero, is_volatile = self.constant(0, Kind("integer", 8)), self.constant(0, FLAG)
        self._lines.append(self._call("memset.p0i8.i64", None, pointer, zero, nbytes, is_volatile))

    def prefetch(self, pointer: Value) -> None:
        hints = (self.constant(n, I32) for n in (0, 3, 1))  # To read, in every cache, as data.
        self._lines.append(self._call("prefetch.p0", None, pointer, *hints))

    def gather(self, row: Value, indices: Value, lanes: int) -> Value:
        elements = [row.load(F32, indices.number(lane)) for lane in range(lanes)]
        return self._join(elements) if lanes > 1 else elements[0]

    def unzip(self, vectors: Sequence[Value]) -> list[Value]:
        count, pieces = len(vectors), list(vectors)
        if count.bit_count() == 1:  # LLVM makes far less of a few rounds on pairs.
            halves = [range(first, 2 * vectors[0].kind.lanes, 2) for first in (0, 1)]
            for _ in range(count.bit_length() - 1):
                pairs = list(zip(pieces[::2], pieces[1::2], strict=True))
                pieces = [self._pick(a, b, half) for half in halves for a, b in pairs]
            return pieces
        while len(pieces) > 1:
            pairs = list(itertools.zip_longest(pieces[::2], pieces[1::2], fillvalue=pieces[-1]))
            pieces = [self._pick(a, b, range(2 * a.kind.lanes)) for a, b in pairs]
        whole, end = pieces[0], count * vectors[0].kind.lanes
        return [self._pick(whole, whole, range(first, end, count)) for first in range(count)]

    def either(self, condition: Value, rarely: bool = False) -> tuple[Block, Block]:
        then, otherwise, after = itertools.islice(self._names, 3)
        weights = ", !prof !0" if rarely else ""
        self._lines.append(f"br {_typed(condition)}, label %{then}, label %{otherwise}{weights}")
        self._lines.append(f"{then}:")
        return self._block(after, otherwise), self._block(after, after)

    def repeat_while(self, condition: Callable[[], Value]) -> Block:
        test, body, after = itertools.islice(self._names, 3)
        self._lines += [f"br label %{test}", f"{test}:"]
        holds = condition()
        self._lines += [f"br {_typed(holds)}, label %{body}, label %{after}", f"{body}:"]
        return self._block(test, after)

    def each_neighbor(self) -> Block[Value]:
        return self.count(0, self.arguments["neighbors"])

    @contextmanager
    def _block(self, jump_to: str, next_label: str) -> Iterator[None]:
        yield
        self._lines += [f"br label %{jump_to}", f"{next_label}:"]

    def _new(self, kind: Kind, instruction: str) -> Value:
        name = f"%{next(self._names)}"
        self._lines.append(f"{name} = {instruction}")
        return Value(self, kind, name)

    def _address(self, pointer: Value, kind: Kind) -> str:
        """Older versions of LLVM want a pointer to say what it points to."""
        cast = self._new(POINTER, f"bitcast {_typed(pointer)} to {_type(kind)}*")
        return f"{_type(kind)}* {cast.raw}, align 4"

    def _call(self, name: str, result: Kind | None, *arguments: Value) -> str:
        head = f"{_type(result) if result else 'void'} @llvm.{name}"
        self._declarations.add(f"declare {head}({', '.join(_type(a.kind) for a in arguments)})")
        return f"call {head}({', '.join(map(_typed, arguments))})"

    def _join(self, scalars: Sequence[Value]) -> Value:
        joined = Value(self, scalars[0].kind.times(len(scalars)), "undef")
        for lane, scalar in enumerate(scalars):
            operands = f"{_typed(joined)}, {_typed(scalar)}, i32 {lane}"
            joined = self._new(joined.kind, f"insertelement {operands}")
        return joined

    def _pick(self, a: Value, b: Value, lanes: Iterable[int]) -> Value:
        """These lanes of `a`, which those of `b` continue."""
        order = [f"i32 {lane}" for lane in lanes]
        operands = f"{_typed(a)}, {_typed(b)}, <{len(order)} x i32> <{', '.join(order)}>"
        return self._new(a.kind.times(len(order)), f"shufflevector {operands}")


def _type(kind: Kind) -> str:
    real = "float" if kind.bits == 32 else "double"
    element = {"integer": f"i{kind.bits}", "real": real, "pointer": "i8*"}[kind.family]
    return f"<{kind.lanes} x {element}>" if kind.lanes > 1 else element


def _typed(value: Value) -> str:
    return f"{_type(value.kind)} {value.raw}"


def _conversion(given: Kind, wanted: Kind) -> str:
    is_wider, is_flag = wanted.bits > given.bits, given.bits == 1
    match given.family, wanted.family:
        case "real", "real":
            return "fpext" if is_wider else "fptrunc"
        case "real", _:
            return "fptosi"
        case _, "real":
            return "uitofp" if is_flag else "sitofp"
    return "zext" if is_flag else "sext" if is_wider else "trunc"
