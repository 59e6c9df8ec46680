"""What every captured network must keep."""

import numpy as np
from random_networks import all_bits, random_moves

from ssc_geometry.engines.general import GeneralEngine
from ssc_geometry.engines.graph.engine import GraphEngine
from ssc_geometry.graph.capture import capture
from ssc_geometry.graph.capture.proof import scores_agree
from ssc_geometry.graph.storage import graphs_from_bytes, graphs_to_bytes


def sparse_counts(steps, features, seed, rate=0.2):
    return np.random.default_rng(seed).poisson(rate, (steps, features)).astype(np.uint16)


def graph_of(adapter, counts, boundaries=()):
    return capture(adapter.forward, adapter.tensor(counts[None]), adapter.module, boundaries)


def hold_to_the_model(adapter, steps, features, boundaries=(), seed=0):
    """Kernels equal the definition in every bit, and that follows the model. Returns the graph.

    The graph is captured on one input, stored, and then tried around another.
    """
    graph = graph_of(adapter, sparse_counts(steps, features, seed), boundaries)
    graphs = graphs_from_bytes(graphs_to_bytes({steps: graph}))
    counts = sparse_counts(steps, features, seed + 1)
    moves = random_moves(counts, 12, seed)
    kernels, dense = (GraphEngine(graphs, dense=dense).open(counts) for dense in (False, True))
    own = GeneralEngine(adapter, {name: name for name in boundaries}, len(moves) + 1).open(counts)
    found, expected = kernels.evaluate(moves, True), own.evaluate(moves, True)
    assert np.ptp(expected.scores, axis=0).any(), "the moves should change something"
    assert scores_agree(found.scores, expected.scores).all()
    np.testing.assert_allclose(found.traces, expected.traces, 1e-3, 1e-5)
    if boundaries:
        assert all_bits(kernels, moves, 4) == all_bits(dense, moves, 4)
        assert scores_agree(kernels.replace(moves[:4]), own.replace(moves[:4])).all()
    else:
        assert found.scores.tobytes() == dense.evaluate(moves).scores.tobytes()
    return graph
