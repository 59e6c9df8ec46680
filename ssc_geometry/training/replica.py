"""Our recipe for the count-readout network. The paper gives none."""

from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.nn import functional
from torch.optim import AdamW, Muon
from torch.optim.lr_scheduler import LambdaLR, LRScheduler

from ssc_geometry.data.events import EventFile
from ssc_geometry.models.checkpoint import State
from ssc_geometry.networks.replicas.model import ARCHITECTURE, CountReadout, ReplicaShape
from ssc_geometry.training import augment
from ssc_geometry.training.recipes import Recipe
from ssc_geometry.training.schedule import warm_then_decay

# A branch unit has thousands of inputs that rise and fall together, so its weights must move less.
_BRANCH_SCALE = 0.2


@dataclass(frozen=True)
class ReplicaRecipe(Recipe):
    epochs: int = 8
    batch_size: int = 32
    learning_rate: float = 2e-3
    weight_decay: float = 0.05
    seed: int = 341969035
    clip_norm: float | None = 1.0
    schedule_by_batch: bool = True
    shape: ReplicaShape = field(default_factory=ReplicaShape)
    dropout: float = 0.2
    rate_penalty: float = 2.0

    def model(self, classes: int) -> CountReadout:
        model = CountReadout(replace(self.shape, classes=classes), self.dropout)
        nn.init.zeros_(model.head.weight)
        nn.init.constant_(model.norm.weight, 0.5)
        return model

    def schedulers(self, model: nn.Module, batches: int) -> list[LRScheduler]:
        named = dict(model.named_parameters())
        rate, decay = self.learning_rate, self.weight_decay
        matrices = [named.pop("projection.weight"), named.pop("feedback.weight")]
        groups: list[dict[str, Any]] = [
            {"params": [p for p in named.values() if p.ndim == 1], "weight_decay": 0.0},
            {"params": [p for p in named.values() if p.ndim == 2], "lr": rate / 2},
            {"params": [p for p in named.values() if p.ndim == 3], "lr": rate * _BRANCH_SCALE},
        ]
        optimisers = [
            Muon(matrices, rate, weight_decay=decay, adjust_lr_fn="match_rms_adamw"),
            AdamW(groups, rate, weight_decay=decay, fused=True),
        ]
        factor = partial(warm_then_decay, steps=self.epochs * batches)
        return [LambdaLR(optimiser, factor) for optimiser in optimisers]

    def example(
        self, data: EventFile, index: int, epoch: int, rng: np.random.Generator
    ) -> np.ndarray:
        times, units = data.events(index)
        seconds, steps = times.astype(np.float64), self.shape.steps
        centred = augment.respeak(seconds, units, self.shape.binning, steps, rng)
        # The windows make the readout depend on when a word is said, so it goes back there.
        moment = np.median(seconds) - seconds.min() if len(seconds) else 0.5
        return augment.mask(np.roll(centred, round((moment - 0.5) * steps), axis=0), rng)

    def loss(self, model: CountReadout, counts: Tensor, valid: Tensor, labels: Tensor) -> Tensor:
        trace = model.spikes(counts)
        fit = functional.cross_entropy(model.readout(trace[1]), labels, label_smoothing=0.05)
        return fit + self.rate_penalty * sum(s.mean((0, 1)).square().mean() for s in trace)

    def validation_input(self, data: EventFile, index: int) -> np.ndarray:
        return self.shape.counts(*data.events(index))

    def weights(self, model: nn.Module) -> State:
        """The matrices as float16, which halves the file."""
        return {k: v.half() if v.ndim > 1 else v for k, v in super().weights(model).items()}

    def facts(self, model: CountReadout) -> dict[str, Any]:
        return {"architecture": ARCHITECTURE, "shape": asdict(model.shape), "seed": self.seed}
