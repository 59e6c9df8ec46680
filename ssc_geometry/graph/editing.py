"""Change a graph: add nodes in any order, and have them put in order at the end."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from ssc_geometry.graph.nodes import Constant, Elementwise, Gather, Graph, Node, Product, Windowed

Numbering = dict[int, int]  # From a node's number before a change to its number after it.


class Draft:
    """A graph in the making. Its nodes keep their numbers until it is `finished`."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self.nodes = graph, list(graph.nodes)

    def add(self, node: Node) -> int:
        self.nodes.append(node)
        return len(self.nodes) - 1

    def apply(self, operation: str, *arguments: int) -> int:
        first = self.nodes[arguments[0]]
        steps = np.all([self.nodes[number].steps for number in arguments], axis=0)
        return self.add(Elementwise(first.size, steps, operation, arguments))

    def constant(self, value: float, like: int) -> int:
        """The same value in every element, with the size and the steps of the node `like`."""
        size, steps = self.nodes[like].size, self.nodes[like].steps
        rows, row_at = np.full((1, 1), value, np.float32), np.zeros(len(steps), np.int32)
        return self.add(Constant(size, steps, rows, row_at))

    def finished(self, kept: Iterable[int] = ()) -> tuple[Graph, Numbering]:
        """It has the input, the boundaries, the scores, the nodes `kept`, and what they read."""
        scores = len(self._graph.nodes) - 1
        needed = ancestors(self.nodes, [0, *self._graph.taps, *kept, scores])
        numbering: Numbering = {}
        pending = [scores, *sorted(needed - {scores}, reverse=True)]
        while pending:
            if unplaced := [n for n in self.nodes[pending[-1]].operands if n not in numbering]:
                pending += reversed(unplaced)
            else:
                numbering.setdefault(pending.pop(), len(numbering))
        nodes = tuple(rewired(self.nodes[n], numbering.__getitem__) for n in numbering)
        return replace(self._graph, nodes=nodes), numbering


def chained(first: Numbering, second: Numbering) -> Numbering:
    """The numbering of one change after another."""
    return {old: second[new] for old, new in first.items() if new in second}


def sources(node: Node) -> tuple[int, ...]:
    """The nodes that it reads, at any step."""
    if isinstance(node, Gather):
        return (node.otherwise, *(part.source for part in node.parts))
    return node.operands


def ancestors(
    nodes: list[Node] | tuple[Node, ...],
    starts: Iterable[int],
    goes_on: Callable[[int], bool] = lambda _: True,
) -> set[int]:
    """The `starts` and all that they depend on, through those nodes for which it `goes_on`."""
    found: set[int] = set()
    pending = list(starts)
    while pending:
        if (number := pending.pop()) not in found:
            found.add(number)
            pending += sources(nodes[number]) if goes_on(number) else ()
    return found


def descendants(nodes: tuple[Node, ...], starts: set[int], ends: set[int]) -> set[int]:
    """The `starts` and all that depends on them, up to and with the `ends`."""
    readers: list[set[int]] = [set() for _ in nodes]
    for number, node in enumerate(nodes):
        for source in sources(node):
            readers[source].add(number)
    found, pending = set(starts), list(starts)
    while pending:
        new = readers[pending.pop()] - found
        found |= new
        pending += new - ends
    return found


def doing(nodes: tuple[Node, ...], *operations: str) -> set[int]:
    """The elementwise nodes that have one of these operations."""
    return {
        number
        for number, node in enumerate(nodes)
        if isinstance(node, Elementwise) and node.operation in operations
    }


def rewired(node: Node, instead: Callable[[int], int]) -> Node:
    """The same node, reading other nodes."""
    match node:
        case Elementwise():
            return replace(node, arguments=tuple(map(instead, node.arguments)))
        case Gather():
            parts = tuple(replace(part, source=instead(part.source)) for part in node.parts)
            return replace(node, parts=parts, otherwise=instead(node.otherwise))
        case Windowed():
            return replace(node, source=instead(node.source))
        case Product():
            return replace(node, left=instead(node.left), right=instead(node.right))
    return node
