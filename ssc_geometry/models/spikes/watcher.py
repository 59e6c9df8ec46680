"""Follow one run of a model: what each of its decisions depends on, and where the results go."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ssc_geometry.models.adapter import Adapter
from ssc_geometry.models.by_memory import ByMemory
from ssc_geometry.models.spikes.flow import CONSTANT, Origin, joined, tensors_in
from ssc_geometry.models.spikes.lines import Line, LineWatcher, is_whole, operation_name

COMPARISONS = {"gt", "ge", "lt", "le", "eq", "ne", "heaviside", "sign", "sgn", "signbit"}
# How far below a whole number each rounding begins to give it.
ROUNDINGS = {"floor": 0, "trunc": 0, "floor_divide": 0, "cast": 0, "round": 0.5, "ceil": 1}
CLAMPS = {"clamp", "clamp_min", "clamp_max", "hardtanh", "relu"}
# Each with the position of its first factor.
WEIGHTED_SUMS = {"mm": 0, "bmm": 0, "mv": 0, "linear": 0, "matmul": 0, "addmm": 1, "baddbmm": 1}
WEIGHTED_SUMS |= {"convolution": 0, "_convolution": 0}
_KEEP_SPIKES = {"_to_copy", "clone", "copy", "stack", "cat", *CLAMPS}
_KEEP_SPIKES |= {"bitwise_and", "bitwise_not", "logical_and", "logical_not"}


class Watcher(LineWatcher):
    """It keeps no values. `Recorder` does."""

    tolerance = 1e-4  # In a straight-through estimator, (hard - soft) + soft is not quite hard.

    def __init__(self) -> None:
        super().__init__()
        self.used = 0  # The lines whose results reach weights or the scores.
        self.is_followed = True  # False if the way from input to scores leaves torch.
        self.origins = ByMemory(CONSTANT)
        self._drives: dict[Hashable, int] = {}

    def watch(self, adapter: Adapter, counts: np.ndarray) -> None:
        batch = adapter.tensor(counts[None])
        self.begin(batch)
        scores = self.origins[self.scores(adapter, batch)]
        self.used |= scores.lines
        self.is_followed = scores.has_input

    def begin(self, batch: Tensor) -> None:
        self.origins[batch] = Origin(has_input=True, drives=1)

    def put_out(self, module: str, tensor: Tensor) -> None:
        super().put_out(module, tensor)
        self.outputs[module].lines |= self.origins[tensor].lines

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = operation_name(func), kwargs or {}
        return self.run(func, name, args, kwargs) if name else func(*args, **kwargs)

    def run(self, func: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        operands = tensors_in((*args, *kwargs.values()))
        origin = joined(map(self.origins.__getitem__, operands))
        operation = decision(name, args, kwargs)
        is_rounded = origin.drives and origin.lines
        takes_spikes = operation and not (origin.is_graded or is_rounded)
        was_positive = args[0] > 0 if takes_spikes else None
        result = func(*args, **kwargs)
        if operation:
            self.last_line = self.count_call(operation, result)
            origin = self._decided(self.last_line, origin, was_positive, result)
        elif name in WEIGHTED_SUMS:
            origin = self._weighted(self.weights_in(name, args), origin)
        elif name.endswith("_like") or name.startswith("new_"):  # They take only a shape.
            origin = CONSTANT
        elif name not in _KEEP_SPIKES and not origin.is_graded:
            origin = origin._replace(is_graded=True)
        for tensor in tensors_in([result]):
            self.origins[tensor] = origin
        return result

    def _decided(
        self, line: Line, operand: Origin, was_positive: Tensor | None, result: Tensor
    ) -> Origin:
        line.operand = joined([line.operand, operand])
        if line.operation == "clamp":
            line.is_whole = line.is_whole and is_whole(result)
            line.decides |= operand.is_graded
            # Only the end of the run shows whether it decides, so it hides nothing before it.
            return operand._replace(lines=operand.lines | line.bit * operand.is_graded)
        if was_positive is not None and _repeats(was_positive, result):
            return operand
        line.decides = True
        # What was rounded may be a membrane in fixed point, which its weights still drive.
        drives = operand.drives if line.operation in ROUNDINGS else 0
        return Origin(operand.has_input, drives, line.bit)

    def weights_in(self, name: str, args: Sequence[Any]) -> Tensor:
        """Of a product's two factors the second, unless only that depends on the input."""
        first, second = args[WEIGHTED_SUMS[name] :][:2]
        is_swapped = self.origins[second].has_input and not self.origins[first].has_input
        return first if is_swapped else second

    def _weighted(self, weights: Tensor, operand: Origin) -> Origin:
        self.used |= operand.lines
        key = weights.data_ptr() if weights.layout is torch.strided else id(weights)
        drive = self._drives.setdefault(key, 2 << len(self._drives))
        return Origin(operand.has_input, drive, 0, is_graded=True)


def decision(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> str | None:
    """The comparison or rounding that an operation amounts to, if any."""
    if name in COMPARISONS or name in ROUNDINGS:
        return name if isinstance(args[0], Tensor) and not args[0].is_complex() else None
    if kwargs.get("rounding_mode"):
        return "floor_divide"
    if name == "_to_copy" and args[0].is_floating_point():
        kind = kwargs.get("dtype") or args[0].dtype
        if not (kind.is_floating_point or kind.is_complex):
            return "ne" if kind is torch.bool else "cast"
    if name in ("clamp", "hardtanh") and _are_zero_and_one(args[1:]):
        return "clamp"
    return None


def _are_zero_and_one(bounds: Iterable[Any]) -> bool:
    return [bound for bound in bounds if not isinstance(bound, Tensor)] == [0, 1]


def _repeats(was_positive: Tensor, result: Tensor) -> bool:
    agrees = was_positive == (result > 0)
    return bool(agrees.all() or not agrees.any())
