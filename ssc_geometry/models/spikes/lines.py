"""Watch one run of a model for the lines of its code that decide, and the modules around them."""

import sys
from collections import defaultdict
from collections.abc import Hashable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.jit import ScriptModule
from torch.utils._mode_utils import no_dispatch

from ssc_geometry.models.adapter import Adapter
from ssc_geometry.models.authors import Author, author_of_file
from ssc_geometry.models.draws import DispatchMode
from ssc_geometry.models.spikes.flow import CONSTANT, Origin


@dataclass(eq=False)
class Line:
    """A place in the model that compares or rounds, with what all of its calls had in common."""

    module: str
    place: str
    operation: str
    shape: tuple[int, ...]  # Without axes of length 1.
    bit: int
    calls: int = 0
    operand: Origin = CONSTANT
    decides: bool = False  # False if it only repeats spikes, as `spikes > 0` does.
    is_whole: bool = True  # A clamp to [0, 1] decides only if nothing ever lies between.


@dataclass
class Output:
    """What a module that decides has put out, over all of its calls."""

    size: int = 0
    is_whole: bool = True
    lines: int = 0  # The bits of those that it comes from.


class LineWatcher(DispatchMode):
    """A subclass sees the operations, and says which of them decide."""

    tolerance = 0.0  # How far from a whole number a spike may be.

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[Line] = []  # In the order in which they first decide.
        self.lines_of: dict[str, dict[Hashable, Line]] = defaultdict(dict)  # By module.
        self.outputs: dict[str, Output] = defaultdict(Output)
        self._running: list[tuple[str, FrameType]] = []

    def scores(self, adapter: Adapter, batch: Tensor) -> Tensor:
        self._running.append(("", sys._getframe()))
        with ExitStack() as hooks:
            hooks.callback(self._running.clear)  # Frames would keep the run's tensors alive.
            for name, module in adapter.module.named_modules():
                # A surrogate function is a module in some libraries, but it is part of its neuron.
                if isinstance(module, ScriptModule) or "surrogate" in type(module).__module__:
                    continue
                hooks.enter_context(module.register_forward_pre_hook(partial(self._enter, name)))
                hooks.enter_context(module.register_forward_hook(partial(self._leave, name)))
            with torch.no_grad(), torch.jit.optimized_execution(False), self:
                return adapter.forward(batch)

    def _enter(self, name: str, _module: nn.Module, _inputs: Any) -> None:
        self._running.append((name, sys._getframe(1)))

    def _leave(self, name: str, _module: nn.Module, _inputs: Any, output: Any) -> None:
        self._running.pop()
        first = output[0] if isinstance(output, tuple | list) and output else output
        if name in self.lines_of and isinstance(first, Tensor):
            with no_dispatch():
                self.put_out(name, first)

    def put_out(self, module: str, tensor: Tensor) -> None:
        output = self.outputs[module]
        output.size += tensor.numel()
        output.is_whole = output.is_whole and is_whole(tensor, self.tolerance)

    def count_call(self, operation: str, result: Tensor) -> Line:
        """Only the module's own code counts, since a first step may call it from another line."""
        module, outermost = self._running[-1]
        site, frame = [], sys._getframe(1)
        while frame is not outermost and frame.f_back:
            if author_of_file(frame.f_code.co_filename) is not Author.PLUMBING:
                site.append((frame.f_code.co_filename, frame.f_lineno, frame.f_lasti))
            frame = frame.f_back
        shape = tuple(length for length in result.shape if length != 1)
        lines, key = self.lines_of[module], (operation, shape, *site)
        if key not in lines:
            place = f"line {site[-1][1]} of {Path(site[-1][0]).name}" if site else ""
            lines[key] = Line(module, place, operation, shape, 1 << len(self.lines))
            self.lines.append(lines[key])
        lines[key].calls += 1
        return lines[key]


@cache
def operation_name(func: Any) -> str | None:
    """None for a view, which computes nothing."""
    name = func.overloadpacket.__name__.removesuffix("_")
    return None if func.is_view or name == "_unsafe_view" else name


def is_whole(tensor: Tensor, tolerance: float = 0) -> bool:
    if not tensor.is_floating_point():
        return not tensor.is_complex()
    values = tensor.to_dense()
    if torch.equal(values, nearest := values.round()):
        return True
    return bool((values - nearest).abs().max() <= tolerance)
