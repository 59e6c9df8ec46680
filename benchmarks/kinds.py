"""Untrained networks of kinds that look across time or run on chips, against their own batches.

Each is in the manner of a published one, and takes counts [B,T,F]. The tests use them small.
"""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from scipy.stats import gmean
from tabulate import tabulate
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.zoo import Case, exact_cost, exact_engine, own_cost, shares
from ssc_geometry.models.adapter import Adapter
from ssc_geometry.perturbations.neighborhoods import ADJACENT

CLASSES = 10


class Loop(nn.Module):
    """Leaky neurons. A subclass changes what one step does."""

    def forward(self, currents: Tensor) -> Tensor:
        state, spikes = self.start(currents[:, 0]), []
        for current in currents.unbind(1):
            fired, state = self.step(current, state)
            spikes.append(fired)
        return torch.stack(spikes, 1)

    def start(self, like: Tensor) -> object:
        return torch.zeros_like(like)

    def step(self, current, v):
        v = 0.7 * v + current
        fired = (v >= 1).float()
        return fired, v * (1 - fired)


class Logged(Loop):
    spikes_seen = 0.0

    def step(self, current, v):
        fired, v = super().step(current, v)
        self.spikes_seen += fired.sum().item()
        return fired, v


class MaskedReset(Loop):
    def step(self, current, v):
        v = 0.7 * v + current
        fired = v >= 1
        v[fired] -= 1
        return fired.float(), v


class FixedPoint(Loop):
    """Loihi's: whole states, which decay by a product and a shift."""

    def start(self, like):
        return torch.zeros_like(like, dtype=torch.int32)

    def step(self, current, v):
        product = v.long() * 2867
        v = (product.sign() * (product.abs() >> 12)).int() + (current * 4096).int()
        return (v >= 4096).float(), v * (v < 4096)


class Levels(Loop):
    """snnTorch's quantised membrane: the nearest of a table's levels."""

    def step(self, current, v):
        levels = torch.linspace(-1.2, 1.2, 64)
        v = levels[(levels - (0.7 * v + current)[..., None]).abs().min(-1)[1]]
        fired = (v >= 1).float()
        return fired, v - fired


class Winners(Loop):
    def step(self, current, v):
        v = 0.7 * v + current
        fired = ((v >= v.topk(4).values[:, -1:]) & (v >= 1)).float()
        return fired, v * (1 - fired)


class Resonating(Loop):
    """Resonate-and-fire neurons, with a complex state."""

    def start(self, like):
        return torch.zeros_like(like, dtype=torch.complex64)

    def step(self, current, z):
        turn = torch.polar(torch.tensor(0.8), torch.linspace(0, 1, current.shape[1]))
        z = z * turn + current
        return (z.real >= 1).float(), z


class Parallel(nn.Module):
    """Fang et al.'s parallel neurons: one matrix over time, and no loop."""

    def __init__(self, steps: int) -> None:
        super().__init__()
        self.over_time = nn.Linear(steps, steps)

    def forward(self, currents: Tensor) -> Tensor:
        return (self.over_time(currents.mT) >= 1).float().mT


