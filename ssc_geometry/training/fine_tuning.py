"""The epochs of `harden`: learn by a method, validate under a quick attack, keep the best."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from ssc_geometry.data.splits import Split, groups
from ssc_geometry.errors import CheckError
from ssc_geometry.models.checkpoint import save_checkpoint
from ssc_geometry.models.draws import seeded
from ssc_geometry.perturbations.neighborhoods import Neighborhood
from ssc_geometry.support.progress import Advance, Progress
from ssc_geometry.training.learner import Learner
from ssc_geometry.training.methods import METHODS, STRENGTHS, Step
from ssc_geometry.training.remedies import margins, worst_moves
from ssc_geometry.training.resuming import CHECKPOINT, LOG, resume, save
from ssc_geometry.training.schedule import warm_then_decay
from ssc_geometry.training.treatment import Treatment

_CLIP_NORM = 1.0
_SHARE_MOVED = 0.02
# The spread of the logits is bounded, since the best is 0 for a useless model, and infinite for one
# that makes no mistake.
_LOGIT_SPREADS = np.geomspace(0.5, 16, 21)

Batch = tuple[list[np.ndarray], Tensor]


@dataclass(frozen=True)
class Epoch:
    """A row of the log. The last `selected` epoch is the checkpoint's."""

    epoch: int
    loss: float
    validation_accuracy: float
    attacked_accuracy: float  # After the worst single move that `worst_moves` finds.
    selected: bool
    seconds: float


