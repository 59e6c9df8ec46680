"""Neighborhoods: which inputs around a clean one an audit tries, each as an edit of one count."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ssc_geometry.errors import CheckError, InputError

NOWHERE = -1


@dataclass(frozen=True)
class Moves:
    """Edits as parallel arrays: one count leaves (from_bin, feature) for (to_bin, to_feature).

    A deletion goes to `NOWHERE`, and an insertion comes from there. `multiplicity` is the number
    of interchangeable events that give the same neighbor.
    """

    from_bin: np.ndarray
    feature: np.ndarray
    to_bin: np.ndarray
    to_feature: np.ndarray
    multiplicity: np.ndarray

    @classmethod
    def of(
        cls, counts: np.ndarray, from_bin: Any, feature: Any, to_bin: Any, to_feature: Any
    ) -> "Moves":
        """Moves on `counts`, with their multiplicities. A single number stands for every move."""
        ends = np.broadcast_arrays(*map(np.atleast_1d, (from_bin, feature, to_bin, to_feature)))
        if ends[0].ndim != 1 or any(end.size and end.dtype.kind not in "iu" for end in ends):
            raise InputError("The bins and features of moves must be rows of integers.")
        from_bin, feature, to_bin, to_feature = (end.astype(np.int64) for end in ends)
        for bins, features in ((from_bin, feature), (to_bin, to_feature)):
            inside = (bins >= 0) & (bins < len(counts)) & (features >= 0)
            inside &= features < counts.shape[1]
            if not (inside | (bins == NOWHERE) & (features == NOWHERE)).all():
                raise InputError(f"A move leaves the input, whose shape is {counts.shape}.")
        multiplicity = np.where(from_bin == NOWHERE, 1, counts[from_bin, feature]).astype(np.int64)
        if not multiplicity.all():
            raise InputError("A move takes a count from an empty cell.")
        return cls(from_bin, feature, to_bin, to_feature, multiplicity)

    def __len__(self) -> int:
        return len(self.from_bin)

    def __getitem__(self, rows: slice | np.ndarray | list[int]) -> "Moves":
        return Moves(*(column[rows] for column in vars(self).values()))

    def ends(self) -> np.ndarray:
        """[n,4]: the origin's bin and feature, then the destination's."""
        return np.stack([self.from_bin, self.feature, self.to_bin, self.to_feature], axis=1)

    def edits(self) -> np.ndarray:
        """Four rows, with a column for each cell that changes: move, bin, feature, and ±1."""
        move, one = np.arange(len(self)), np.ones(len(self), np.int64)
        taken = [move, self.from_bin, self.feature, -one]
        edits = np.concatenate([taken, [move, self.to_bin, self.to_feature, one]], axis=1)
        return edits[:, edits[1] != NOWHERE]

    def apply(self, counts: np.ndarray) -> np.ndarray:
        """The neighbors themselves, as float32 [n,T,F]."""
        neighbors = np.repeat(counts.astype(np.float32)[None], len(self), axis=0)
        rows, bins, features, amounts = self.edits()
        neighbors[rows, bins, features] += amounts
        return neighbors


@dataclass(frozen=True)
class Neighborhood:
    """`enumerate` lists an input's moves. `size`, if given, counts them by another route."""

    name: str
    enumerate: Callable[[np.ndarray], Moves]
    size: Callable[[np.ndarray], int] | None = None

    def moves(self, counts: np.ndarray) -> Moves:
        """Every move, checked: each gives another input, and none is missing."""
        moves = self.enumerate(counts)
        if not isinstance(moves, Moves):
            raise InputError(f"The neighborhood {self.name} must return Moves.of(counts, ...).")
        origins = (moves.from_bin + 1) * counts.shape[1] + moves.feature + 1
        destinations = (moves.to_bin + 1) * counts.shape[1] + moves.to_feature + 1
        edits = np.sort(origins * (destinations.max(initial=0) + 1) + destinations)
        if (origins == destinations).any() or (edits[1:] == edits[:-1]).any():
            raise InputError(f"The neighborhood {self.name} repeats a move, or moves nothing.")
        if self.size and len(moves) != self.size(counts):
            raise CheckError(
                f"The neighborhood {self.name} lists {len(moves):,} moves, "
                f"but its formula gives {self.size(counts):,}."
            )
        return moves


def _shifts(counts: np.ndarray, axis: int, distance: int) -> Moves:
    """By bin, then feature; each cell's move down the axis comes before its move up."""
    origins = np.repeat(np.argwhere(counts), 2, axis=0)
    destinations = origins.copy()
    destinations[:, axis] += np.resize([-distance, distance], len(origins))
    inside = (destinations[:, axis] >= 0) & (destinations[:, axis] < counts.shape[axis])
    return Moves.of(counts, *origins[inside].T, *destinations[inside].T)


def _count_shifts(counts: np.ndarray, axis: int, distance: int) -> int:
    """N = 2O − B (§3.5): two moves for each occupied cell, less those that an edge stops."""
    occupied = np.count_nonzero(counts, axis=1 - axis)
    return int(2 * occupied.sum() - occupied[:distance].sum() - occupied[-distance:].sum())


def _shift(name: str, axis: int, distance: int) -> Neighborhood:
    along: dict[str, Any] = {"axis": axis, "distance": distance}
    return Neighborhood(name, partial(_shifts, **along), partial(_count_shifts, **along))


def _deletions(counts: np.ndarray) -> Moves:
    bins, features = np.nonzero(counts)
    return Moves.of(counts, bins, features, NOWHERE, NOWHERE)


def _insertions(counts: np.ndarray) -> Moves:
    bins, features = np.indices(counts.shape).reshape(2, -1)
    return Moves.of(counts, NOWHERE, NOWHERE, bins, features)


ADJACENT = _shift("adjacent", axis=0, distance=1)
_NAMED = {
    "adjacent": ADJACENT,
    "feature": _shift("feature", axis=1, distance=1),
    "delete": Neighborhood("delete", _deletions, lambda counts: int(np.count_nonzero(counts))),
    "insert": Neighborhood("insert", _insertions, lambda counts: counts.size),
}


def named(name: str) -> Neighborhood:
    kind, _, distance = name.partition(":")
    if kind == "shift" and distance.isdecimal() and 0 < int(distance) < 2**31:
        bins = int(distance)
        return ADJACENT if bins == 1 else _shift(f"shift:{bins}", axis=0, distance=bins)
    if name not in _NAMED:
        raise InputError(
            f"{name!r} is not a neighborhood. Choose {', '.join(_NAMED)}, or shift:K for K bins."
        )
    return _NAMED[name]


def is_built_in(neighborhood: Neighborhood) -> bool:
    """Whether its name alone says what its moves are."""
    function = getattr(neighborhood.enumerate, "func", neighborhood.enumerate)
    return function in (_shifts, _deletions, _insertions)


def as_neighborhood(given: str | Neighborhood | Callable[[np.ndarray], Moves]) -> Neighborhood:
    if isinstance(given, str):
        return named(given)
    if isinstance(given, Neighborhood):
        return given
    return Neighborhood(getattr(given, "__name__", "custom"), given)
