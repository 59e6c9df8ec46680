"""A whole NIR graph as one module: a plain loop over the steps, and over the nodes of each."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ssc_geometry.errors import InputError
from ssc_geometry.models.nir import layers
from ssc_geometry.models.nir.arithmetic import neuron
from ssc_geometry.models.nir.exporters import NEURONS
from ssc_geometry.models.nir.libraries import CONVENTIONS
from ssc_geometry.models.nir.neurons import Delay, Neuron, State, doubts, unsaid
from ssc_geometry.models.nir.options import QUESTIONS, Options, checked_options
from ssc_geometry.models.nir.reading import Graph, Node, check_named, read_graph
from ssc_geometry.models.nir.stepping import settled
from ssc_geometry.models.nir.wiring import wire

LINEAR: dict[str, Callable[[Node], nn.Module]] = {
    **dict.fromkeys(["Input", "Output", "Identity"], nn.Identity),
    **dict.fromkeys(["Affine", "Linear"], layers.Affine),
    **dict.fromkeys(["Conv1d", "Conv2d"], layers.Convolution),
    **dict.fromkeys(["SumPool2d", "AvgPool2d"], layers.Pool),
    "Flatten": layers.Flatten,
    "Scale": layers.Scale,
}
STATELESS = LINEAR | {"Threshold": layers.Threshold}
STATEFUL: dict[str, Callable[[Node, Options], nn.Module]] = {
    **dict.fromkeys(NEURONS, neuron),
    "Delay": Delay,
}
PER_ELEMENT = {"r", "tau", "tau_mem", "tau_syn", "w_in", "v_leak", "v_threshold", "v_reset"}
PER_ELEMENT |= {"scale", "threshold", "delay"}
LARGEST_STEP = 1 << 24


def load_nir(source: Any, options: Mapping[str, Any] | None = None) -> "Network":
    """The network of a NIR file or a `nir.NIRGraph`. `options` are `audit`'s `nir_options`."""
    checked = checked_options({} if options is None else options)
    graph = read_graph(source)
    return Network(graph, settled(graph, checked)).eval()


