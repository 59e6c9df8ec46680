"""The exact arithmetic, written densely in torch. Every kernel must equal this bit for bit.

Activations are int8 [T,B,N]. Sums of integers are taken in float64, which holds them exactly, and
rounded once to float32. From there on each operation is the reference's, in float32.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ssc_geometry.engines.traces import trace_sums
from ssc_geometry.networks.spikescr.exact.rotary_table import rotary_table
from ssc_geometry.networks.spikescr.exact.weights import (
    MLP,
    Affine,
    Attention,
    Local,
    Network,
    kept_with_part,
)
from ssc_geometry.networks.spikescr.rotary import rotate
from ssc_geometry.perturbations.neighborhoods import Moves

# exp(y) is (Taylor series of y/64)^64, for y down to −32. Probabilities count in units of 2⁻⁴⁰.
TAYLOR = tuple(1 / math.factorial(power) for power in range(11, -1, -1))
SQUARINGS, LOWEST_LOGIT, UNIT = 6, -32.0, 2.0**40


def summed_softmax(logits: Tensor) -> Tensor:
    """Eq. 2 with no library `exp`, and with both of its sums taken in integers."""
    wide = logits.double()
    y = (wide - wide.amax(-1, keepdim=True)).clamp(min=LOWEST_LOGIT) * 0.5**SQUARINGS
    power = torch.zeros_like(y)
    for coefficient in TAYLOR:
        power = power * y + coefficient
    for _ in range(SQUARINGS):
        power = power * power
    weights = (power * UNIT).long()
    shares = (weights.double() / weights.sum(-1, keepdim=True).double() * UNIT).long()
    return (shares.sum(0).double() * (1 / UNIT)).float()


class Dense:
    """The definition, on any device, around one clean input."""

    batch = 16

    def __init__(self, network: Network, counts: np.ndarray, device: str = "cpu") -> None:
        self.network, self.device = network, device
        self.counts = torch.tensor(counts, dtype=torch.float64, device=device)[:, None]

    def lif(self, currents: Tensor) -> Tensor:
        spikes = torch.empty_like(currents, dtype=torch.int8)
        membrane = torch.zeros_like(currents[0])
        for t, current in enumerate(currents):
            charged = membrane * 0.5 + current
            spikes[t] = fired = charged >= 1
            membrane = torch.where(fired, 0, charged)
        return spikes

    def currents(self, layer: Affine, x: Tensor) -> Tensor:
        weight, bias, scale = on_device(layer, self.device)
        return (x.double() @ weight + bias).float() * scale

    def unit(self, layer: Affine, x: Tensor) -> Tensor:
        return self.lif(self.currents(layer, x))

    def depthwise(self, layer: Affine, x: Tensor) -> Tensor:
        weight, bias, scale = on_device(layer, self.device)
        sums = bias.expand(x.shape).clone()
        for tap, shifted in zip(weight, _shifted(x, len(weight)), strict=True):
            sums.addcmul_(tap, shifted)
        return self.lif(sums.float() * scale)

    def stem(self, inputs: Tensor) -> Tensor:
        return self.lif(Dense.currents(self, self.network.stem, torch.cat(_shifted(inputs, 3), -1)))

    def clean_stem(self) -> Tensor:
        return self.stem(self.counts)

    def changed_stems(self, changes: np.ndarray) -> Tensor:
        return self.stem(self.counts + torch.tensor(changes.swapaxes(0, 1), device=self.device))

    def stems(self, moves: Moves) -> tuple[Iterator[Tensor], np.ndarray]:
        firsts = range(0, len(moves), self.batch)
        batches = (self.stem(self._neighbors(moves[i : i + self.batch])) for i in firsts)
        return batches, np.arange(len(moves))

    def attention(self, part: Attention, x: Tensor) -> Tensor:
        size, (steps, batch, _) = self.network.shape.head_size, x.shape
        cos, sin = torch.from_numpy(rotary_table(part.frequencies, steps)).to(self.device)

        def split(y: Tensor) -> Tensor:  # [T,B,N] to [B,h,T,d]
            return y.unflatten(2, (-1, size)).permute(1, 2, 0, 3)

        def merge(heads: Tensor) -> Tensor:
            return heads.permute(2, 0, 1, 3).flatten(2)

        def fire_again(heads: Tensor) -> Tensor:
            turned = rotate(heads.float(), cos, sin)
            if self.network.corrected:
                return split(self.lif(merge(turned)))
            as_it_lies = turned.reshape(batch, steps, -1).transpose(0, 1)
            return self.lif(as_it_lies).transpose(0, 1).reshape(heads.shape)

        q, k, v = (split(self.unit(layer, x)) for layer in (part.q, part.k, part.v))
        mixed = fire_again(q).double() @ (fire_again(k).double().mT @ v.double())
        return self.unit(part.proj, self.lif(merge(mixed.float() * (1 / math.sqrt(size)))))

    def mlp(self, part: MLP, x: Tensor) -> Tensor:
        return self.unit(part.fc2, self.unit(part.fc1, x))

    def local(self, part: Local, x: Tensor) -> Tensor:
        z = self.depthwise(part.depthwise, self.unit(part.pointwise, x))
        gate = self.unit(part.proj, self.unit(part.gate, z))
        return self.lif(self.currents(part.value, z) * gate)

    def scores(self, x: Tensor) -> np.ndarray:
        return summed_softmax(self.currents(self.network.head, x)).cpu().numpy()

    def trace_sums(self, outputs: Tensor, clean: Tensor) -> np.ndarray:
        return trace_sums(outputs.transpose(0, 1), clean.transpose(0, 1))

    def _neighbors(self, moves: Moves) -> Tensor:
        inputs = self.counts.repeat(1, len(moves), 1)
        rows, bins, features, amounts = torch.from_numpy(moves.edits()).to(self.device)
        inputs[bins, rows, features] += amounts
        return inputs


@kept_with_part
def on_device(layer: Affine, device: str) -> tuple[Tensor, Tensor, Tensor]:
    weight, bias, scale = (torch.from_numpy(x).to(device) for x in layer.arrays())
    return weight.double(), bias.double(), scale


def _shifted(x: Tensor, taps: int) -> list[Tensor]:
    """What each tap of a centred, zero-padded convolution over time sees."""
    padded = pad(x, (0, 0, 0, 0, taps // 2, taps // 2))
    return [padded[tap : tap + len(x)] for tap in range(taps)]
