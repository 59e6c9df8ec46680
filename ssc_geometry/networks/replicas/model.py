"""The paper's second architecture (§3.10): two causal branches, a recurrent layer, spike counts.

Tensors inside are [T,B,N]. docs/replicas.md lists what the paper leaves open, and our choices.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ssc_geometry.data.binning import Binning
from ssc_geometry.errors import InputError
from ssc_geometry.models.checkpoint import read_checkpoint

ARCHITECTURE = "count_readout"
MAX_DECAY = 0.95
MIN_THRESHOLD = 0.1
SURROGATE_SHARPNESS = 3.0


@dataclass(frozen=True)
class ReplicaShape:
    """The defaults are the paper's network. The `steps` bins always span one second."""

    steps: int = 100
    channel_group: int = 1
    branch: int = 192
    kernel: int = 5
    dilations: tuple[int, ...] = (1, 4)
    recurrent: int = 320
    windows: int = 4
    classes: int = 35

    def __post_init__(self) -> None:
        if self.steps % self.windows:
            raise InputError(f"{self.windows} equal windows do not divide {self.steps} steps.")

    @property
    def binning(self) -> Binning:
        return Binning(1000 / self.steps, self.channel_group)

    def counts(self, times: np.ndarray, units: np.ndarray) -> np.ndarray:
        """The second that begins with the first event, as counts [steps, features]."""
        counts = self.binning.counts(times, units)[: self.steps]
        return np.pad(counts, ((0, self.steps - len(counts)), (0, 0)))


class _Scan(torch.autograd.Function):
    """All steps as one autograd node: several times faster than a node for every operation."""

    @staticmethod
    def forward(
        ctx: Any, currents: Tensor, decay: Tensor, threshold: Tensor, feedback: Tensor | None
    ) -> Tensor:
        spikes, membranes = torch.empty_like(currents), torch.empty_like(currents)
        for t, current in enumerate(currents):
            if t and feedback is not None:
                current = torch.addmm(current, spikes[t - 1], feedback.T)  # noqa: PLW2901
            charged = membranes[t - 1] * decay + current if t else current
            torch.ge(charged, threshold, out=spikes[t])
            torch.addcmul(charged, spikes[t], threshold, value=-1, out=membranes[t])
        ctx.save_for_backward(spikes, membranes, decay, threshold, feedback)
        return spikes

    @staticmethod
    def backward(ctx: Any, from_above: Tensor) -> tuple[Tensor | None, ...]:
        spikes, membranes, decay, threshold, feedback = ctx.saved_tensors
        excess = torch.addcmul(membranes, spikes - 1, threshold)
        slope = excess.mul_(SURROGATE_SHARPNESS).square_().add_(1).reciprocal_()
        by_spike = from_above * slope
        by_charge = by_spike.clone()
        for t in range(len(spikes) - 2, -1, -1):
            if feedback is not None:
                by_spike[t].addcmul_(by_charge[t + 1] @ feedback, slope[t])
            torch.addcmul(by_spike[t], by_charge[t + 1], decay, out=by_charge[t])
        later = by_charge[1:].flatten(0, 1)
        by_decay = (later * membranes[:-1].flatten(0, 1)).sum(0)
        by_feedback = None if feedback is None else later.T @ spikes[:-1].flatten(0, 1)
        return by_charge, by_decay, -by_spike.sum((0, 1)), by_feedback


class SubtractiveLIF(nn.Module):
    """u = decay · v + x; spike where u >= threshold, which is then subtracted.

    Each unit learns its decay and threshold. The reset carries no gradient.
    """

    def __init__(self, units: int) -> None:
        super().__init__()
        self.decay = nn.Parameter(torch.linspace(0.3, 0.85, units))
        self.threshold = nn.Parameter(torch.ones(units))

    def constants(self) -> tuple[Tensor, Tensor]:
        return self.decay.clamp(0, MAX_DECAY), self.threshold.clamp(min=MIN_THRESHOLD)

    def forward(self, currents: Tensor, feedback: Tensor | None = None) -> Tensor:
        with torch.autocast(currents.device.type, enabled=False):
            currents = currents.to(self.decay.dtype).contiguous()
            return _Scan.apply(currents, *self.constants(), feedback)


class CountReadout(nn.Module):
    """Counts [B,T,F] to logits [B,C]."""

    def __init__(self, shape: ReplicaShape, dropout: float = 0.0) -> None:
        super().__init__()
        self.shape = shape
        width = shape.branch * len(shape.dilations)
        self.branches = nn.ModuleList(
            nn.Conv1d(shape.binning.features, shape.branch, shape.kernel, dilation=d, bias=False)
            for d in shape.dilations
        )
        self.norm = nn.BatchNorm1d(width)
        self.branch_lif = SubtractiveLIF(width)
        self.projection = nn.Linear(width, shape.recurrent)
        self.feedback = nn.Linear(shape.recurrent, shape.recurrent, bias=False)
        self.recurrent_lif = SubtractiveLIF(shape.recurrent)
        counted = (1 + shape.windows) * shape.recurrent
        # Centred counts train far better. Frozen, this is a part of the linear readout.
        self.count_norm = nn.BatchNorm1d(counted, eps=1.0, affine=False)
        self.drop = nn.Dropout(dropout)
        self.head = nn.Linear(counted, shape.classes)

    def spikes(self, counts: Tensor) -> tuple[Tensor, Tensor]:
        """The trace: the branches' spikes and the recurrent layer's."""
        image = counts.transpose(1, 2).unsqueeze(2)  # Channels last, a CPU's fast path.
        sums = []
        for branch, dilation in zip(self.branches, self.shape.dilations, strict=True):
            kernel = branch.get_parameter("weight").unsqueeze(2)
            reach = (self.shape.kernel - 1) * dilation
            both_sides = functional.conv2d(image, kernel, None, 1, (0, reach), (1, dilation))
            sums.append(both_sides[:, :, 0, : counts.shape[1]].permute(2, 0, 1))
        currents = torch.cat(sums, -1)
        early = self.branch_lif(self.norm(currents.flatten(0, 1)).view(currents.shape))
        return early, self.recurrent_lif(self.projection(early), self.feedback.weight)

    def readout(self, spikes: Tensor) -> Tensor:
        """Eq. 10, with d = 1 s: each unit's count over all steps, then over each window."""
        windows = spikes.unflatten(0, (self.shape.windows, -1)).sum(1)
        counts = torch.cat([windows.sum(0), *windows], -1)
        with torch.autocast(spikes.device.type, enabled=False):
            return self.head(self.drop(self._standardise(counts)))

    def _standardise(self, counts: Tensor) -> Tensor:
        self.count_norm.train(self.training and len(counts) > 1)  # One input has no variance.
        return self.count_norm(counts)

    def forward(self, counts: Tensor, mask: Tensor | None = None) -> Tensor:
        """The horizon is fixed, so every step counts whatever `mask` says."""
        return self.readout(self.spikes(counts)[1])


def load_count_readout(path: Path) -> tuple[CountReadout, int | None]:
    """The frozen network of a checkpoint, and the seed that it was trained with."""
    state, facts = read_checkpoint(path)
    if facts.get("architecture") != ARCHITECTURE:
        raise InputError(
            f"{path} is not a count-readout network. `train --recipe replica` makes one."
        )
    try:
        with torch.random.fork_rng(devices=[]):  # Building draws weights, which are then replaced.
            model = CountReadout(ReplicaShape(**facts["shape"]))
        model.load_state_dict(state)
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"The tensors of {path} do not fit its stated shape: {cause}") from error
    return model.eval().requires_grad_(False), facts.get("seed")
