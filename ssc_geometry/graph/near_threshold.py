"""A graph with one more score: how many of its decisions came within rounding of a threshold.

Where that is zero, every order of the sums gives the same spikes, so the model gives the graph's.
"""

from dataclasses import replace

import numpy as np

from ssc_geometry.graph.nodes import Constant, Elementwise, Gather, Graph, IntegerSum, Node, Part
from ssc_geometry.graph.rounding import distance, tolerances


def counting_near_threshold(graph: Graph) -> Graph:
    nodes = _Nodes(graph)
    counts = [nodes.count_near(*decision) for decision in tolerances(graph).items()]
    always, time = np.ones(graph.steps, bool), np.arange(graph.steps)
    zero = nodes.constant(1, always, np.zeros(1))
    # The running total reads itself, so its number is needed first. Each count adds two nodes.
    last = len(nodes.all) + 2 * len(counts)
    total = nodes.add(Gather(1, always, (_part(last, time > 0, 1, lag=1),), zero))
    for count in counts:
        now = nodes.add(Gather(1, always, (_part(count, nodes.all[count].steps, 1),), zero))
        total = nodes.add(Elementwise(1, always, "add", (total, now)))
    at_end, size = time == time[-1], graph.classes + 1
    parts = (
        _part(len(graph.nodes) - 1, at_end, graph.classes),
        _part(total, at_end, 1, first=graph.classes),
    )
    nodes.add(Gather(size, at_end, parts, nodes.constant(size, at_end, np.zeros(1))))
    return replace(graph, nodes=tuple(nodes.all))


def _part(source: int, steps: np.ndarray, size: int, lag: int = 0, first: int = 0) -> Part:
    return Part(source, lag, steps, first + np.arange(size), np.arange(size))


class _Nodes:
    """A graph's nodes, and those that are added behind them."""

    def __init__(self, graph: Graph) -> None:
        self.all = list(graph.nodes)

    def add(self, node: Node) -> int:
        self.all.append(node)
        return len(self.all) - 1

    def constant(self, size: int, steps: np.ndarray, row: np.ndarray) -> int:
        rows = row.astype(np.float32)[None]
        return self.add(Constant(size, steps, rows, np.zeros(len(steps), np.int64)))

    def count_near(self, number: int, tolerance: np.ndarray) -> int:
        """A node that counts the elements of a decision that are within rounding at each step."""
        decision = self.all[number]
        assert isinstance(decision, Elementwise)
        size, steps = decision.size, decision.steps

        def do(operation: str, *arguments: int | float) -> int:
            """An integer names a node, and a float is a number."""
            operands = tuple(
                self.constant(size, steps, np.array([x])) if isinstance(x, float) else x
                for x in arguments
            )
            return self.add(Elementwise(size, steps, operation, operands))

        away = distance(do, decision.operation, *decision.arguments)
        return self.add(
            IntegerSum(
                size=1,
                steps=steps,
                source=do("ge", self.constant(size, steps, tolerance), away),
                index=np.arange(size, dtype=np.int32).reshape(1, 1, size),
                weight=np.ones((1, size, 1), np.int32),
                bias=np.zeros((1, 1), np.int32),
                scale=np.ones((1, 1), np.float32),
                unit=1.0,
                wide=False,
            )
        )
