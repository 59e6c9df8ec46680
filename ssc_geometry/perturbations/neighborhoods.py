"""Neighborhoods: which inputs around a clean one an audit tries, each as an edit of one count."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np

from ssc_geometry.data.datasets import is_whole
from ssc_geometry.errors import CheckError, InputError

NOWHERE = -1
Shape = tuple[int, ...]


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
        return Moves(**{name: column[rows] for name, column in self.columns().items()})

    def columns(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def ends(self) -> np.ndarray:
        """[n,4]: the origin's bin and feature, then the destination's."""
        return np.stack([self.from_bin, self.feature, self.to_bin, self.to_feature], axis=1)

    def edits(self) -> np.ndarray:
        """Four rows, with a column for each cell that changes: move, bin, feature, and ±1."""
        move, one = np.arange(len(self)), np.ones(len(self), np.int64)
        taken = [move, self.from_bin, self.feature, -one]
        edits = np.concatenate([taken, [move, self.to_bin, self.to_feature, one]], axis=1)
        return edits if (edits[1] != NOWHERE).all() else edits[:, edits[1] != NOWHERE]

    def apply(self, counts: np.ndarray) -> np.ndarray:
        """The neighbors themselves, as float32 [n,T,F]."""
        neighbors = np.repeat(counts.astype(np.float32)[None], len(self), axis=0)
        rows, bins, features, amounts = self.edits()
        np.add.at(neighbors, (rows, bins, features), amounts)
        return neighbors


@dataclass(frozen=True)
class Neighborhood:
    """`enumerate` lists an input's moves. `size`, if given, counts them by another route.

    With `saturate`, no cell goes above 1. That applies afterwards, so neither function knows of it.
    """

    name: str
    enumerate: Callable[[np.ndarray], Moves]
    size: Callable[[np.ndarray], int] | None = None
    saturate: bool = False

    def count(self, counts: np.ndarray) -> int:
        """How many moves there are, by the formula where that is known."""
        return self.size(counts) if self.size and not self.saturate else len(self.moves(counts))

    def moves(self, counts: np.ndarray) -> Moves:
        """Every move on flat counts [T,F], checked: each gives another input, none is missing."""
        try:
            moves = _valid(self.enumerate(counts), counts)
        except InputError as error:
            raise InputError(f"The neighborhood {self.name}: {error}") from error
        except Exception as error:
            raise InputError(
                f"The neighborhood {self.name} failed on counts of the shape {counts.shape}: "
                f"{type(error).__name__}: {error}"
            ) from error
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
        return _saturated(moves, counts) if self.saturate else moves


def _valid(moves: Any, counts: np.ndarray) -> Moves:
    """Moves may be built by hand, and the kernels do not check an index."""
    if not isinstance(moves, Moves):
        raise InputError("It must return Moves.of(counts, ...).")
    *ends, multiplicity = (np.asarray(column) for column in moves.columns().values())
    if multiplicity.ndim != 1 or any(end.shape != multiplicity.shape for end in ends):
        raise InputError("The columns of its moves differ in length. Use Moves.of(counts, ...).")
    if not (is_whole(multiplicity) and (multiplicity > 0).all()):
        raise InputError("A multiplicity must be a whole number from 1. Use Moves.of(counts, ...).")
    return replace(Moves.of(counts, *ends), multiplicity=multiplicity.astype(np.int64))


def _saturated(moves: Moves, counts: np.ndarray) -> Moves:
    """A count that lands on an occupied cell is lost, so its move is a deletion, listed once."""
    if counts.max() > 1:
        raise InputError("saturate is for counts of 0 and 1, and an input has a higher one.")
    lost = (moves.to_bin == NOWHERE) | (counts[moves.to_bin, moves.to_feature] > 0)
    deletions = np.flatnonzero(lost & (moves.from_bin != NOWHERE))
    cells = moves.from_bin[deletions] * counts.shape[1] + moves.feature[deletions]
    kept = ~lost
    kept[deletions[np.unique(cells, return_index=True)[1]]] = True
    to_bin, to_feature = np.where(lost, NOWHERE, [moves.to_bin, moves.to_feature])
    return replace(moves, to_bin=to_bin, to_feature=to_feature)[kept]


def _shifts(counts: np.ndarray, frame: Shape, axes: Shape, distance: int) -> Moves:
    """By bin, then feature, then axis; a cell's move down an axis comes before its move up."""
    shaped = counts.reshape(len(counts), *(frame or [-1]))
    units = np.eye(shaped.ndim, dtype=np.int64)
    offsets = np.array([sign * distance * units[axis] for axis in axes for sign in (-1, 1)])
    occupied = np.stack(np.unravel_index(np.flatnonzero(counts), shaped.shape), axis=1)
    origins = np.repeat(occupied, len(offsets), axis=0)
    destinations = origins + np.tile(offsets, (len(occupied), 1))
    inside = ((destinations >= 0) & (destinations < shaped.shape)).all(axis=1)

    def flat(cells: np.ndarray) -> tuple[np.ndarray, Any]:
        return cells[inside, 0], np.ravel_multi_index(tuple(cells[inside, 1:].T), shaped.shape[1:])

    return Moves.of(counts, *flat(origins), *flat(destinations))


