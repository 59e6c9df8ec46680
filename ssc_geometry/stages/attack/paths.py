"""A path is a sequence of moves: integers [move, 2], the flat cell that a count leaves and the
one that it reaches. Either may be `NOWHERE`. A move is taken back by adding its reverse.
"""

from collections.abc import Sequence

import numpy as np

from ssc_geometry.perturbations.neighborhoods import NOWHERE, Moves

NO_MOVES = np.empty((0, 2), np.int64)


def path_of(moves: Moves, features: int) -> np.ndarray:
    bins, channels = moves.ends()[:, ::2], moves.ends()[:, 1::2]
    return np.where(bins == NOWHERE, NOWHERE, bins * features + channels)


def reverse(path: np.ndarray) -> np.ndarray:
    return path[..., ::-1]


def keys(path: np.ndarray) -> np.ndarray:
    """One integer for each move, equal for equal moves."""
    return (path[:, 0] + 1) << 31 | (path[:, 1] + 1)


def after(counts: np.ndarray, path: np.ndarray) -> np.ndarray:
    moved = counts.copy()
    origins, destinations = (cells[cells != NOWHERE] for cells in path.T)
    np.add.at(moved.reshape(-1), destinations, moved.dtype.type(1))
    np.subtract.at(moved.reshape(-1), origins, moved.dtype.type(1))
    return moved


def net(path: np.ndarray) -> np.ndarray:
    """Without the pairs of moves that undo each other. The rest keep their order."""
    own, opposite = keys(path), keys(reverse(path))
    order = np.argsort(own, kind="stable")
    in_order = own[order]
    undoing = np.searchsorted(in_order, opposite, "right") - np.searchsorted(in_order, opposite)
    equal_before = np.argsort(order) - np.searchsorted(in_order, own)
    return path[equal_before >= undoing]


def undoing(path: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Moves that take back some of a path, all of which can be made at once on its `counts`."""
    back = reverse(path)
    possible = back[(back[:, 0] != NOWHERE) & (counts.reshape(-1)[back[:, 0]] > 0)]
    one_a_cell = np.sort(np.unique(possible[:, 0], return_index=True)[1])
    return np.concatenate([possible[one_a_cell], back[back[:, 0] == NOWHERE]])


def edits_of(paths: Sequence[np.ndarray], features: int) -> np.ndarray:
    """As from `Moves.edits()`, with an input for each path and one column for each changed cell."""
    lengths = [len(path) for path in paths]
    cells = np.concatenate(paths).ravel() if isinstance(paths, list) else np.ravel(paths)
    rows, amounts = np.arange(len(paths)).repeat(lengths).repeat(2), np.tile([-1, 1], sum(lengths))
    somewhere = cells != NOWHERE
    places, place_of = np.unique((rows << 31 | cells)[somewhere], return_inverse=True)
    totals = np.bincount(place_of, amounts[somewhere]).astype(np.int64)
    edits = np.stack([places >> 31, *np.divmod(places & (2**31 - 1), features), totals])
    return edits[:, totals != 0]


def gains(gradient: np.ndarray, path: np.ndarray) -> np.ndarray:
    """What each move adds, to first order, to the value whose gradient [T,F] is given."""
    values = np.where(path == NOWHERE, 0, gradient.reshape(-1)[path])
    return values[..., 1] - values[..., 0]
