"""Write LLVM code with Python's operators and `with` blocks.

A vector may have any length: LLVM maps it onto whatever registers the processor has. No operation
carries a fast-math flag, so LLVM may neither reorder nor fuse floating-point arithmetic.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

FLAG, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()
POINTER = I8.as_pointer()

Kind = Any  # An LLVM type.


def vector(element: Kind, lanes: int) -> Kind:
    return ir.VectorType(element, lanes)


def _element(kind: Kind) -> Kind:
    return kind.element if isinstance(kind, ir.VectorType) else kind


def _like(kind: Kind, element: Kind) -> Kind:
    return vector(element, kind.count) if isinstance(kind, ir.VectorType) else element


def _is_real(kind: Kind) -> bool:
    return _element(kind) in (F32, F64)


def _arithmetic(whole: str, real: str = "") -> Callable[["Value", Any], "Value"]:
    def method(self: "Value", other: Any) -> "Value":
        instruction = getattr(self.code.builder, real if _is_real(self.kind) else whole)
        return Value(self.code, instruction(self.raw, self.code.value(other, self.kind).raw))

    return method


def _comparison(symbol: str) -> Callable[["Value", Any], "Value"]:
    def method(self: "Value", other: Any) -> "Value":
        builder = self.code.builder
        real = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        compare = real if _is_real(self.kind) else builder.icmp_signed
        return Value(self.code, compare(symbol, self.raw, self.code.value(other, self.kind).raw))

    return method


class Value:
    """A number, a vector or a pointer. A plain number or a scalar on the right is spread out."""

    def __init__(self, code: "Code", raw: Any) -> None:
        self.code, self.raw, self.kind = code, raw, raw.type

    __add__, __sub__ = _arithmetic("add", "fadd"), _arithmetic("sub", "fsub")
    __mul__, __truediv__ = _arithmetic("mul", "fmul"), _arithmetic("sdiv", "fdiv")
    __and__, __or__, __xor__ = _arithmetic("and_"), _arithmetic("or_"), _arithmetic("xor")
    __lshift__, __rshift__ = _arithmetic("shl"), _arithmetic("lshr")
    __gt__, __ge__, __lt__, __le__ = map(_comparison, (">", ">=", "<", "<="))
    equals, differs = _comparison("=="), _comparison("!=")

    def at(self, offset: Any) -> "Value":
        """This pointer, so many bytes further on."""
        return Value(self.code, self.code.builder.gep(self.raw, [self.code.value(offset).raw]))

    def load(self, kind: Kind) -> "Value":
        address = self.code.builder.bitcast(self.raw, kind.as_pointer())
        return Value(self.code, self.code.builder.load(address, align=4))

    def store(self, value: "Value") -> None:
        address = self.code.builder.bitcast(self.raw, value.kind.as_pointer())
        self.code.builder.store(value.raw, address, align=4)

    def prefetch(self) -> None:
        """Have the cache fetch what this points to. Only a hint, so any address is safe."""
        for_reading, in_every_cache, as_data = I32(0), I32(3), I32(1)
        arguments = self.raw, for_reading, in_every_cache, as_data
        self.code.call("llvm.prefetch.p0", ir.VoidType(), arguments)

    def number(self, position: Any) -> "Value":
        """An element of the int32 array that this points to."""
        return self.at(position * 4).load(I32).to(I64)

    def is_set(self) -> "Value":
        """Whether this pointer is other than null."""
        return Value(self.code, self.code.builder.ptrtoint(self.raw, I64)).differs(0)

    def where(self, chosen: Any, otherwise: Any, kind: Kind = None) -> "Value":
        kind = kind or (chosen if isinstance(chosen, Value) else otherwise).kind
        first, second = (self.code.value(x, kind).raw for x in (chosen, otherwise))
        return Value(self.code, self.code.builder.select(self.raw, first, second))

    def to(self, element: Kind) -> "Value":
        """Convert each element: to the nearest float, or toward zero. A flag becomes 0 or 1."""
        given, builder = _element(self.kind), self.code.builder
        if given == element:
            return self
        if _is_real(given):
            widen = builder.fpext if element == F64 else builder.fptrunc
            convert = widen if _is_real(element) else builder.fptosi
        elif _is_real(element):
            convert = builder.sitofp
        elif given.width > element.width:
            convert = builder.trunc
        else:
            convert = builder.sext if given == I32 else builder.zext
        return Value(self.code, convert(self.raw, _like(self.kind, element)))

    def bits_as(self, element: Kind) -> "Value":
        return Value(self.code, self.code.builder.bitcast(self.raw, _like(self.kind, element)))

    def packed(self) -> "Value":
        """A vector of flags as one word, the first in its lowest bit."""
        word = self.code.builder.bitcast(self.raw, ir.IntType(self.kind.count))
        return Value(self.code, self.code.builder.zext(word, I64))

    def unpacked(self, lanes: int) -> "Value":
        word = self.code.builder.trunc(self.raw, ir.IntType(lanes))
        return Value(self.code, self.code.builder.bitcast(word, vector(FLAG, lanes)))

    def pick(self, lanes: Sequence[int], then: "Value | None" = None) -> "Value":
        """These lanes of this vector, which those of `then` continue."""
        order = vector(I32, len(lanes))(list(lanes))
        return Value(
            self.code, self.code.builder.shuffle_vector(self.raw, (then or self).raw, order)
        )

    def intrinsic(self, name: str, *others: Any) -> "Value":
        """One of LLVM's functions whose result has the type of its first argument."""
        arguments = [self.raw, *(other.raw for other in others)]
        lanes = f"v{self.kind.count}" if isinstance(self.kind, ir.VectorType) else ""
        full_name = f"llvm.{name}.{lanes}{_element(self.kind).intrinsic_name}"
        return self.code.call(full_name, self.kind, arguments)


