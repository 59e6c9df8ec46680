"""Cut a graph into kernels: which nodes are fused, which are stored, and in what order they run.

A plan is the same for every processor. Print one to read it.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from ssc_geometry.graph.nodes import Constant, Elementwise, Gather, Graph, Node, Product, Windowed

_LEAST_SHARED_STEPS = 0.7  # A fused node also runs at the steps that only its neighbors need.


@dataclass(frozen=True, eq=False)
class Group:
    """The nodes that one kernel computes, by their numbers in the graph."""

    nodes: tuple[int, ...]
    steps: np.ndarray  # Where any of them is needed.
    results: tuple[int, ...]  # Stored, for other kernels, later steps or traces.
    states: tuple[int, ...]  # Stored only for this kernel's next step.


@dataclass(frozen=True, eq=False)
class Plan:
    graph: Graph
    groups: tuple[Group, ...]  # In the order in which they run at each step.

    def __str__(self) -> str:
        lines = []
        for position, group in enumerate(self.groups):
            size, steps = self.graph.nodes[group.nodes[0]].size, group.steps.sum()
            lines.append(f"kernel {position}: size {size}, at {steps} of {self.graph.steps} steps")
            for number in group.nodes:
                role = "result" * (number in group.results) or "state" * (number in group.states)
                lines.append(f"  {role:6} n{number} = {self._formula(number)}")
        return "\n".join(lines)

    def _formula(self, number: int) -> str:
        node = self.graph.nodes[number]
        if isinstance(node, Gather):
            parts = [f"n{part.source}" + f"[t-{part.lag}]" * bool(part.lag) for part in node.parts]
            return " or ".join([*parts, self._operand(node.otherwise)])
        name = getattr(node, "operation", type(node).__name__)
        operands = ", ".join(map(self._operand, node.operands))
        terms = f" of {node.terms} terms" if isinstance(node, Windowed | Product) else ""
        return f"{name}({operands}){terms}"

    def _operand(self, number: int) -> str:
        if isinstance(node := self.graph.nodes[number], Constant):
            return f"{node.rows.item():g}" if node.rows.size == 1 else f"constant{number}"
        is_computed = any(number in group.nodes for group in self.groups)
        return f"n{number}" if is_computed else self._formula(number)


def plan(graph: Graph) -> Plan:
    nodes, seen_through = graph.nodes, _gathers_seen_through(graph)
    members = _fuse(nodes, seen_through)
    readings = _readings(nodes, members, seen_through)
    groups = []
    for position, numbers in enumerate(members):
        results, states = [], []
        for number in numbers:
            readers = readings[number] - {(position, 0)}
            is_private = isinstance(nodes[number], Elementwise) and number not in graph.taps
            if is_private and readers == {(position, 1)}:
                states.append(number)
            elif readers or not is_private:
                results.append(number)
        steps = np.any([nodes[number].steps for number in numbers], axis=0)
        groups.append(Group(tuple(numbers), steps, tuple(results), tuple(states)))
    return Plan(graph, tuple(groups))


def _gathers_seen_through(graph: Graph) -> set[int]:
    """Those that only delay a whole value, or choose one, for elementwise nodes alone."""
    nodes = graph.nodes
    arguments = {n for node in nodes if isinstance(node, Elementwise) for n in node.arguments}
    arguments -= {n for node in nodes if not isinstance(node, Elementwise) for n in node.operands}
    gathers = {n: node for n in arguments if isinstance(node := nodes[n], Gather)}
    return {n for n, node in gathers.items() if all(graph.is_whole(node, p) for p in node.parts)}


def _fuse(nodes: tuple[Node, ...], seen_through: set[int]) -> list[list[int]]:
    """The nodes of each kernel. A node's level is the number of kernels that must run before it."""
    levels: list[int] = []
    fused = DisjointSet(range(len(nodes)))
    for number, node in enumerate(nodes):
        fusable = [n for n in node.operands if _can_fuse(node, nodes[n])]
        after = (levels[n] + (n not in fusable and n not in seen_through) for n in node.operands)
        levels.append(max(after, default=0))
        for operand in fusable:
            if levels[operand] == levels[number]:
                fused.merge(operand, number)
    groups = [
        sorted(group)
        for group in fused.subsets()
        if not isinstance(nodes[min(group)], Constant) and min(group) not in seen_through
    ]
    return sorted(groups, key=lambda group: (levels[group[0]], group[0]))


def _can_fuse(node: Node, operand: Node) -> bool:
    if not (isinstance(node, Elementwise) and isinstance(operand, Elementwise)):
        return False
    return bool(node.steps.sum() >= _LEAST_SHARED_STEPS * operand.steps.sum())


def _readings(
    nodes: tuple[Node, ...], groups: list[list[int]], seen_through: set[int]
) -> dict[int, set[tuple[int, int]]]:
    """For each node: which groups read it, and with which lag."""
    readings: dict[int, set[tuple[int, int]]] = defaultdict(set)
    for position, group in enumerate(groups):
        for number in group:
            for read in (number, *nodes[number].operands):
                gather = nodes[read]
                if isinstance(gather, Gather) and (read == number or read in seen_through):
                    for part in gather.parts:
                        readings[part.source].add((position, part.lag))
                else:
                    readings[read].add((position, 0))
    return readings
