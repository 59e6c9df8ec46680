"""Both engines against what the public implementation of SpikeSCR computed."""

import numpy as np
import pytest
from random_networks import random_counts, random_moves, random_network

from ssc_geometry.data.events import open_events
from ssc_geometry.networks.spikescr.checkpoint import load_spikescr
from ssc_geometry.networks.spikescr.exact.engine import ExactEngine
from ssc_geometry.networks.spikescr.model import Shape
from ssc_geometry.networks.spikescr.reference import ReferenceEngine
from ssc_geometry.perturbations.neighborhoods import ADJACENT


def evaluate(engine, inputs, expected, rows):
    """The scores and relative L2 changes of those rows of the expected outputs."""
    scores, traces = [], []
    for source in np.unique(expected["source_index"][rows]):
        own = rows[expected["source_index"][rows] == source]
        moves = ADJACENT.moves(inputs[source])[expected["candidate_index"][own]]
        for name in ("from_bin", "to_bin", "feature"):
            assert np.array_equal(getattr(moves, name), expected[name][own])
        found = engine.open(inputs[source]).evaluate(moves, traces=True)
        scores.append(found.scores)
        traces.append(found.traces[..., 2])
    return np.concatenate(scores), np.concatenate(traces)


def assert_agreement(engine, inputs, expected, step, tolerance, share):
    rows = np.arange(0, len(expected["scores"]), step)
    scores, traces = evaluate(engine, inputs, expected, rows)
    close = np.abs(scores - expected["scores"][rows]).max(1) <= tolerance
    same = scores.argmax(1) == expected["candidate_prediction"][rows]
    assert close.mean() >= share
    assert same[close].all()
    assert engine.name == "reference" or same.mean() >= 0.998
    np.testing.assert_allclose(
        traces[close], expected["relative_l2_change"][rows][close], atol=1e-4
    )


CONTRACTS = [(ExactEngine, 1, 1e-3, 0.95), (ReferenceEngine, 20, 1e-4, 0.9)]


@pytest.mark.parametrize(("engine", "step", "tolerance", "share"), CONTRACTS)
def test_tiny(tiny, tiny_inputs, tiny_expected, engine, step, tolerance, share):
    assert_agreement(engine(tiny), tiny_inputs, tiny_expected, step, tolerance, share)


@pytest.mark.parametrize(("engine", "step", "tolerance", "share"), CONTRACTS)
@pytest.mark.slow
def test_full_size(shared, engine, step, tolerance, share):
    model = load_spikescr(shared / "spikescr/starter.pt")
    expected = dict(np.load(shared / "spikescr/starter_expected.npz"))
    with open_events(shared / "spikescr/starter.h5") as inputs:
        assert_agreement(engine(model), inputs, expected, step, tolerance, share)


@pytest.mark.parametrize(("engine", "step"), [(ExactEngine, 1), (ReferenceEngine, 10)])
def test_replacements(tiny, tiny_inputs, tiny_expected, engine, step):
    mine = np.flatnonzero(tiny_expected["source_index"][tiny_expected["patch_row"]] == 0)[::step]
    moves = ADJACENT.moves(tiny_inputs[0])[tiny_expected["patch_row"][mine]]
    predictions = engine(tiny).open(tiny_inputs[0]).replace(moves).argmax(2)
    assert (predictions == tiny_expected["patch_prediction"][mine]).mean() >= 0.98


@pytest.mark.parametrize(
    ("shape", "layout"),
    [
        (Shape(9, 4, width=24, hidden=40, depth=1, head_size=6, kernel=5), "public"),
        (Shape(9, 7, width=64, hidden=32, depth=3, head_size=32, kernel=3), "public"),
        (Shape(9, 4, width=16, hidden=16, depth=1, head_size=4, kernel=7), "corrected"),
    ],
)
def test_the_engines_agree_on_other_shapes(shape, layout):
    model, counts = random_network(shape, 1, layout=layout), random_counts(19, 9, 2)
    moves = random_moves(counts, 20, 3)
    exact, reference = (
        engine(model).open(counts).evaluate(moves, traces=True)
        for engine in (ExactEngine, ReferenceEngine)
    )
    close = np.abs(exact.scores - reference.scores).max(1) < 1e-3
    assert close.mean() >= 0.9
    assert exact.traces[:, :, 2].any(0).all(), "the moves should reach every boundary"
    np.testing.assert_allclose(exact.traces[close], reference.traces[close], atol=1e-6)