class Variable:
    def __init__(self, code: "Code", initial: Value) -> None:
        self._code, self._kind = code, initial.kind
        self._slot = code.entry.alloca(initial.kind)
        self.value = initial

    @property
    def value(self) -> Value:
        return Value(self._code, self._code.builder.load(self._slot))

    @value.setter
    def value(self, value: Any) -> None:
        self._code.builder.store(self._code.value(value, self._kind).raw, self._slot)


class Code:
    """One function, written from top to bottom. Its pointer arguments never overlap."""

    def __init__(self, name: str, arguments: dict[str, Kind]) -> None:
        self.module = ir.Module(name)
        function = ir.Function(self.module, ir.FunctionType(I64, arguments.values()), name)
        for argument in function.args:
            if argument.type == POINTER:
                argument.add_attribute("noalias")
        self.arguments = {n: Value(self, a) for n, a in zip(arguments, function.args, strict=True)}
        self.entry = ir.IRBuilder(function.append_basic_block())
        self._first = function.append_basic_block()
        self.builder = ir.IRBuilder(self._first)

    def finish(self, result: Value) -> str:
        self.builder.ret(result.raw)
        self.entry.branch(self._first)
        return str(self.module)

    def value(self, given: Any, kind: Kind = I64) -> Value:
        """A number or a scalar as a value of this kind."""
        if not isinstance(given, Value):
            number = _element(kind)(float(given) if _is_real(kind) else int(given))
            lanes = getattr(kind, "count", 0) if isinstance(kind, ir.VectorType) else 0
            return Value(self, kind([number] * lanes) if lanes else number)
        if isinstance(kind, ir.VectorType) and not isinstance(given.kind, ir.VectorType):
            return self.join([given]).pick([0] * kind.count)
        return given

    def join(self, scalars: Sequence[Value]) -> Value:
        joined = vector(scalars[0].kind, len(scalars))(ir.Undefined)
        for lane, scalar in enumerate(scalars):
            joined = self.builder.insert_element(joined, scalar.raw, I32(lane))
        return Value(self, joined)

    def variable(self, initial: Any, kind: Kind = I64) -> Variable:
        return Variable(self, self.value(initial, kind))

    def call(self, name: str, result: Kind, arguments: Sequence[Any] = ()) -> Value:
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        function = self.module.globals.get(name) or ir.Function(self.module, signature, name)
        return Value(self, self.builder.call(function, arguments))

    def clear(self, pointer: Value, size: Any) -> None:
        memset = self.module.declare_intrinsic("llvm.memset", [POINTER, I64])
        self.builder.call(memset, [pointer.raw, I8(0), self.value(size).raw, FLAG(0)])

    def when(self, condition: Value, likely: bool | None = None) -> Any:
        return self.builder.if_then(condition.raw, likely)

    def either(self, condition: Value) -> Any:
        """Gives two blocks: one for when the condition holds, and one for when it does not."""
        return self.builder.if_else(condition.raw)

    @contextmanager
    def repeat_while(self, condition: Callable[[], Value]) -> Iterator[None]:
        test, body, after = (self.builder.append_basic_block() for _ in range(3))
        self.builder.branch(test)
        self.builder.position_at_end(test)
        self.builder.cbranch(condition().raw, body, after)
        self.builder.position_at_end(body)
        yield
        self.builder.branch(test)
        self.builder.position_at_end(after)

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
            yield current.intrinsic("cttz", self.value(1, FLAG))
