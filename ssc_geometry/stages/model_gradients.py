"""The gradients of a model that has a surrogate of its own."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor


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
