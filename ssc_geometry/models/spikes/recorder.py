"""Watch a run, and keep every decision: its result, and how near to the threshold it was."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ssc_geometry.models.by_memory import ByMemory
from ssc_geometry.models.spikes.flow import tensors_in
from ssc_geometry.models.spikes.lines import Line
from ssc_geometry.models.spikes.time_axes import TimeAxes, TimeAxis
from ssc_geometry.models.spikes.watcher import CLAMPS, ROUNDINGS, WEIGHTED_SUMS, Watcher, decision

_GATES = ("bitwise_and", "logical_and", "mul")


@dataclass
class Call:
    """One run of a line."""

    spikes: np.ndarray
    level: np.ndarray  # What was rounded; or, if it compares, that less the threshold.
    time: TimeAxis | None
    weights: Hashable  # Those that were last applied.
    rank: int  # Its place among the calls of all lines.


class Recorder(Watcher):
    def __init__(self) -> None:
        super().__init__()
        self.calls: dict[Line, list[Call]] = defaultdict(list)
        self.values: dict[str, list[tuple[np.ndarray, TimeAxis | None]]] = defaultdict(list)
        self._unclamped: ByMemory[np.ndarray | None] = ByMemory(None)
        self._is_negated = ByMemory(False)  # As is threshold - membrane.
        self._weights: Hashable = None
        self._ranks = count()

    def begin(self, batch: Tensor) -> None:
        super().begin(batch)
        self._time = TimeAxes(batch)

    def put_out(self, module: str, tensor: Tensor) -> None:
        super().put_out(module, tensor)
        if self.outputs[module].is_whole:
            self.values[module].append((_numbers(tensor).round(), self._time.of(tensor)))

    def run(self, func: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        # An operation may overwrite its operand, so all that is needed of that is read first.
        operands = [tensor for tensor in tensors_in(args) if self.origins[tensor].has_input]
        operation = decision(name, args, kwargs)
        if operation:
            level, asks_if_below = self._level(operation, args), self._asks_if_below(name, args)
        unclamped = self._before_clamps(args[0]) if name in CLAMPS else None
        amended, is_negated = self._amended_call(name, args), self._negates(name, args)
        if name in WEIGHTED_SUMS:
            weights = self.weights_in(name, args)  # By value, since they may be computed anew.
            self._weights = (*weights.shape, weights.select(0, 0).sum().item())

        result = super().run(func, name, args, kwargs)

        for tensor in tensors_in([result]):
            self._time.follow(name, args, operands, tensor)
            self._unclamped[tensor], self._is_negated[tensor] = unclamped, is_negated
        if amended and amended.spikes.size == result.numel():
            amended.spikes = _numbers(result).reshape(amended.spikes.shape)
        if operation:
            spikes = _numbers(result)
            if operation in ("sign", "sgn") or asks_if_below:
                spikes = ((spikes > 0) != asks_if_below).astype(np.float32)
            call = Call(spikes, level, self._time.of(result), self._weights, next(self._ranks))
            self.calls[self.last_line].append(call)
        return result

    def _level(self, operation: str, args: Sequence[Any]) -> np.ndarray:
        """A clamp before the decision would hide how far from the threshold a membrane is."""
        level, unclamped = _numbers(args[0]), self._before_clamps(args[0])
        if operation == "floor_divide":
            return unclamped / _numbers(args[1])
        if operation in ROUNDINGS or operation == "clamp":
            return unclamped
        threshold = _numbers(args[1]) if len(args) > 1 and operation != "heaviside" else 0
        return np.where(level == threshold, unclamped, level) - threshold

    def _before_clamps(self, tensor: Tensor) -> np.ndarray:
        earlier = self._unclamped[tensor]
        if earlier is not None and earlier.shape == tensor.shape and tensor._base is None:
            return earlier
        return _numbers(tensor)

    def _is_driven(self, value: Any) -> bool:
        return isinstance(value, Tensor) and bool(self.origins[value].drives)

    def _negates(self, name: str, args: Sequence[Any]) -> bool:
        if name == "sub":
            return self._is_driven(args[1]) and not self._is_driven(args[0])
        return name in ("neg", "rsub")

    def _asks_if_below(self, name: str, args: Sequence[Any]) -> bool:
        """Then neurons fire where the answer is no. But below a negative threshold they fire."""
        if name == "signbit":
            return not self._is_negated[args[0]]
        if name not in ("gt", "ge", "lt", "le"):
            return False
        is_swapped = self._is_driven(args[1]) and not self._is_driven(args[0])
        membrane, threshold = args[::-1] if is_swapped else args
        is_below = (name in ("lt", "le")) ^ is_swapped ^ self._is_negated[membrane]
        return is_below and bool((_numbers(threshold) >= 0).all())

    def _amended_call(self, name: str, args: Sequence[Any]) -> Call | None:
        """The decision whose spikes this finishes: by a clamp, or by a refractory neuron's veto."""
        if name not in CLAMPS and name not in _GATES:
            return None
        origins = [self.origins[tensor] for tensor in tensors_in(args)]
        if any(origin.is_graded for origin in origins):
            return None
        lines = [line for line in self.lines if any(o.lines == line.bit for o in origins)]
        if name in CLAMPS:
            lines = [line for line in lines if line.operation in ROUNDINGS]
            return self.calls[lines[0]][-1] if lines else None
        for line, veto in (lines, lines[::-1]) if len(lines) == 2 else ():
            if veto.operand.lines & line.bit and not veto.operand.drives:
                return self.calls[line][-1]
        return None


def _numbers(value: Any) -> np.ndarray:
    return torch.as_tensor(value).detach().to_dense().to("cpu", torch.float32, copy=True).numpy()
