"""SpikeSCR with batch norm folded in and every weight on a power-of-two grid.

Every weighted sum then is an integer, the same in any order. Each output channel gets the finest
grid on which no possible input can overflow its sum, so overflow needs no check at run time.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from ssc_geometry.data.binning import MAX_COUNT
from ssc_geometry.errors import InputError
from ssc_geometry.graph.grids import SUM_LIMIT, round_to_grid
from ssc_geometry.networks.spikescr.model import Shape, SpikeSCR

MAX_DEPTH = 31  # The residual stream, at most 1 + 4·depth, must fit in an int8.
MAX_CLASSES = 4096  # A step's softmax weights must add up exactly in a float64.
_STEM_LIMIT = 2**52  # Counts can be large, so the stem sums in 64 bits; a float64 holds that too.

Form = TypeVar("Form")


@dataclass(frozen=True, eq=False)
class Affine:
    """current = float32(inputs @ weight + bias) · scale, with one rounding."""

    weight: np.ndarray  # int64 [inputs, outputs]; a convolution's inputs run tap by tap
    bias: np.ndarray  # int64 [outputs]
    scale: np.ndarray  # float32 [outputs], each a power of two

    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.weight, self.bias, self.scale


@dataclass(frozen=True, eq=False)
class Attention:
    q: Affine
    k: Affine
    v: Affine
    proj: Affine
    frequencies: np.ndarray


@dataclass(frozen=True, eq=False)
class MLP:
    fc1: Affine
    fc2: Affine


@dataclass(frozen=True, eq=False)
class Local:
    pointwise: Affine
    depthwise: Affine  # Its weight is [taps, channels].
    value: Affine
    gate: Affine
    proj: Affine


@dataclass(frozen=True, eq=False)
class Block:
    attention: Attention
    mlp1: MLP
    local: Local
    mlp2: MLP


@dataclass(frozen=True, eq=False)
class Network:
    shape: Shape
    corrected: bool  # Whether q and k reach their second neurons in the corrected layout.
    stem: Affine
    blocks: tuple[Block, ...]
    head: Affine


def kept_with_part(convert: Callable[..., Form]) -> Callable[..., Form]:
    """Keep another form of a network's part, such as its copy on a GPU, while the part lives."""
    forms: WeakKeyDictionary[Any, dict[Any, Form]] = WeakKeyDictionary()

    @wraps(convert)
    def converted(part: Any, *options: Any) -> Form:
        known = forms.setdefault(part, {})
        if options not in known:
            known[options] = convert(part, *options)
        return known[options]

    return converted


def quantise(model: SpikeSCR) -> Network:
    shape = model.shape
    if shape.depth > MAX_DEPTH or shape.classes > MAX_CLASSES:
        raise InputError(
            f"The exact engine takes up to {MAX_DEPTH} blocks and {MAX_CLASSES:,} classes; this "
            f"network has {shape.depth} and {shape.classes:,}. Use --engine reference."
        )
    stem = model.spike_embed
    return Network(
        shape,
        corrected=model.layout[0] == "corrected",
        stem=on_grid(*fold(stem.conv, stem.bn), MAX_COUNT + 1, _STEM_LIMIT),
        blocks=tuple(_block(block, 1 + 4 * i) for i, block in enumerate(model.blocks)),
        head=on_grid(*fold(model.head), 1 + 4 * shape.depth),
    )


def _block(block: Any, largest: int) -> Block:
    """`largest` bounds the residual stream as it enters; each branch can add one to it."""

    def unit(owner: Any, name: str, largest: int = 1) -> Affine:
        return on_grid(*fold(*(getattr(owner, name + end) for end in ("_conv", "_bn"))), largest)

    attention, local = block.attn, block.conformer_module
    q, k, v = (unit(attention, name, largest) for name in "qkv")
    halves = zip(*(np.split(x, 2, axis=-1) for x in fold(local.pw2.conv, local.bn3)), strict=True)
    value, gate = (on_grid(weight, bias, 1) for weight, bias in halves)
    frequencies = attention.rotary_emb.freqs.detach().cpu().numpy()
    return Block(
        Attention(q, k, v, unit(attention, "proj"), frequencies),
        MLP(unit(block.mlp1, "fc1", largest + 1), unit(block.mlp1, "fc2")),
        Local(
            on_grid(*fold(local.pw1.conv, local.bn1), largest + 2),
            on_grid(*fold(local.dw.conv, local.bn2), 1),
            value,
            gate,
            unit(local.gsu, "proj"),
        ),
        MLP(unit(block.mlp2, "fc1", largest + 3), unit(block.mlp2, "fc2")),
    )


def fold(layer: Any, norm: Any = None) -> tuple[np.ndarray, np.ndarray]:
    """The weight [inputs, outputs] and bias of norm(layer(x)), in float64."""

    def wide(tensor: Any) -> np.ndarray:
        return tensor.detach().cpu().double().numpy()

    weight = wide(layer.weight).T.reshape(-1, len(layer.weight))
    bias = np.zeros(weight.shape[1]) if layer.bias is None else wide(layer.bias)
    if norm is None:
        return weight, bias
    gain = wide(norm.weight) / np.sqrt(wide(norm.running_var) + norm.eps)
    return weight * gain, (bias - wide(norm.running_mean)) * gain + wide(norm.bias)


def on_grid(weight: np.ndarray, bias: np.ndarray, largest: int, limit: int = SUM_LIMIT) -> Affine:
    """Round so that inputs from 0 to `largest` keep every finished sum within ±`limit`."""
    return Affine(*round_to_grid(weight, bias, largest, limit))
