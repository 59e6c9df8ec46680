"""A *trace* is the graph of torch's operations in one run of a model, as data.

It is far cheaper than a capture, and almost every torch model has one. It holds each operation with
its arguments, where each tensor lies in memory, and a hash of every tensor that comes from outside
the run or from chance. It does not hold the input's values. So two runs with one digest have one
graph, whatever has happened to the model's code in between.
"""

import hashlib
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ssc_geometry.errors import InputError
from ssc_geometry.graph.capture.calls import IGNORING_VALUES
from ssc_geometry.graph.capture.exits import ExitWatch
from ssc_geometry.models.by_memory import ByMemory
from ssc_geometry.models.draws import COMPOSITE, DispatchMode, is_composite
from ssc_geometry.models.state import arrays_in

Memory = tuple[int, int]  # A storage's number, and the size of the elements that it is read as.

_POSITIONS = ("index", "indices", "mask", "batch_sizes", "offsets")


class Place(NamedTuple):
    """Where a tensor lies. A view is only another place, so views are no operations."""

    memory: Memory
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    offset: int
    dtype: torch.dtype
    device: torch.device


class Operation(NamedTuple):
    func: Any
    arguments: dict[str, Any]  # With a `Place` for each tensor.
    reads: tuple[Place, ...]  # The tensors whose values matter to it.
    results: tuple[Place, ...]
    chance: str  # A hash of its results, if they come from chance and not from the input.

    @property
    def is_random(self) -> bool:
        return _kind(self.func).is_random


@dataclass(eq=False)
class Trace:
    input: Place = field(init=False)
    operations: list[Operation] = field(default_factory=list)
    outputs: list[Place | None] = field(default_factory=list)  # None: it is no tensor.
    values: list[np.ndarray] = field(default_factory=list)  # Of the outputs.
    outside: dict[Memory, str] = field(default_factory=dict)  # Weights and state, each by its hash.
    inherited: dict[Memory, Memory] = field(default_factory=dict)  # Here, and in the run before.
    positions: dict[Place, Tensor] = field(default_factory=dict)  # The indices that it used.
    varying: set[int] = field(default_factory=set)  # The storages that an input has reached.
    exits: list[str] = field(default_factory=list)  # The ways by which their values left torch.
    drawn: list[Tensor] = field(default_factory=list)
    peak_bytes: int = 0
    numbers: ByMemory[int | None] = field(default_factory=lambda: ByMemory(None))

    @property
    def is_whole(self) -> bool:
        """Whether all that led from the input to the outputs is in here."""
        seen = [place and place.memory[0] in self.varying for place in self.outputs]
        return not self.exits and any(seen) and None not in seen

    @cached_property
    def digest(self) -> str:
        steps = [(str(op.func), op.arguments, op.results, op.chance) for op in self.operations]
        described = self.input, steps, self.outputs, self.outside, self.exits
        return hashlib.sha256(repr(described).encode()).hexdigest()

    def values_written(self, first: int = 0) -> int:
        return sum(prod(place.shape) for op in self.operations[first:] for place in op.results)


def record(run: Callable[[Tensor], Any], batch: Tensor, earlier: Trace | None = None) -> Trace:
    """The trace of `run(batch)`. With `earlier`, it notes what that run had left in memory."""
    tracer, given = _Tracer(earlier), batch.clone(memory_format=torch.contiguous_format)
    trace = tracer.trace
    trace.input = tracer.place(given)
    trace.varying.add(trace.input.memory[0])
    with torch.no_grad(), torch.jit.optimized_execution(False):
        try:
            with ExitWatch(tracer.leave), tracer:
                returned = run(given)
        except InputError:  # If it fails only when it is watched, its behaviour has to tell.
            returned = run(batch.clone())
            trace.exits.append("an operation that cannot be watched")
    for output in arrays_in(returned):
        if isinstance(output, Tensor) or output.dtype.kind in "biuf":
            is_placed = isinstance(output, Tensor) and output.layout == torch.strided
            trace.outputs.append(tracer.read(output) if is_placed else None)
            dense = _dense(torch.as_tensor(output))
            trace.values.append((dense.abs() if dense.is_complex() else dense).float().numpy())
    return trace


class _Kind(NamedTuple):
    names: tuple[str, ...]  # Of the arguments.
    unread: frozenset[str]
    is_view: bool
    is_random: bool
    is_composite: bool
    is_product: bool


@cache
def _kind(func: Any) -> _Kind:
    if not hasattr(func, "tags"):  # It runs functions of its own, as `torch.cond` does.
        return _Kind(tuple(map(str, range(64))), frozenset(), False, False, False, False)
    name, arguments = func.overloadpacket.__name__.removesuffix("_"), func._schema.arguments
    unread = {argument.name for argument in arguments if argument.is_out}
    if name in IGNORING_VALUES or name in ("copy", "fill"):
        unread.add("self")
    return _Kind(
        tuple(argument.name for argument in arguments),
        frozenset(unread),
        func.is_view or torch.Tag.inplace_view in func.tags or name in ("set", "_unsafe_view"),
        torch.Tag.nondeterministic_seeded in func.tags,
        is_composite(func),
        name == "mul",
    )


