"""The tape: every computation of one run, cut into entries that each belong to one time step.

An entry's step is the latest step of the input that it depends on. So an operation on a whole
sequence becomes one entry a step, and what a model computes from its state alone falls into the
step before. The first step then is like any other, with constants in place of the past.

Entries that come from the same line of the model, one step after another, form a *stream*, which
will be one node. Any such grouping gives the right values; a good one gives a small graph.
"""

from collections import Counter
from collections.abc import Hashable, Iterator
from functools import reduce
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch

from ssc_geometry.graph.capture.arrays import Arrays, Order
from ssc_geometry.graph.capture.names import (
    ENTRY_SHIFT,
    ZERO,
    constant,
    constant_values,
    names_of_entry,
    unspread,
)
from ssc_geometry.graph.capture.passes import Passes, Reading
from ssc_geometry.graph.nodes import CaptureError
from ssc_geometry.graph.operations import COMPARISONS, DECISIONS, in_torch

MOST_STREAMS = 2_000
_LONG_ROW = 1024
_CONSTANTS, _SEVERAL = -1, -2  # Where names come from, if not from one entry.


class Piece(NamedTuple):
    """operand[targets] = entry[origins]"""

    entry: int
    targets: np.ndarray
    origins: np.ndarray


class Operand(NamedTuple):
    size: int
    pieces: tuple[Piece, ...]
    constants: np.ndarray  # For the elements that no piece has; one number if all are equal.
    whole: int | None = None  # The entry that it is, element for element, if there is one.


class Entry(NamedTuple):
    stream: int
    step: int
    size: int
    operation: str
    operands: tuple[Operand, ...]
    details: Any  # What its node needs beside the operands, such as weights.
    layer: int  # The stream of the nearest weighted sum before it.


