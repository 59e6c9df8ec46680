"""What a stage needs from an engine."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from ssc_geometry.perturbations.neighborhoods import Moves


@dataclass(frozen=True)
class Evaluation:
    scores: np.ndarray  # float32 [candidate, class]
    traces: np.ndarray  # float32 [candidate, boundary, metric]; no boundaries unless asked for


class Probe(Protocol):
    """An engine's hold on one clean input."""

    clean_scores: np.ndarray

    def evaluate(self, moves: Moves, traces: bool = False) -> Evaluation:
        """Run one or more neighbors."""

    def edited(self, edits: np.ndarray, inputs: int) -> np.ndarray:
        """Scores [input, class] after any number of edits each, given as by `Moves.edits()`."""

    def replace(self, moves: Moves) -> np.ndarray:
        """Scores [candidate, boundary, class] with that boundary's clean output put back."""


@runtime_checkable
class Differentiable(Protocol):
    """A probe that has a surrogate gradient of its own, whether or not the model has."""

    def gradients(self, mixtures: np.ndarray, softness: float = ...) -> np.ndarray:
        """[mixture, T, F]: the gradient of each weighted sum of the scores, [mixture, class]."""


class Engine(Protocol):
    name: str  # The execution contract: "exact", "reference" or "general".
    bit_exact: bool  # Whether it gives the same bits on every device, in any batch.
    device: str
    boundaries: Sequence[str]
    control_boundaries: Sequence[str]  # Replacing one of these must restore the clean scores.

    def open(self, counts: np.ndarray, near: Probe | None = None) -> Probe:
        """Run the clean input [T,F]. `near`, its own probe of a similar one, may save work."""

    def guard(self, counts: np.ndarray, moves: Moves) -> None:
        """Before a stage uses it: raise CheckError if this machine does not keep the contract."""

    def threads(self, workers: int) -> int:
        """How many threads should call this engine at once, given so many cores."""

    def chunk(self) -> int:
        """How many moves a call should be given."""


@runtime_checkable
class Rounding(Protocol):
    """An engine that stands in for a model which runs in batches, and rounds otherwise than it."""

    def rounding_decides(self) -> bool:
        """Whether that can decide many spikes, as it does with quantised weights."""

    def open_counting(self, counts: np.ndarray) -> Probe:
        """Like `open`, with one more score: the decisions within rounding of their threshold."""
