"""The graph of a network: a few nodes, each of which gives one float32 vector a time step.

Nodes name each other by their position in `Graph.nodes`. A node reads only nodes before it, except
through a `Part` with a lag, which reads an earlier step. All state is such a read.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ssc_geometry.graph.windows import Sliding


class CaptureError(Exception):
    """The model has no graph that can be trusted. The message ends the sentence "It ..."."""


@dataclass(frozen=True, eq=False)
class Node:
    size: int
    steps: np.ndarray  # bool [graph steps]: where its value is needed. Elsewhere it has none.

    @property
    def operands(self) -> tuple[int, ...]:
        """The nodes whose value of the same step it reads."""
        return ()


@dataclass(frozen=True, eq=False)
class Input(Node):
    """y[t] = counts[t]"""


@dataclass(frozen=True, eq=False)
class Constant(Node):
    """y[t] = rows[row_at[t]]"""

    rows: np.ndarray  # float32 [row, size], or [row, 1] if all elements of a row are equal
    row_at: np.ndarray


@dataclass(frozen=True, eq=False)
class Part:
    """At its `steps`: y[t, targets] = source[t − lag, origins]"""

    source: int
    lag: int
    steps: np.ndarray
    targets: np.ndarray
    origins: np.ndarray


@dataclass(frozen=True, eq=False)
class Gather(Node):
    """Copy elements: each from the part that has it at that step, or else from `otherwise`.

    A neuron's state is one part with a lag of 1, and `otherwise` is its initial value.
    """

    parts: tuple[Part, ...]
    otherwise: int  # A `Constant`.

    @property
    def operands(self) -> tuple[int, ...]:
        return (self.otherwise, *(part.source for part in self.parts if not part.lag))


@dataclass(frozen=True, eq=False)
class Elementwise(Node):
    """y[t, i] = operation(a[t, i], b[t, i], ...), with the operations of `graph.operations`."""

    operation: str
    arguments: tuple[int, ...]
    boundary: int | None = None  # Set on the copies that mark a boundary's output.

    @property
    def operands(self) -> tuple[int, ...]:
        return self.arguments


@dataclass(frozen=True, eq=False)
class Windowed(Node):
    """A node whose outputs each read several elements of `source`, which `index` lists."""

    source: int
    index: np.ndarray | Sliding  # A convolution or a pooling has a formula for it.

    @property
    def operands(self) -> tuple[int, ...]:
        return (self.source,)

    @property
    def terms(self) -> int:
        index = self.index
        return index.width * index.taps if isinstance(index, Sliding) else index.shape[-1]

    @property
    def windows(self) -> int:
        index = self.index
        if isinstance(index, Sliding):
            return index.positions * index.groups
        return index.size // self.terms


@dataclass(frozen=True, eq=False)
class Reduce(Windowed):
    """y[t, i] = x[t, index[i, 0]] ∘ x[t, index[i, 1]] ∘ ..., from left to right."""

    operation: str  # add, max or min

    def table(self) -> np.ndarray:
        return self.index.pooled() if isinstance(self.index, Sliding) else self.index


@dataclass(frozen=True, eq=False)
class FloatSum(Windowed):
    """y[t, p, g, c] = (Σ_k x[t, index[p, g, k]] · weight[g, k, c]) + bias[g, c]

    In float32, from zero and in the order of k. A linear layer has one position p and one group g.
    An index of `NO_TERM` is a convolution's padding.
    """

    weight: np.ndarray
    bias: np.ndarray


@dataclass(frozen=True, eq=False)
class IntegerSum(Windowed):
    """y[t, p, g, c] = float32(Σ_k (x[t, index[p, g, k]] · unit) · weight[g, k, c] + bias[g, c])
    · scale[g, c]

    x · unit, the weights and the bias are integers, so the sum is the same in any order.
    """

    weight: np.ndarray  # int32
    bias: np.ndarray  # int32
    scale: np.ndarray  # float32, each a power of two
    unit: float  # A power of two.
    wide: bool  # Whether the sum can leave an int32. It always fits a float64.


@dataclass(frozen=True, eq=False)
class Product(Node):
    """y[t, g, i, j] = Σ_k a[t, left_index[g, i, k]] · b[t, right_index[g, k, j]]

    A matrix product of the nodes a, `left`, and b, `right`, for each group g, such as a head of
    attention. In float32, from zero and in the order of k.
    """

    left: int
    right: int
    left_index: np.ndarray
    right_index: np.ndarray  # In a finished graph, it counts up along j.

    @property
    def operands(self) -> tuple[int, ...]:
        return self.left, self.right

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.left_index), self.left_index.shape[1], self.right_index.shape[2]

    @property
    def terms(self) -> int:
        return self.left_index.shape[2]


@dataclass(frozen=True, eq=False)
class IntegerProduct(Product):
    """y = float32(Σ_k round(a · left_unit) · round(b · right_unit) / (left_unit · right_unit))

    The terms are integers, so the sum is the same in any order. Spikes are not changed by rounding.
    """

    left_unit: float  # A power of two, as is the other.
    right_unit: float
    wide: bool  # Whether the sum can outgrow float32's integers. It never outgrows float64's.


@dataclass(frozen=True)
class Boundary:
    """A module whose output is traced and replaced."""

    name: str
    size: int  # Its outputs in a whole run, with those that no input can change.
    constant_energy: float  # The sum of the squares of the latter.


@dataclass(frozen=True, eq=False)
class Graph:
    """The first node is the input. The last node's value at the last step is the scores."""

    nodes: tuple[Node, ...]
    horizon: int  # The input's steps. A network that looks ahead in time runs for a few more.
    boundaries: tuple[Boundary, ...] = ()

    @property
    def steps(self) -> int:
        return len(self.nodes[0].steps)

    @property
    def classes(self) -> int:
        return self.nodes[-1].size

    @cached_property
    def taps(self) -> dict[int, int]:
        """The nodes that are a boundary's output, each with that boundary's position."""
        return {
            number: node.boundary
            for number, node in enumerate(self.nodes)
            if isinstance(node, Elementwise) and node.boundary is not None
        }

    @cached_property
    def longest_lags(self) -> list[int]:
        """For each node, for how many steps its value has to be remembered."""
        lags = [0] * len(self.nodes)
        for node in self.nodes:
            for part in node.parts if isinstance(node, Gather) else ():
                lags[part.source] = max(lags[part.source], part.lag)
        return lags

    def is_whole(self, gather: Gather, part: Part) -> bool:
        """Whether the part is all of its source and all of the gather, element for element."""
        if not self.nodes[part.source].size == gather.size == len(part.targets):
            return False
        return np.array_equal(part.targets, part.origins)
