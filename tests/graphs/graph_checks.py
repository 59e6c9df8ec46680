"""What every captured network must keep."""

import numpy as np
from emulator import card_or_emulator
from random_networks import all_bits, random_moves

from ssc_geometry.compiler.cpu.backend import like
from ssc_geometry.compiler.program import Program
from ssc_geometry.engines.general import GeneralEngine
from ssc_geometry.engines.graph.engine import GraphEngine
from ssc_geometry.engines.graph.probes import DenseProbe, KernelProbe
from ssc_geometry.graph.capture import capture
from ssc_geometry.graph.capture.proof import scores_agree
from ssc_geometry.graph.definition import Definition
from ssc_geometry.graph.storage import graphs_from_bytes, graphs_to_bytes
from ssc_geometry.graph.trace_sums import TraceSums


def sparse_counts(steps, features, seed, rate=0.2):
    return np.random.default_rng(seed).poisson(rate, (steps, features)).astype(np.uint16)


def graph_of(adapter, counts, boundaries=()):
    return capture(adapter.forward, adapter.tensor(counts[None]), adapter.module, boundaries)


def hold_to_the_definition(graph, backend):
    """Around a clean run that was rebased twice: scores, replacement and every running sum."""
    first, counts = (sparse_counts(graph.horizon, graph.nodes[0].size, seed) for seed in (0, 1))
    moves, definition = random_moves(counts, 12, 0), Definition(graph)
    run = Program(graph, backend).silence.rebased(first).rebased(counts)
    assert all_bits(KernelProbe(run), moves, 4) == all_bits(
        DenseProbe(definition, counts), moves, 4
    )

    # Traces are rounded to float32, which would hide most changes of order.
    expected = TraceSums(graph, len(moves))

    def trace(number, step, value):
        if number in graph.taps:
            expected.add(number, value[1:].numpy(), value[0].numpy())
        return value

    definition.scores(np.concatenate([counts[None], moves.apply(counts)]), trace)
    scores, sums = run.trace(moves.edits(), len(moves))
    assert (scores != run.scores).any() and sums.any()
    assert sums.tobytes() == expected.sums.tobytes()


def hold_to_the_card(graph, counts=None, backend=None):
    """The CUDA kernels equal the definition in every bit: on a GPU, or else in the emulator.

    As in the engine, they get their clean run from the CPU. Every kind of kernel must pass this.
    """
    backend = backend or card_or_emulator()
    if counts is None:
        counts = sparse_counts(graph.horizon, graph.nodes[0].size, 1)
    run = Program(graph, like(backend.tuning)).silence.rebased(counts)
    card, dense = (
        KernelProbe(run.on(Program(graph, backend))),
        DenseProbe(Definition(graph), counts),
    )
    moves = random_moves(counts, 12, 0)
    if graph.boundaries:
        assert all_bits(card, moves, 4) == all_bits(dense, moves, 4)
    else:
        assert card.evaluate(moves).scores.tobytes() == dense.evaluate(moves).scores.tobytes()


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
