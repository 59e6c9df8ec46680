"""SpikeSCR on padded batches (§3.12)."""

import copy
from collections.abc import Sequence

import numpy as np
import torch

from ssc_geometry.data.binning import pad
from ssc_geometry.networks.spikescr.model import SpikeSCR


def padded_softmax(model: SpikeSCR, inputs: Sequence[np.ndarray], device: str) -> torch.Tensor:
    """`step_softmax` on a copy: spikingjelly's neurons hold state, and other threads may run."""
    return step_softmax(copy.deepcopy(model).to(device), inputs, device)


@torch.no_grad()
def step_softmax(
    model: SpikeSCR, inputs: Sequence[np.ndarray], device: str, horizon: int = 0
) -> torch.Tensor:
    """Each step's class probabilities [B,T,C], padded to the longest input or to `horizon`."""
    counts, valid = (torch.from_numpy(array).to(device) for array in pad(list(inputs), horizon))
    return model.logits(counts, valid).softmax(-1).transpose(0, 1).contiguous()


def summed(probabilities: torch.Tensor) -> np.ndarray:
    """Scores [B,C]. Each input is summed alone, so that its place cannot change the rounding."""
    return torch.stack([steps.sum(0) for steps in probabilities]).cpu().numpy()


def batch_threads(workers: int, group_size: int, device: str) -> int:
    """A batch of 256 takes over a gigabyte, so few run side by side."""
    return min(workers, max(1, 512 // group_size)) if device == "cpu" else 1
