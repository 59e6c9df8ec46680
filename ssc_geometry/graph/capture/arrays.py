"""The tape's indices and constants. Equal arrays are one object, so `id` can compare them.

A layer shows the same arrays at every step. So what is costly, such as sorting, is done once.
"""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from ssc_geometry.graph.capture.names import constant_values

_SAMPLE = 4096  # A longer array is looked up by so many of its elements, and then compared.


class Order(NamedTuple):
    sorting: np.ndarray  # The positions of the least element, the next, and so on.
    ranks: np.ndarray  # The reverse.


class Arrays:
    def __init__(self) -> None:
        self._alike: dict[Hashable, list[np.ndarray]] = {}
        self._counting: dict[int, np.ndarray] = {}
        self._orders: dict[int, Order | None] = {}
        self._rearranged: dict[tuple[int, int], np.ndarray] = {}

    def indices(self, positions: np.ndarray) -> np.ndarray:
        """Flat. Names give their lower halves, which are elements of their entry."""
        return self._shared(positions.astype(np.int32, "C").reshape(-1))

    def count_to(self, size: int) -> np.ndarray:
        if size not in self._counting:
            self._counting[size] = self.indices(np.arange(size))
        return self._counting[size]

    def constants(self, names: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """Their values, spread over the shape and flat; or one number, if all are equal."""
        first = names.flat[:1]
        if names.size == 1 or (names == first).all():
            return self._shared(constant_values(first))
        return self._shared(np.broadcast_to(constant_values(names), shape).flatten())

    def order(self, indices: np.ndarray) -> Order | None:
        """None if they are sorted."""
        if id(indices) not in self._orders:
            self._orders[id(indices)] = None
            if (indices[1:] < indices[:-1]).any():
                sorting, ranks = (
                    np.argsort(indices, kind="stable"),
                    np.empty(len(indices), np.int64),
                )
                ranks[sorting] = np.arange(len(indices))
                self._orders[id(indices)] = Order(sorting, ranks)
        return self._orders[id(indices)]

    def in_order(self, array: np.ndarray, order: Order | None) -> np.ndarray:
        if order is None or len(array) == 1:
            return array
        key = id(array), id(order)
        if key not in self._rearranged:
            self._rearranged[key] = self._shared(array[order.sorting])
        return self._rearranged[key]

    def _shared(self, array: np.ndarray) -> np.ndarray:
        """`array` is flat, and nobody else's."""
        gap = len(array) // _SAMPLE | 1
        alike = self._alike.setdefault((array.dtype.char, len(array), array[::gap].tobytes()), [])
        for known in alike:
            if gap == 1 or np.array_equal(known.view(np.int32), array.view(np.int32)):
                return known
        array.flags.writeable = False
        alike.append(array)
        return array
