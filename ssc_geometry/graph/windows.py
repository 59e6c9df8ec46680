"""The windows of a convolution or a pooling, as a formula in place of a table of indices."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

NO_TERM = -1


@dataclass(frozen=True)
class Window:
    """How a kernel slides along some axes. A *tap* is one of the places that it reads."""

    size: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]

    @property
    def extents(self) -> list[int]:
        return [gap * (taps - 1) + 1 for taps, gap in zip(self.size, self.dilation, strict=True)]

    def positions(self, space: tuple[int, ...]) -> tuple[int, ...]:
        """How many there are along each axis."""
        axes = zip(space, self.padding, self.extents, self.stride, strict=True)
        return tuple((length + sum(pad) - extent) // gap + 1 for length, pad, extent, gap in axes)

    def slide(self, array: np.ndarray, fill: int | np.ndarray) -> np.ndarray:
        """[..., *space] to [..., *positions, *taps]."""
        leading = array.ndim - len(self.size)
        padded = np.pad(array, [(0, 0)] * leading + list(self.padding), constant_values=fill)
        windows = sliding_window_view(padded, self.extents, tuple(range(leading, array.ndim)))
        every: list[Any] = [slice(None, None, gap) for gap in (*self.stride, *self.dilation)]
        return windows[..., *every]


@dataclass(frozen=True)
class Sliding:
    """index[p, g, j · taps + tap] = (pixel(p, tap) · groups + g) · width + j

    The source is [image, *space, group, j], so a pixel's channels lie side by side. A position p
    is an image and a place of the window in it. A tap on the padding has the index `NO_TERM`.
    """

    window: Window
    images: int
    space: tuple[int, ...]
    groups: int
    width: int  # The channels of one group.

    @property
    def taps(self) -> int:
        return math.prod(self.window.size)

    @property
    def positions(self) -> int:
        return self.images * math.prod(self.window.positions(self.space))

    def blocks(self) -> np.ndarray:
        """[position, group, tap]: which block of `width` elements is read there, or `NO_TERM`."""
        every = np.arange(self.images * math.prod(self.space), dtype=np.int32)
        pixels = self.window.slide(every.reshape(self.images, *self.space), NO_TERM)
        pixels = pixels.reshape(-1, 1, self.taps)
        groups = np.arange(self.groups, dtype=np.int32)[:, None]
        return np.where(pixels == NO_TERM, NO_TERM, pixels * self.groups + groups)

    def table(self) -> np.ndarray:
        """The index itself. For a wide convolution it is vast."""
        blocks = self.blocks()[:, :, None]
        channels = np.arange(self.width, dtype=np.int32)[:, None]
        elements = np.where(blocks == NO_TERM, NO_TERM, blocks * self.width + channels)
        return elements.reshape(self.positions, self.groups, -1)

    def pooled(self) -> np.ndarray:
        """[result, tap], where each channel is a group. Padding repeats the window's last term."""
        terms = self.blocks().reshape(-1, self.taps)
        return np.where(terms == NO_TERM, terms.max(1, keepdims=True), terms)
