"""A camera's neighborhoods against a plain enumeration, and moves that were built by hand."""

import numpy as np
import pytest

import ssc_geometry
from ssc_geometry.errors import InputError
from ssc_geometry.perturbations.neighborhoods import Moves, as_neighborhood

STEPS = {
    "adjacent": [(-1, 0, 0, 0), (1, 0, 0, 0)],
    "shift:2": [(-2, 0, 0, 0), (2, 0, 0, 0)],
    "polarity": [(0, -1, 0, 0), (0, 1, 0, 0)],
    "pixel": [(0, 0, -1, 0), (0, 0, 1, 0), (0, 0, 0, -1), (0, 0, 0, 1)],
    "feature": [(0, 0, 0, -1), (0, 0, 0, 1)],
    "delete": [],
    "insert": [],
}


def plain_neighbors(frames, name):
    for cell in np.ndindex(frames.shape):
        targets = [tuple(np.add(cell, step)) for step in STEPS[name]]
        inside = [
            t for t in targets if all(0 <= i < n for i, n in zip(t, frames.shape, strict=True))
        ]
        edits = [[(cell, -1), (target, 1)] for target in inside]
        edits = {"delete": [[(cell, -1)]], "insert": [[(cell, 1)]]}.get(name, edits)
        for edit in edits:
            neighbor = frames.copy()
            for place, amount in edit:
                neighbor[place] += amount
            if neighbor.min() >= 0:
                yield neighbor


def listed(frames, name, saturate=False):
    flat = frames.reshape(len(frames), -1).astype(np.uint16)
    moves = as_neighborhood(name, frames.shape[1:], saturate).moves(flat)
    return [tuple(neighbor.ravel()) for neighbor in moves.apply(flat)]


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.parametrize("seed", range(8))
def test_neighborhoods_of_frames_equal_a_plain_enumeration(name, seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 4), 2, rng.integers(1, 5), rng.integers(2, 5)
    frames = rng.poisson(seed / 6, shape)
    assert listed(frames, name) == [tuple(x.ravel()) for x in plain_neighbors(frames, name)]

    binary = np.minimum(frames, 1)
    clipped = {tuple(np.minimum(x, 1).ravel()) for x in plain_neighbors(binary, name)}
    assert sorted(listed(binary, name, saturate=True)) == sorted(clipped - {tuple(binary.ravel())})


@pytest.mark.parametrize(
    ("name", "frame"),
    [("pixel", (18,)), ("pixel", (3, 3, 2)), ("polarity", (18,)), ("polarity", (1, 3, 6))],
)
def test_a_camera_neighborhood_needs_frames(name, frame):
    with pytest.raises(InputError, match="needs frames"):
        as_neighborhood(name, frame)


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        (([0], [0], [0], [10**9], [1]), "leaves the input"),
        (([0], [0], [-1], [1], [1]), "leaves the input"),
        (([0], [1], [1], [1], [1]), "empty cell"),
        (([0], [0], [0], [0], [1]), "moves nothing"),
        (([0, 0], [0, 0], [1, 1], [0, 0], [1, 1]), "repeats a move"),
        (([0.0], [0], [1], [0], [1]), "integers"),
        (([0, 1], [0], [1], [0], [1]), "differ in length"),
        (([0], [0], [1], [0], [0]), "multiplicity"),
        (([0], [0]), "failed on counts"),
    ],
)
def test_hand_built_moves_are_refused_before_any_work(columns, cause, tmp_path):
    def moves(counts):
        return Moves(*map(np.array, columns))

    inputs = [np.eye(2, dtype=int)]
    with pytest.raises(InputError, match=cause):
        ssc_geometry.audit(lambda x: x.sum(1), inputs, [0], tmp_path / "s", neighborhood=moves)
    assert not (tmp_path / "s").exists()


def test_a_move_onto_its_own_cell_changes_nothing():
    counts = np.ones((2, 2), int)
    assert np.array_equal(Moves.of(counts, 0, 0, 0, 0).apply(counts)[0], counts)
