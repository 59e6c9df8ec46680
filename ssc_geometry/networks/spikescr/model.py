"""SpikeSCR (Wang et al., 2026): a spiking stem, then blocks of attention and local convolution.

Tensors inside are [T,B,N]. Modules are named so that the author's state dict loads strictly.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from ssc_geometry.errors import InputError
from ssc_geometry.networks.spikescr.rotary import Rotary

Neuron = Callable[[], nn.Module]
PAPER_ALPHA = 5.0  # The steepness of the surrogate gradient.

# How rotated queries or keys, [B,h,T,d], reach their second neuron as [T,B,N]:
#   public     the memory is read as it lies, which mixes the sources of a batch
#   isolated   each source's memory is read as it lies, so a batch equals its singletons
#   corrected  the axes are permuted, so that the neuron's time is the utterance's time
Layout = Literal["public", "isolated", "corrected"]


def paper_neuron() -> nn.Module:
    """spikingjelly is imported only here, so that other models can be audited without it."""
    try:
        from ssc_geometry.networks.spikescr.neurons import LIF
    except ModuleNotFoundError as error:
        raise InputError(
            f"SpikeSCR needs {error.name}. Install the extra [audit]; or, to leave your torch "
            "alone, run: pip install --no-deps spikingjelly==0.0.0.0.14"
        ) from error
    return LIF(PAPER_ALPHA)


@dataclass(frozen=True)
class Shape:
    """The defaults are the paper's network."""

    features: int = 140
    classes: int = 35
    width: int = 256
    hidden: int = 1024
    depth: int = 2
    head_size: int = 16
    kernel: int = 31

    @property
    def boundaries(self) -> dict[str, str]:
        """Each boundary's name, and the module whose output it is."""
        names = {"stem": "spike_embed"}
        for i in range(self.depth):
            names[f"attention_{i + 1}"] = f"blocks.{i}.attn"
            names[f"local_{i + 1}"] = f"blocks.{i}.conformer_module"
            names[f"block_{i + 1}"] = f"blocks.{i}"
        return names

    @property
    def control_boundaries(self) -> tuple[str, ...]:
        """The boundaries that hold the whole state: replacing one must restore the clean scores."""
        return tuple(self.boundaries)[::3]


class Norm(nn.BatchNorm1d):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.flatten(0, 1).unsqueeze(-1)).view(x.shape)


class Dropout(nn.Dropout):
    """One mask serves all the steps of a pass."""

    def forward(self, x: Tensor) -> Tensor:
        return x * super().forward(torch.ones_like(x[0])) if self.training and self.p else x


