"""What counts as an attack's success, and the direction in which that lies."""

from dataclasses import dataclass

import numpy as np

from ssc_geometry.records.outcomes import class_margin


@dataclass(frozen=True)
class Goal:
    """Another class must beat the label, or with a `target`, that class must beat all others."""

    label: int
    target: int | None = None

    def gaps(self, scores: np.ndarray) -> np.ndarray:
        """For scores [..., class]: how far the goal is. It is met below 0, and so not by a tie."""
        if self.target is None:
            return class_margin(scores, self.label)
        return -class_margin(scores, self.target)

    def rivals(self, scores: np.ndarray) -> list[int]:
        """The classes that would do, the nearest first."""
        if self.target is not None:
            return [self.target]
        return [rival for rival in np.argsort(-scores, kind="stable") if rival != self.label]

    def mixture(self, scores: np.ndarray, rival: int | None, temperature: float) -> np.ndarray:
        """Weights of the scores, whose sum is to fall: a smooth gap, or that to one rival."""
        if self.target is not None:
            return -_lead(scores, self.target, temperature)
        if rival is None:
            return _lead(scores, self.label, temperature)
        return np.eye(1, len(scores), self.label)[0] - np.eye(1, len(scores), rival)[0]


def _lead(scores: np.ndarray, leader: int, temperature: float) -> np.ndarray:
    """One class's score, less a soft maximum of the others'."""
    others = np.where(np.arange(len(scores)) == leader, -np.inf, scores.astype(np.float64))
    weights = -np.exp((others - others.max()) / temperature)
    weights /= -weights.sum()
    weights[leader] = 1
    return weights
