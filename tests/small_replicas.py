"""Small count-readout networks with random weights, on which every outcome occurs."""

import numpy as np
import torch

from ssc_geometry.networks.replicas.model import CountReadout, ReplicaShape

SMALL = ReplicaShape(steps=20, channel_group=100, branch=4, kernel=3, recurrent=6, classes=3)


def random_replica(shape, seed=0):
    torch.manual_seed(seed)
    model = CountReadout(shape).eval().requires_grad_(False)
    model.norm.bias.uniform_(0.2, 0.6)
    model.norm.running_mean.uniform_(-0.2, 0.2)
    model.count_norm.running_mean.uniform_(0, 2)
    for norm in (model.norm, model.count_norm):
        norm.running_var.uniform_(0.5, 2)
    for lif in (model.branch_lif, model.recurrent_lif):
        lif.threshold.uniform_(0.7, 1.3)
    model.projection.bias.uniform_(0.2, 0.6)
    return model


def random_counts(shape, seed=0):
    size = (shape.steps, shape.binning.features)
    return np.random.default_rng(seed).poisson(0.6, size).astype(np.uint16)
