"""The tape: every computation of one run, cut into entries that each belong to one time step.

An entry's step is the latest step of the input that it depends on. So an operation on a whole
sequence becomes one entry a step, and what a model computes from its state alone falls into the
step before. The first step then is like any other, with constants in place of the past.
"""

from collections.abc import Hashable, Iterator
from functools import reduce
from math import prod
from typing import Any

import numpy as np
import torch

from ssc_geometry.graph.capture.arrays import Arrays, Order
from ssc_geometry.graph.capture.entries import Entry, Operand, Piece, entries_read, outline
from ssc_geometry.graph.capture.names import (
    ENTRY_SHIFT,
    ZERO,
    constant,
    constant_values,
    names_of_entry,
    unspread,
)
from ssc_geometry.graph.capture.passes import Passes
from ssc_geometry.graph.capture.streams import Streams
from ssc_geometry.graph.capture.surrogates import without_surrogate
from ssc_geometry.graph.operations import COMPARISONS, DECISIONS, in_torch

_LONG_ROW = 1024
# A copy marks a boundary, a decision is observed, and an old name as a sum means a cancelled term.
_NEVER_SHARED = ("input", "copy", "add", "sub", *DECISIONS)
_CONSTANTS, _SEVERAL = -1, -2  # Where names come from, if not from one entry.


class Tape:
    def __init__(self, horizon: int, features: int, in_passes: bool = False) -> None:
        self.horizon, self.passes = horizon, Passes(horizon, in_passes)
        self.is_literal = False  # If so, a term that is added and taken away again still rounds.
        self.is_whole = False  # Of the result in hand, whose new entries are then watched.
        self.entries: list[Entry] = []
        self.site: Hashable = None  # Where the model is now. The recorder keeps it up to date.
        self.decisions: dict[int, np.ndarray] = {}  # By entry: what the model itself decided.
        self._steps = np.full(1024, -1)  # By entry. The last one stands for the constants.
        self._streams = Streams(self.entries, self.passes, horizon)
        self._computed: dict[Hashable, int] = {}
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
        number = len(self.entries)
        if self.passes.allowed and not self.is_whole and operation not in _NEVER_SHARED:
            # What a loop computes alike in every round would need a stream for each.
            formula = outline(Entry(0, step, size, operation, operands, details, 0))
            first = self._computed.setdefault((line, formula, *entries_read(operands)), number)
            if first != number:
                return names_of_entry(first, size)
        stream, step, layer = self._streams.place(line, operation, step, size, operands)
        if number + 1 == len(self._steps):
            self._steps = np.concatenate([self._steps, np.full(len(self._steps), -1)])
        self._steps[number] = step
        self.entries.append(Entry(stream, step, size, operation, operands, details, layer))
        return names_of_entry(number, size)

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
        names = None if self.is_literal else without_surrogate(self.entries, operation, operands)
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


def time_axis(steps: np.ndarray, axes: Any) -> tuple[int, np.ndarray]:
    """The axis along which the step changes most often, and the latest step at each position."""
    latest = {axis: steps.max(tuple(a for a in range(steps.ndim) if a != axis)) for axis in axes}
    axis = max(latest, key=lambda axis: len(np.unique(latest[axis])))
    return axis, latest[axis]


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