def _count_shifts(counts: np.ndarray, frame: Shape, axes: Shape, distance: int) -> int:
    """N = 2O − B (§3.5), for each axis: two moves an occupied cell, less those an edge stops."""
    shaped = counts.reshape(len(counts), *(frame or [-1]))
    along = [np.moveaxis(shaped, axis, 0) for axis in axes]
    edges = [edge for cells in along for edge in (cells[:distance], cells[-distance:])]
    return int(2 * len(axes) * np.count_nonzero(counts) - sum(map(np.count_nonzero, edges)))


def _shift(name: str, frame: Shape, axes: Shape, distance: int = 1) -> Neighborhood:
    """`axes` are those of [T,*frame]."""
    along: dict[str, Any] = {"frame": frame, "axes": axes, "distance": distance}
    return Neighborhood(name, partial(_shifts, **along), partial(_count_shifts, **along))


def _feature(frame: Shape) -> Neighborhood:
    """Along a frame's rows, and never from the end of one to the start of the next."""
    return _shift("feature", tuple(length for length in frame if length > 1), axes=(-1,))


def _pixel(frame: Shape) -> Neighborhood:
    polarity_last = len(frame) == 3 and frame[2] == 2 < frame[0]
    if len(frame) not in (2, 3) or polarity_last:
        raise InputError(_needs_frames("pixel", "polarity", frame))
    return _shift("pixel", frame, axes=(-2, -1))


def _polarity(frame: Shape) -> Neighborhood:
    """On an axis of two, one of each cell's two moves is stopped by the edge, so N = O."""
    if len(frame) < 2 or frame[0] != 2:
        raise InputError(_needs_frames("polarity", "2", frame))
    return _shift("polarity", frame, axes=(1,))


def _needs_frames(name: str, polarities: str, frame: Shape) -> str:
    return (
        f"The neighborhood {name} needs frames [time, {polarities}, height, width], but the axes "
        f"after time are {frame}. Give the inputs that shape, or if they are flat, sensor_size."
    )


def _deletions(counts: np.ndarray) -> Moves:
    bins, features = np.nonzero(counts)
    return Moves.of(counts, bins, features, NOWHERE, NOWHERE)


def _insertions(counts: np.ndarray) -> Moves:
    bins, features = np.indices(counts.shape).reshape(2, -1)
    return Moves.of(counts, NOWHERE, NOWHERE, bins, features)


ADJACENT = _shift("adjacent", (), axes=(0,))
_DELETE = Neighborhood("delete", _deletions, lambda counts: int(np.count_nonzero(counts)))
_INSERT = Neighborhood("insert", _insertions, lambda counts: counts.size)
_NAMED: dict[str, Callable[[Shape], Neighborhood]] = {
    "adjacent": lambda frame: ADJACENT,
    "feature": _feature,
    "pixel": _pixel,
    "polarity": _polarity,
    "delete": lambda frame: _DELETE,
    "insert": lambda frame: _INSERT,
}


def check_name(name: str) -> None:
    if name not in _NAMED and not _distance(name):
        raise InputError(
            f"{name!r} is not a neighborhood. Choose {', '.join(_NAMED)}, or shift:K for K bins."
        )


def _distance(name: str) -> int | None:
    kind, _, bins = name.partition(":")
    return int(bins) if kind == "shift" and bins.isdecimal() and int(bins) < 2**31 else None


def named(name: str, frame_shape: Shape = ()) -> Neighborhood:
    check_name(name)
    if bins := _distance(name):
        return ADJACENT if bins == 1 else _shift(f"shift:{bins}", (), (0,), bins)
    return _NAMED[name](frame_shape)


def is_built_in(neighborhood: Neighborhood) -> bool:
    """Whether its name alone says what its moves are."""
    function = getattr(neighborhood.enumerate, "func", neighborhood.enumerate)
    return function in (_shifts, _deletions, _insertions)


def as_neighborhood(
    given: str | Neighborhood | Callable[[np.ndarray], Moves],
    frame_shape: Shape = (),
    saturate: bool = False,
) -> Neighborhood:
    """Bound to the inputs' axes after time and to `saturate`, so that `moves` needs only counts."""
    if isinstance(given, str):
        given = named(given, frame_shape)
    elif not isinstance(given, Neighborhood):
        given = Neighborhood(getattr(given, "__name__", "custom"), given)
    return replace(given, saturate=True) if saturate else given
