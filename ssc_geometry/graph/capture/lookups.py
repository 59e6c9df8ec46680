"""Positions that depend on the input: of a maximum or of winners, and look-ups by them.

A look-up tries every position, and keeps the one that was asked for.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ssc_geometry.graph.capture.shadows import LARGEST_TENSOR
from ssc_geometry.graph.capture.symbols import NoExactForm, Symbol
from ssc_geometry.graph.grids import WHOLE_LIMIT

_MOST_WINNERS = 32


def position_of(operation: str, x: Symbol, axis: int | None, _keepdim: bool = True) -> Symbol:
    """The first of the largest or least elements, such as the step of a first spike."""
    if axis is None:
        x, axis = x.named(x.names.ravel()), 0
    return _first_at(x, x.reduce(operation, axis), axis)


def _first_at(x: Symbol, extreme: Symbol, axis: int) -> Symbol:
    is_extreme = x.equals(extreme) + x.differs(x)  # NaN beats any number.
    return is_extreme.where(_positions(x.shape, axis), x.shape[axis]).reduce("min", axis)


def _positions(shape: tuple[int, ...], axis: int) -> np.ndarray:
    along = [-1 if a == axis % len(shape) else 1 for a in range(len(shape))]
    return np.arange(shape[axis]).reshape(along)


def extreme_and_position(operation: str, x: Symbol, axis: int, *_: Any) -> list[Symbol]:
    extreme = x.reduce(operation, axis)
    return [extreme, _first_at(x, extreme, axis)]


def winners(x: Symbol, k: int, axis: int, largest: bool, is_sorted: bool) -> list[Symbol]:
    """torch does not say which of equal values wins. So a tie stops a run that uses positions."""
    if not 0 < k <= _MOST_WINNERS or not (is_sorted or k == 1):
        raise NoExactForm(f"unsorted, or for more than {_MOST_WINNERS} winners")
    operation, nothing = ("max", -math.inf) if largest else ("min", math.inf)
    values, places = [x.reduce(operation, axis)], []
    for _ in range(k):
        place = _first_at(x, values[-1], axis)
        x = place.equals(_positions(x.shape, axis)).where(nothing, x)
        values.append(x.reduce(operation, axis))
        places.append(_stopping(place, values[-1].equals(values[-2])))
    return [x.named(np.concatenate([y.names for y in row], axis)) for row in (values[:k], places)]


def _stopping(position: Symbol, must_stop: Symbol) -> Symbol:
    guarded = must_stop.where(WHOLE_LIMIT, position)
    guarded.context.limits.demand_whole(guarded.names)
    return guarded


def _checked(index: Symbol, length: int, from_the_end: bool = False) -> Symbol:
    """Where torch would raise an error, the run stops."""
    index = (index < 0).where(index + length, index) if from_the_end else index
    return _stopping(index, (index < 0) + (index >= length))


def looked_up(
    table: Symbol, axis: int, index: Symbol, pick: Callable[[Tensor, Tensor], Tensor], wraps: bool
) -> Symbol:
    """`pick(table, index)` is the operation, with `index` running along the table's `axis`."""
    length, size = table.shape[axis], math.prod(index.shape)
    names = torch.from_numpy(np.array(table.names))
    # Which element of the index each element of the result goes by.
    shape = [size if a == axis % len(table.shape) else n for a, n in enumerate(table.shape)]
    own = torch.from_numpy(_positions(tuple(shape), axis)).expand(shape)
    asked = pick(own, torch.arange(size).view(index.shape)).numpy()
    if asked.size * length > LARGEST_TENSOR:
        raise NoExactForm("in too large a table")
    options = torch.stack([pick(names, torch.full(index.shape, j)) for j in range(length)], -1)
    wanted = index.named(_checked(index, length, wraps).names.ravel()[asked][..., None])
    kept = wanted.equals(np.arange(length)).where(table.named(options.numpy()), -math.inf)
    found = kept.reduce("max", -1)
    return found.named(found.names[..., 0])


def scattered(x: Symbol, axis: int, index: Symbol, source: Any) -> Symbol:
    """Of two values for one position, the later stays, as on a CPU."""
    axis %= len(x.shape)
    others = [a for a in range(len(x.shape)) if a != axis]
    if index.shape[axis] > _MOST_WINNERS or any(index.shape[a] != x.shape[a] for a in others):
        raise NoExactForm("at many positions that depend on its input")
    index = _checked(index, x.shape[axis])
    for turn in range(index.shape[axis]):
        cut = tuple(slice(turn, turn + 1) if a == axis else slice(n) for a, n in enumerate(x.shape))
        value = source.named(source.names[cut]) if isinstance(source, Symbol) else source
        x = index.named(index.names[cut]).equals(_positions(x.shape, axis)).where(value, x)
    return x
