"""One small spiking network, written in the many ways that people write theirs."""

import numpy as np
import torch
from torch import nn

FEATURES, HIDDEN, CLASSES = 4, 7, 3


def inputs_of(steps, seed=0, count=2):
    return np.random.default_rng(seed).poisson(0.4, (count, steps, FEATURES))


class Weights(nn.Module):
    """Weights in eighths, so that no sum is rounded and every way of writing it agrees."""

    def __init__(self, seed=0, start=None):
        super().__init__()
        random = np.random.default_rng(seed)
        self.first, self.last = nn.Linear(FEATURES, HIDDEN), nn.Linear(HIDDEN, CLASSES)
        for parameter in self.parameters():
            parameter.data = torch.tensor(random.integers(-6, 10, parameter.shape) / 8).float()
        self.drop, self.threshold, self.start = nn.Dropout(0.5), 1.0, start

    def rest(self, current):
        if self.start == "torch":
            return (8 * torch.rand(current.shape)).floor() / 8
        if self.start == "numpy":
            return torch.tensor(np.random.randint(8, size=current.shape) / 8).float()
        return torch.zeros_like(current)

    def step(self, x, v):
        current = self.drop(self.first(x))
        v = (self.rest(current) if v is None else v) / 2 + current
        spikes = (v > self.threshold).float()
        return self.last(spikes), v * (1 - spikes)


class HandsBack(Weights):
    def forward(self, x, state=None):
        return self.step(x, state)


class Keeps(Weights):
    v = None

    def forward(self, x):
        output, self.v = self.step(x, self.v)
        return output

    def reset(self):
        self.v = None


class KeepsInList(Weights):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.membranes = [None]

    def forward(self, x):
        output, self.membranes[0] = self.step(x, self.membranes[0])
        return output

    def clear_state(self):
        self.membranes[0] = None


class Loops(Weights):
    axis, leaks, v = 1, False, None

    def forward(self, x):
        v, outputs = self.v, []
        for step in x.unbind(self.axis):
            output, v = self.step(step, v)
            outputs.append(output)
        if self.leaks:
            self.v = v
        return torch.stack(outputs, self.axis)

    def reset_states(self):
        self.v = None


class LoopsTimeFirst(Loops):
    axis = 0


class Leaks(Loops):
    leaks = True


class LeaksTimeFirst(LoopsTimeFirst):
    leaks = True


class FixedLength(Loops):
    def forward(self, x):
        return super().forward(x.reshape(len(x), 6, x.shape[2]))


class BuiltForThree(Loops):
    def forward(self, x):
        return super().forward(x.reshape(3, -1, FEATURES)).reshape(*x.shape[:2], -1)


LAYOUT_OF = {
    **dict.fromkeys([HandsBack, Keeps, KeepsInList], "BF"),
    **dict.fromkeys([Loops, Leaks, BuiltForThree], "BTF"),
    **dict.fromkeys([LoopsTimeFirst, LeaksTimeFirst], "TBF"),
}


@torch.no_grad()
def plain_loop(counts, seed=0, start=None, draw=0):
    """The judge: a fresh network, one input, one step at a time."""
    network, v, total = Weights(seed, start).eval(), None, 0
    torch.manual_seed(draw)
    np.random.seed(draw)
    for step in torch.tensor(counts).float():
        output, v = network.step(step[None], v)
        total = total + output[0]
    return total.numpy()


def assert_as_judged(study, inputs, judge):
    assert len(study.candidates)
    for move in study.candidates.itertuples():
        counts = np.array(inputs[move.source_index])
        flat = counts.reshape(len(counts), -1)
        flat[move.from_bin, move.feature] -= 1
        flat[move.to_bin, move.feature] += 1
        np.testing.assert_allclose(move.scores, judge(counts), atol=1e-4)
