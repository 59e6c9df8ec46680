"""Make any model one function: counts [B,T,F] in, scores [B,C] out, from rest every time."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from ssc_geometry.errors import InputError
from ssc_geometry.models.draws import Draw
from ssc_geometry.models.layouts import LAYOUTS, Carry, arranged, stepped, takes_steps
from ssc_geometry.models.parts import borrowed, outermost, owner_of, uncompiled
from ssc_geometry.models.state import Rest, holders, library_reset

READOUTS: dict[str, Callable[[Tensor], Tensor]] = {  # Each takes per-step outputs [T,B,C].
    "sum": lambda steps: steps.sum(0),
    "mean": lambda steps: steps.mean(0),
    "max": lambda steps: steps.amax(0),
    "last": lambda steps: steps[-1],
    "softmax_sum": lambda steps: steps.softmax(-1).sum(0),
}


class ModelError(InputError):
    """The user's model raised an exception, or returned something other than scores."""


@dataclass
class Adapter:
    """See `ssc_geometry.audit` for the options. The fields after them are the model's habits,
    which `subjects.check.habits` learns by running it."""

    model: Any
    layout: str = "BTF"
    readout: str | Callable[[Any], Tensor] | None = None
    reset: Callable[[], Any] | str | None = None
    device: str | None = None
    frame_shape: tuple[int, ...] = ()  # The axes that F runs over, for a layout with frames.

    found: tuple[nn.Module, ...] = ()  # Modules that the model uses without registering them.
    own_rest: Rest = field(default_factory=Rest)
    state_paths: frozenset[str] = frozenset()  # The attributes that a call changes.
    carry: Carry | None = None
    stack_axis: int = 0  # Where a readout function expects time, in outputs that we stack.
    swaps_axes: bool = False  # Whether its output has batch and time the other way round.
    fixed_batch: int | None = None  # The one batch size that the model was built for.
    draw: Draw | None = None

    def __post_init__(self) -> None:
        if not callable(self.model):
            raise InputError(f"The model must be callable, not a {type(self.model).__name__}.")
        self.layout = re.sub(r"\W", "", self.layout).upper()
        if self.layout not in LAYOUTS:
            raise InputError(f"The layout must be one of {', '.join(LAYOUTS)}, not {self.layout}.")
        if isinstance(self.readout, str) and self.readout not in READOUTS:
            raise InputError(f"The readout must be a function, or one of {', '.join(READOUTS)}.")
        self.owner = owner_of(self.model)
        if isinstance(self.reset, str) and not callable(getattr(self.owner, self.reset, None)):
            raise InputError(f"The model has no method {self.reset} to reset it with.")
        used = outermost([self.owner, *self.found])
        self.parts = [self.owner, *(part for part in used if part is not self.owner)]
        modules = [part for part in self.parts if isinstance(part, nn.Module)]
        self.module = _as_one(modules, self.owner)
        self._place(modules)
        self.holders = holders(self.parts)
        self.library_resets = list(filter(None, map(library_reset, self.holders.values())))

    def _place(self, modules: list[nn.Module]) -> None:
        """Move the modules to the device if one is named, and take on their device and type."""
        tensors: list[Tensor] = []
        for module in modules:
            if self.device:
                module.to(self.device)
            # Rockpool gives `parameters` and `modules` other meanings.
            tensors += [t for _, t in (*module.named_parameters(), *module.named_buffers())]
        if any(map(nn.parameter.is_lazy, tensors)):
            raise InputError(
                "The model's lazy modules have no weights yet. Load or train it first."
            )
        # A function may convert its input itself, so only a module's own type is binding.
        floats = (t for t in tensors if t.is_floating_point() and self.module is self.owner)
        like = next(floats, torch.empty(0, device=self.device))
        self.dtype, self.device = like.dtype, str(like.device)

    @property
    def name(self) -> str:
        return getattr(self.model, "__qualname__", type(self.model).__qualname__)

    def tensor(self, counts: np.ndarray) -> Tensor:
        return torch.from_numpy(counts.astype(np.float32)).to(self.device, self.dtype)

    @torch.no_grad()
    def __call__(self, batch: Tensor) -> np.ndarray:
        """float32 scores. The model may overwrite `batch`."""
        return self.forward(batch).detach().cpu().numpy().copy()

    def forward(self, batch: Tensor) -> Tensor:
        """Counts [B,T,F] to float32 scores [B,C], from rest.

        It uses torch operations only, and leaves gradients as they are, so that it can be recorded
        and differentiated. No value that depends on the input may reach Python here.
        """
        if self.fixed_batch and len(batch) > self.fixed_batch:
            return torch.cat([self.forward(part) for part in batch.split(self.fixed_batch)])
        rows = len(batch)
        if self.fixed_batch and rows < self.fixed_batch:
            batch = torch.cat([batch, batch[:1].expand(self.fixed_batch - rows, -1, -1)])
        with self.draw.held() if self.draw else nullcontext():
            self.rest()
            scores = self._scores(self.output(batch), batch)
        return scores[:rows] if self.fixed_batch else scores

    def output(self, batch: Tensor) -> Any:
        """What the model returns for counts [B,T,F], from the state that it is in."""
        given = arranged(batch, self.layout, self.frame_shape)
        # Compiled code would hide its operations from a mode that watches them.
        is_watched = is_in_torch_dispatch_mode()
        with self._blaming("The model", batch), uncompiled() if is_watched else nullcontext():
            if takes_steps(self.layout):
                return stepped(self.model, given, self.carry, self.stack_axis)
            return self.model(given)

    def rest(self) -> None:
        try:
            self.own_rest.apply(self.device)
            for reset in self.library_resets:
                reset()
            if self.reset:
                (getattr(self.owner, self.reset) if isinstance(self.reset, str) else self.reset)()
        except Exception as error:
            raise ModelError(
                f"The reset, which gets no arguments, failed: {type(error).__name__}: {error}"
            ) from error

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Evaluation mode for a while. The model is handed back with its own mode and state."""
        with ExitStack() as stack:
            for part in self.parts:
                stack.enter_context(borrowed(part))
            for slot, _ in self.own_rest.values:
                stack.callback(slot.put, slot.get())
            yield

    @contextmanager
    def _blaming(self, culprit: str, batch: Tensor) -> Iterator[None]:
        try:
            yield
        except (MemoryError, OSError):
            raise
        except Exception as error:
            shape = arranged(batch.to("meta"), self.layout, self.frame_shape).shape
            raise ModelError(
                f"{culprit} failed on an input of shape "
                f"{list(shape[1:] if takes_steps(self.layout) else shape)}, laid out as "
                f"{self.layout}: {type(error).__name__}: {error}"
            ) from error

    def _scores(self, output: Any, batch: Tensor) -> Tensor:
        rows, steps = batch.shape[:2]
        if callable(self.readout):
            with self._blaming("The readout", batch):
                output = self.readout(output)
        elif self.readout:
            output = self._leading(output)
        if not isinstance(output, Tensor | np.ndarray):
            raise ModelError(
                f"The model returned a {type(output).__name__}. Give a readout function that "
                "turns it into scores [B,C]."
            )
        scores = torch.as_tensor(output).float()
        if isinstance(self.readout, str):
            if rows == 1 and scores.ndim == 2 and len(scores) == steps > 1:
                scores = READOUTS[self.readout](scores[:, None])  # squeeze() took the batch axis.
            elif scores.ndim == 3:
                is_batch_first = self.layout.startswith("BT") != self.swaps_axes
                by_step = scores.transpose(0, 1) if is_batch_first else scores
                scores = READOUTS[self.readout](by_step)
        if rows == 1 and scores.ndim == 1 and len(scores) > 1:
            scores = scores[None]
        if scores.ndim != 2 or len(scores) != rows or scores.shape[1] == 0:
            raise ModelError(
                f"For a batch of {rows} the model returned the shape {list(output.shape)}, not "
                f"scores [B,C]. Check the layout ({self.layout}); for outputs at every step, name "
                f"a readout: {', '.join(READOUTS)}."
            )
        return scores

    def _leading(self, output: Any) -> Any:
        """Of (output, state), the output. Two sequences that are alike leave the choice open."""
        if not (isinstance(output, tuple) and output and hasattr(output[0], "shape")):
            return output
        rivals = any(getattr(other, "shape", None) == output[0].shape for other in output[1:])
        return output if rivals and not takes_steps(self.layout) else output[0]


def _as_one(modules: list[nn.Module], owner: Any) -> nn.Module:
    """The module in which boundaries are looked up by name."""
    if isinstance(owner, nn.Module) or len(modules) == 1:
        return modules[0]
    together = nn.ModuleList(modules)
    together.training = False
    return together
