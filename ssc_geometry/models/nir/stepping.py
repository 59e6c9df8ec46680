"""Settle how a graph runs in steps: from the options, from the file, or by asking."""

from collections.abc import Iterator

import numpy as np

from ssc_geometry.errors import InputError
from ssc_geometry.models.nir import exporters
from ssc_geometry.models.nir.libraries import Settings, with_conventions, with_rsynaptic_resets
from ssc_geometry.models.nir.options import Options, checked_options
from ssc_geometry.models.nir.reading import Graph, Node

FINEST_GRID = 1 << 15


def settled(graph: Graph, given: Settings) -> Settings:
    """The options that the graph runs with, and that a study records."""
    library = given.get("library")
    if library == "none":  # It only stops the questions, so a study need not know of it.
        return {key: value for key, value in given.items() if key != "library"}
    if library:
        given = with_conventions(graph, given)
    elif sign := next(_signs_of_a_library(graph, given), None):
        name, difference = sign
        raise InputError(
            f'This NIR graph is as {name} writes it, and {difference}. Give "library": '
            f'"{name.lower()}" in nir_options (--nir-options). If {name} did not write it, name '
            'the library that did, or give "library": "none" to run it just as your options say.'
        )
    if library in (None, "snntorch"):
        given = with_rsynaptic_resets(graph, given)
    return checked_options(given)


def as_recorded(options: Settings) -> Settings:
    """What gives a study's network again, with no question asked."""
    return {"library": "none"} | options


def _signs_of_a_library(graph: Graph, given: Settings) -> Iterator[tuple[str, str]]:
    """Libraries that write such a graph, and would run it otherwise than the options say."""
    nodes, options = exporters.neurons_of(graph), Options(**given)
    by_spikingjelly = _may_be_spikingjellys(graph, options)
    for node in nodes:
        own = options.of_node(node.name)
        said = given.keys() | options.nodes.get(node.name, {}).keys()
        if "membrane" not in said and _is_rockpools(node, own):
            yield "Rockpool", "Rockpool does not run the equations that it writes"
        if exporters.snntorch_wrote(node) and _is_for_another_step(node, graph, own):
            yield "snnTorch", 'its time constants are for a "dt" of 1e-4'
        if by_spikingjelly and own.reset == "zero":
            if node.kind != "LIF" and node.array("v_reset", default=0).any():
                yield "spikingjelly", "its membranes start at v_reset, where the format's do not"
            if "fires" not in said and _can_tie(node, graph):
                yield "spikingjelly", "its neurons fire at the threshold too, unlike the format's"
        if all(map(exporters.has_unit_gain, nodes)):
            yield from _signs_of_norse_and_sinabs(node, graph, own, said)


def _signs_of_norse_and_sinabs(
    node: Node, graph: Graph, own: Options, said: set[str]
) -> Iterator[tuple[str, str]]:
    shortest = exporters.shortest_tau(exporters.neurons_of(graph))
    if own.dt == 1e-6 and 1e-3 <= shortest < np.inf:
        yield "Norse", 'its time constants are in seconds, for which a "dt" of 1e-6 is too short'
    if node.kind == "CubaLIF" and own.dt and "synapse" not in said:
        yield (
            "Norse",
            'an input enters its currents whole ("synapse": "jump"), unlike the format\'s',
        )
    if node.kind in ("LI", "LIF") and own.dt == 1 and "leak" not in said:
        yield "sinabs", 'its "leak" is exponential, unlike the default here'
    if node.kind in exporters.CURRENT_BASED or node.is_double("r"):
        return
    if node.kind == "LI" and own.dt == 1 and own.leak == "exponential" and "membrane" not in said:
        yield "sinabs", 'an input enters its ExpLeak whole ("membrane": "jump")'
    like_sinabs = "synapse" not in said and (node.kind == "IF" or own.dt == 1)
    if like_sinabs and node.kind in exporters.SPIKING:
        if own.reset == "zero" and not own.spikes:
            yield "sinabs", 'its neurons give several "spikes" in a step, unlike Norse\'s'
        if own.spikes == "single" and "fires" not in said and _can_tie(node, graph):
            yield "sinabs", "its neurons fire at the threshold too, unlike the format's"


def _is_for_another_step(node: Node, graph: Graph, own: Options) -> bool:
    exported = not node.is_double("r") or exporters.is_snntorch_recurrent(node, graph)
    by_chance = exporters.has_unit_gain(node)  # Norse writes this for a time constant of 0.1 s.
    return exported and not by_chance and own.dt not in (None, exporters.SNNTORCH_STEP)


def _is_rockpools(node: Node, own: Options) -> bool:
    """Any τ and r solve Rockpool's formula for some step, but seldom for a likely one."""
    step = exporters.rockpool_step(node)
    if step is None:
        return False
    tau, r = exporters.tau_and_r(node)
    likely = [float(f"{step:.2g}"), own.dt or 0]
    # For a very slow leak the formula becomes r = τ/dt, which is what other libraries write.
    return any(
        exporters.is_near(r * dt, tau * np.exp(-dt / tau))
        and not np.allclose(r * dt, tau, rtol=1e-5, atol=0)
        for dt in likely
    )


def _may_be_spikingjellys(graph: Graph, options: Options) -> bool:
    nodes = exporters.neurons_of(graph)
    weighted = [node for node in graph.nodes.values() if "weight" in node.fields]
    # It writes torch's float32 weights, and never calls its first node "input".
    by_hand = graph.inputs == ["input"] and all(node.is_double("weight") for node in weighted)
    if by_hand or not options.dt or not all(map(exporters.spikingjelly_wrote, nodes)):
        return False
    if any(exporters.is_snntorch_recurrent(node, graph) for node in nodes):
        return False
    steps = filter(None, map(exporters.spikingjelly_step, nodes))
    return all(exporters.is_near(step, options.dt) for step in steps)


def _can_tie(neurons: Node, graph: Graph) -> bool:
    """Whether membranes may land on their threshold other than by a chance of rounding."""
    threshold = float(neurons.array("v_threshold", finite=False).flat[0])
    if threshold == 0:
        return True
    waiting, seen = [neurons.name], {neurons.name}
    while waiting:
        name = waiting.pop()
        for node in (graph.nodes[start] for start, to in graph.edges if to == name):
            if "weight" in node.fields:
                if _is_on_a_grid(node.array("weight") / threshold):
                    return True
            elif node.kind in exporters.NEURONS or node.name in graph.inputs:
                return True  # Whole counts arrive with no weight.
            elif node.name not in seen:
                seen.add(node.name)
                waiting.append(node.name)
    return False


def _is_on_a_grid(weights: np.ndarray) -> bool:
    """Whether one is 1, or many are multiples of one 1/n. They come in thresholds."""
    weights = weights[weights != 0]
    sample = weights[:: max(1, len(weights) // 64)]
    multiples = np.arange(1, FINEST_GRID + 1)[:, None] * sample
    are_whole = abs(multiples - np.rint(multiples)) <= 2e-7 * abs(multiples)
    return bool((weights == 1).any() or are_whole.sum(1).max() > len(sample) / 2)
