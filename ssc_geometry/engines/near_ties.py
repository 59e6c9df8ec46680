"""Give a model back the ties that its own rounding has taken.

A model that divides spike counts, as a voting layer does, rounds equal counts to scores that differ
in their last bits. So scores that close to the highest are a tie.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ssc_geometry.models.draws import DispatchMode

_LAST_PLACE = 2.0**-24  # What one float32 operation can round away, as a share of its result.
_ROUNDINGS_BESIDE_STEPS, _MOST_ROUNDINGS = 16, 128
_LARGEST_LOGIT = 2**12  # Beyond it the allowance could reach a whole spike.
_NORMALISING = {"softmax", "_softmax", "log_softmax", "_log_softmax", "logsumexp"}
_SQUASHING = {"sigmoid", "sigmoid_", "tanh", "tanh_"}
_SQUASHED_SLOPE = 32  # Such a score s moves by at most this · (1 − |s|) · its input's share.
_NORMALISED = 1e-3  # Probabilities add up to 1 within this.


class NearTies:
    """Around one input of so many `steps`, on which `run` calls the model."""

    def __init__(self, steps: int, run: Callable[[], np.ndarray]) -> None:
        # A sum over time is rounded once a step, but seldom all in one direction.
        self._share = min(steps + _ROUNDINGS_BESIDE_STEPS, _MOST_ROUNDINGS) * _LAST_PLACE
        self._run = run

    @np.errstate(all="ignore")  # The stages refuse scores that are not finite.
    def restored(self, scores: np.ndarray) -> np.ndarray:
        """Scores [B,C], with those raised to the highest that only rounding sets below it."""
        top = scores.max(1, keepdims=True)
        gaps, allowance = top - scores, np.abs(top) * self._share
        # Two whole numbers differ by a count, however large they are.
        are_open = (gaps > 0) & np.isfinite(top) & ((scores % 1 != 0) | (top % 1 != 0))
        per_logit = _softmax_slope(scores, top) * self._share
        if (are_open & (gaps > allowance) & (gaps <= allowance + per_logit * _LARGEST_LOGIT)).any():
            allowance = allowance + per_logit * self._logit
        if_squashed = np.minimum(allowance, _SQUASHED_SLOPE * np.abs(1 - np.abs(top)) * self._share)
        if (are_open & (gaps > if_squashed) & (gaps <= allowance)).any() and self._is_squashed:
            allowance = if_squashed
        return np.where(are_open & (gaps <= allowance), top, scores)

    @property
    def _logit(self) -> float:
        """A softmax hides how large its input was, and so how much that was rounded."""
        watch, scores = self._watched
        return min(watch.highest.get(scores.shape[1], 0.0), _LARGEST_LOGIT)

    @property
    def _is_squashed(self) -> bool:
        """A last sigmoid brings scores that are far apart within a few bits of each other."""
        watch, scores = self._watched
        return bool(np.isin(scores, watch.squashed.cpu().double().numpy()).all())

    @cached_property
    def _watched(self) -> tuple["_ReadoutWatch", np.ndarray]:
        with _ReadoutWatch() as watch:
            return watch, self._run()


class _ReadoutWatch(DispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.highest: dict[int, float] = {}  # Of the last softmax over so many elements.
        self.squashed = torch.empty(0)  # What the last sigmoid or tanh gave.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.overloadpacket.__name__ in _NORMALISING and args[0].ndim and args[0].numel():
            logits: Tensor = args[0]
            self.highest[logits.shape[-1]] = abs(float(logits.max()))
        result = func(*args, **(kwargs or {}))
        if func.overloadpacket.__name__ in _SQUASHING:
            self.squashed = result.detach()
        return result


def _softmax_slope(scores: np.ndarray, top: np.ndarray) -> np.ndarray:
    """By how much a gap in the logits shows in each row. 0 if that is no softmax, nor its log."""
    are_shares = (np.abs(scores.sum(1) - 1) < _NORMALISED) & (scores.min(1) >= 0)
    are_logarithms = np.abs(np.exp(scores).sum(1) - 1) < _NORMALISED
    return np.where(are_shares[:, None], top, are_logarithms[:, None])
