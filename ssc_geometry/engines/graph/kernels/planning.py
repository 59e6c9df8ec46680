"""Cut a graph into kernels: which nodes are fused, which are stored, and in what order they run."""

from collections import defaultdict

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from ssc_geometry.engines.graph.kernels.copies import Copies, InputEdits
from ssc_geometry.engines.graph.kernels.float_sums import OrderedSum
from ssc_geometry.engines.graph.kernels.layout import Layout
from ssc_geometry.engines.graph.kernels.neurons import Neurons
from ssc_geometry.engines.graph.kernels.reductions import Reduction
from ssc_geometry.engines.graph.kernels.sums import plan_integer_sum
from ssc_geometry.engines.graph.kernels.tiles import Kernel, word_count
from ssc_geometry.graph.nodes import (
    Constant,
    Elementwise,
    FloatSum,
    Gather,
    Graph,
    IntegerSum,
    Node,
    Reduce,
)

_LEAST_SHARED_STEPS = 0.7  # A fused node also runs at the steps that only its neighbors need.


def plan(graph: Graph) -> tuple[tuple[Kernel, ...], Layout]:
    nodes, layout = graph.nodes, Layout(graph)
    seen_through = _gathers_seen_through(graph)
    groups = _groups(nodes, seen_through)
    readings = _readings(nodes, groups, seen_through)
    steps = [np.any([nodes[number].steps for number in group], axis=0) for group in groups]
    states = set()
    for position, group in enumerate(groups):
        state_mask = layout.masks.reserve(8 * word_count(nodes[group[0]].size))
        is_fused = isinstance(nodes[group[0]], Elementwise)
        for number in group:
            later = readings[number] - {(position, 0)}
            if is_fused and later == {(position, 1)} and number not in graph.taps:
                states.add(number)
                layout.store(number, steps[position], state_mask)
            elif later or not is_fused or number in graph.taps:
                layout.store(number, steps[position])
    kernels = (_kernel(layout, *group, states) for group in zip(groups, steps, strict=True))
    return tuple(kernels), layout


def _gathers_seen_through(graph: Graph) -> set[int]:
    """Those that only delay a whole value, or choose one, for an elementwise node."""
    arguments = {n for node in graph.nodes if isinstance(node, Elementwise) for n in node.arguments}
    return {
        number
        for number in arguments
        if isinstance(node := graph.nodes[number], Gather)
        and all(graph.is_whole(node, part) for part in node.parts)
    }


def _groups(nodes: tuple[Node, ...], seen_through: set[int]) -> list[list[int]]:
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


def _kernel(layout: Layout, group: list[int], steps: np.ndarray, states: set[int]) -> Kernel:
    number = group[0]
    match node := layout.graph.nodes[number]:
        case Elementwise():
            return Neurons.plan(layout, group, states, steps)
        case IntegerSum():
            return plan_integer_sum(layout, number, node)
        case FloatSum():
            return OrderedSum.plan(layout, number, node)
        case Reduce():
            return Reduction.plan(layout, number, node)
        case Gather():
            return Copies.plan(layout, number, node)
    return InputEdits(layout.output(number))
