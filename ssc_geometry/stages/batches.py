"""SpikeSCR on padded batches, under any layout of its q/k path (§3.12)."""

import copy
from collections.abc import Sequence

import numpy as np
import torch

from ssc_geometry.data.binning import pad
from ssc_geometry.models.spikescr import Layout, SpikeSCR


@torch.no_grad()
def padded_softmax(
    model: SpikeSCR,
    inputs: Sequence[np.ndarray],
    device: str,
    horizon: int = 0,
    layout: tuple[Layout, Layout] | None = None,
) -> torch.Tensor:
    """Each step's class probabilities [B,T,C], padded to the longest input or to `horizon`."""
    own = copy.deepcopy(model).to(device)  # Neurons hold state, and other threads may be running.
    own.set_layout(*layout or model.layout)
    counts, valid = (torch.from_numpy(array).to(device) for array in pad(list(inputs), horizon))
    return own.logits(counts, valid).softmax(-1).transpose(0, 1).contiguous()


def summed(probabilities: torch.Tensor) -> np.ndarray:
    """Scores [B,C]. Each input is summed alone, so that its place cannot change the rounding."""
    return torch.stack([steps.sum(0) for steps in probabilities]).cpu().numpy()


def groups(population: Sequence[int], size: int) -> list[Sequence[int]]:
    return [population[first : first + size] for first in range(0, len(population), size)]


def batch_threads(workers: int, group_size: int, device: str) -> int:
    """A batch of 256 takes over a gigabyte, so few run side by side."""
    return min(workers, max(1, 512 // group_size)) if device == "cpu" else 1
