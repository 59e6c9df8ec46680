from itertools import product

import numpy as np
import pytest
from random_networks import random_counts

from ssc_geometry.data.panel import draw_panel, fill_panel
from ssc_geometry.errors import CheckError, InputError
from ssc_geometry.paper.archive import published_study
from ssc_geometry.perturbations.neighborhoods import ADJACENT, Moves, Neighborhood, named

# The sizes of SSC's validation classes.
SIZES = [384, 351, 345, 356, 373, 367, 378, 387, 346, 356, 373, 146, 363, 397, 377, 195, 195, 139]
SIZES += [350, 182, 204, 350, 352, 132, 193, 406, 197, 372, 219, 213, 159, 128, 153, 180, 363]


def test_the_draw_gives_the_papers_panel_in_its_order():
    panel = draw_panel(np.repeat(np.arange(35), SIZES), 100)
    assert panel == published_study().sources["source_index"].tolist()
    assert [*panel[:3], panel[-1]] == [7043, 4284, 9407, 6046]


def test_small_classes_pass_their_quota_on():
    labels = np.repeat([3, 5, 9], [1, 20, 20])
    panel = draw_panel(labels, 11)
    assert len(set(panel)) == 11
    assert np.bincount(labels[panel])[[3, 5, 9]].tolist() == [1, 5, 5]
    with pytest.raises(InputError, match="only 41"):
        draw_panel(labels, 42)


def test_the_fill_keeps_the_panel():
    filled = fill_panel([70, 3], 100, 10)
    assert len(set(filled)) == 10
    assert {3, 70} < set(filled)
    assert fill_panel([2], 4, 10) == [0, 1, 2, 3]


def by_hand(counts, name):
    steps = {"adjacent": [(-1, 0), (1, 0)], "shift:3": [(-3, 0), (3, 0)]}
    steps["feature"] = [(0, -1), (0, 1)]
    for t, f in product(*map(range, counts.shape)):
        for dt, df in steps.get(name, [(0, 0)]):
            if 0 <= t + dt < len(counts) and 0 <= f + df < counts.shape[1]:
                neighbor = counts.astype(int)
                neighbor[t, f] -= name != "insert"
                neighbor[t + dt, f + df] += name != "delete"
                if name == "insert" or counts[t, f]:
                    yield neighbor.tolist(), 1 if name == "insert" else counts[t, f]


@pytest.mark.parametrize("name", ["adjacent", "shift:3", "feature", "delete", "insert"])
@pytest.mark.parametrize("shape", [(1, 1), (1, 4), (2, 3), (3, 1), (5, 4), (9, 3)])
def test_every_neighbor_in_order(name, shape):
    counts = random_counts(*shape, seed=sum(shape))
    moves = named(name).moves(counts)
    found = zip(moves.apply(counts).tolist(), moves.multiplicity, strict=True)
    assert list(found) == list(by_hand(counts, name))


def test_a_missing_move_fails_the_coverage_check():
    short = Neighborhood("short", lambda counts: ADJACENT.enumerate(counts)[1:], ADJACENT.size)
    with pytest.raises(CheckError, match="its formula gives"):
        short.moves(random_counts(5, 4, 0))


@pytest.mark.parametrize(
    ("ends", "cause"),
    [
        ((0, 0, 2, 0), "leaves the input"),
        ((0, 1, 1, 1), "empty cell"),
        (([0, 0], 0, 1, 0), "repeats"),
        ((0, 0, 0, 0), "moves nothing"),
        ((0, 0, 0.5, 0), "integers"),
    ],
)
def test_bad_moves_of_a_user(ends, cause):
    with pytest.raises(InputError, match=cause):
        Neighborhood("own", lambda counts: Moves.of(counts, *ends)).moves(np.eye(2, dtype=int))
