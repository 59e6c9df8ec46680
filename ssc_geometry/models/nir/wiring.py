"""The order in which a step runs the nodes, and the edges that carry the previous step's value."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from ssc_geometry.errors import InputError
from ssc_geometry.models.nir.options import Options
from ssc_geometry.models.nir.reading import Edge, Graph, check_named


@dataclass(frozen=True)
class Wire:
    """A node receives the sum of these nodes' outputs, from this step and from the one before."""

    name: str
    now: tuple[str, ...]
    before: tuple[str, ...]


@dataclass(frozen=True)
class Wiring:
    input: str
    output: str
    wires: tuple[Wire, ...]


def wire(graph: Graph, options: Options, linear_kinds: Collection[str]) -> Wiring:
    """Only what leads to the output is kept. `linear_kinds` have neither state nor threshold."""
    output = _output(graph, options)
    needed = _reached(output, [(to, start) for start, to in graph.edges])
    edges = [edge for edge in graph.edges if edge[1] in needed]
    inputs = [name for name in graph.inputs if name in needed]
    if len(inputs) != 1:
        raise InputError(
            f"{len(inputs)} Input nodes lead to the NIR graph's output {output!r}, and an audit "
            "feeds one. Export the network with a single input."
        )
    if unfed := needed - _reached(inputs[0], edges):
        raise InputError(
            f"Nothing leads from the input to {graph.nodes[min(unfed)]}. Add the missing edge."
        )
    late = _named_feedback(edges, options)
    closing = _closing_loops(inputs[0], [edge for edge in edges if edge not in late])
    linear = {name for name in needed - {output} if graph.nodes[name].kind in linear_kinds}
    late = _moved_to_the_spikes(late | closing, edges, linear)
    wires = {
        name: Wire(
            name,
            now=tuple(start for start, to in edges if to == name and (start, to) not in late),
            before=tuple(start for start, to in edges if to == name and (start, to) in late),
        )
        for name in sorted(needed)
    }
    try:
        order = list(TopologicalSorter({name: wires[name].now for name in wires}).static_order())
    except CycleError as error:
        loop = error.args[1]
        raise InputError(
            f"The NIR graph's loop {' → '.join(loop)} is entered at several nodes, so the file "
            "does not say which runs first. In nir_options, name the edges that carry the previous "
            f'step\'s value, such as "feedback": [["{loop[0]}", "{loop[1]}"]].'
        ) from None
    return Wiring(inputs[0], output, tuple(wires[name] for name in order))


def _output(graph: Graph, options: Options) -> str:
    if options.output:
        check_named(options.output, graph.nodes, 'In nir_options, "output"')
        return options.output
    if len(graph.outputs) != 1:
        raise InputError(
            f"The NIR graph has {len(graph.outputs)} Output nodes. In nir_options, name the node "
            f'that gives the scores as "output": one of {", ".join(graph.outputs or graph.nodes)}.'
        )
    return graph.outputs[0]


def _reached(origin: str, edges: Iterable[Edge]) -> set[str]:
    following: dict[str, list[str]] = {}
    for start, to in edges:
        following.setdefault(start, []).append(to)
    reached, waiting = set(), [origin]
    while waiting:
        name = waiting.pop()
        reached.add(name)
        waiting += following.pop(name, [])
    return reached


def _named_feedback(edges: list[Edge], options: Options) -> set[Edge]:
    named = {(start, to) for start, to in options.feedback}
    if absent := named - set(edges):
        start, to = min(absent)
        raise InputError(
            f'In nir_options, "feedback" names {start} → {to}, which is no edge on the way to the '
            "output. Name each edge as [from, to]."
        )
    return named


def _closing_loops(origin: str, edges: list[Edge]) -> set[Edge]:
    """The edges back to a node that the signal must already have passed.

    Unlike the back edges of a search, these do not depend on the order of the file's edges.
    """
    closing = set()
    for node in {to for _, to in edges}:
        without_it = _reached(origin, [edge for edge in edges if edge[1] != node])
        returning = _reached(node, edges) - without_it
        closing |= {(start, to) for start, to in edges if to == node and start in returning}
    return closing


def _moved_to_the_spikes(late: set[Edge], edges: list[Edge], linear: set[str]) -> set[Edge]:
    """Delay what enters a recurrent weight, in place of what leaves it.

    That is how the libraries run it, and it shows in the first step: the bias is already there.
    """
    for name in sorted(linear):
        entering = {edge for edge in edges if edge[1] == name}
        leaving = {edge for edge in edges if edge[0] == name}
        if entering and leaving <= late and not entering & late:
            return _moved_to_the_spikes(late - leaving | entering, edges, linear - {name})
    return late
