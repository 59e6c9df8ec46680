"""Seeded SpikeSCR networks of any shape that spike a lot, and inputs for them."""

import numpy as np
import torch

from ssc_geometry.networks.spikescr.model import Norm, SpikeSCR
from ssc_geometry.perturbations.neighborhoods import NOWHERE, Moves


def random_network(shape, seed, gain=1.0, layout="public"):
    torch.manual_seed(seed)
    model = SpikeSCR(shape).eval().requires_grad_(False)
    for module in model.modules():
        if isinstance(module, Norm):
            module.weight.uniform_(0.5, 2.5).mul_(gain)
            module.bias.normal_(0.3, 0.3)
            module.running_mean.normal_(0, 0.1)
            module.running_var.uniform_(0.2, 1)
    model.head.weight.mul_(3 * gain)
    model.set_layout(layout, layout)
    return model


def random_counts(steps, features, seed, largest=3):
    rng = np.random.default_rng(seed)
    counts = rng.integers(1, largest + 1, (steps, features)) * (rng.random((steps, features)) < 0.3)
    counts[0, 0] = largest
    return counts.astype(np.uint16)


def random_moves(counts, number, seed):
    """From anywhere to anywhere, with a deletion and an insertion."""
    rng = np.random.default_rng(seed)
    origins = rng.choice(np.argwhere(counts), number)
    destinations = rng.integers(counts.shape, size=(number, 2))
    destinations[0] = origins[-1] = NOWHERE
    return Moves.of(counts, *origins.T, *destinations.T)[(origins != destinations).any(1)]


def all_bits(probe, moves, replaced=2):
    found = probe.evaluate(moves, traces=True)
    results = probe.clean_scores, found.scores, found.traces, probe.replace(moves[:replaced])
    return [values.view(np.uint32).tolist() for values in results]