class _Tracer(DispatchMode):
    supports_higher_order_operators = True

    def __init__(self, earlier: Trace | None) -> None:
        super().__init__()
        self.trace, self._earlier = Trace(), earlier
        self._storages, self._live_bytes = 0, 0
        self._by_chance: set[int] = set()
        self._unhashed: set[int] = set()  # Storages from outside, whose values nothing has read.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kind, kwargs = _kind(func), kwargs or {}
        if kind.is_composite:
            with torch._C.DisableTorchFunction(), self:
                return func._op_dk(COMPOSITE, *args, **kwargs)
        with torch._C.DisableTorchFunction():
            if kind.is_view:
                return self._view(func, args, kwargs)
            if "generator" in kwargs:  # A model's own generator would go on from call to call.
                kwargs = kwargs | {"generator": None}
            given = dict(zip(kind.names, args, strict=False)) | kwargs
            reads: list[Place] = []
            arguments = {
                name: self._argument(name, value, None if name in kind.unread else reads)
                for name, value in given.items()
            }
            if kind.is_product and any(map(self._is_constant_zero, args)):
                reads = []  # As when a reset multiplies a membrane by zero.
            result = func(*args, **kwargs)
            self._add(func, arguments, reads, result)
            return result

    def place(self, tensor: Tensor, is_new: bool = True) -> Place:
        number = self.trace.numbers[tensor]
        if number is None:
            number, self._storages = self._storages, self._storages + 1
            self.trace.numbers[tensor] = number
            if is_new:
                self._allocate(tensor.untyped_storage())
            else:
                self._take_in(tensor, number)
        memory, shape = (number, tensor.element_size()), tuple(tensor.shape)
        offset = int(tensor.storage_offset())
        return Place(memory, shape, tensor.stride(), offset, tensor.dtype, tensor.device)

    def read(self, tensor: Tensor) -> Place:
        place = self.place(tensor, is_new=False)
        if place.memory[0] in self._unhashed:
            self._unhashed.remove(place.memory[0])
            length = tensor.untyped_storage().nbytes() // tensor.element_size()
            whole = tensor if tensor.is_quantized else tensor.detach().as_strided([length], [1], 0)
            self.trace.outside[place.memory] = _hash(whole)
        return place

    def leave(self, name: str, tensors: list[Tensor]) -> None:
        with torch._C.DisableTorchFunction():
            if any(x.layout != torch.strided or self._varies(x) for x in tensors):
                self.trace.exits.append(name)

    def _view(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """A view as elements of another size is another memory, and counts as a copy."""
        result = func(*args, **kwargs)
        if isinstance(result, Tensor) and result.element_size() != args[0].element_size():
            source = self.read(args[0])
            self._add(func, {"self": source}, [source], result)
        return result

    def _argument(self, name: str, value: Any, reads: list[Place] | None) -> Any:
        if isinstance(value, list | tuple):
            return [self._argument(name, member, reads) for member in value]
        if isinstance(value, torch.ScriptObject):  # Such as packed weights, which no trace can see.
            self.trace.exits.append("an object of TorchScript")
            return "an object"
        if not isinstance(value, Tensor):
            return "a function" if callable(value) else value
        if value.layout != torch.strided:
            value = value.to_dense()
        if reads is None:
            return self.place(value, is_new=False)
        reads.append(self.read(value))
        if name in _POSITIONS and not self._varies(value):
            self.trace.positions[reads[-1]] = value.clone()
        return reads[-1]

    def _add(self, func: Any, arguments: dict[str, Any], reads: list[Place], result: Any) -> None:
        trace, is_random = self.trace, _kind(func).is_random
        tensors = [result] if isinstance(result, Tensor) else arrays_in(result)
        placed = [tensor for tensor in tensors if tensor.layout == torch.strided]
        results = tuple(map(self.place, placed))
        read, chance = {place.memory[0] for place in reads}, ""
        varies = not read.isdisjoint(trace.varying)
        if varies:
            trace.varying.update(place.memory[0] for place in results)
            if len(placed) < max(1, len(tensors)):
                trace.exits.append(str(func))
        if is_random or not (varies or read.isdisjoint(self._by_chance)):
            self._by_chance.update(place.memory[0] for place in results)
            chance = "".join(_hash(tensor + 0) for tensor in placed)  # −0 + 0 is 0.
        if is_random:
            trace.drawn += [tensor.clone() for tensor in placed[:1]]
        trace.operations.append(Operation(func, arguments, tuple(reads), results, chance))

    def _take_in(self, tensor: Tensor, number: int) -> None:
        self._unhashed.add(number)
        before = self._earlier.numbers[tensor] if self._earlier else None
        if self._earlier and before is not None and before in self._earlier.varying:
            size = tensor.element_size()
            self.trace.inherited[number, size] = before, size
            self.trace.varying.add(number)

    def _allocate(self, storage: torch.UntypedStorage) -> None:
        self._live_bytes += storage.nbytes()
        self.trace.peak_bytes = max(self.trace.peak_bytes, self._live_bytes)
        weakref.finalize(storage, self._free, storage.nbytes())

    def _free(self, size: int) -> None:
        self._live_bytes -= size

    def _varies(self, tensor: Tensor) -> bool:
        return self.trace.numbers[tensor] in self.trace.varying

    def _is_constant_zero(self, factor: Any) -> bool:
        if not isinstance(factor, Tensor):
            return factor == 0
        return factor.layout == torch.strided and not self._varies(factor) and not factor.any()


def _dense(tensor: Tensor) -> Tensor:
    plain = tensor.dequantize() if tensor.is_quantized else tensor.detach().to_dense()
    return plain.resolve_conj().to("cpu", copy=True)


def _hash(tensor: Tensor) -> str:
    flat = _dense(tensor).contiguous().view(-1)
    return hashlib.sha256(flat.view(torch.uint8).numpy().data if flat.numel() else b"").hexdigest()
