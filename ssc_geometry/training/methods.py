"""The methods of `harden`. Each is the loss of one step, and all take the same steps."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from torch import Tensor
from torch.nn.functional import cross_entropy

from ssc_geometry.perturbations.neighborhoods import Neighborhood
from ssc_geometry.training import remedies
from ssc_geometry.training.learner import Learner

_LOW_MARGIN_DRAWS = 4


@dataclass(frozen=True)
class Step:
    """A batch of clean inputs, and all that a method needs to disturb them."""

    learner: Learner
    inputs: list[np.ndarray]
    labels: Tensor
    rng: np.random.Generator
    neighborhood: Neighborhood
    moves: int
    jitter_bins: list[float]
    strength: float

    def moved(self, counts: np.ndarray) -> np.ndarray:
        return remedies.random_moves(counts, self.moves, self.rng, self.neighborhood)

    def loss(self, inputs: list[np.ndarray]) -> Tensor:
        return cross_entropy(self.learner.scores(inputs), self.labels)

    def mixed(self, clean: Tensor, disturbed: Tensor) -> Tensor:
        return (clean + self.strength * disturbed) / (1 + self.strength)


def _none(step: Step) -> Tensor:
    return step.loss(step.inputs)


def _jitter(step: Step) -> Tensor:
    jittered = [
        remedies.jitter(counts, step.rng.choice(step.jitter_bins), step.rng)
        for counts in step.inputs
    ]
    if step.neighborhood.saturate:
        jittered = [counts.clip(max=1) for counts in jittered]
    return step.mixed(step.loss(step.inputs), step.loss(jittered))


def _neighbors(step: Step) -> Tensor:
    moved = [step.moved(counts) for counts in step.inputs]
    return step.mixed(step.loss(step.inputs), step.loss(moved))


def _low_margin(step: Step) -> Tensor:
    """As many draws as `neighbors` makes, all spent on the inputs nearest to a boundary."""
    scores = step.learner.scores(step.inputs)
    nearest = remedies.margins(scores.detach(), step.labels).abs().argsort(stable=True)
    aimed = nearest[: math.ceil(len(nearest) / _LOW_MARGIN_DRAWS)].tolist() * _LOW_MARGIN_DRAWS
    moved = step.learner.scores([step.moved(step.inputs[position]) for position in aimed])
    return step.mixed(cross_entropy(scores, step.labels), cross_entropy(moved, step.labels[aimed]))


def _consistency(step: Step) -> Tensor:
    scores, states = step.learner.scores_and_states(step.inputs)
    moved = [step.moved(counts) for counts in step.inputs]
    moved_scores, moved_states = step.learner.scores_and_states(moved)
    penalty = remedies.consistency(scores, moved_scores, states, moved_states)
    return cross_entropy(scores, step.labels) + step.strength * penalty


def _adverse(step: Step) -> Tensor:
    worst = remedies.worst_moves(
        step.learner.scores, step.inputs, step.labels, step.moves, step.rng, step.neighborhood
    )
    return step.mixed(step.loss(step.inputs), step.loss(worst))


METHODS: dict[str, Callable[[Step], Tensor]] = {
    "none": _none,
    "jitter": _jitter,
    "neighbors": _neighbors,
    "low_margin": _low_margin,
    "consistency": _consistency,
    "adverse": _adverse,
}
STRENGTHS = {"consistency": 10.0, "adverse": 3.0}  # As tuned for the trial. The others have 1.
