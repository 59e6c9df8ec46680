"""What to train and how: the paper's recipe, and a quick one for a CPU."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim import AdamW, Muon
from torch.optim.lr_scheduler import CosineAnnealingLR, LambdaLR, LRScheduler

from ssc_geometry.data.binning import PAPER_BINNING, Binning, pad
from ssc_geometry.data.events import EventFile
from ssc_geometry.data.splits import groups
from ssc_geometry.errors import InputError
from ssc_geometry.models.checkpoint import State
from ssc_geometry.networks.spikescr.fused import FusedLIF
from ssc_geometry.networks.spikescr.model import Layout, Shape, SpikeSCR
from ssc_geometry.training import augment
from ssc_geometry.training.schedule import warm_then_decay

Batch = tuple[Sequence[int], np.ndarray, np.ndarray]  # Utterances, padded counts, valid steps.


@dataclass(frozen=True)
class Recipe(ABC):
    """Everything that the training loop does not decide. Epochs count from 0."""

    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    seed: int = 312
    clip_norm: float | None = None
    schedule_by_batch: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.seed < 2**63:
            raise InputError(f"The seed must be at least 0 and below 2^63, not {self.seed}.")

    @abstractmethod
    def model(self, classes: int) -> nn.Module: ...

    @abstractmethod
    def schedulers(self, model: nn.Module, batches: int) -> list[LRScheduler]:
        """One for each optimiser, given the number of batches in an epoch."""

    @abstractmethod
    def example(
        self, data: EventFile, index: int, epoch: int, rng: np.random.Generator
    ) -> np.ndarray:
        """An augmented input, [T,F]."""

    @abstractmethod
    def loss(self, model: Any, counts: Tensor, valid: Tensor, labels: Tensor) -> Tensor: ...

    def validation_input(self, data: EventFile, index: int) -> np.ndarray:
        return data[index]

    def validation_batches(self, data: EventFile, epoch: int) -> Iterator[Batch]:
        for indices in groups(range(len(data)), self.batch_size):
            yield indices, *pad([self.validation_input(data, index) for index in indices])

    def weights(self, model: nn.Module) -> State:
        """What the checkpoint holds."""
        return {name: tensor.cpu() for name, tensor in model.state_dict().items()}

    def selectable(self, epoch: int) -> bool:
        """Whether this epoch's weights may become the checkpoint."""
        return True

    def facts(self, model: Any) -> dict[str, Any]:
        """What a loader must know beyond the weights."""
        return {}


@dataclass(frozen=True)
class SpikeSCRRecipe(Recipe):
    shape: Shape = field(default_factory=Shape)
    qk_layout: Layout = "public"
    surrogate_alpha: float = 5.0
    dropout: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.shape.width % self.shape.head_size:
            raise InputError(
                f"The width, {self.shape.width}, must be a multiple of the head size, "
                f"{self.shape.head_size}."
            )

    def model(self, classes: int) -> SpikeSCR:
        shape = replace(self.shape, classes=classes)
        model = SpikeSCR(shape, partial(FusedLIF, self.surrogate_alpha), self.dropout)
        model.set_layout(self.qk_layout, self.qk_layout)
        return model

    def facts(self, model: Any) -> dict[str, Any]:
        # For one utterance alone, the isolated layout is the public one.
        return {"qk_layout": "corrected" if self.qk_layout == "corrected" else "public"}


