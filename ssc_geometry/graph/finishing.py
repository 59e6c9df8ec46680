"""From the graph as it was recorded to the graph that is run."""

from collections.abc import Mapping

from ssc_geometry.graph.editing import Numbering, chained
from ssc_geometry.graph.nodes import Graph
from ssc_geometry.graph.products import with_integer_products
from ssc_geometry.graph.ranges import with_integer_sums
from ssc_geometry.graph.safeguards import with_safeguards
from ssc_geometry.graph.ties import with_whole_sums


def finished(recorded: Graph, limits: Mapping[int, float]) -> tuple[Graph, Numbering]:
    """`limits` are those of `with_safeguards`. The numbering lacks nodes that nothing needs."""
    graph, first = with_whole_sums(recorded, limits)
    graph, second = with_integer_products(with_integer_sums(graph), [first[n] for n in limits])
    both = chained(first, second)
    graph, third = with_safeguards(graph, {both[number]: limit for number, limit in limits.items()})
    return graph, chained(both, third)
