"""The option `library`: how each library steps the neurons that it exports."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ssc_geometry.errors import InputError
from ssc_geometry.models.nir import exporters
from ssc_geometry.models.nir.options import Options
from ssc_geometry.models.nir.reading import Graph, Node

Settings = dict[str, Any]

CONVENTIONS: dict[str, Settings] = {
    "snntorch": {"dt": exporters.SNNTORCH_STEP},
    "norse": {"reset": "zero", "spikes": "single", "synapse": "jump"},
    "sinabs": {"dt": 1.0, "reset": "subtract", "spikes": "multiple", "leak": "exponential"},
    "rockpool": {
        "reset": "subtract",
        "spikes": "multiple",
        "leak": "exponential",
        "synapse": "decayed",
    },
    "spikingjelly": {"reset": "zero", "spikes": "single"},
}
FIRE_AT_THE_THRESHOLD = ("sinabs", "rockpool", "spikingjelly")
# What a library does for one kind of node only. sinabs's ExpLeak has norm_input=False.
OF_KINDS: dict[str, dict[str, Settings]] = {
    "sinabs": {"LI": {"membrane": "jump"}},
    "rockpool": {
        "LI": {"membrane": "decayed"},
        "LIF": {"membrane": "jump"},
        "CubaLIF": {"membrane": "jump"},
    },
}
WROTE: dict[str, Callable[[Node], bool]] = {
    "snntorch": exporters.snntorch_wrote,
    "norse": exporters.has_unit_gain,
    "sinabs": lambda node: node.kind in ("IF", "LI", "LIF") and exporters.has_unit_gain(node),
    "rockpool": lambda node: exporters.rockpool_step(node) is not None,
    "spikingjelly": exporters.spikingjelly_wrote,
}
SNNTORCH_RESETS = """\
snnTorch writes the same file whatever its reset_mechanism and reset_delay. Add to nir_options \
(--nir-options) the "reset" that your neurons have:
  "subtract_late" for its defaults, or "subtract" with reset_delay=False;
  "zero_late" for reset_mechanism="zero", or "zero" with reset_delay=False too;
  "none" for reset_mechanism="none".
Where layers differ, name them: "nodes": {"lif2": {"reset": "none"}}."""


def with_conventions(graph: Graph, given: Settings) -> Settings:
    """The given options, and the named library's for all that they leave unsaid."""
    library, nodes = given["library"], exporters.neurons_of(graph)
    for node in nodes:
        if not WROTE[library](node):
            raise InputError(
                f'{node} is not as {library} writes its neurons. In nir_options, give the "library"'
                ' that exported it; or, for a graph made or edited by hand, leave "library" out.'
            )
    options = CONVENTIONS[library] | given
    if library in FIRE_AT_THE_THRESHOLD:
        options.setdefault("fires", "at")
    if library in STEPS and "dt" not in options:
        options["dt"] = STEPS[library](nodes)
    for node in nodes:
        own = OF_KINDS.get(library, {}).get(node.kind, {})
        unsaid = {key: value for key, value in own.items() if key not in given}
        options = with_node(options, node.name, unsaid | _own(options, node.name))
        if library == "snntorch":
            options = _with_snntorch_reset(options, node, graph)
    return options


def with_rsynaptic_resets(graph: Graph, options: Settings) -> Settings:
    """snnTorch's RSynaptic ignores reset_delay=False: it resets a variable that it then drops."""
    if exporters.is_early_snntorch(graph):
        return options
    for node in exporters.neurons_of(graph):
        reset = Options(**options).of_node(node.name).reset
        is_rsynaptic = node.kind == "CubaLIF" and exporters.is_snntorch_recurrent(node, graph)
        if is_rsynaptic and reset in ("subtract", "zero"):
            options = with_node(options, node.name, {"reset": f"{reset}_late"})
    return options


def with_node(options: Settings, name: str, settings: Settings) -> Settings:
    if not settings:
        return options
    return options | {"nodes": options.get("nodes", {}) | {name: _own(options, name) | settings}}


def _own(options: Settings, name: str) -> Settings:
    return options.get("nodes", {}).get(name, {})


def _with_snntorch_reset(options: Settings, node: Node, graph: Graph) -> Settings:
    reset = Options(**options).of_node(node.name).reset
    if reset is None:
        raise InputError(SNNTORCH_RESETS)
    is_leaky = node.kind == "LIF" and not exporters.is_snntorch_recurrent(node, graph)
    if is_leaky and reset == "zero_late":  # Leaky zeroes its membrane before the next input.
        return with_node(options, node.name, {"reset": "zero"})
    return options


def _norse_step(nodes: list[Node]) -> float | None:
    """Release 1.1 multiplies time constants by its step. Later code writes them in seconds.

    The two differ by a factor of 1,000, so mostly only one gives neurons that work.
    """
    shortest, step = exporters.shortest_tau(nodes), exporters.NORSE_STEP
    if np.isinf(shortest):
        return None
    if 0.999e-6 <= shortest <= 2e-4:  # In seconds, that would be far below one step.
        return 1e-6
    if 1.999e-3 <= shortest <= 0.5:  # Times the step, every neuron would take 2,000 steps or more.
        return step
    raise InputError(
        f"The shortest time constant in this Norse file is {shortest:g}, which does not show its "
        'unit. Add "dt" to nir_options: the dt of your cells times the dt of to_nir for Norse 1.1 '
        "(1e-6 with its defaults), or the dt of your cells where the file is in seconds."
    )


def _rockpool_step(nodes: list[Node]) -> float | None:
    return _one_step([exporters.rockpool_step(node) for node in nodes])


def _spikingjelly_step(nodes: list[Node]) -> float | None:
    if step := _one_step([exporters.spikingjelly_step(node) for node in nodes]):
        return step
    # A LIFNode's tau is above one step, so this cannot have been written for a step of 1e-3.
    if not nodes or exporters.SPIKINGJELLY_STEP < exporters.shortest_tau(nodes) <= 1e-3:
        return exporters.SPIKINGJELLY_STEP
    raise InputError(
        'This spikingjelly file does not show its step. Add "dt" to nir_options: the dt that '
        "export_to_nir was given, which is 1e-4 by default."
    )


def _one_step(steps: list[float | None]) -> float | None:
    known = [step for step in steps if step]
    if known and max(known) > min(known) * (1 + 1e-4):
        raise InputError(
            f"The NIR graph's neurons were written for steps from {min(known):g} to "
            f'{max(known):g}. In nir_options, give "dt", and under "nodes" each one that differs.'
        )
    return known[0] if known else None


STEPS: dict[str, Callable[[list[Node]], float | None]] = {
    "norse": _norse_step,
    "rockpool": _rockpool_step,
    "spikingjelly": _spikingjelly_step,
}
