"""The paper's neuron as one autograd node, with its backward pass written out.

spikingjelly records several operations for every step. This gives the same spikes and the same
gradient in one compiled sweep each way, which is what makes training on a CPU practical.
"""

import copy
import math
from typing import Any

import numpy as np
import torch
from numba import njit, types
from numba.extending import overload
from torch import Tensor, nn

from ssc_geometry.networks.spikescr.model import PAPER_ALPHA, SpikeSCR


def _widen(stored: Any) -> Any:
    """An element as float32. NumPy has no bfloat16, so that type travels as uint16 bits."""


def _narrow(value: Any, like: Any) -> Any:
    """A float32 as an element of the array `like`."""


@overload(_widen)
def _compile_widen(stored: Any) -> Any:
    def from_bits(stored: Any) -> Any:
        return np.uint32(stored << 16).view(np.float32)

    def unchanged(stored: Any) -> Any:
        return stored

    return from_bits if stored == types.uint16 else unchanged


@overload(_narrow)
def _compile_narrow(value: Any, like: Any) -> Any:
    def to_bits(value: Any, like: Any) -> Any:
        return np.uint16((np.float32(value).view(np.uint32) + 0x8000) >> 16)

    def unchanged(value: Any, like: Any) -> Any:
        return value

    return to_bits if like.dtype == types.uint16 else unchanged


@njit(cache=True, nogil=True, error_model="numpy")
def _sweep_forward(currents: np.ndarray, spikes: np.ndarray, excess: np.ndarray) -> None:
    zero, half, one = np.float32(0), np.float32(0.5), np.float32(1)
    membrane = np.zeros(currents.shape[1], np.float32)
    for t in range(currents.shape[0]):
        for i in range(currents.shape[1]):
            u = membrane[i] * half + _widen(currents[t, i])
            excess[t, i] = _narrow(u - one, excess)
            spikes[t, i] = _narrow(one if u >= one else zero, spikes)
            membrane[i] = zero if u >= one else u


@njit(cache=True, nogil=True, error_model="numpy")
def _sweep_backward(
    from_above: np.ndarray, excess: np.ndarray, alpha: float, out: np.ndarray
) -> None:
    zero, half, one = np.float32(0), np.float32(0.5), np.float32(1)
    peak, sharpness = np.float32(alpha / 2), np.float32(math.pi * alpha / 2)
    later = np.zeros(excess.shape[1], np.float32)
    for t in np.arange(len(excess))[::-1]:  # LLVM does not vectorise inside a descending range.
        for i in range(len(later)):
            z = sharpness * _widen(excess[t, i])
            carried = later[i] * half * np.float32(z < zero)
            later[i] = _widen(from_above[t, i]) * peak / (one + z * z) + carried
            out[t, i] = _narrow(later[i], out)


def _array(tensor: Tensor) -> np.ndarray:
    flat = tensor.detach().contiguous().view(len(tensor), -1)
    return (flat.view(torch.uint16) if flat.dtype == torch.bfloat16 else flat).numpy()


def step_forward(currents: Tensor, spikes: Tensor, excess: Tensor) -> None:
    """`_sweep_forward` in torch, for devices other than the CPU."""
    membrane = torch.zeros_like(currents[0], dtype=torch.float32)
    for t, current in enumerate(currents):
        u = membrane * 0.5 + current
        excess[t] = u - 1
        membrane = u * (u < 1)
    spikes.copy_(excess >= 0)


def step_backward(from_above: Tensor, excess: Tensor, alpha: float, out: Tensor) -> None:
    """`_sweep_backward` in torch, for devices other than the CPU."""
    out.copy_(from_above * (alpha / 2) / (1 + (math.pi * alpha / 2 * excess) ** 2))
    kept = 0.5 * (excess < 0)
    for t in range(len(excess) - 2, -1, -1):
        out[t] += out[t + 1] * kept[t]


class _Fire(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, currents: Tensor, alpha: float) -> Tensor:
        spikes, excess = currents.new_empty(currents.shape), currents.new_empty(currents.shape)
        if currents.is_cpu:
            _sweep_forward(_array(currents), _array(spikes), _array(excess))
        else:
            step_forward(currents, spikes, excess)
        ctx.save_for_backward(excess)
        ctx.alpha = alpha
        return spikes

    @staticmethod
    def backward(ctx: Any, from_above: Tensor) -> tuple[Tensor, None]:
        (excess,) = ctx.saved_tensors
        out = torch.empty_like(excess)
        if excess.is_cpu:
            _sweep_backward(_array(from_above), _array(excess), ctx.alpha, _array(out))
        else:
            step_backward(from_above, excess, ctx.alpha, out)
        return out, None


class FusedLIF(nn.Module):
    """A drop-in for `neurons.LIF` on [T, ...] tensors."""

    def __init__(self, alpha: float = PAPER_ALPHA) -> None:
        super().__init__()
        self.alpha = alpha

    def forward(self, currents: Tensor) -> Tensor:
        return _Fire.apply(currents, self.alpha)


def with_fused_neurons(model: SpikeSCR) -> SpikeSCR:
    """A copy in which only the neurons change. Batch norm and dropout keep their modes."""
    from ssc_geometry.networks.spikescr.neurons import LIF  # Needs spikingjelly.

    fused = copy.deepcopy(model)
    for module in list(fused.modules()):
        for name, child in module.named_children():
            if isinstance(child, LIF):
                setattr(module, name, FusedLIF().train(child.training))
    return fused
