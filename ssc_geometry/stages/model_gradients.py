"""The gradients of a model that has a surrogate of its own, and a stand-in for other models."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

# From counts [T,F] and weights of the scores [mixture, class] to gradients [mixture, T, F].
ModelGradients = Callable[[np.ndarray, np.ndarray], np.ndarray]


def scores_and_gradients(
    surrogate: Callable[[Tensor], Tensor], device: str, counts: np.ndarray, mixtures: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The scores [C], and the gradient [mixture, T, F] of each weighted sum of them.

    One singleton forward pass serves every mixture: a batch of copies would be coupled.
    """
    gradients = np.zeros((len(mixtures), *counts.shape), np.float32)
    with torch.enable_grad():
        x = torch.tensor(counts[None], dtype=torch.float32, device=device, requires_grad=True)
        scores = surrogate(x)[0]
        for row, mixture in enumerate(mixtures):
            weights = torch.tensor(mixture, dtype=scores.dtype, device=scores.device)
            (gradient,) = torch.autograd.grad(scores, x, weights, retain_graph=True)
            gradients[row] = gradient[0].cpu().numpy()
    return scores.detach().cpu().numpy(), gradients


def random_slope(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Each feature's counts gather at one time, or flee from it."""
    distance = np.abs(np.arange(shape[0]) - rng.integers(shape[0]))[:, None]
    pull = rng.normal(rng.normal(), 1, shape[1])
    return (distance * pull + rng.normal(size=shape[1])).astype(np.float32)
