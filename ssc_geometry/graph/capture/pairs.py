"""Which whole numbers of a run are too large for one float32, and the two names of each."""

from collections.abc import Hashable

import numpy as np
import torch
from torch import Tensor

from ssc_geometry.graph.capture.names import ELEMENT_MASK, ENTRY_SHIFT, PAIR, ZERO

_LARGE = 2**18  # What reaches this on one input may well reach 2²⁴ on another.


class Pairs:
    """`sites` are the operations whose results are pairs. An earlier run has found them `large`."""

    def __init__(self, sites: frozenset[Hashable] = frozenset()) -> None:
        self.sites, self.large = sites, set[Hashable]()
        self._tables: list[np.ndarray] = []

    def watch(self, site: Hashable, result: Tensor) -> None:
        if result.dtype in (torch.int32, torch.int64) and result.abs().max() >= _LARGE:
            self.large.add(site)

    def named(self, near: np.ndarray, rest: np.ndarray) -> np.ndarray:
        first = PAIR + (len(self._tables) << ENTRY_SHIFT)
        self._tables.append(np.stack([near.ravel(), rest.ravel()]))
        return np.arange(first, first + near.size).reshape(near.shape)

    def parts(self, names: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The rest is None if it is zero throughout."""
        flat = names.ravel()
        both = np.stack([flat, np.full_like(flat, ZERO)])
        tables = (flat - PAIR) >> ENTRY_SHIFT
        for table in np.unique(tables[flat >= PAIR]).tolist():
            both[:, tables == table] = self._tables[table][:, flat[tables == table] & ELEMENT_MASK]
        near, rest = (part.reshape(names.shape) for part in both)
        return near, None if (rest == ZERO).all() else rest