class FineTuning:
    """Its random numbers follow from the seed and the epoch, so a resume need not store them."""

    def __init__(
        self,
        learner: Learner,
        treatment: Treatment,
        splits: tuple[Split, Split],
        neighborhood: Neighborhood,
        bin_ms: float,
    ) -> None:
        self.learner, self.treatment, self.neighborhood = learner, treatment, neighborhood
        self.training, self.validation = splits
        inputs = (self.training.corpus[position] for position in range(len(self.training)))
        self.horizons, events = zip(*((len(x), x.sum()) for x in inputs), strict=True)
        self.moves = treatment.moves or math.ceil(_SHARE_MOVED * np.mean(events))
        self.strength = treatment.strength or STRENGTHS.get(treatment.method, 1.0)
        self.jitter_bins = [width / bin_ms for width in treatment.jitter_ms] or [0.5]
        self.optimiser = torch.optim.Adam(learner.weights.values())
        self.log: list[Epoch] = []

    def state(self) -> dict[str, Any]:
        return {
            "model": self.learner.state_dict(),
            "optimiser": self.optimiser.state_dict(),
            "log": [asdict(row) for row in self.log],
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.learner.load(state["model"])
        self.optimiser.load_state_dict(state["optimiser"])
        self.log = [Epoch(**row) for row in state["log"]]

    def run(self, out: Path, provenance: dict[str, Any], progress: Progress) -> None:
        """Train into `out`, or go on from its last whole epoch."""
        self._fit_scale()  # On the starting weights, so that a resume finds the same.
        accuracy_before, attacked_before = self._validate()
        resume(self, out, provenance)
        progress.note(f"Before: {_in_words(accuracy_before, attacked_before)}")
        epochs, steps = self.treatment.epochs, len(groups(self.horizons, self.treatment.batch_size))
        with progress.task("Hardening", epochs * steps, len(self.log) * steps) as advance:
            for epoch in range(len(self.log), epochs):
                started = time.monotonic()
                loss = self.learn(epoch, advance)
                accuracy, attacked = self._validate()
                selected = all(attacked >= row.attacked_accuracy for row in self.log)
                seconds = round(time.monotonic() - started, 1)
                self.log.append(Epoch(epoch, loss, accuracy, attacked, selected, seconds))
                if selected:
                    weights = {name: w.cpu() for name, w in self.learner.state_dict().items()}
                    facts = {"epoch": epoch, "provenance": provenance, **self.learner.facts()}
                    save_checkpoint(out / CHECKPOINT, weights, **facts)
                save(self, out, provenance)
                progress.note(f"Epoch {epoch}: loss {loss:.3f}, {_in_words(accuracy, attacked)}")
        best = [row for row in self.log if row.selected][-1]
        progress.note(f"{out / CHECKPOINT}: epoch {best.epoch}. Every epoch is in {out / LOG}.")
        if best.attacked_accuracy < attacked_before:
            progress.note("Under the attack it is worse than before. Try a lower learning_rate.")

    def learn(self, epoch: int, advance: Advance) -> float:
        """One epoch; returns its mean loss."""
        treatment, learner = self.treatment, self.learner
        # Two generators, so that every method sees the same batches in the same order.
        ordering, rng = np.random.default_rng([treatment.seed, epoch]).spawn(2)
        batches, losses = self._shuffled(ordering), []
        dose = self.neighborhood, self.moves, self.jitter_bins, self.strength
        with seeded(int(ordering.integers(2**63))), learner.training():
            for number, positions in enumerate(batches, epoch * len(batches)):
                inputs, labels = self.batch(self.training, positions)
                step = Step(learner, inputs, labels, rng, *dose)
                loss = METHODS[treatment.method](step)
                factor = warm_then_decay(number, treatment.epochs * len(batches))
                self._descend(loss, treatment.learning_rate * factor)
                losses.append(loss.item())
                advance(1)
        return float(np.mean(losses))

    def batch(self, split: Split, positions: Sequence[int]) -> Batch:
        inputs = [split.corpus[position].astype(np.float32) for position in positions]
        labels = split.corpus.labels[list(positions)]
        return inputs, torch.as_tensor(labels, device=self.learner.adapter.device)

    def _descend(self, loss: Tensor, learning_rate: float) -> None:
        loss.backward()
        norm = nn.utils.clip_grad_norm_(self.learner.weights.values(), _CLIP_NORM)
        if not torch.isfinite(loss + norm):
            raise CheckError("The loss or its gradient is not finite. Try a lower learning_rate.")
        self.optimiser.param_groups[0]["lr"] = learning_rate
        self.optimiser.step()
        self.optimiser.zero_grad()

    def _shuffled(self, rng: np.random.Generator) -> list[Sequence[int]]:
        """Inputs of like horizons go together, so that a batch needs few calls."""
        order = sorted(rng.permutation(len(self.horizons)).tolist(), key=self.horizons.__getitem__)
        batches = groups(order, self.treatment.batch_size)
        return [batches[number] for number in rng.permutation(len(batches))]

    def _validation_batches(self) -> Iterator[Batch]:
        for positions in groups(range(len(self.validation)), self.treatment.batch_size):
            yield self.batch(self.validation, positions)

    @seeded(0)
    def _validate(self) -> tuple[float, float]:
        """The shares of inputs whose label wins alone: when clean, and also when attacked."""
        learner, rng = self.learner, np.random.default_rng(0)
        correct = unbroken = 0
        for inputs, labels in self._validation_batches():
            with learner.training():
                worst = worst_moves(learner.scores, inputs, labels, 1, rng, self.neighborhood)
            with learner.evaluating():
                wins = margins(learner.scores(inputs), labels) > 0
                holds = margins(learner.scores(worst), labels) > 0
            correct += int(wins.sum())
            unbroken += int((wins & holds).sum())
        return correct / len(self.validation), unbroken / len(self.validation)

    def _fit_scale(self) -> None:
        """Scores may be spike counts, rates or logits. Find the factor that makes them logits."""
        with self.learner.evaluating():
            scores = torch.cat([self.learner.scores(x) for x, _ in self._validation_batches()])
        labels = torch.as_tensor(self.validation.corpus.labels, device=scores.device)
        if spread := scores.std(1, correction=0).mean().item():
            scales = (_LOGIT_SPREADS / spread).tolist()
            self.learner.scale = min(scales, key=lambda s: cross_entropy(scores * s, labels).item())


def _in_words(accuracy: float, attacked: float) -> str:
    return f"validation accuracy {accuracy:.2%}, and {attacked:.2%} under a quick one-move attack"
