"""Rotary position encoding: neighbouring channels turn as pairs, by an angle that grows in time."""

import torch
from torch import Tensor, nn


def standard_frequencies(head_size: int) -> Tensor:
    return 1.0 / 10_000 ** (torch.arange(0, head_size, 2).float() / head_size)


def rotate(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Turn [..., T, d] by tables [T, d/2]. The result is contiguous."""
    a, b = heads[..., 0::2], heads[..., 1::2]
    return torch.stack((a * cos - b * sin, b * cos + a * sin), -1).flatten(-2)


class Rotary(nn.Module):
    def __init__(self, head_size: int) -> None:
        super().__init__()
        self.freqs = nn.Parameter(standard_frequencies(head_size), requires_grad=False)

    def forward(self, heads: Tensor) -> Tensor:
        steps = torch.arange(heads.shape[-2], device=heads.device, dtype=self.freqs.dtype)
        angles = steps[:, None] * self.freqs
        return rotate(heads, angles.cos().to(heads.dtype), angles.sin().to(heads.dtype))
