"""Find a model's spiking layers by watching it run, and read their spikes step by step.

A neuron *decides* by comparing or rounding its membrane, once a step. A module that decides, and
puts out one whole number for each decision, is a spiking layer, and those outputs are its spikes.
Where neurons are written inline, with no module of their own, the decisions themselves are.
"""

import sys
from collections import defaultdict
from collections.abc import Hashable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.jit import ScriptModule
from torch.utils._python_dispatch import TorchDispatchMode

from ssc_geometry.models.adapter import Adapter, ModelError

_COMPARISONS = {"gt", "ge", "lt", "le"}
_ROUNDINGS = {"floor", "trunc", "floor_divide"}
_WEIGHTED_SUMS = {"mm": 1, "addmm": 2, "convolution": 1}  # With the position of the weights.
_MOST_BOUNDARIES = 12
_NOT_THE_MODEL = (str(Path(torch.__file__).parent), str(Path(__file__).parent))


@dataclass
class Decisions:
    """One line of the model, with a row for each time that it ran."""

    line: str
    rounds: bool
    shape: tuple[int, ...]
    results: list[np.ndarray] = field(default_factory=list)
    levels: list[np.ndarray] = field(default_factory=list)  # Less the threshold, if it compares.
    layers: list[Hashable] = field(default_factory=list)  # The weights that were last applied.


@dataclass(frozen=True)
class Layer:
    name: str
    is_module: bool
    shape: tuple[int, ...]  # Of its neurons.
    spikes: np.ndarray  # [step, neuron]
    decisions: list[Decisions]


def spiking_layers(adapter: Adapter, counts: np.ndarray) -> list[Layer]:
    """In the order in which they first decide."""
    watcher = _Watcher()
    with ExitStack() as hooks:
        for name, module in adapter.module.named_modules():
            # A surrogate function is a module in some libraries, but it is a part of its neuron.
            if not isinstance(module, ScriptModule) and "surrogate" not in type(module).__module__:
                hooks.enter_context(module.register_forward_pre_hook(partial(watcher.enter, name)))
                hooks.enter_context(module.register_forward_hook(partial(watcher.leave, name)))
        batch = adapter.tensor(counts[None])
        with torch.no_grad(), torch.jit.optimized_execution(False), watcher:
            adapter.forward(batch)
    layers = []
    for name, by_line in watcher.decisions.items():
        lines = [line for line in by_line.values() if len(line.results) > 1 or len(counts) == 1]
        if layer := _module_as_layer(name, watcher.outputs[name], lines):
            layers.append(layer)
        else:
            layers += _inline_layers(name, lines, len(counts))
    return layers


def default_boundaries(adapter: Adapter, counts: np.ndarray) -> tuple[str, ...]:
    """The modules that are spiking layers. Of a deep network, some, spread evenly."""
    try:
        names = [layer.name for layer in spiking_layers(adapter, counts) if layer.is_module]
    except ModelError:  # It cannot be watched, and the capture will say so.
        return ()
    chosen = np.linspace(0, len(names) - 1, min(len(names), _MOST_BOUNDARIES)).round()
    return tuple(names[int(position)] for position in chosen)


def _module_as_layer(name: str, outputs: list[np.ndarray], lines: list[Decisions]) -> Layer | None:
    if not (name and outputs and lines) or any((output % 1).any() for output in outputs):
        return None
    steps, shape = len(lines[0].results), lines[0].shape
    alike = [line for line in lines if (len(line.results), line.shape) == (steps, shape)]
    if len(outputs) == 1 and outputs[0].squeeze().shape == (*shape, steps) != (steps, *shape):
        outputs = [np.moveaxis(outputs[0].squeeze(), -1, 0)]  # Time comes last.
    spikes = np.concatenate([output.ravel() for output in outputs])
    if spikes.size != steps * lines[0].results[0].size:
        return None
    return Layer(name, True, shape, spikes.reshape(steps, -1), alike)


def _inline_layers(name: str, lines: list[Decisions], horizon: int) -> list[Layer]:
    """A line in a loop over layers is told apart by the weights that feed it."""
    layers = []
    for line in lines:
        feeds = list(dict.fromkeys(line.layers))
        if len(line.results) < 2 * horizon or len(feeds) * horizon > len(line.results):
            feeds = []
        for number, feed in enumerate(feeds or [None], start=1):
            rows = [i for i, own in enumerate(line.layers) if not feeds or own == feed]
            results, levels = ([values[i] for i in rows] for values in (line.results, line.levels))
            own = Decisions(line.line, line.rounds, line.shape, results, levels)
            words = [name, line.line, f"layer {number}" if len(feeds) > 1 else ""]
            title = ", ".join(filter(None, words))
            layers.append(Layer(title, False, line.shape, np.stack(results), [own]))
    return layers


class _Watcher(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.decisions: dict[str, dict[Hashable, Decisions]] = defaultdict(dict)  # By module.
        self.outputs: dict[str, list[np.ndarray]] = defaultdict(list)
        self._running = [("", 0)]  # Each module, with the number of lines that led to it.
        self._weights: Hashable = None

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or torch imports its compiler, which takes seconds.

    def enter(self, name: str, _module: nn.Module, _inputs: Any) -> None:
        self._running.append((name, len(_lines())))

    def leave(self, name: str, _module: nn.Module, _inputs: Any, output: Any) -> None:
        self._running.pop()
        first = output[0] if isinstance(output, tuple | list) and output else output
        if name in self.decisions and isinstance(first, Tensor):
            self.outputs[name].append(_numbers(first))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.overloadpacket.__name__.removesuffix("_"), kwargs or {}
        rounds = name in _ROUNDINGS or bool(kwargs.get("rounding_mode"))
        if name in _WEIGHTED_SUMS:
            weights = args[_WEIGHTED_SUMS[name]]
            self._weights = (*weights.shape, float(weights[(0,) * weights.ndim]))
        if not (rounds or name in _COMPARISONS) or not args[0].is_floating_point():
            return func(*args, **kwargs)
        if rounds:
            level = _numbers(args[0] / args[1] if len(args) > 1 else args[0])
        else:
            level = _numbers(args[0] - args[1])
        result = func(*args, **kwargs)
        site = _lines()
        shape = tuple(length for length in result.shape if length != 1)
        module, depth = self._running[-1]
        own = site[depth:]  # A first step may call the same module from another line.
        line = self.decisions[module].setdefault(
            (name, shape, own), Decisions(own[0] if own else "", rounds, shape)
        )
        line.results.append(_numbers(result).ravel())
        line.levels.append(level.ravel())
        line.layers.append(self._weights)
        return result


def _numbers(tensor: Tensor) -> np.ndarray:
    return tensor.detach().to("cpu", torch.float32, copy=True).numpy()


def _lines() -> tuple[str, ...]:
    """Where the model is: each line of its own code that is running, from the outermost."""
    lines, frame = [], sys._getframe(2)
    while frame.f_back and frame.f_code is not spiking_layers.__code__:
        if not frame.f_code.co_filename.startswith(_NOT_THE_MODEL):
            lines.append(f"line {frame.f_lineno} of {Path(frame.f_code.co_filename).name}")
        frame = frame.f_back
    return tuple(reversed(lines))
