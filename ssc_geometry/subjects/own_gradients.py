"""Whether a user's model has gradients to search with."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from ssc_geometry.models.adapter import Adapter


def differentiable(adapter: Adapter) -> Callable[[Tensor], Tensor]:
    """The model gets a copy of the counts, since it may overwrite its input."""
    return lambda counts: adapter.forward(counts.to(adapter.dtype, copy=True))


def why_no_gradients(
    adapter: Adapter, examples: Sequence[tuple[np.ndarray, np.ndarray]], has_graph: bool
) -> str | None:
    """A graph has a surrogate whatever the model has. Without one, the model's own must work."""
    if len(examples[0][1]) == 1:
        return "a model with one class has no rival, and so no gradient toward one"
    if has_graph:
        return None
    try:
        if any(_has_gradient(adapter, counts) for counts, _ in examples):
            return None
    except Exception as error:  # Whatever it is, the stages without gradients can run.
        cause = str(error).partition("\n")[0].rstrip(".")
        return f"the model has no graph, and taking its gradient failed: {cause}"
    finally:
        adapter.rest()
    return "the model has no graph, and no surrogate gradient of its own reaches its input"


@torch.enable_grad()
def _has_gradient(adapter: Adapter, counts: np.ndarray) -> bool:
    x = adapter.tensor(counts[None]).requires_grad_()
    scores = differentiable(adapter)(x)[0]
    if not scores.requires_grad:
        return False
    best, second = scores.detach().topk(2).indices
    (gradient,) = torch.autograd.grad(scores[best] - scores[second], x, allow_unused=True)
    return gradient is not None and bool(gradient.nan_to_num().any())
