"""Lay a network's weights out as the kernels read them. Added channels have no weights."""

import math

import numpy as np

from ssc_geometry.data.binning import MAX_HORIZON
from ssc_geometry.networks.spikescr.exact.kernels.attention import LANES, Heads
from ssc_geometry.networks.spikescr.exact.kernels.layers import Panels
from ssc_geometry.networks.spikescr.exact.kernels.neuron import PANEL, WORD
from ssc_geometry.networks.spikescr.exact.kernels.simd import aligned
from ssc_geometry.networks.spikescr.exact.kernels.stem import Stem
from ssc_geometry.networks.spikescr.exact.rotary_table import rotary_table
from ssc_geometry.networks.spikescr.exact.weights import Affine, Attention, kept_with_part


def _padded(values: np.ndarray, multiple: int = WORD) -> np.ndarray:
    return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, -values.shape[-1] % multiple)])


@kept_with_part
def panels(layer: Affine) -> Panels:
    """The rows that `changes` lists: zeros, each input's weights, and those again, negated."""
    rows = _padded(layer.weight.T).T
    return _cut(np.concatenate([np.zeros_like(rows[:1]), rows, -rows]), layer)


@kept_with_part
def tap_panels(layer: Affine) -> Panels:
    return _cut(layer.weight, layer)


def _cut(rows: np.ndarray, layer: Affine) -> Panels:
    weight = _padded(rows).reshape(len(rows), -1, PANEL).swapaxes(0, 1)
    bias = _padded(layer.bias).astype(np.int32)
    return Panels(aligned(weight.astype(np.int32)), bias, _padded(layer.scale))


@kept_with_part
def stem_weights(layer: Affine) -> Stem:
    weight, bias, scale = map(_padded, layer.arrays())
    return Stem(weight.reshape(3, -1, len(bias)), bias, scale)


@kept_with_part
def whole_heads(part: Attention, corrected: bool) -> tuple[Heads, Attention]:
    """The heads' tables, and the layers with each head widened to whole vectors."""
    size = 2 * len(part.frequencies)

    def widened(values: np.ndarray) -> np.ndarray:
        by_head = values.reshape(*values.shape[:-1], -1, size)
        return _padded(by_head, LANES).reshape(*values.shape[:-1], -1)

    q, k, v = (Affine(*map(widened, layer.arrays())) for layer in (part.q, part.k, part.v))
    proj = Affine(widened(part.proj.weight.T).T, part.proj.bias, part.proj.scale)
    cos, sin = np.repeat(rotary_table(part.frequencies, MAX_HORIZON), 2, axis=-1)
    sin[:, ::2] *= -1
    heads = Heads(
        len(part.q.bias) // size,
        aligned(widened(cos)),
        aligned(widened(sin)),
        np.float32(1 / math.sqrt(size)),
        corrected,
    )
    return heads, Attention(q, k, v, proj, part.frequencies)
