"""The NIR nodes that keep no state. Each maps one step [B,...] to one step."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ssc_geometry.models.nir.reading import Node
from ssc_geometry.models.nir.spikes import fire


def constant(values: np.ndarray, unless: float | None = None) -> Tensor | None:
    """A value for each neuron, or one if all are equal. None if that is `unless`, to save work."""
    rounded = values.astype(np.float32)
    if (rounded == unless).all():
        return None
    if (rounded == rounded.flat[0]).all():
        return torch.tensor(rounded.flat[0])
    while len(rounded) == 1:  # Some exporters keep their sample's batch axis.
        rounded = rounded[0]
    return torch.tensor(rounded)


def scaled(values: Tensor, factor: Tensor | None) -> Tensor:
    return values if factor is None else values * factor


def _parameter(values: np.ndarray) -> nn.Parameter:
    return nn.Parameter(torch.tensor(values, dtype=torch.float32))


def _over_last(axes: int, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Apply a function of [B, `axes` more], whatever further axes stand in front."""
    if x.ndim < axes + 1:
        raise ValueError(f"it needs {axes} axes")
    if x.ndim == axes + 1:
        return function(x)
    return function(x.flatten(0, -axes - 1)).unflatten(0, x.shape[:-axes])


class Affine(nn.Module):
    """y = W·x + b. A weight of more than two axes is a stack of matrices."""

    def __init__(self, node: Node) -> None:
        super().__init__()
        self.weight = _parameter(node.array("weight"))
        self.bias = _parameter(node.array("bias")) if node.kind == "Affine" else None

    def forward(self, x: Tensor) -> Tensor:
        if self.weight.ndim == 2:
            return functional.linear(x, self.weight, self.bias)
        y = (self.weight @ x.unsqueeze(-1)).squeeze(-1)
        return y if self.bias is None else y + self.bias


class Convolution(nn.Module):
    def __init__(self, node: Node) -> None:
        super().__init__()
        self.weight = _parameter(node.array("weight"))
        self.bias = None if node.fields.get("bias") is None else _parameter(node.array("bias"))
        self.axes = 2 if node.kind == "Conv1d" else 3
        padding = node.fields.get("padding")
        self.geometry: tuple[Any, ...] = (
            node.integers("stride"),
            padding if isinstance(padding, str) else node.integers("padding"),
            node.integers("dilation"),
            node.integers("groups")[0],
        )

    def forward(self, x: Tensor) -> Tensor:
        convolve = functional.conv1d if self.axes == 2 else functional.conv2d
        return _over_last(
            self.axes, lambda maps: convolve(maps, self.weight, self.bias, *self.geometry), x
        )

    def extra_repr(self) -> str:
        return "stride={}, padding={}, dilation={}, groups={}".format(*self.geometry)


class Pool(nn.Module):
    """The sum or the mean of each window. Padding counts as zeros."""

    def __init__(self, node: Node) -> None:
        super().__init__()
        self.geometry = tuple(map(node.integers, ("kernel_size", "stride", "padding")))
        self.divisor = 1 if node.kind == "SumPool2d" else None

    def forward(self, x: Tensor) -> Tensor:
        kernel, stride, padding = self.geometry

        def pool(maps: Tensor) -> Tensor:
            return functional.avg_pool2d(
                maps, kernel, stride, padding, divisor_override=self.divisor
            )

        return _over_last(3, pool, x)

    def extra_repr(self) -> str:
        return "kernel={}, stride={}, padding={}, divisor={}".format(*self.geometry, self.divisor)


class Flatten(nn.Flatten):
    def __init__(self, node: Node) -> None:
        axes = [node.integers(key)[0] for key in ("start_dim", "end_dim")]
        super().__init__(*(axis + 1 if axis >= 0 else axis for axis in axes))  # NIR has no batch.


class Scale(nn.Module):
    scale: Tensor

    def __init__(self, node: Node) -> None:
        super().__init__()
        self.register_buffer("scale", constant(node.array("scale")))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.scale


class Threshold(nn.Module):
    """y = 1 where x > threshold, else 0."""

    threshold: Tensor

    def __init__(self, node: Node) -> None:
        super().__init__()
        self.register_buffer("threshold", constant(node.array("threshold", finite=False)))

    def forward(self, x: Tensor) -> Tensor:
        return fire(x, self.threshold)
