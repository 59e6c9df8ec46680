"""The training loop. It sees a training split and a validation split, and never a test split."""

import math
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ssc_geometry.data.binning import pad
from ssc_geometry.data.events import EventFile
from ssc_geometry.errors import CheckError, InputError
from ssc_geometry.models.checkpoint import save_checkpoint
from ssc_geometry.support.files import exclusive, sha256_file
from ssc_geometry.support.progress import SILENT, Advance, Progress
from ssc_geometry.training.recipes import Recipe
from ssc_geometry.training.resuming import CHECKPOINT, resume, save
from ssc_geometry.training.resuming import LOG as LOG
from ssc_geometry.training.resuming import STATE as STATE


@dataclass(frozen=True)
class Epoch:
    """A row of the log. The last `selected` epoch is the checkpoint's."""

    epoch: int
    learning_rate: float
    loss: float
    validation_accuracy: float
    selected: bool
    seconds: float


class _Run:
    """All that changes during training, and so all that a resume needs."""

    def __init__(
        self, recipe: Recipe, classes: int, batches: int, device: str, bfloat16: bool
    ) -> None:
        torch.manual_seed(recipe.seed)
        self.rng = np.random.default_rng(recipe.seed)
        self.recipe, self.device, self.bfloat16 = recipe, torch.device(device), bfloat16
        self.model = recipe.model(classes).to(self.device)
        # oneDNN never returns from a bfloat16 depthwise convolution of 16 channels or fewer.
        narrow = any(1 < getattr(module, "groups", 1) <= 16 for module in self.model.modules())
        if narrow and bfloat16 and self.device.type == "cpu":
            raise InputError("On a CPU, bfloat16 needs a width above 16. Train without it.")
        self.schedulers = recipe.schedulers(self.model, batches)
        self.log: list[Epoch] = []

    def state(self) -> dict[str, Any]:
        return {
            "model": self.model.state_dict(),
            "optimisers": [scheduler.optimizer.state_dict() for scheduler in self.schedulers],
            "schedulers": [scheduler.state_dict() for scheduler in self.schedulers],
            "numpy_generator": self.rng.bit_generator.state,
            "torch_generator": torch.get_rng_state(),
            "cuda_generators": torch.cuda.get_rng_state_all() if self.device.type == "cuda" else [],
            "log": [asdict(row) for row in self.log],
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        for i, scheduler in enumerate(self.schedulers):
            scheduler.optimizer.load_state_dict(state["optimisers"][i])
            scheduler.load_state_dict(state["schedulers"][i])
        self.rng.bit_generator.state = state["numpy_generator"]
        torch.set_rng_state(state["torch_generator"])
        if self.device.type == "cuda":
            torch.cuda.set_rng_state_all(state["cuda_generators"])
        self.log = [Epoch(**row) for row in state["log"]]

    def learn(self, data: EventFile, epoch: int, advance: Advance) -> float:
        """One epoch; returns its mean loss."""
        recipe, total = self.recipe, 0.0
        self.model.train()
        order = self.rng.permutation(len(data))
        for first in range(0, len(data), recipe.batch_size):
            indices = order[first : first + recipe.batch_size]
            batch = pad([recipe.example(data, index, epoch, self.rng) for index in indices])
            with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16):
                loss = recipe.loss(self.model, *self._tensors(*batch, data.labels[indices]))
            if not torch.isfinite(loss):
                raise CheckError(f"The loss became {loss.item()} in epoch {epoch}.")
            self.model.zero_grad()
            loss.backward()
            if recipe.clip_norm:
                torch.nn.utils.clip_grad_norm_(self.model.parameters(), recipe.clip_norm)
            for scheduler in self.schedulers:
                scheduler.optimizer.step()
                if recipe.schedule_by_batch or first + recipe.batch_size >= len(data):
                    scheduler.step()
            total += loss.item() * len(indices)
            advance(1)
        return total / len(data)

    @torch.no_grad()
    def accuracy(self, data: EventFile, epoch: int) -> float:
        self.model.eval()
        correct = 0
        for indices, *batch in self.recipe.validation_batches(data, epoch):
            predictions = self.model(*self._tensors(*batch)).argmax(1).cpu().numpy()
            correct += int((predictions == data.labels[indices]).sum())
        return correct / len(data)

    def _tensors(self, *arrays: np.ndarray) -> list[torch.Tensor]:
        return [torch.from_numpy(array).to(self.device) for array in arrays]


def train(
    recipe: Recipe,
    training: EventFile,
    validation: EventFile,
    out: Path,
    *,
    device: str = "cpu",
    bfloat16: bool = False,
    progress: Progress = SILENT,
) -> list[Epoch]:
    """Train into the folder `out`, or go on from its last epoch. Returns the log of epochs.

    `checkpoint.pt` holds the earliest selectable epoch with the best validation accuracy.
    """
    _check_roles(training, validation)
    classes = _count_classes(training, validation)
    provenance = {
        "recipe": {"name": type(recipe).__name__, **asdict(recipe)},
        "bfloat16": bfloat16,
        "training_sha256": sha256_file(training.path),
        "validation_sha256": sha256_file(validation.path),
    }
    batches = math.ceil(len(training) / recipe.batch_size)
    run = _Run(recipe, classes, batches, device, bfloat16)
    with exclusive(out):
        resume(run, out, provenance)
        with progress.task("Training", recipe.epochs * batches, len(run.log) * batches) as advance:
            for epoch in range(len(run.log), recipe.epochs):
                started, rate = time.monotonic(), float(run.schedulers[0].get_last_lr()[0])
                loss = run.learn(training, epoch, advance)
                accuracy = run.accuracy(validation, epoch)
                best = max((r.validation_accuracy for r in run.log if r.selected), default=-1)
                selected = recipe.selectable(epoch) and accuracy > best
                seconds = round(time.monotonic() - started, 1)
                run.log.append(Epoch(epoch, rate, loss, accuracy, selected, seconds))
                if selected:
                    runtime = {"torch": str(torch.__version__), "device": device}
                    save_checkpoint(
                        out / CHECKPOINT,
                        recipe.weights(run.model),
                        epoch=epoch,
                        provenance=provenance | runtime | {"validation_accuracy": accuracy},
                        **recipe.facts(run.model),
                    )
                save(run, out, provenance)
                progress.note(f"Epoch {epoch}: loss {loss:.3f}, validation accuracy {accuracy:.2%}")
    return run.log


def _check_roles(training: EventFile, validation: EventFile) -> None:
    for data in (training, validation):
        if data.split == "test":
            raise InputError(
                f"{data.path} is named as a test split, which takes no part in training or "
                "selection. Hold validation utterances out of the training split."
            )
    for label, names in enumerate(zip(training.class_names, validation.class_names, strict=False)):
        if names[0] != names[1]:
            raise InputError(
                f"Label {label} is {names[0]!r} in {training.path}, but {names[1]!r} in "
                f"{validation.path}. Encode all splits in one call."
            )


def _count_classes(training: EventFile, validation: EventFile) -> int:
    """Also reads every utterance, so that a bad one stops the run now and not in an hour."""
    for data in (training, validation):
        for index in range(len(data)):
            data.events(index)
        if data.labels.min() < 0:
            raise InputError(
                f"{data.path}, utterance {data.labels.argmin()}: its label is negative."
            )
    largest = max(training.labels.max(), validation.labels.max())
    return max(len(training.class_names), int(largest) + 1)
