"""The six trace metrics (§3.8), from five sums that any engine can give."""

import numpy as np
import torch
from torch import Tensor

_EPSILON = 1e-12


def trace_sums(outputs: Tensor, clean: Tensor) -> np.ndarray:
    """For outputs a [n, ...] and Δ = a − clean: Σ|Δ|, ΣΔ², ΣΔ, Σa² and the flips, as [n,5].

    For spikes and sums of spikes these are exact, and so the same in any order.
    """
    a, c = outputs.flatten(1).double(), clean.flatten(1).double()
    change = a - c
    terms = (change.abs(), change * change, change, a * a, (a > 0.5) != (c > 0.5))
    return torch.stack([term.sum(1).double() for term in terms], 1).cpu().numpy()


def trace_metrics(sums: np.ndarray, clean_energy: float, size: int) -> np.ndarray:
    """[n,6] in the order of `TRACE_METRICS`. `clean_energy` is Σc² over `size` entries."""
    absolute, squared, signed, energy, flips = sums.astype(np.float64).T
    overlap = (energy + clean_energy - squared) / 2
    metrics = [
        absolute / size,
        np.sqrt(squared / size),
        np.sqrt(squared) / max(np.sqrt(clean_energy), _EPSILON),
        1 - overlap / np.maximum(np.sqrt(energy * clean_energy), _EPSILON**2),
        flips / size,
        signed / size,
    ]
    return np.stack(metrics, axis=1).astype(np.float32)


def no_traces(candidates: int) -> np.ndarray:
    return np.empty((candidates, 0, 6), np.float32)
