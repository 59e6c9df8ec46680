"""What a stage needs from an engine."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ssc_geometry.data.neighborhoods import Moves


@dataclass(frozen=True)
class Evaluation:
    scores: np.ndarray  # float32 [candidate, class]
    traces: np.ndarray  # float32 [candidate, boundary, metric]; no boundaries unless asked for


class Probe(Protocol):
    """An engine's hold on one clean input."""

    clean_scores: np.ndarray

    def evaluate(self, moves: Moves, traces: bool = False) -> Evaluation:
        """Run one or more neighbors."""

    def replace(self, moves: Moves) -> np.ndarray:
        """Scores [candidate, boundary, class] with that boundary's clean output put back."""


class Engine(Protocol):
    name: str  # The execution contract: "exact", "reference" or "general".
    device: str
    boundaries: Sequence[str]
    control_boundaries: Sequence[str]  # Replacing one of these must restore the clean scores.

    def open(self, counts: np.ndarray) -> Probe:
        """Run the clean input [T,F]."""

    def guard(self, counts: np.ndarray, moves: Moves) -> None:
        """Before a census: raise CheckError if this machine does not keep the contract."""

    def threads(self, workers: int) -> int:
        """How many threads should call this engine at once, given so many cores."""

    def chunk(self) -> int:
        """How many moves a call should be given."""
