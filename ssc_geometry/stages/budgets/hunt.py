"""What the searches within one budget share: the engines, the effort, and the first witness."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ssc_geometry.engines.protocol import Differentiable, Engine, Probe
from ssc_geometry.errors import CheckError
from ssc_geometry.perturbations.budgets import Budget
from ssc_geometry.stages.budgets.goal import Goal
from ssc_geometry.stages.effort import Effort
from ssc_geometry.stages.model_at_hand import ModelAtHand
from ssc_geometry.stages.model_gradients import ModelGradients

# What other work counts as, in trials. It is the same on every engine, and so is an effort's worth.
_A_GRADIENT, _A_WHOLE_RUN, _A_CALL = 250, 25, 16
_BREAKS_TRIED = 3


class Found(Exception):
    """Ends the search at its first witness."""

    def __init__(self, counts: np.ndarray) -> None:
        self.counts = counts


@dataclass(frozen=True)
class Evaluators:
    """`trials` takes many inputs near one, and `runs` one at a time. They may be one engine."""

    trials: Engine
    runs: Engine
    model_gradients: ModelGradients | None = None

    @classmethod
    def of(cls, engine: Engine, model: ModelAtHand) -> "Evaluators":
        """The general engine would run a whole batch to open one input."""
        return cls(engine, engine if engine.bit_exact else model.judge, model.gradients)


@dataclass(frozen=True)
class Point:
    """An allowed input that has been run."""

    counts: np.ndarray
    probe: Probe
    gap: float


@dataclass(frozen=True)
class Variants:
    """Other counts for single features. Those of different features can be combined freely."""

    features: np.ndarray  # [variant]
    columns: np.ndarray  # [T, variant]

    def applied(self, counts: np.ndarray, bundle: Sequence[int]) -> np.ndarray:
        after, chosen = counts.copy(), list(bundle)
        after[:, self.features[chosen]] = self.columns[:, chosen]
        return after

    def edits(self, counts: np.ndarray, bundles: Sequence[Sequence[int]]) -> np.ndarray:
        """As from `Moves.edits()`, with an input for each bundle of variants."""
        members = np.array([member for bundle in bundles for member in bundle], np.int64)
        rows = np.arange(len(bundles)).repeat([len(bundle) for bundle in bundles])
        changes = self.columns.T[members] - counts.T[self.features[members]]
        places, bins = np.nonzero(changes)
        return np.stack([rows[places], bins, self.features[members[places]], changes[places, bins]])


class Hunt:
    """Every input that is evaluated here is looked at. The first that `confirms` raises `Found`."""

    def __init__(
        self,
        evaluators: Evaluators,
        counts: np.ndarray,
        goal: Goal,
        budget: Budget,
        effort: Effort,
        rng: np.random.Generator,
        confirms: Callable[[np.ndarray], bool],
    ) -> None:
        self.goal, self.budget, self.effort, self.rng = goal, budget, effort, rng
        self._evaluators, self._confirms = evaluators, confirms
        self.refuted = 0  # Successes on the engine that were none on the model itself.
        probe = evaluators.runs.open(counts)
        self.least_gap = float(goal.gaps(probe.clean_scores))
        self.clean = Point(counts, probe, self.least_gap)

    def visit(self, counts: np.ndarray, near: Point) -> Point:
        self.effort.spend(_A_WHOLE_RUN)
        probe = self._evaluators.runs.open(counts, near.probe)
        (gap,) = self._gaps(probe.clean_scores[None])
        if gap < 0:
            self._offer(counts)
        return Point(counts, probe, float(gap))

    def for_trials(self, point: Point) -> Point:
        """The same input, as `trials` needs it."""
        engine = self._evaluators.trials
        if engine is self._evaluators.runs:
            return point
        return Point(point.counts, engine.open(point.counts), point.gap)

    def trials(
        self,
        point: Point,
        variants: Variants,
        bundles: Sequence[Sequence[int]],
        allowed: np.ndarray | bool = True,
    ) -> np.ndarray:
        """The gap after each bundle. One that is not `allowed` only shows what its variants do."""
        self.effort.spend(max(len(bundles), _A_CALL))
        scores = point.probe.edited(variants.edits(point.counts, bundles), len(bundles))
        gaps = self._gaps(scores, allowed)
        breaks = np.flatnonzero((gaps < 0) & allowed)
        for row in breaks[np.argsort(gaps[breaks], kind="stable")][:_BREAKS_TRIED]:
            self._offer(variants.applied(point.counts, bundles[row]))
        return gaps

    def gradient(self, point: Point, mixture: np.ndarray, softness: float) -> np.ndarray | None:
        """[T,F], of a weighted sum of the scores. None if the model has none, or it is all 0."""
        if isinstance(point.probe, Differentiable):
            self.effort.spend(_A_GRADIENT)
            gradient = point.probe.gradients(mixture[None], softness)[0]
        elif of_model := self._evaluators.model_gradients:
            self.effort.spend(_A_GRADIENT)
            gradient = np.nan_to_num(of_model(point.counts, mixture[None])[0], posinf=0, neginf=0)
        else:
            return None
        return gradient if gradient.any() else None

    def _gaps(self, scores: np.ndarray, allowed: np.ndarray | bool = True) -> np.ndarray:
        if not np.isfinite(scores).all():
            raise CheckError("The model gave NaN or infinite scores for an input within a budget.")
        gaps = self.goal.gaps(scores)
        self.least_gap = float(gaps.min(initial=self.least_gap, where=allowed))
        return gaps

    def _offer(self, counts: np.ndarray) -> None:
        self.effort.spend(_A_WHOLE_RUN)
        if self._confirms(counts):
            raise Found(counts)
        self.refuted += 1