class Tape:
    def __init__(self, horizon: int, features: int, in_passes: bool = False) -> None:
        self.horizon, self.passes = horizon, Passes(horizon, in_passes)
        self.is_literal = False  # If so, a term that is added and taken away again still rounds.
        self.entries: list[Entry] = []
        self.site: Hashable = None  # Where the model is now. The recorder keeps it up to date.
        self.decisions: dict[int, np.ndarray] = {}  # By entry: what the model itself decided.
        self._steps = np.full(1024, -1)  # By entry. The last one stands for the constants.
        self._streams: dict[Hashable, int] = {}
        self._repeats: Counter[Hashable] = Counter()
        self._layers: dict[Hashable, int] = {}
        self._weights_before: dict[int | None, int | None] = {}  # By a product's layer.
        self._arrays = Arrays()
        self._zero = self._arrays.constants(ZERO, ())
        self.input = np.stack([self.record("input", t, features, ()) for t in range(horizon)])

    def record(
        self,
        operation: str,
        step: int,
        size: int,
        operands: tuple[Operand, ...],
        details: Any = None,
    ) -> np.ndarray:
        """Add an entry, and return the names of its elements. Equal `details` are one object."""
        line = self.site, operation, id(details)
        readings = (self._reading((line, n), x) for n, x in enumerate(operands) if x.pieces)
        step = self.passes.step_for(step, readings, operation in COMPARISONS)
        entries = [self.entries[piece.entry] for operand in operands for piece in operand.pieces]
        layers = [entry.layer for entry in entries if entry.step == step]
        layer = next(iter(layers), 0)
        if self.passes.allowed:  # Layers no longer run side by side, so their order tells nothing.
            layer = max(layers or [entry.layer for entry in entries], default=0)
        role = line, size, None if operation == "sum" else layer
        stream = self._stream_for(role, step, [x.stream for x in entries if x.step == step])
        if len(self._streams) > MOST_STREAMS:
            raise CaptureError(
                f"does not repeat itself from step to step within {MOST_STREAMS:,} operations"
            )
        number = len(self.entries)
        if number + 1 == len(self._steps):
            self._steps = np.concatenate([self._steps, np.full(len(self._steps), -1)])
        self._steps[number] = step
        if self.passes.allowed and operation.split()[0] in ("sum", "product"):
            layer = self._layer_in_passes(line, stream, None if operation == "sum" else layer)
        elif operation == "sum":
            layer = stream
        self.entries.append(Entry(stream, step, size, operation, operands, details, layer))
        return names_of_entry(number, size)

    def _stream_for(self, role: Hashable, step: int, sources: list[int]) -> int:
        """The role's first that is free at this step. In passes it also comes after its `sources`,
        so that no two streams can ever wait for each other."""
        while True:
            self._repeats[role, step] += 1
            stream = self._streams.setdefault((role, self._repeats[role, step]), len(self._streams))
            if not self.passes.allowed or stream > max(sources, default=-1):
                return stream

    def _layer_in_passes(self, line: Hashable, stream: int, behind: int | None) -> int:
        """The first stream of these weights, or of this product `behind` them.

        A recurrent layer meets its own weights in every round, and must stay one layer.
        """
        weights = self._weights_before.get(behind, behind)
        layer = self._layers.setdefault((line, weights), stream)
        if behind is not None:
            self._weights_before[layer] = weights
        return layer

    def _reading(self, line: Hashable, operand: Operand) -> Reading:
        """Slices of one entry are told apart only if they are so thin that they may be steps."""
        first, last = operand.pieces[0], operand.pieces[-1]
        source = self.entries[first.entry]
        is_thin = len(first.origins) * max(2, self.horizon // 8) <= source.size
        return (line, source.stream), (first.entry, last.entry, is_thin and id(first.origins))

    def steps_of(self, names: np.ndarray) -> np.ndarray:
        """Each element's step, or −1 for a constant."""
        return self._steps[names >> ENTRY_SHIFT]

    def brief_steps(self, names: np.ndarray) -> np.ndarray:
        """The same, with a length of 1 for last axes along which the entry stays the same."""
        for leading in range(1, names.ndim):
            if prod(names.shape[leading:]) >= _LONG_ROW and names.shape[leading - 1] > 1:
                last_axes = tuple(range(leading, names.ndim))
                least, most = (
                    names.min(last_axes, keepdims=True),
                    names.max(last_axes, keepdims=True),
                )
                if np.array_equal(least >> ENTRY_SHIFT, most >> ENTRY_SHIFT):
                    return self.steps_of(most)
        return self.steps_of(names)

    def is_sequence(self, steps: np.ndarray) -> bool:
        """Whether these are the steps of a sequence, and not one step with a few delays."""
        last = steps.max()
        return bool(last - steps.min(where=steps >= 0, initial=last) >= max(1, self.horizon // 2))

    def by_step(self, steps: np.ndarray) -> Iterator[tuple[Any, ...]]:
        """Cut a sequence along its time axis, and give each step's index. Else give it whole."""
        if not steps.ndim or not self.is_sequence(steps):
            yield (...,)
            return
        axis, latest = time_axis(steps, range(steps.ndim))
        order = np.argsort(latest, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(latest[order])) + 1)
        for group in groups:
            adjacent = group[-1] - group[0] + 1 == len(group)
            chosen = slice(group[0], group[-1] + 1) if adjacent else group
            yield (*[slice(None)] * axis, chosen) if len(groups) > 1 else (...,)

    def elementwise(self, operation: str, *arguments: np.ndarray, details: Any = None) -> Any:
        """The names of the result. Arguments are names, and broadcast as in NumPy."""
        shape = np.broadcast(*arguments).shape
        sources = [_source(names) for names in arguments]
        if all(source == _CONSTANTS for source in sources):
            values = (torch.from_numpy(constant_values(names)) for names in arguments)
            return constant(in_torch(operation, *values).numpy())
        if _SEVERAL not in sources:
            return self._one_step(operation, arguments, sources, details)
        each = [self.brief_steps(unspread(names)) for names in arguments]
        steps = reduce(np.maximum, (x for x in each if x.max() >= 0))
        steps = steps.reshape((1,) * (len(shape) - steps.ndim) + steps.shape)
        cuts = list(self.by_step(steps))
        if len(cuts) == 1:
            return self._one_step(operation, arguments, sources, details)
        result = np.empty(shape, np.int64)
        spread = [np.broadcast_to(names, shape) if names.ndim else names for names in arguments]
        for cut in cuts:
            pieces = (names[cut] if names.ndim else names for names in spread)
            result[cut] = self.elementwise(operation, *pieces, details=details)
        return result

    def operand(self, names: np.ndarray, size: int) -> Operand:
        """`names` is flat, or one constant."""
        return self._operand(names, (size,), _source(names), None)

    def order_within_entry(self, names: np.ndarray) -> Order | None:
        """The order that sorts flat names of one entry. None if they are sorted, or of several."""
        return self._arrays.order(self._arrays.indices(names)) if _source(names) >= 0 else None

    def observe(self, names: np.ndarray, result: torch.Tensor) -> None:
        """Keep the model's own values of those elements that are decisions, such as spikes."""
        if self.entries[-1].operation not in DECISIONS:
            return
        values = result.detach().cpu().numpy().ravel()
        for piece in self.operand(names.ravel(), names.size).pieces:
            entry = self.entries[piece.entry]
            if entry.operation in DECISIONS and len(piece.origins) == entry.size:
                kind = np.bool_ if entry.operation in COMPARISONS else np.float32
                decided = self.decisions.setdefault(piece.entry, np.empty(entry.size, kind))
                decided[piece.origins] = values[piece.targets]

    def _one_step(
        self, operation: str, arguments: tuple[np.ndarray, ...], sources: list[int], details: Any
    ) -> np.ndarray:
        shape = np.broadcast(*arguments).shape
        steps = [
            int(self.steps_of(names).max() if source == _SEVERAL else self._steps[source])
            for names, source in zip(arguments, sources, strict=True)
        ]
        step = max(steps)
        # The result takes the order of its newest argument. So a layer keeps the order of its
        # weighted sum, channels last, however the model permutes its tensors.
        newest, order = steps.index(step), None
        if sources[newest] != _SEVERAL:
            order = self._arrays.order(self._arrays.indices(_spread(arguments[newest], shape)))
        pairs = zip(arguments, sources, strict=True)
        operands = tuple(self._operand(names, shape, source, order) for names, source in pairs)
        names = self._without_surrogate(operation, operands)
        if names is None:
            names = self.record(operation, step, operands[0].size, operands, details)
        return restore_order(names, order).reshape(shape)

    def _operand(
        self, names: np.ndarray, shape: tuple[int, ...], source: int, order: Order | None
    ) -> Operand:
        arrays, size = self._arrays, prod(shape)
        if source == _CONSTANTS:
            return Operand(
                size, (), arrays.in_order(arrays.constants(unspread(names), shape), order)
            )
        if source != _SEVERAL:
            origins = arrays.in_order(arrays.indices(_spread(names, shape)), order)
            is_whole = origins is arrays.count_to(size) and self.entries[source].size == size
            piece = Piece(source, arrays.count_to(size), origins)
            return Operand(size, (piece,), self._zero, source if is_whole else None)
        names = _spread(names, shape).ravel()[slice(None) if order is None else order.sorting]
        entries = names >> ENTRY_SHIFT
        by_entry = np.argsort(entries, kind="stable")
        pieces = [
            Piece(int(entries[at[0]]), arrays.indices(at), arrays.indices(names[at]))
            for at in np.split(by_entry, np.flatnonzero(np.diff(entries[by_entry])) + 1)
            if entries[at[0]] >= 0
        ]
        constants = arrays.constants(np.where(entries < 0, names, ZERO), (size,))
        return Operand(size, tuple(pieces), constants)

    def _without_surrogate(
        self, operation: str, operands: tuple[Operand, ...]
    ) -> np.ndarray | None:
        """To add a surrogate and take it away again, in any order, only carries a gradient."""
        entries = [operand.whole for operand in operands if operand.whole is not None]
        if self.is_literal or len(entries) != 2 or operation not in ("add", "sub"):
            return None
        if operation == "sub" and self._are_alike(*entries):
            return np.full(operands[0].size, ZERO)
        undone = "sub" if operation == "add" else "add"
        for earlier, surrogate in _readings(operation, entries):
            inner = self.entries[earlier]
            terms = [operand.whole for operand in inner.operands]
            for spike, other in _readings(undone, terms) if inner.operation == undone else ():
                is_spike = spike is not None and self.entries[spike].operation in DECISIONS
                if is_spike and other is not None and self._are_alike(other, surrogate):
                    return names_of_entry(spike, inner.size)
        return None

    def _are_alike(self, first: int, second: int) -> bool:
        """Whether two entries are one formula of the same values, as two calls of it give."""
        step, pending, seen = self.entries[first].step, [(first, second)], set()
        while pending:
            pair = pending.pop()
            if pair[0] == pair[1] or pair in seen:
                continue
            seen.add(pair)
            a, b = (self.entries[number] for number in pair)
            if a.step != step or _outline(a) != _outline(b):
                return False
            for ours, theirs in zip(a.operands, b.operands, strict=True):
                pieces = zip(ours.pieces, theirs.pieces, strict=True)
                pending += [(p.entry, q.entry) for p, q in pieces]
        return True


def time_axis(steps: np.ndarray, axes: Any) -> tuple[int, np.ndarray]:
    """The axis along which the step changes most often, and the latest step at each position."""
    latest = {axis: steps.max(tuple(a for a in range(steps.ndim) if a != axis)) for axis in axes}
    axis = max(latest, key=lambda axis: len(np.unique(latest[axis])))
    return axis, latest[axis]


def _outline(entry: Entry) -> tuple:
    """All of an entry but the entries that it reads. Equal arrays are one object."""
    operands = [
        (id(operand.constants), [(id(p.targets), id(p.origins)) for p in operand.pieces])
        for operand in entry.operands
    ]
    return entry.operation, entry.step, entry.size, id(entry.details), operands


def _readings(operation: str, terms: list[Any]) -> list[list[Any]]:
    """The orders in which two terms give the same result."""
    return [terms, terms[::-1]] if operation == "add" else [terms]


def restore_order(names: np.ndarray, order: Order | None) -> np.ndarray:
    """`names` are those of a whole entry, or all the same constant."""
    return names if order is None or names[0] < 0 else order.ranks + names[0]


def _source(names: np.ndarray) -> int:
    """The one entry that all these names belong to; or `_CONSTANTS`, or `_SEVERAL`."""
    names = unspread(names)
    last = int(names.max() if names.ndim else names) >> ENTRY_SHIFT
    return last if last == _CONSTANTS or int(names.min()) >> ENTRY_SHIFT == last else _SEVERAL


def _spread(names: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return names if names.shape == shape else np.broadcast_to(names, shape)