class Convolution(nn.Module):
    """A centred convolution over time, zero padded."""

    def __init__(self, inputs: int, outputs: int, kernel: int, depthwise: bool = False) -> None:
        super().__init__()
        groups = inputs if depthwise else 1
        self.conv = nn.Conv1d(
            inputs, outputs, kernel, padding=kernel // 2, groups=groups, bias=not depthwise
        )

    def forward(self, x: Tensor) -> Tensor:
        conv = self.conv
        if self.training:  # The same sums in another order, and several times faster on a CPU.
            image = x.transpose(0, 1).contiguous().transpose(1, 2).unsqueeze(2)
            weight, padding = conv.weight.unsqueeze(2), (0, conv.weight.shape[-1] // 2)
            y = functional.conv2d(image, weight, conv.bias, 1, padding, 1, conv.groups).squeeze(2)
        else:
            y = conv(x.permute(1, 2, 0))
        return y.permute(2, 0, 1).contiguous()


class Stem(Convolution):
    def __init__(self, shape: Shape, neuron: Neuron, dropout: float) -> None:
        super().__init__(shape.features, shape.width, 3)
        self.bn, self.lif, self.drop = Norm(shape.width), neuron(), Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        return self.drop(self.lif(self.bn(super().forward(x))))


class Units(nn.Module):
    """A module made of named units, each LIF(BN(linear(x)))."""

    def add_unit(self, name: str, inputs: int, outputs: int, neuron: Neuron, bias: bool) -> None:
        self.add_module(f"{name}_conv", nn.Linear(inputs, outputs, bias))
        self.add_module(f"{name}_bn", Norm(outputs))
        self.add_module(f"{name}_lif", neuron())

    def unit(self, name: str, x: Tensor) -> Tensor:
        for part in ("conv", "bn", "lif"):
            x = getattr(self, f"{name}_{part}")(x)
        return x


class MLP(Units):
    def __init__(self, shape: Shape, neuron: Neuron, dropout: float) -> None:
        super().__init__()
        self.add_unit("fc1", shape.width, shape.hidden, neuron, bias=False)
        self.add_unit("fc2", shape.hidden, shape.width, neuron, bias=False)
        self.drop = Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        return self.drop(self.unit("fc2", self.drop(self.unit("fc1", x))))


class Attention(Units):
    def __init__(self, shape: Shape, neuron: Neuron, dropout: float) -> None:
        super().__init__()
        for name in ("q", "k", "v", "proj"):
            self.add_unit(name, shape.width, shape.width, neuron, bias=True)
        self.rotary_emb = Rotary(shape.head_size)
        self.q_lif2, self.k_lif2, self.attn_lif = neuron(), neuron(), neuron()
        self.drop = Dropout(dropout)
        self.head_size = shape.head_size
        self.q_layout: Layout = "public"
        self.k_layout: Layout = "public"

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        q, k, v = (self._split(self.unit(name, x)) for name in "qkv")
        q = self._fire_again(self.q_lif2, self.rotary_emb(q), self.q_layout)
        k = self._fire_again(self.k_lif2, self.rotary_emb(k), self.k_layout)
        if mask is not None:
            k = k * mask[:, None, :, None]  # Zeroes the padded steps' columns of QKᵀ.
        # These are sums of spikes, exact in float32, so Q(KᵀV) is (QKᵀ)V at a fraction of the cost.
        mixed = q @ (k.transpose(-2, -1) @ v) * (1 / math.sqrt(self.head_size))
        return self.drop(self.unit("proj", self.drop(self.attn_lif(self._merge(mixed)))))

    def _split(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (-1, self.head_size)).permute(1, 2, 0, 3).contiguous()

    @staticmethod
    def _merge(heads: Tensor) -> Tensor:
        return heads.permute(2, 0, 1, 3).flatten(2)

    def _fire_again(self, lif: nn.Module, heads: Tensor, layout: Layout) -> Tensor:
        batch, _, steps, _ = heads.shape
        if layout == "corrected":
            return self._split(lif(self._merge(heads)))
        if layout == "isolated":
            spikes = lif(heads.reshape(batch, steps, -1).transpose(0, 1).contiguous())
            return spikes.transpose(0, 1).reshape(heads.shape)
        return lif(heads.reshape(steps, batch, -1)).reshape(heads.shape)


class Gate(Units):
    def __init__(self, width: int, neuron: Neuron) -> None:
        super().__init__()
        self.gate_lif = neuron()
        self.add_unit("proj", width, width, neuron, bias=True)

    def forward(self, x: Tensor) -> Tensor:
        value, gate = x.chunk(2, -1)
        return value * self.unit("proj", self.gate_lif(gate))


class Local(nn.Module):
    def __init__(self, shape: Shape, neuron: Neuron, dropout: float) -> None:
        super().__init__()
        width = shape.width
        self.pw1, self.bn1, self.lif1 = Convolution(width, width, 1), Norm(width), neuron()
        self.dw = Convolution(width, width, shape.kernel, depthwise=True)
        self.bn2, self.lif2 = Norm(width), neuron()
        self.pw2, self.bn3 = Convolution(width, 2 * width, 1), Norm(2 * width)
        self.gsu, self.lif3 = Gate(width, neuron), neuron()
        self.drop = Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        z = self.drop(self.lif1(self.bn1(self.pw1(x))))
        z = self.drop(self.lif2(self.bn2(self.dw(z))))
        return self.drop(self.lif3(self.gsu(self.bn3(self.pw2(z)))))


class Block(nn.Module):
    def __init__(self, shape: Shape, neuron: Neuron, dropout: float) -> None:
        super().__init__()
        self.attn = Attention(shape, neuron, dropout)
        self.mlp1 = MLP(shape, neuron, dropout)
        self.conformer_module = Local(shape, neuron, dropout)
        self.mlp2 = MLP(shape, neuron, dropout)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        x = x + self.attn(x, mask)
        x = x + self.mlp1(x)
        x = x + self.conformer_module(x)
        return x + self.mlp2(x)


class SpikeSCR(nn.Module):
    """Counts [B,T,F] and an optional mask of valid steps [B,T] to class scores [B,C]."""

    def __init__(self, shape: Shape, neuron: Neuron = paper_neuron, dropout: float = 0.1) -> None:
        super().__init__()
        self.shape = shape
        self.spike_embed = Stem(shape, neuron, dropout)
        self.blocks = nn.ModuleList(Block(shape, neuron, dropout) for _ in range(shape.depth))
        self.head = nn.Linear(shape.width, shape.classes, bias=False)
        self.layout: tuple[Layout, Layout] = ("public", "public")

    def set_layout(self, q: Layout, k: Layout) -> None:
        """Choose how queries and keys reach their second neurons; see `Layout`."""
        self.layout = (q, k)
        for module in self.modules():
            if isinstance(module, Attention):
                module.q_layout, module.k_layout = q, k

    def logits(self, counts: Tensor, mask: Tensor | None = None) -> Tensor:
        """The head's output at every step, [T,B,C]."""
        x = self.spike_embed(counts.transpose(0, 1))
        for block in self.blocks:
            x = block(x, mask)
        return self.head(x)

    def forward(self, counts: Tensor, mask: Tensor | None = None) -> Tensor:
        """Eq. 2. As in the public code, padded steps count too."""
        return self.logits(counts, mask).softmax(-1).sum(0)
