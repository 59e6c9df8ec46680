"""A weighted sum's windows, in the one form in which its kernels look them up."""

from typing import NamedTuple

import numpy as np

from ssc_geometry.graph.nodes import FloatSum, IntegerSum
from ssc_geometry.graph.windows import Sliding


class Blocks(NamedTuple):
    """Term j · taps + tap of a window is element j of the block table[window, tap].

    A block is `width` elements side by side, such as a pixel's channels. So the table is that many
    times smaller than the index.
    """

    table: np.ndarray
    width: int


def blocks_of(node: FloatSum | IntegerSum) -> Blocks:
    index = node.index
    if isinstance(index, Sliding):
        return Blocks(index.blocks().reshape(node.windows, -1), index.width)
    if np.array_equal(index.ravel(), np.arange(index.size)):  # A linear layer, on each row.
        return Blocks(np.arange(node.windows)[:, None], node.terms)
    return Blocks(index.reshape(node.windows, -1), 1)