class BothWays(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.ahead, self.back = (spiking(inputs, width // 2) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.ahead(x), self.back(x.flip(1)).flip(1)], 2)


class Attention(nn.Module):
    """Over time, as in SpikeSCR."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.q, self.k, self.v = (spiking(width, width) for _ in range(3))
        self.neurons, self.heads = Loop(), max(1, width // 16)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (
            f(x).unflatten(2, (self.heads, -1)).transpose(1, 2) for f in (self.q, self.k, self.v)
        )
        return x + self.neurons((q @ k.mT @ v * 0.25).transpose(1, 2).flatten(2))


class LongFilter(nn.Module):
    """A state-space layer: a causal convolution as long as the input, by FFT."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.poles = torch.complex(-0.1 - 0.4 * torch.rand(width), torch.rand(width))

    def forward(self, x: Tensor) -> Tensor:
        steps = x.shape[1]
        kernel = 0.5 * torch.exp(self.poles * torch.arange(steps)[:, None]).real
        spectrum = torch.fft.rfft(x, 2 * steps, 1) * torch.fft.rfft(kernel, 2 * steps, 0)
        return torch.fft.irfft(spectrum, 2 * steps, 1)[:, :steps]


class Resized(nn.Module):
    """Square frames of two polarities, shrunk inside the model, and two convolutions."""

    def __init__(self, width: int) -> None:
        super().__init__()
        channels = width // 4
        self.first, self.second = nn.Conv2d(2, channels, 3), nn.Conv2d(channels, channels, 3)
        self.early, self.late, self.out = Loop(), Loop(), nn.Linear(channels, width)

    def forward(self, x: Tensor) -> Tensor:
        side = int((x.shape[2] / 2) ** 0.5)
        frames = x[..., : 2 * side * side].reshape(-1, 2, side, side)
        frames = functional.interpolate(frames, side * 3 // 4, mode="bilinear")
        frames = self.early(self.first(frames).unflatten(0, x.shape[:2])).flatten(0, 1)
        return self.out(self.late(self.second(frames).unflatten(0, x.shape[:2])).mean((3, 4)))


class MeanOverTime(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).mean(1)


def spiking(inputs: int, width: int, neurons: Callable[[], nn.Module] = Loop) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, width), neurons())


def _two_layers(neurons: Callable[[], nn.Module]) -> Callable[..., list[nn.Module]]:
    return lambda steps, inputs, n: [spiking(inputs, n, neurons), spiking(n, n, neurons)]


def _state_space(steps: int, inputs: int, n: int) -> list[nn.Module]:
    return [layer for size in (inputs, n) for layer in (nn.Linear(size, n), LongFilter(n), Loop())]


KINDS: dict[str, Callable[..., list[nn.Module]]] = {
    "attention over time": lambda _, inputs, n: [spiking(inputs, n), Attention(n), spiking(n, n)],
    "bidirectional": lambda _, inputs, n: [BothWays(inputs, n), BothWays(n, n)],
    "parallel neurons": lambda steps, *sizes: _two_layers(partial(Parallel, steps))(0, *sizes),
    "long convolution": _state_space,
    "fixed point": _two_layers(FixedPoint),
    "quantised membranes": _two_layers(Levels),
    "logged count": _two_layers(Logged),
    "resized frames": lambda _, inputs, n: [Resized(n)],
    "masked reset": _two_layers(MaskedReset),
    "winners": _two_layers(Winners),
    "complex states": _two_layers(Resonating),
}


def network(kind: str, steps: int, inputs: int, width: int, gain: float = 4) -> nn.Module:
    torch.manual_seed(0)
    model = nn.Sequential(*KINDS[kind](steps, inputs, width), MeanOverTime(width, CLASSES))
    for weight in model.parameters():
        weight.data *= gain if weight.ndim > 1 else 1
    return model.eval()


def measure(kind: str) -> dict[str, object]:
    steps, inputs = (10, 2 * 64 * 64) if kind == "resized frames" else (100, 700)
    counts = np.random.default_rng(0).poisson(0.05, (steps, inputs)).astype(np.uint16)
    adapter, every = Adapter(network(kind, steps, inputs, 256)), ADJACENT.moves(counts)
    moves = every[:: len(every) // 256]
    probe = exact_engine(adapter, counts).open(counts)
    own, exact = own_cost(Case(kind, adapter, [(counts, moves)]))[0], exact_cost([(probe, moves)])
    few = moves[::4]
    same = probe.evaluate(few).scores.argmax(1) == adapter(
        adapter.tensor(few.apply(counts))
    ).argmax(1)
    print(f"{kind}: {own / exact:.1f} times quicker. {shares([(probe, moves)])}", flush=True)
    times = {"own, ms": 1e3 * own, "exact, ms": 1e3 * exact, "ratio": own / exact}
    return {"kind": kind, **times, "labels": f"{same.sum()}/{len(few)}"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="kinds whose names start so")
    starts = tuple(parser.parse_args().only)
    torch.set_num_threads(1)
    rows = [measure(kind) for kind in KINDS if kind.startswith(starts)]
    print(tabulate(rows, "keys", floatfmt=".3g"))
    print(f"Geometric mean of the ratios: {gmean([row['ratio'] for row in rows]):.1f}")


if __name__ == "__main__":
    main()