# A study of a graph that was given in memory knows its model by a hash that covers the source of
# this class. Any edit to it keeps those studies from resuming.
class Network(nn.Module):
    """Counts [B,T,...] or [B,T,F] in; the output node's values at every step, [B,T,C], out.

    Every node is a submodule of its own name. Every call starts from rest. `nir_notes` says where
    the options may not be those of the library that wrote the graph.
    """

    def __init__(self, graph: Graph, options: dict[str, Any]) -> None:
        super().__init__()
        self.nir_options = options
        said = Options(**options)
        for name in said.nodes:
            check_named(name, graph.nodes, 'In nir_options, "nodes"')
        self._wiring = wire(graph, said, LINEAR)
        nodes = [graph.nodes[name] for name in sorted(w.name for w in self._wiring.wires)]
        _ask_what_is_unsaid(nodes, said)
        self._nodes = {node.name: _module(node, said.of_node(node.name)) for node in nodes}
        self.input_shape = tuple(
            said.input_shape or graph.nodes[self._wiring.input].integers("shape")
        )
        if math.prod(self.input_shape) > LARGEST_STEP:
            raise InputError(
                f"The NIR graph takes steps of shape {list(self.input_shape)}, and the limit is "
                f'{LARGEST_STEP:,} values. If that is wrong, give "input_shape" in nir_options.'
            )
        doubted = (doubts(node, self._nodes[node.name], said.of_node(node.name)) for node in nodes)
        self.nir_notes = sorted(set().union(*doubted))
        shapes = self._shapes(graph)
        self._fed_back = {name: shapes[name] for w in self._wiring.wires for name in w.before}
        for name, module in self._nodes.items():
            _attach(self, name, module)

    def forward(self, counts: Tensor) -> Tensor:
        frames = self._frames(counts)
        states: dict[str, State] = {}
        values = {
            name: counts.new_zeros(len(counts), *shape) for name, shape in self._fed_back.items()
        }
        outputs = []
        for frame in frames.unbind(1):
            previous, values = values, {}
            for node in self._wiring.wires:
                terms = [frame] if node.name == self._wiring.input else []
                terms += [values[name] for name in node.now]
                terms += [previous[name] for name in node.before]
                values[node.name] = self._run(node.name, sum(terms[1:], terms[0]), states)
            outputs.append(values[self._wiring.output])
        return torch.stack(outputs, 1).reshape(*counts.shape[:2], -1)

    def extra_repr(self) -> str:
        return f"input_shape={self.input_shape}, {self._wiring}"

    def _run(self, name: str, x: Tensor, states: dict[str, State]) -> Tensor:
        module = self._nodes[name]
        if not isinstance(module, Neuron | Delay):
            return module(x)
        y, states[name] = module(x, states.get(name, ()))
        return y

    def _frames(self, counts: Tensor) -> Tensor:
        given = [size for size in counts.shape[2:] if size != 1]
        wanted = [size for size in self.input_shape if size != 1]
        # Equal sizes are not enough: [H,W,P] must not pass for [P,H,W].
        one_is_flat = min(len(given), len(wanted)) <= 1
        fits = given == wanted or (one_is_flat and math.prod(given) == math.prod(wanted))
        if counts.ndim < 3 or not fits:
            raise InputError(
                f"The NIR graph takes steps of shape {list(self.input_shape)}, and these inputs "
                f"have {list(counts.shape[2:])}. Bin the data to that shape; or, if the file's "
                'shape includes a batch or time, give "input_shape" in nir_options.'
            )
        return counts.reshape(*counts.shape[:2], *self.input_shape)

    @torch.no_grad()
    def _shapes(self, graph: Graph) -> dict[str, tuple[int, ...]]:
        """Each node's output shape, found by running it. What files state is often absent."""
        wires = self._wiring.wires
        entering = {self._wiring.input: self.input_shape}
        leaving: dict[str, tuple[int, ...]] = {}
        waiting = [self._wiring.input]
        while waiting:
            node = graph.nodes[waiting.pop()]
            shape = entering[node.name]
            with _blaming(node, f"does not fit its input of shape {list(shape)}"):
                for key in sorted(PER_ELEMENT & node.fields.keys()):
                    own = node.array(key, finite=False).shape
                    if math.prod(np.broadcast_shapes(own, shape)) != math.prod(shape):
                        raise ValueError(f"its {key} has the shape {list(own)}")
                y = self._run(node.name, torch.zeros(1, *shape, dtype=torch.float32), {})
            leaving[node.name] = tuple(y.shape[1:])
            for name in (w.name for w in wires if node.name in w.now + w.before):
                if name not in entering:
                    entering[name] = leaving[node.name]
                    waiting.append(name)
                elif entering[name] != leaving[node.name]:
                    raise InputError(
                        f"{graph.nodes[name]} cannot add inputs of the shapes "
                        f"{list(entering[name])} and {list(leaving[node.name])}. Check its edges."
                    )
        return leaving


def _ask_what_is_unsaid(nodes: list[Node], options: Options) -> None:
    """All questions at once, and none about a graph that we could not run anyway."""
    for node in nodes:
        if node.kind not in STATELESS and node.kind not in STATEFUL:
            raise InputError(
                f"{node} is of a kind that we cannot run. Audit the network in its own library, "
                f"or export it with these: {', '.join([*STATELESS, *STATEFUL])}."
            )
    missing = set().union(*(unsaid(node, options.of_node(node.name)) for node in nodes))
    if missing:
        questions = "".join(f"\n  {text}." for key, text in QUESTIONS.items() if key in missing)
        raise InputError(
            "A NIR file does not say how its neurons run in steps. In nir_options (--nir-options), "
            f'name the "library" that wrote it: {", ".join(CONVENTIONS)}. For any other file, add:'
            f"{questions}\ndocs/nir.md has all options."
        )


def _module(node: Node, options: Options) -> nn.Module:
    with _blaming(node, "has fields that do not fit together"):
        if node.kind in STATEFUL:
            return STATEFUL[node.kind](node, options)
        return STATELESS[node.kind](node)


@contextmanager
def _blaming(node: Node, fault: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (RuntimeError, ValueError, TypeError, IndexError) as error:
        cause = str(error).splitlines()[0].rstrip(".")
        raise InputError(f"{node} {fault}: {cause}. Check the export.") from error


def _attach(parent: nn.Module, name: str, module: nn.Module) -> None:
    """Register `a.b` as the child b of a. A name that torch has taken gets an underscore."""
    *path, last = name.split(".")
    for part in path:
        child = getattr(parent, part, None)
        if not isinstance(child, nn.Module):
            child = nn.Module()
            parent.add_module(_free_name(parent, part), child)
        parent = child
    parent.add_module(_free_name(parent, last), module)


def _free_name(parent: nn.Module, name: str) -> str:
    while not name or hasattr(parent, name):
        name += "_"
    return name
