"""Follow some elements through a trace, to all that depends on them.

No value of the model's takes part, so a neuron that never fired hides nothing. An elementwise
operation passes marks on in place. Any other is run on ones, with NaN for what is marked.
"""

from collections.abc import Collection, Iterator, Mapping
from functools import cache, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ssc_geometry.graph.trace import Memory, Operation, Place, Trace
from ssc_geometry.models.state import arrays_in

_ELEMENTWISE = {"_to_copy", "clone", "copy", "fill", "masked_fill", "heaviside", "floor_divide"}
_ELEMENTWISE |= {"hardswish", "_prelu_kernel", "rsub", "bernoulli", "poisson", "normal"}
_LIKE_A_MAXIMUM = {"argmax", "argmin", "any", "all"}
_LOSING_NAN = {"sort", "topk", "kthvalue", "median", "nanmedian", "mode", "nansum", "histc"}
_PICKING = {"index", "index_select", "gather", "index_put", "index_copy", "constant_pad_nd"}


class Spread:
    """What the marks reach. Iterating gives each operation's marked results, or None if none is.

    `is_sure` turns false when an operation had to be taken for one that mixes all with all.
    """

    def __init__(
        self,
        trace: Trace,
        memories: Mapping[Memory, np.ndarray | bool],
        operations: Collection[int] = (),
    ) -> None:
        """Marked are flat elements of `memories`, and the results of `operations`."""
        self._trace, self._sources = trace, operations
        self._everywhere = {memory for memory, marks in memories.items() if marks is True}
        self.marks = {memory: np.array(marks, ndmin=1) for memory, marks in memories.items()}
        self.is_sure = trace.is_whole
        self._steps = self._follow()

    @classmethod
    def of_input(cls, trace: Trace, marked: np.ndarray | bool) -> "Spread":
        return cls(trace, {trace.input.memory: np.broadcast_to(marked, trace.input.shape).ravel()})

    def __iter__(self) -> Iterator[np.ndarray | None]:
        return self._steps

    def outputs(self) -> list[np.ndarray]:
        for _ in self._steps:
            pass
        pairs = zip(self._trace.outputs, self._trace.values, strict=True)
        return [self._at(place) if place else np.zeros(x.shape, bool) for place, x in pairs]

    def reaches_outputs(self) -> bool:
        return any(marks.any() for marks in self.outputs())

    def _follow(self) -> Iterator[np.ndarray | None]:
        for number, operation in enumerate(self._trace.operations):
            marked = [p for p in operation.reads if p.memory in self.marks and self._at(p).any()]
            found: list[Any] = [number in self._sources] * len(operation.results)
            # What comes from chance is marked by its hash alone.
            is_made_by_chance = operation.chance and self._sources
            if marked and number not in self._sources and not is_made_by_chance:
                found = self._through(operation, marked)
            for place, marks in zip(operation.results, found, strict=True):
                if marks is not False or place.memory in self.marks:
                    self._at(place, writable=True)[...] = marks
            yield self._at(operation.results[0]) if found and found[0] is not False else None

    def _through(self, operation: Operation, marked: list[Place]) -> list[Any]:
        name, is_elementwise = _kind(operation.func)
        if is_elementwise:
            return [reduce(np.logical_or, map(self._at, marked))] * len(operation.results)
        try:
            if name not in _LOSING_NAN:
                found = self._on_twins(operation, name)
                if name in _PICKING or any(marks.any() for marks in found):
                    return found
        except Exception:  # Such as at positions that the input decides.
            pass
        self.is_sure = False
        return [True] * len(operation.results)

    def _on_twins(self, operation: Operation, name: str) -> list[np.ndarray]:
        twins = {key: self._twin(value) for key, value in operation.arguments.items()}
        twins.pop("dtype", None)
        if name == "convolution" and twins["groups"] == 1 and not twins["transposed"]:
            results = [_convolved(operation, twins)]
        elif name in _LIKE_A_MAXIMUM:
            results = [twins["self"].amax(twins.get("dim", ()))]
        else:
            results = arrays_in(operation.func(**twins))
        # Results that are no real numbers, such as the positions of maxima, follow the first.
        found = [x.isnan() if x.is_floating_point() else results[0].isnan() for x in results]
        return [
            marks.cpu().numpy().reshape(place.shape)
            if marks.numel() == np.prod(place.shape)
            else np.array(bool(marks.any()))
            for marks, place in zip(found, operation.results, strict=False)
        ]

    def _twin(self, value: Any) -> Any:
        if not isinstance(value, Place):
            return [self._twin(member) for member in value] if isinstance(value, list) else value
        if value in self._trace.positions:
            return self._trace.positions[value]
        dtype = value.dtype if value.dtype.is_complex else torch.float32
        twin: Tensor = torch.ones(value.shape, dtype=dtype)
        if value.memory in self.marks:
            twin.masked_fill_(torch.from_numpy(self._at(value).copy()), torch.nan)
        return twin.to(value.device)

    def _at(self, place: Place, writable: bool = False) -> np.ndarray:
        if 0 in place.shape or not (writable or place.memory in self.marks):
            return np.zeros(place.shape, bool)
        extents = zip(place.shape, place.stride, strict=True)
        length = place.offset + 1 + sum((size - 1) * stride for size, stride in extents)
        flat = self.marks.get(place.memory, np.zeros(0, bool))
        if len(flat) < length:
            more = np.full(length - len(flat), place.memory in self._everywhere)
            flat = self.marks[place.memory] = np.concatenate([flat, more])
        return np.ndarray(place.shape, bool, flat, place.offset, place.stride)


def _convolved(operation: Operation, twins: dict[str, Any]) -> Tensor:
    """Every channel meets every other, so one can stand for all. That spares a wide product."""
    merged = {"input": twins["input"].sum(1, True), "weight": twins["weight"].sum((0, 1), True)}
    if twins["bias"] is not None:
        merged["bias"] = twins["bias"].sum(0, True)
    return operation.func(**twins | merged).expand(operation.results[0].shape)


@cache
def _kind(func: Any) -> tuple[str, bool]:
    """An operation's name, and whether it is elementwise."""
    if not hasattr(func, "tags"):
        return "sort", False  # Nothing is known of it.
    name = func.overloadpacket.__name__.removesuffix("_")
    # Not every form of an operation has the tag, such as that which works in place.
    plain = getattr(torch.ops.aten, name, None)
    forms = [func, getattr(plain, func._overloadname or "default", func)]
    return name, name in _ELEMENTWISE or any(torch.Tag.pointwise in form.tags for form in forms)
