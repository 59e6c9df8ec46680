"""Hand-written parts of spiking networks on [B,T,...], and seeded networks made of them."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from benchmarks import kinds


class Fire(torch.autograd.Function):
    @staticmethod
    def forward(ctx, excess):
        ctx.save_for_backward(excess)
        return excess.gt(0).float()

    @staticmethod
    def backward(ctx, gradient):
        return gradient / (1 + 5 * ctx.saved_tensors[0].abs()) ** 2


class Neurons(nn.Module):
    """A subclass has `step`, from a current and its states to spikes and the next states."""

    states = 1

    def __init__(self, shape, recurrent=False):
        super().__init__()
        self.tau = nn.Parameter(1.5 + 4 * torch.rand(shape))
        self.feedback = nn.Linear(shape[0], shape[0]) if recurrent else None

    def forward(self, currents):
        spikes = [torch.zeros_like(currents[:, 0])]
        states, decay = [spikes[0]] * self.states, torch.exp(-1 / self.tau)
        for current in currents.unbind(1):
            drive = current + self.feedback(spikes[-1]) if self.feedback else current
            fired, *states = self.step(drive, decay, *states)
            spikes.append(fired)
        return torch.stack(spikes[1:], 1)


class ResetToZero(Neurons):
    def step(self, current, decay, v):
        v = decay * v + current
        fired = Fire.apply(v - 1)
        return fired, v * (1 - fired)


class ResetInPlace(Neurons):
    def step(self, current, decay, v):
        v = v * decay
        v += current
        fired = v >= 1
        v[fired] = 0
        return fired.float(), v


class StraightThrough(Neurons):
    def step(self, current, decay, v):
        v = torch.addcmul(current, decay, v)
        soft = torch.sigmoid(4 * (v - 1))
        fired = ((v > 1).float() - soft).detach() + soft
        return fired, v - fired


class Adaptive(Neurons):
    states = 2

    def step(self, current, decay, v, adaptation):
        threshold = 0.8 + 1.5 * adaptation
        v = decay * v + current
        fired = Fire.apply(v - threshold)
        return fired, v - threshold * fired, 0.9 * adaptation + 0.1 * fired


class Resonating(Neurons):
    states = 2

    def step(self, current, decay, u, v):
        u, v = decay * u - 0.4 * v + current, 0.4 * u + decay * v
        return Fire.apply(u - 0.7), u, v


class SeveralSpikes(Neurons):
    def step(self, current, decay, v):
        v = (decay * v + current).clamp(min=-1)
        fired = torch.relu(v).floor()
        return fired, v - fired


class Refractory(Neurons):
    """Its spikes follow their cause a step later."""

    states = 3

    def step(self, current, decay, v, i, wait):
        v = torch.where(wait > 0, v, decay * v + i)
        fired = Fire.apply(v - 1)
        wait = torch.where(fired.bool(), 2, (wait - 1).clamp_min(0))
        return fired, v.masked_fill(fired.bool(), 0), 0.5 * i + current, wait


class StartsAtItsInput(Neurons):
    """Its first step takes another branch, and it fills a tensor made beforehand."""

    def forward(self, currents):
        spikes, decay = torch.empty_like(currents), torch.sigmoid(self.tau - 2)
        v = currents[:, 0]
        for t in range(currents.shape[1]):
            if t > 0:
                v = decay * (v - spikes[:, t - 1]) + currents[:, t]
            spikes[:, t] = Fire.apply(v - 1)
        return spikes


NEURONS = (
    *(ResetToZero, ResetInPlace, StraightThrough, Adaptive, Resonating, SeveralSpikes),
    *(Refractory, StartsAtItsInput),
)


class Apply(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def each_step(*layers):
    def merged(x, layer):
        return layer(x.flatten(0, 1)).unflatten(0, x.shape[:2])

    return Apply(merged, nn.Sequential(*layers))


def strong(layer, gain=3):
    layer.weight.data *= gain
    return layer


def calibrated(norm):
    norm.running_mean.normal_(0, 0.2)
    norm.running_var.uniform_(0.3, 1)
    norm.bias.data.normal_(0.2, 0.2)
    return norm


class Masked(nn.Linear):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.register_buffer("mask", torch.rand(outputs, inputs) < 0.6)

    def forward(self, x):
        weights = ((4 * self.weight).clamp(-1, 1) * self.mask for _ in range(x.shape[1]))
        return torch.stack([x[:, t] @ weight.T for t, weight in enumerate(weights)], 1) + self.bias


def linear(rng, inputs, outputs):
    return strong(nn.Linear(inputs, outputs, bias=rng.random() < 0.7))


def masked(rng, inputs, outputs):
    return Masked(inputs, outputs)


def normalised(rng, inputs, outputs):
    return each_step(strong(nn.Linear(inputs, outputs), 2), calibrated(nn.BatchNorm1d(outputs)))


def layer_normalised(rng, inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, outputs), nn.LayerNorm(outputs))


def dendritic(rng, inputs, outputs):
    branches = int(rng.integers(2, 6))
    weights = strong(nn.Linear(inputs, outputs * branches), 2)
    return Apply(lambda x, layer: layer(x).unflatten(2, (-1, branches)).tanh().sum(3), weights)


def delayed(rng, inputs, outputs):
    """A convolution over time, causal or centred."""
    taps, dilation = int(rng.choice([3, 5])), int(rng.integers(1, 3))
    reach = (taps - 1) * dilation
    padding = (reach, 0) if rng.random() < 0.5 else (reach // 2, reach // 2)
    kernel = strong(nn.Conv1d(inputs, outputs, taps, dilation=dilation))
    return Apply(lambda x, layer: layer(functional.pad(x.mT, padding)).mT, kernel)


def filtered(rng, inputs, outputs):
    """Its weighted sum is one of real numbers."""

    def low_pass(x, layer):
        traces = [0]
        for step in x.unbind(1):
            traces.append(0.6 * traces[-1] + 0.7 * step)
        return layer(torch.stack(traces[1:], 1))

    return Apply(low_pass, strong(nn.Linear(inputs, outputs)))


def pooled_in_time(rng, inputs, outputs):
    pool = Apply(lambda x: functional.avg_pool1d(x.mT, 2).mT)
    return nn.Sequential(pool, strong(nn.Linear(inputs, outputs), 4))


SYNAPSES = (
    *(linear, masked, normalised, layer_normalised, dendritic, delayed, filtered),
    pooled_in_time,
)
POOLS = (
    lambda: nn.MaxPool2d(2),
    lambda: nn.MaxPool2d(3, 2, 1),
    lambda: nn.AvgPool2d(2, ceil_mode=True),
    lambda: nn.AvgPool2d(3, 2, 1, count_include_pad=False),
    lambda: nn.AdaptiveAvgPool2d(1),
)
READOUTS = (
    lambda y: y.sum(1),
    lambda y: y.mean(1),
    lambda y: y.max(1).values,
    lambda y: y[:, -1] + 0.5 * y[:, -3],
    lambda y: y.softmax(2).sum(1),
    lambda y: y[:, 2:].cumsum(1).mean(1).log_softmax(1),
)
FEATURES, CLASSES = 2 * 6 * 6, 5


def random_spiking_network(seed):
    """From [B,T,FEATURES] to scores. Consecutive seeds go through every part."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    layers, width = [], FEATURES
    if seed % 3 == 0:
        channels, groups = int(rng.choice([6, 8, 16])), int(rng.integers(1, 3))
        kernel = nn.Conv2d(2, channels, 3, int(rng.integers(1, 3)), 1, groups=groups)
        front = each_step(
            nn.Unflatten(1, (2, 6, 6)), strong(kernel), calibrated(nn.BatchNorm2d(channels))
        )
        neurons = NEURONS[rng.integers(len(NEURONS))]((channels, 1, 1))
        layers += [front, neurons, each_step(POOLS[seed // 3 % len(POOLS)](), nn.Flatten())]
        width = nn.Sequential(*layers).eval()(torch.zeros(1, 2, FEATURES)).shape[2]
    elif seed % 3 == 1:
        layers.append(Apply(lambda x: x[..., ::2] - x[..., 1::2]))  # Signed input.
        width //= 2
    for turn in (seed, int(rng.integers(100))):
        outputs = int(rng.choice([7, 16, 35, 80]))
        synapses = SYNAPSES[turn % len(SYNAPSES)](rng, width, outputs)
        neurons = NEURONS[(turn + turn // 8) % len(NEURONS)]((outputs,), rng.random() < 0.4)
        layers, width = [*layers, synapses, neurons], outputs
    if rng.random() < 0.4:
        branch = nn.Sequential(linear(rng, width, width), ResetToZero((width,)))
        layers.append(Apply(lambda x, layer: x + layer(x), branch))
    layers += [nn.Linear(width, CLASSES), Apply(READOUTS[seed % len(READOUTS)])]
    return nn.Sequential(*layers).eval()


ACROSS_TIME = (
    kinds.Attention,
    kinds.LongFilter,
    lambda width: nn.Sequential(Apply(lambda x: 5 * x), kinds.BothWays(width, width)),
    lambda width: Apply(lambda x, layer: layer(x.flip(1)), Adaptive((width,), True)),
    lambda width: Apply(
        lambda x, gate: x * (1 + gate(x.mean(1, True)).relu()), nn.Linear(width, width)
    ),
    lambda width: Apply(lambda x: x.flip(1).cumsum(1).flip(1) / 4),
    lambda width: Apply(lambda x: (x @ x.mT / 4).softmax(2) @ x * 3),
)
ON_CHIPS = (kinds.FixedPoint, kinds.MaskedReset, kinds.Logged, kinds.Resonating)


def random_network_in_passes(seed):
    """Two layers that look across time, each before any synapses and any neurons."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    width = int(rng.choice([12, 16, 32]))
    layers = [linear(rng, FEATURES, width), ResetToZero((width,))]
    for turn in (seed, int(rng.integers(100))):
        neurons = NEURONS[rng.integers(len(NEURONS))]((width,), rng.random() < 0.4)
        layers += [
            ACROSS_TIME[turn % len(ACROSS_TIME)](width),
            SYNAPSES[rng.integers(len(SYNAPSES))](rng, width, width),
            neurons if rng.random() < 0.6 else ON_CHIPS[rng.integers(len(ON_CHIPS))](),
        ]
    layers += [nn.Linear(width, CLASSES), Apply(READOUTS[seed % len(READOUTS)])]
    return nn.Sequential(*layers).eval()
