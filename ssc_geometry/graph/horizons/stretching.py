"""A graph at any horizon between two at which it was recorded, if those differ only in length.

They must have the same nodes, weights and delays, and the same *phases*, which are runs of steps at
which every node does the same. A phase's length, and a whole constant such as the divisor of a
mean, may be linear in the horizon. Whether the model itself is, only its outline shows.
"""

from collections.abc import Iterator
from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np

from ssc_geometry.graph.grids import WHOLE_LIMIT
from ssc_geometry.graph.nodes import Boundary, Constant, Graph

_BY_STEP = ("steps", "row_at")
_GROWING = {
    (Graph, "horizon"),
    (Constant, "rows"),
    (Boundary, "size"),
    (Boundary, "constant_energy"),
}


class Unlike(Exception):
    """The two graphs differ in more than their length."""


def stretched(short: Graph, long: Graph, horizon: int) -> Graph:
    return _Between(short, long, horizon).member(short, long)


class _Between:
    def __init__(self, short: Graph, long: Graph, horizon: int) -> None:
        self._gone, self._span = horizon - short.horizon, long.horizon - short.horizon
        (self._phases, first), (others, last) = _phases(short), _phases(long)
        if not np.array_equal(self._phases, others):
            raise Unlike
        lengths = self._linear(np.diff([*first, short.steps]), np.diff([*last, long.steps]))
        self._like = np.repeat(first, lengths)  # For each step, one of `short` in the same phase.

    def member(self, a: Any, b: Any) -> Any:
        if type(a) is not type(b):
            raise Unlike
        if is_dataclass(a) and not isinstance(a, type):
            return replace(a, **{f.name: self._field(a, b, f.name) for f in fields(a) if f.init})
        if isinstance(a, tuple) and len(a) == len(b):
            return tuple(map(self.member, a, b))
        if not _is_same(a, b):
            raise Unlike
        return a

    def _field(self, short: Any, long: Any, name: str) -> Any:
        a, b = getattr(short, name), getattr(long, name)
        if name in _BY_STEP:
            return a[self._like]
        if (type(short), name) in _GROWING and not _is_same(a, b):
            grown = self._linear(np.asarray(a), np.asarray(b))
            return grown if isinstance(a, np.ndarray) else grown.item()
        return self.member(a, b)

    def _linear(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if a.shape != b.shape or not np.isfinite([a, b]).all():
            raise Unlike
        if a.dtype == np.float32 and np.abs([a, b]).max() >= WHOLE_LIMIT:
            raise Unlike
        slope, rest = np.divmod(b.astype(np.float64) - a, self._span)
        if rest.any() or (a % 1).any():
            raise Unlike
        return np.asarray(a + slope * self._gone, a.dtype)


def _phases(graph: Graph) -> tuple[np.ndarray, np.ndarray]:
    """What every node does in each phase, and each phase's first step."""
    table = np.stack(list(_by_step(graph)), axis=1)
    firsts = np.flatnonzero([True, *(table[1:] != table[:-1]).any(1)])
    return table[firsts], firsts


def _by_step(value: Any) -> Iterator[np.ndarray]:
    if isinstance(value, tuple):
        for member in value:
            yield from _by_step(member)
    elif is_dataclass(value):
        for field in fields(value):
            member = getattr(value, field.name)
            yield from [member] if field.name in _BY_STEP else _by_step(member)


def _is_same(a: Any, b: Any) -> bool:
    if isinstance(a, np.ndarray):
        return (a.dtype, a.shape) == (b.dtype, b.shape) and a.tobytes() == b.tobytes()
    return bool(a == b)
