"""Small spiking networks without surrogate gradients, and their distances by brute force."""

import numpy as np
import torch
from torch import nn


class Leaky(nn.Module):
    """Its weights are multiples of 1/8, so that every engine computes the same scores."""

    def __init__(self, seed, features=3, classes=3, counts_spikes=False):
        super().__init__()
        rng, self.counts_spikes = np.random.default_rng(seed), counts_spikes
        self.first = nn.Parameter(torch.tensor(rng.integers(-4, 9, (features, 12)) / 8).float())
        self.second = nn.Parameter(torch.tensor(rng.integers(-8, 9, (12, classes)) / 8).float())

    def spike(self, membrane):
        return (membrane > 1).float()

    def forward(self, x):
        membrane, scores = 0, 0
        for frame in x.unbind(1):
            membrane = 0.5 * membrane + frame @ self.first
            spikes = self.spike(membrane)
            membrane = membrane - spikes
            current = spikes @ self.second
            scores = scores + ((current > 0.5).float() if self.counts_spikes else current)
        return scores


class Coincidence(nn.Module):
    """Class 1 wins only if a leaky neuron gets nearly all of `needed` events at once."""

    def __init__(self, needed):
        super().__init__()
        self.threshold = needed - 0.25

    def forward(self, x):
        membrane, fired = 0, 0
        for frame in x.unbind(1):
            membrane = 0.5 * membrane + frame.sum(1, keepdim=True)
            fired = fired + (membrane > self.threshold).float()
        return torch.cat([0 * fired + 0.5, fired], 1)


def scores_of(model, inputs):
    with torch.no_grad():
        return model(torch.tensor(np.array(inputs), dtype=torch.float32)).numpy()


def margins_of(model, inputs, label):
    scores = scores_of(model, inputs)
    return scores[:, label] - np.delete(scores, label, 1).max(1)


def labelled_inputs(model, seed, count=4, shape=(6, 3), density=0.35):
    inputs = (np.random.default_rng(seed).random((count, *shape)) < density).astype(np.uint16)
    return inputs, scores_of(model, inputs).argmax(1)


def neighbors(counts, neighborhood="adjacent", saturate=False):
    """Written out plainly, with none of the package's code."""
    for t, f in np.ndindex(counts.shape):
        ends = {"adjacent": [t - 1, t + 1], "delete": [None], "insert": [t]}[neighborhood]
        for end in ends:
            moved = counts.astype(int)
            moved[t, f] -= neighborhood != "insert"
            if moved[t, f] < 0 or not (end is None or 0 <= end < len(counts)):
                continue
            if end is not None:
                moved[end, f] += 1
            yield np.minimum(moved, 1) if saturate else moved


def distances(model, counts, label, most, **kind):
    """The fewest moves to a tie or loss, and to a loss. Infinite if more than `most`."""
    level, least = [counts.astype(int)], []
    for _ in range(most + 1):
        least.append(margins_of(model, level, label).min() if level else np.inf)
        if least[-1] < 0:
            break
        if len(least) <= most:
            level = list({y.tobytes(): y for x in level for y in neighbors(x, **kind)}.values())
    least = np.array(least)
    return tuple(hit.argmax() if hit.any() else np.inf for hit in (least <= 0, least < 0))
