"""A feed-forward spiking network that one core trains in minutes, and its recipe."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim import AdamW
from torch.optim.lr_scheduler import LambdaLR, LRScheduler

from ssc_geometry.data.binning import Binning
from ssc_geometry.data.events import EventFile
from ssc_geometry.networks.spikescr.fused import FusedLIF
from ssc_geometry.training import augment
from ssc_geometry.training.recipes import Recipe
from ssc_geometry.training.schedule import warm_then_decay

BINNING, STEPS = Binning(bin_ms=25, channel_group=20), 40
_INPUT_GAIN = 0.125  # A busy cell holds tens of events.


class Layer(nn.Module):
    """LIF neurons, each fed through synapses with several delays. Tensors are [T,B,N]."""

    def __init__(self, inputs: int, neurons: int, delays: tuple[int, ...]) -> None:
        super().__init__()
        self.delays = delays
        self.synapses = nn.Linear(inputs * len(delays), neurons)
        nn.init.kaiming_uniform_(self.synapses.weight)  # With torch's default, no neuron fires.
        self.fused = FusedLIF(alpha=2.0)

    def forward(self, x: Tensor) -> Tensor:
        delayed = [functional.pad(x, (0, 0, 0, 0, delay, 0))[: len(x)] for delay in self.delays]
        currents = self.synapses(torch.cat(delayed, dim=2))
        if self.training:
            return self.fused(currents)
        # The same spikes in torch's own operations, which the exact engine can capture.
        membrane, spikes = torch.zeros_like(currents[0]), []
        for current in currents:
            membrane = membrane * 0.5 + current
            spikes.append((membrane >= 1).to(current.dtype))
            membrane = membrane * (1 - spikes[-1])
        return torch.stack(spikes)


class SmallNetwork(nn.Module):
    """Counts [B,T,F] to scores [B,C], a weighted sum of the second layer's firing rates."""

    def __init__(self, classes: int = 35, neurons: int = 64) -> None:
        super().__init__()
        self.first = Layer(BINNING.features, neurons, delays=(0, 1, 2))
        self.second = Layer(neurons, neurons, delays=(0, 3, 6))
        self.head = nn.Linear(neurons, classes)

    def forward(self, counts: Tensor, valid: Tensor | None = None) -> Tensor:
        """It takes the loop's mask of valid steps, but at one horizon there is no padding."""
        spikes = self.second(self.first(counts.transpose(0, 1) * _INPUT_GAIN))
        return self.head(spikes.sum(0)) * 0.25


def binned(data: EventFile, index: int) -> np.ndarray:
    """An utterance at the network's one horizon, so that an audit captures one graph."""
    counts = BINNING.counts(*data.events(index))[:STEPS]
    return np.pad(counts, [(0, STEPS - len(counts)), (0, 0)])


@dataclass(frozen=True)
class SmallRecipe(Recipe):
    epochs: int = 30
    batch_size: int = 32
    learning_rate: float = 5e-3
    weight_decay: float = 0.01
    clip_norm: float | None = 1.0
    schedule_by_batch: bool = True
    neurons: int = 64

    def model(self, classes: int) -> SmallNetwork:
        return SmallNetwork(classes, self.neurons)

    def schedulers(self, model: nn.Module, batches: int) -> list[LRScheduler]:
        optimiser = AdamW(model.parameters(), self.learning_rate, weight_decay=self.weight_decay)
        return [LambdaLR(optimiser, partial(warm_then_decay, steps=self.epochs * batches))]

    def example(
        self, data: EventFile, index: int, epoch: int, rng: np.random.Generator
    ) -> np.ndarray:
        return augment.respeak(*data.events(index), BINNING, STEPS, rng)

    def loss(self, model: SmallNetwork, counts: Tensor, valid: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(model(counts), labels)

    def validation_input(self, data: EventFile, index: int) -> np.ndarray:
        return binned(data, index)
