"""Resizing, and pooling to any size, as weighted sums. torch itself shows the weights.

Each of these operations treats the axes one by one, so a few runs on single lines tell them all.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ssc_geometry.graph.capture.shadows import LARGEST_TENSOR
from ssc_geometry.graph.capture.symbols import NoExactForm, Symbol

# Each with the number of its arguments between the size and the scales.
_RESIZING = {f"upsample_nearest{n}d": 0 for n in (1, 2, 3)}
_RESIZING |= {f"_upsample_nearest_exact{n}d": 0 for n in (1, 2, 3)}
_RESIZING |= {f"upsample_{kind}": 1 for kind in ("linear1d", "bilinear2d", "trilinear3d")}
_RESIZING |= dict.fromkeys(("upsample_bicubic2d", "_upsample_bilinear2d_aa"), 1)
_RESIZING |= {"_upsample_bicubic2d_aa": 1}


def resampled(name: str, x: Symbol, size: Sequence[int], *options: Any) -> Symbol:
    space = x.shape[-len(size) :]
    index, weight = _windows(name, space, tuple(size), options)
    images = x.names.reshape(-1, math.prod(space))
    if "nearest" not in name:  # Torch has terms of weight 0, which the table lacks.
        x.context.limits.demand_finite(images)
    if index.shape[1] == 1 and (weight == 1).all():
        return x.named(images[:, index[:, 0]])
    if len(images) * index.size > LARGEST_TENSOR:
        raise NoExactForm("with too many terms")
    return x.named(x.context.sums.by_table(images, index, weight))


@cache
def _windows(
    name: str, space: tuple[int, ...], size: tuple[int, ...], options: tuple[Any, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """[output, term]: the elements of one image that are read, and their weights."""
    index, weight = np.zeros((1, 1), np.int64), np.ones((1, 1))
    for axis, length in enumerate(space):
        matrix = _along(name, axis, length, size, options)
        terms = int((matrix != 0).sum(1).max())
        read = np.argsort(matrix == 0, axis=1, kind="stable")[:, :terms]
        shape = len(index) * len(matrix), -1
        index = (index[:, None, :, None] * length + read[:, None]).reshape(shape)
        shares = np.take_along_axis(matrix, read, 1)
        weight = (weight[:, None, :, None] * shares[:, None]).reshape(shape)
    return index.astype(np.int32), weight.astype(np.float32)


def _along(
    name: str, axis: int, length: int, size: tuple[int, ...], options: tuple[Any, ...]
) -> np.ndarray:
    """[output, input]. Every other axis keeps a length of 2: with 1, torch's antialias errs."""

    def only(values: Sequence[Any], other: Any) -> list[Any]:
        return [value if a == axis else other for a, value in enumerate(values)]

    before = _RESIZING.get(name, 0)
    lines = torch.eye(length).view(length, 1, *only([length] * len(size), 1))
    lines = lines.expand(length, 1, *only([length] * len(size), 2)).contiguous()
    operation: Callable[..., Tensor] = getattr(torch.ops.aten, name).default
    result = operation(lines, only(size, 2), *options[:before], *only(options[before:], None))
    one_line: list[Any] = [slice(None), 0, *only([slice(None)] * len(size), 0)]
    return result[tuple(one_line)].T.double().numpy()


RESIZING: dict[str, Callable[..., Symbol]] = {name: partial(resampled, name) for name in _RESIZING}
