"""The model itself, for a stage's threads: its own scores, and its own gradients."""

import threading

import numpy as np

from ssc_geometry.engines.general import GeneralEngine
from ssc_geometry.engines.protocol import Engine, Rounding
from ssc_geometry.stages.model_gradients import ModelGradients, scores_and_gradients
from ssc_geometry.subjects.protocol import Subject


def rounds_apart(engine: Engine) -> bool:
    """Whether the engine may often give other spikes than the model, as with quantised weights."""
    return isinstance(engine, Rounding) and engine.rounding_decides()


class ModelAtHand:
    """A model need not be safe for threads, so they take turns at `in_use`."""

    def __init__(self, subject: Subject, device: str) -> None:
        self.judge, self.in_use = subject.judge(device), threading.RLock()
        self._surrogate = subject.with_gradients(device)
        self.gradients: ModelGradients | None = self._gradients if self._surrogate else None

    def scores(self, counts: np.ndarray) -> np.ndarray:
        with self.in_use:
            return self.judge.open(counts).clean_scores

    def in_batches(self, size: int) -> Engine:
        assert isinstance(self.judge, GeneralEngine)
        return GeneralEngine(self.judge.adapter(), {}, size)

    def _gradients(self, counts: np.ndarray, mixtures: np.ndarray) -> np.ndarray:
        assert self._surrogate
        with self.in_use:
            return scores_and_gradients(self._surrogate, self.judge.device, counts, mixtures)[1]
