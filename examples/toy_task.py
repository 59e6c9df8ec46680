"""A task that the examples learn in a second: does a sweep over the features rise or fall?"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

STEPS, FEATURES, NAMES = 10, 8, ["rising", "falling"]


def sweeps(number: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Counts [number, STEPS, FEATURES], and labels."""
    ridge = np.subtract.outer(np.linspace(0, 1, STEPS), np.linspace(0, 1, FEATURES))
    rising = 0.05 + 0.4 * np.exp(-((ridge / 0.3) ** 2))
    labels = np.arange(number) % 2
    return np.random.default_rng(seed).poisson(np.stack([rising, rising[::-1]])[labels]), labels


def fit(model: nn.Module, scores: Callable[[Tensor], Tensor]) -> None:
    """`scores` runs the model on a batch [B,T,F], from rest."""
    counts, labels = map(torch.from_numpy, sweeps(128, seed=0))
    optimiser = torch.optim.Adam(model.parameters(), 0.03)
    for _ in range(25):
        optimiser.zero_grad()
        nn.functional.cross_entropy(scores(counts.float()), labels).backward()
        optimiser.step()
