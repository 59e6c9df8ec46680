"""Four busy, untrained networks of other kinds than the usual trained ones, with random inputs."""

from collections.abc import Iterator

import numpy as np
import snntorch
import torch
from spikingjelly.activation_based import functional, layer, neuron
from torch import Tensor, nn

from ssc_geometry.models.adapter import Adapter


class Delays(nn.Module):
    """Synapses with 15 delays, as convolutions over time, and a summed softmax."""

    def __init__(self) -> None:
        super().__init__()
        self.kernels = nn.ModuleList(nn.Conv1d(a, b, 15) for a, b in [(140, 128), (128, 128)])
        self.norms = nn.ModuleList(nn.BatchNorm1d(128) for _ in range(2))
        self.cells = nn.ModuleList(
            neuron.LIFNode(decay_input=False, step_mode="m") for _ in range(2)
        )
        self.head = nn.Linear(128, 20)

    def forward(self, x: Tensor) -> Tensor:
        x = x.mT
        for kernel, norm, cells in zip(self.kernels, self.norms, self.cells, strict=True):
            currents = norm(kernel(nn.functional.pad(x, (14, 7))))
            x = cells(currents.permute(2, 0, 1)).permute(1, 2, 0)
        return self.head(x.mT).softmax(2).sum(1)


class Residual(nn.Module):
    """A spikingjelly CNN with parametric neurons, whose blocks add their spikes to their input."""

    def __init__(self) -> None:
        super().__init__()

        def unit(inputs: int) -> nn.Module:
            kernel = layer.Conv2d(inputs, 32, 3, padding=1, bias=False)
            return nn.Sequential(kernel, layer.BatchNorm2d(32), neuron.ParametricLIFNode())

        self.stem, self.pool = unit(2), layer.MaxPool2d(2)
        self.blocks = nn.ModuleList(nn.Sequential(unit(32), unit(32)) for _ in range(2))
        self.head = layer.Linear(32 * 4 * 4, 11)
        functional.set_step_mode(self, "m")

    def forward(self, x: Tensor) -> Tensor:
        x = self.pool(self.stem(x.transpose(0, 1).unflatten(2, (2, 32, 32))))
        for block in self.blocks:
            x = self.pool(x + block(x))
        return self.head(x.flatten(2)).mean(0)


class AdaptiveCurrents(nn.Module):
    """Three recurrent layers with an adaptation current, and a maximum over time."""

    def __init__(self) -> None:
        super().__init__()
        self.feeds = nn.ModuleList(nn.Linear(n, 256) for n in (140, 256, 256))
        self.norms = nn.ModuleList(nn.BatchNorm1d(256) for _ in range(3))
        self.loops = nn.ModuleList(nn.Linear(256, 256, bias=False) for _ in range(3))
        self.decays, self.head = nn.Parameter(torch.rand(3, 2, 256)), nn.Linear(256, 20)

    def forward(self, x: Tensor) -> Tensor:
        decays = self.decays.clamp(0.8, 0.96)
        for feed, norm, loop, (alpha, beta) in zip(
            self.feeds, self.norms, self.loops, decays, strict=True
        ):
            currents = 3 * norm(feed(x).flatten(0, 1)).unflatten(0, x.shape[:2])
            weight = loop.weight.clone().fill_diagonal_(0)
            u = w = spikes = torch.zeros_like(currents[:, 0])
            outputs = []
            for current in currents.unbind(1):
                w = beta * w + 0.1 * u + 0.5 * spikes
                u = alpha * (u - spikes) + (1 - alpha) * (current + spikes @ weight - w)
                spikes = (u > 0.5).float()
                outputs.append(spikes)
            x = torch.stack(outputs, 1)
        return self.head(x).amax(1)


class Synaptic(nn.Module):
    """snnTorch's second-order neurons, the first of them recurrent, and the last membrane."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.second, self.head = (
            nn.Linear(140, 512),
            nn.Linear(512, 256),
            nn.Linear(256, 20),
        )
        self.recurrent = snntorch.RSynaptic(0.7, 0.8, linear_features=512)
        self.forwards = snntorch.Synaptic(0.7, 0.8)
        self.output = snntorch.Leaky(0.95, reset_mechanism="none")

    def forward(self, x: Tensor) -> Tensor:
        for step in x.unbind(1):
            spikes = self.forwards(self.second(self.recurrent(self.first(step))[0]))[0]
            membrane = self.output(self.head(spikes))[1]
        return membrane


def untrained_networks() -> Iterator[tuple[str, Adapter, np.ndarray]]:
    """Each with two inputs. Batch norm is calibrated on them, so that every layer fires."""
    sizes = {
        Delays: (100, 140),
        Residual: (16, 2048),
        AdaptiveCurrents: (100, 140),
        Synaptic: (100, 140),
    }
    for kind, shape in sizes.items():
        torch.manual_seed(0)
        inputs = np.random.default_rng(0).poisson(0.15, (2, *shape)).astype(np.uint16)
        adapter = Adapter(kind())
        for module in adapter.module.modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.momentum = 1.0
        adapter(adapter.tensor(inputs))
        adapter.module.eval()
        yield f"{kind.__name__}, untrained", adapter, inputs
