"""Find the decisions that whole numbers reach through a formula that rounds.

Whole numbers often equal each other, or their mean. What is computed from them then lands on a
threshold, and the way in which a library evaluates the formula decides the spike.
"""

import numpy as np

from ssc_geometry.graph.editing import ancestors, descendants, doing, sources
from ssc_geometry.graph.nodes import Constant, Elementwise, FloatSum, Graph, IntegerSum
from ssc_geometry.graph.operations import COMPARISONS, DECISIONS
from ssc_geometry.graph.quantisation import grid_steps

_SHORT_FACTOR_BITS = 5  # A product with so few digits is not rounded.


def decisions_behind_curves(graph: Graph) -> set[int]:
    """Such as a layer norm, a softmax or tanh.

    Weights on no grid end the matter: behind them, a value meets a threshold only by chance.
    """
    nodes = graph.nodes
    decisions = doing(nodes, *DECISIONS)
    divisors = {number: nodes[nodes[number].operands[1]] for number in doing(nodes, "div")}
    curves = {number for number, divisor in divisors.items() if not isinstance(divisor, Constant)}
    curves |= doing(nodes, "exp", "log", "tanh")
    if not curves:
        return set()
    sums = {n: node for n, node in enumerate(nodes) if isinstance(node, FloatSum | IntegerSum)}
    off_grid = {number for number, node in sums.items() if grid_steps(node) is None}
    of_whole_numbers = curves - descendants(nodes, off_grid, ends=decisions)
    return decisions & descendants(nodes, of_whole_numbers, ends=decisions | off_grid)


def comparisons_behind_scales(graph: Graph) -> set[int]:
    """Such as a batch norm or a mean. A leak is none: it is the same one product in any library."""
    nodes = graph.nodes
    decisions = doing(nodes, *DECISIONS)

    def is_leak(number: int) -> bool:
        return number in ancestors(nodes, sources(nodes[number]), lambda n: n not in decisions)

    scales = {n for n in doing(nodes, "mul", "div") if _rounds(graph, n) and not is_leak(n)}
    return doing(nodes, *COMPARISONS) & descendants(nodes, scales, ends=decisions)


def is_short(factors: np.ndarray) -> bool:
    digits = 2**_SHORT_FACTOR_BITS * np.frexp(factors)[0]
    return np.allclose(digits, np.rint(digits), 1e-6, 0)


def _rounds(graph: Graph, number: int) -> bool:
    node = graph.nodes[number]
    is_division = isinstance(node, Elementwise) and node.operation == "div"
    operands = (graph.nodes[operand] for operand in node.operands)
    constants = (operand.rows for operand in operands if isinstance(operand, Constant))
    with np.errstate(all="ignore"):
        return not all(is_short(1 / rows if is_division else rows) for rows in constants)
