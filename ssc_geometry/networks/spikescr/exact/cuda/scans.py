"""Triton kernels. Each lane is one neuron of one candidate, and keeps its membrane in a register.

Tensors are contiguous [T, lanes]. Integer sums may wrap around on the way; their totals fit.
"""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

LIMBS = 4
BLOCK = 512
OPTIONS = {"enable_fp_fusion": False}  # The definition rounds after each operation.


def launch(scan: Any, shape: Sequence[int], first: Tensor, *more: Any) -> Tensor:
    """The int8 spikes [T,B,N] of a scan."""
    spikes = first.new_empty(tuple(shape), dtype=torch.int8)
    lanes = spikes[0].numel()
    with torch.cuda.device_of(first):
        grid = (triton.cdiv(lanes, BLOCK),)
        scan[grid](spikes, len(spikes), lanes, first, *more, BLOCK=BLOCK, **OPTIONS)
    return spikes


@triton.jit
def _step(membrane: tl.tensor, current: tl.tensor, spikes: tl.tensor, real: tl.tensor) -> tl.tensor:
    charged = membrane * 0.5 + current
    tl.store(spikes, (charged >= 1).to(tl.int8), real)
    return tl.where(charged >= 1, 0.0, charged)


@triton.jit(do_not_specialize=["steps"])
def fire(
    spikes: tl.tensor, steps: int, lanes: int, currents: tl.tensor, BLOCK: tl.constexpr
) -> None:
    lane = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    real, at, membrane = lane < lanes, lane, tl.zeros([BLOCK], tl.float32)
    for _ in range(steps):
        membrane = _step(membrane, tl.load(currents + at, real, 0.0), spikes + at, real)
        at += lanes


@triton.jit(do_not_specialize=["steps"])
def fire_limbs(
    spikes: tl.tensor,
    steps: int,
    lanes: int,
    products: tl.tensor,
    bias: tl.tensor,
    scale: tl.tensor,
    row_length: int,
    width: int,
    BLOCK: tl.constexpr,
) -> None:
    lane = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    real, at, membrane = lane < lanes, lane, tl.zeros([BLOCK], tl.float32)
    channel, row = lane % width, lane // width
    offset, grid = tl.load(bias + channel), tl.load(scale + channel)
    for _ in range(steps):
        sums = offset
        for limb in tl.static_range(4):
            product = tl.load(products + row * row_length + limb * width + channel, real, 0)
            sums += product << (8 * limb)
        membrane = _step(membrane, sums.to(tl.float32) * grid, spikes + at, real)
        at += lanes
        row += lanes // width


@triton.jit(do_not_specialize=["steps"])
def fire_depthwise(
    spikes: tl.tensor,
    steps: int,
    lanes: int,
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    scale: tl.tensor,
    taps: int,
    width: int,
    BLOCK: tl.constexpr,
) -> None:
    lane = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    real, at, membrane = lane < lanes, lane, tl.zeros([BLOCK], tl.float32)
    channel = lane % width
    offset, grid = tl.load(bias + channel), tl.load(scale + channel)
    for t in range(steps):
        sums = offset
        for tap in range(taps):
            shift = tap - taps // 2
            inside = real & (t + shift >= 0) & (t + shift < steps)
            spiked = tl.load(x + at + shift * lanes, inside, 0).to(tl.int32)
            sums += spiked * tl.load(weight + tap * width + channel)
        membrane = _step(membrane, sums.to(tl.float32) * grid, spikes + at, real)
        at += lanes