@dataclass(frozen=True)
class PaperRecipe(SpikeSCRRecipe):
    """§3.3 of the paper, with the public code's defaults where it is silent."""

    epochs: int = 300
    batch_size: int = 256
    learning_rate: float = 5e-3
    weight_decay: float = 1e-2
    cosine_epochs: int = 40

    def schedulers(self, model: nn.Module, batches: int) -> list[LRScheduler]:
        optimiser = AdamW(model.parameters(), self.learning_rate, weight_decay=self.weight_decay)
        return [CosineAnnealingLR(optimiser, T_max=self.cosine_epochs)]

    def example(
        self, data: EventFile, index: int, epoch: int, rng: np.random.Generator
    ) -> np.ndarray:
        return augment.mask(data[index], rng)

    def loss(self, model: SpikeSCR, counts: Tensor, valid: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(model(counts, valid).float(), labels)


@dataclass(frozen=True)
class QuickRecipe(SpikeSCRRecipe):
    """Learn at coarse bins, where a pass is cheap, then narrow them step by step to 5 ms."""

    epochs: int = 32
    batch_size: int = 48
    learning_rate: float = 3e-3
    weight_decay: float = 0.1
    clip_norm: float | None = 1.0
    schedule_by_batch: bool = True
    qk_layout: Layout = "isolated"
    surrogate_alpha: float = 2.0
    dropout: float = 0.0

    def binning(self, epoch: int) -> Binning:
        """From 25 ms down to the paper's bins, which the last eighth of the epochs uses."""
        narrowing = self.epochs - max(1, self.epochs // 8)
        left = max(0.0, 1 - epoch / narrowing) if narrowing else 0.0
        return Binning(PAPER_BINNING.bin_ms + 20 * left)

    def selectable(self, epoch: int) -> bool:
        return self.binning(epoch) == PAPER_BINNING

    def model(self, classes: int) -> SpikeSCR:
        model = super().model(classes)
        # Quiet branches let the gradient reach the stem from the first step on.
        for name, parameter in model.named_parameters():
            if name.endswith(("attn.proj_bn.weight", "fc2_bn.weight", "bn3.weight")):
                nn.init.constant_(parameter, 0.4)
        return model

    def schedulers(self, model: nn.Module, batches: int) -> list[LRScheduler]:
        named = dict(model.named_parameters())
        matrices = [named.pop(name) for name in list(named) if name.endswith("_conv.weight")]
        rate, decay = self.learning_rate, self.weight_decay
        optimisers = [
            Muon(matrices, rate, weight_decay=decay, adjust_lr_fn="match_rms_adamw"),
            AdamW(
                [
                    {"params": [p for p in named.values() if p.ndim > 1], "weight_decay": decay},
                    {"params": [p for p in named.values() if p.ndim == 1], "weight_decay": 0.0},
                ],
                rate,
            ),
        ]
        factor = partial(warm_then_decay, steps=self.epochs * batches)
        return [LambdaLR(optimiser, factor) for optimiser in optimisers]

    def example(
        self, data: EventFile, index: int, epoch: int, rng: np.random.Generator
    ) -> np.ndarray:
        binning = self.binning(epoch)
        # A word fits in 0.75 s. The last epochs see the whole second, as the audit will.
        window_ms = 1000 if self.selectable(epoch) else 750
        counts = augment.respeak(
            *data.events(index), binning, round(window_ms / binning.bin_ms), rng
        )
        return augment.mask(counts, rng) * (PAPER_BINNING.bin_ms / binning.bin_ms)

    def loss(self, model: SpikeSCR, counts: Tensor, valid: Tensor, labels: Tensor) -> Tensor:
        logits = model.logits(counts, valid).float()
        readout = torch.log(logits.softmax(-1).mean(0) + 1e-8)
        on_logits = functional.cross_entropy(logits.mean(0), labels, label_smoothing=0.05)
        return on_logits + 0.5 * functional.nll_loss(readout, labels)

    def validation_batches(self, data: EventFile, epoch: int) -> Iterator[Batch]:
        """Batches of equal horizon need no padding, so they score as native singletons do."""
        binning = self.binning(epoch)
        by_horizon = defaultdict(list)
        for index in range(len(data)):
            by_horizon[binning.horizon(data.events(index)[0])].append(index)
        for members in by_horizon.values():
            for indices in groups(members, self.batch_size):
                counts, valid = pad([binning.counts(*data.events(index)) for index in indices])
                yield indices, counts * (PAPER_BINNING.bin_ms / binning.bin_ms), valid
