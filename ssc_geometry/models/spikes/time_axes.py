"""Follow time through a run, so that a layer that decides all steps at once can be cut into steps.

Time is kept as a stride through a tensor's memory, which no view of that memory changes.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ssc_geometry.models.by_memory import ByMemory

_REDUCTIONS = {"sum", "mean", "amax", "amin", "max", "min", "prod", "any", "all", "logsumexp"}


class TimeAxis(NamedTuple):
    axis: int
    steps: int
    inner: int = 1  # Where the axis merges time with others: its elements from step to step.

    def by_step(self, values: np.ndarray) -> np.ndarray:
        """The values with time first, and with no other axis of length 1."""
        before, after = values.shape[: self.axis], values.shape[self.axis + 1 :]
        split = values.reshape(*before, -1, self.steps, self.inner, *after)
        moved = np.moveaxis(split, self.axis + 1, 0)
        return moved.reshape(self.steps, *(length for length in moved.shape[1:] if length != 1))


class TimeAxes:
    def __init__(self, batch: Tensor) -> None:
        self._horizon = batch.shape[1]
        self._strides: ByMemory[tuple[int, int] | None] = ByMemory(None)  # With the steps.
        self._put(batch, TimeAxis(1, self._horizon))

    def of(self, tensor: Tensor) -> TimeAxis | None:
        """None for one step's values, for a sum over time, and where time was lost sight of."""
        if tensor.layout is not torch.strided or not (known := self._strides[tensor]):
            return None
        stride, steps = known
        for axis, (length, own) in enumerate(zip(tensor.shape, tensor.stride(), strict=True)):
            if length > 1 and own and stride % own == 0 and length > (inner := stride // own):
                found = min(steps, length // inner)
                return TimeAxis(axis, found, inner) if length % (found * inner) == 0 else None
        return None

    def follow(
        self, name: str, args: Sequence[Any], operands: list[Tensor], result: Tensor
    ) -> None:
        """`operands` are those that depend on the input."""
        if not operands or result.layout is not torch.strided or self._strides[result]:
            return
        timed = [(tensor, time) for tensor in operands if (time := self.of(tensor))]
        if timed:
            if time := _carried(name, args, *timed[0], result):
                self._put(result, time)
        elif name in ("stack", "cat") and len(args[0]) >= self._horizon:
            axis, steps = (args[1] if len(args) > 1 else 0) % result.ndim, len(args[0])
            if result.shape[axis] % steps == 0:
                self._put(result, TimeAxis(axis, steps, result.shape[axis] // steps))
        elif name == "copy" and (offset := int(result.storage_offset())):  # As in out[:, 1] = v.
            steps = result.untyped_storage().nbytes() // result.element_size() // result.numel()
            if steps >= self._horizon:
                self._strides[result] = offset, steps

    def _put(self, tensor: Tensor, time: TimeAxis) -> None:
        if time.steps > 1:
            self._strides[tensor] = tensor.stride(time.axis) * time.inner, time.steps


def _carried(
    name: str, args: Sequence[Any], operand: Tensor, time: TimeAxis, result: Tensor
) -> TimeAxis | None:
    """Most operations leave an axis where it is. So does a product that mixes the steps."""
    axis = time.axis + result.ndim - operand.ndim  # Broadcasting aligns the last axes.
    if name == "stack":
        axis = time.axis + ((args[1] if len(args) > 1 else 0) % result.ndim <= time.axis)
    elif result.ndim < operand.ndim:
        if name not in _REDUCTIONS or len(args) < 2 or args[1] is None:
            return None
        gone = np.atleast_1d(args[1]) % operand.ndim
        if time.axis in gone or not result.ndim:
            return None
        axis = time.axis - int((gone < time.axis).sum())
    length, before = result.shape[axis], operand.shape[time.axis]
    if length == before:
        return time._replace(axis=axis)
    # Padding and pooling give other steps. Weights that turn time into features give none.
    is_all_time = before == time.steps and name not in ("mm", "addmm", "bmm")
    return TimeAxis(axis, length) if is_all_time else None
