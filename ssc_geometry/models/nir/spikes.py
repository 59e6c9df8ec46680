"""Spikes, with a smooth stand-in for their gradient."""

import math
from typing import Any

import torch
from torch import Tensor


class _Fire(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, membrane: Tensor, threshold: Tensor, multiple: bool, at: bool
    ) -> Tensor:
        context.save_for_backward(membrane, threshold)
        context.multiple = multiple
        if multiple:
            return torch.trunc(membrane / threshold).clamp(min=0)
        return (membrane >= threshold if at else membrane > threshold).to(membrane.dtype)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        """The slope of an arctangent that is as wide as the threshold is high."""
        membrane, threshold = context.saved_tensors
        width = torch.where(threshold.isfinite() & (threshold != 0), threshold.abs(), 1)
        excess = (membrane - threshold) / width
        if context.multiple:  # Above the threshold, the count goes on rising.
            excess = excess.clamp(max=0)
        return gradient / (width * (1 + (math.pi * excess) ** 2)), None, None, None


def fire(membrane: Tensor, threshold: Tensor, multiple: bool = False, at: bool = False) -> Tensor:
    """1 above the threshold, or `at` it too; or, if `multiple`, the whole thresholds reached."""
    return _Fire.apply(membrane, threshold, multiple, at)
