"""The exact arithmetic of a count-readout network. The kernels must equal this bit for bit.

Every weighted sum is an integer on a power-of-two grid, rounded once to float32. Membranes are
float32, one rounded operation at a time. Nothing depends on a sum's order or on a math library.
"""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array

from ssc_geometry.data.binning import MAX_COUNT
from ssc_geometry.networks.replicas.model import CountReadout, ReplicaShape, SubtractiveLIF
from ssc_geometry.networks.spikescr.exact.weights import Affine, fold, on_grid

_WIDE_LIMIT = 2**52  # For the sums of counts. The recurrent layer's, of spikes, fit an int32.


class Layer(NamedTuple):
    """Spiking units, whose current is float32(inputs @ weight + bias) · scale."""

    weight: np.ndarray
    bias: np.ndarray
    scale: np.ndarray
    decay: np.ndarray
    threshold: np.ndarray


class Activity(NamedTuple):
    """A layer's run, [steps, units]. `membranes` has a row more: the state before each step."""

    sums: np.ndarray
    spikes: np.ndarray
    membranes: np.ndarray


class Run(NamedTuple):
    branches: Activity
    recurrent: Activity
    counts: np.ndarray  # C of Eq. 10, [1 + windows, units]: the global counts come first.
    logit_sums: np.ndarray
    logits: np.ndarray


@dataclass(frozen=True, eq=False)
class Network:
    shape: ReplicaShape
    branches: Layer  # Its inputs run tap by tap, the oldest first; its units branch by branch.
    recurrent: Layer  # Its inputs are the branches' spikes, then its own of the step before.
    head: Affine


def quantise(model: CountReadout) -> Network:
    """Each unit gets the finest grid on which no possible input overflows its sum."""

    def layer(affine: Affine, lif: SubtractiveLIF, integer: type[np.integer]) -> Layer:
        decay, threshold = (x.detach().cpu().numpy() for x in lif.constants())
        weight, bias = (x.astype(integer) for x in (affine.weight, affine.bias))
        return Layer(weight, bias, affine.scale, decay, threshold)

    kernels = torch.cat([branch.get_parameter("weight") for branch in model.branches])
    branches = fold(SimpleNamespace(weight=kernels, bias=None), model.norm)
    both = torch.cat([model.projection.weight, model.feedback.weight], dim=1)
    recurrent = fold(SimpleNamespace(weight=both, bias=model.projection.bias))
    return Network(
        model.shape,
        layer(on_grid(*branches, MAX_COUNT + 1, _WIDE_LIMIT), model.branch_lif, np.int64),
        layer(on_grid(*recurrent, 1), model.recurrent_lif, np.int32),
        on_grid(*_fold_readout(model), model.shape.steps, _WIDE_LIMIT),
    )


def _fold_readout(model: CountReadout) -> tuple[np.ndarray, np.ndarray]:
    """W and b of Eq. 10, which take in the fixed standardisation of the counts."""
    norm, (weight, bias) = model.count_norm, fold(model.head)
    mean, variance = (norm.get_buffer(f"running_{x}").double().numpy() for x in ("mean", "var"))
    weight = weight / np.sqrt(variance + norm.eps)[:, None]
    return weight, bias - np.cumsum(mean[:, None] * weight, axis=0)[-1]  # Added in a fixed order.


def run(network: Network, counts: np.ndarray) -> Run:
    """One input, [steps, features], from rest."""
    shape, first, second, head = network.shape, network.branches, network.recurrent, network.head
    events = csr_array(counts.astype(np.int64))  # Only because NumPy multiplies integers slowly.
    sums = np.tile(first.bias, (shape.steps, 1))
    for tap, weight in enumerate(np.split(first.weight, shape.kernel)):
        product = events @ weight
        for i, dilation in enumerate(shape.dilations):
            lag = min((shape.kernel - 1 - tap) * dilation, shape.steps)
            units = slice(i * shape.branch, (i + 1) * shape.branch)
            sums[lag:, units] += product[: shape.steps - lag, units]
    branches = _fire(first, sums)

    projection, feedback = np.split(second.weight, [len(first.bias)])
    recurrent = _fire(second, csr_array(branches.spikes) @ projection + second.bias, feedback)

    windows = recurrent.spikes.reshape(shape.windows, -1, shape.recurrent).sum(1, dtype=np.int64)
    readout = np.vstack([windows.sum(0), windows])
    logit_sums = readout.ravel() @ head.weight + head.bias
    return Run(branches, recurrent, readout, logit_sums, logit_sums.astype(np.float32) * head.scale)


def _fire(layer: Layer, sums: np.ndarray, feedback: np.ndarray | None = None) -> Activity:
    spikes = np.zeros(sums.shape, bool)
    membranes = np.zeros((len(sums) + 1, sums.shape[1]), np.float32)
    for t in range(len(sums)):
        if t and feedback is not None:
            sums[t] += feedback[spikes[t - 1]].sum(0)
        charged = membranes[t] * layer.decay + sums[t].astype(np.float32) * layer.scale
        spikes[t] = charged >= layer.threshold
        membranes[t + 1] = np.where(spikes[t], charged - layer.threshold, charged)
    return Activity(sums, spikes, membranes)
