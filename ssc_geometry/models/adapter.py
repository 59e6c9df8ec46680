"""Make any model one function: counts [B,T,F] in, scores [B,C] out, from rest every time."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from ssc_geometry.errors import InputError
from ssc_geometry.models.convention import READOUTS, Convention
from ssc_geometry.models.layouts import arranged, stepped, takes_steps
from ssc_geometry.models.parts import borrowed, outermost, owner_of, uncompiled
from ssc_geometry.models.state import holders, library_of, reset_as_its_library


class ModelError(InputError):
    """The user's model raised an exception, or returned something other than scores."""


class NoTensorError(ModelError):
    """It returned a tuple or the like, which no other batch would change."""


@dataclass
class Adapter:
    model: Any
    convention: Convention = field(default_factory=Convention)
    device: str | None = None
    found: tuple[nn.Module, ...] = ()  # Modules that the model uses without registering them.
    state_paths: frozenset[str] = frozenset()  # The attributes that a call changes.

    def __post_init__(self) -> None:
        if not callable(self.model):
            raise InputError(f"The model must be callable, not a {type(self.model).__name__}.")
        self.owner, reset = owner_of(self.model), self.convention.reset
        if isinstance(reset, str) and not callable(getattr(self.owner, reset, None)):
            raise InputError(f"The model has no method {reset} to reset it with.")
        used = outermost([self.owner, *self.found])
        self.parts = [self.owner, *(part for part in used if part is not self.owner)]
        modules = [part for part in self.parts if isinstance(part, nn.Module)]
        self.module = _as_one(modules, self.owner)
        self._place(modules)
        self.holders = holders(self.parts)
        self.neurons = [(h, name) for h in self.holders.values() if (name := library_of(h))]

    def called(self, **changes: Any) -> "Adapter":
        """The same model under another convention."""
        return replace(self, convention=replace(self.convention, **changes))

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
        most = self.convention.most_batch
        if most and len(batch) > most:
            return torch.cat([self.forward(part) for part in batch.split(most)])
        filled = self._filled(batch)
        with self._drawing():
            scores = self._scores(self._from_rest(filled), filled)
        return scores if filled is batch else scores[: len(batch)]

    def output(self, batch: Tensor) -> Any:
        """What the model returns for counts [B,T,F], from rest and before any readout."""
        with self._drawing():
            return self._from_rest(self._filled(batch))

    def rest(self) -> None:
        reset = self.convention.reset
        try:
            self.convention.rest.apply(self.device)
            for neuron, library in self.neurons:
                reset_as_its_library(neuron, library)
            if reset:
                (getattr(self.owner, reset) if isinstance(reset, str) else reset)()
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
            yield

    def _filled(self, batch: Tensor) -> Tensor:
        missing = self.convention.least_batch - len(batch)
        return torch.cat([batch, batch[:1].expand(missing, -1, -1)]) if missing > 0 else batch

    def _drawing(self) -> AbstractContextManager[None]:
        return self.convention.draw.held() if self.convention.draw else nullcontext()

    def _from_rest(self, batch: Tensor) -> Any:
        self.rest()
        convention = self.convention
        given = arranged(batch, convention.layout, convention.frame_shape)
        # Compiled code would hide its operations from a mode that watches them.
        is_watched = is_in_torch_dispatch_mode()
        with self._blaming("The model", batch), uncompiled() if is_watched else nullcontext():
            if takes_steps(convention.layout):
                return stepped(self.model, given, convention.carry, convention.time_in_outputs)
            return self.model(given)

    @contextmanager
    def _blaming(self, culprit: str, batch: Tensor) -> Iterator[None]:
        try:
            yield
        except (MemoryError, OSError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            if "can't allocate memory" in str(error):  # torch has no class for that on a CPU.
                raise MemoryError(f"A batch of {len(batch)} inputs does not fit.") from error
            layout = self.convention.layout
            shape = arranged(batch.to("meta"), layout, self.convention.frame_shape).shape
            raise ModelError(
                f"{culprit} failed on an input of shape "
                f"{list(shape[1:] if takes_steps(layout) else shape)}, laid out as "
                f"{layout}: {type(error).__name__}: {error}"
            ) from error

    def _scores(self, output: Any, batch: Tensor) -> Tensor:
        rows, steps = batch.shape[:2]
        readout, time_axis = self.convention.readout, self.convention.time_in_outputs
        if callable(readout):
            with self._blaming("The readout", batch):
                output = readout(output)
        elif readout:
            output = self._leading(output)
        if not isinstance(output, Tensor | np.ndarray):
            raise NoTensorError(
                f"The model returned a {type(output).__name__}. Give a readout function that "
                "turns it into scores [B,C]."
            )
        scores = torch.as_tensor(output).float()
        if isinstance(readout, str):
            # squeeze() may have taken the batch axis.
            squeezed = 1 if time_axis == 2 else 0
            if rows == 1 and scores.ndim == 2 and scores.shape[squeezed] == steps > 1:
                scores = READOUTS[readout](scores.movedim(squeezed, 0)[:, None])
            elif scores.ndim == 3:
                scores = READOUTS[readout](scores.movedim(time_axis, 0))
        if rows == 1 and scores.ndim == 1 and len(scores) > 1:
            scores = scores[None]
        if scores.ndim != 2 or len(scores) != rows or scores.shape[1] == 0:
            raise ModelError(
                f"For a batch of {rows} the model returned the shape {list(output.shape)}, not "
                f"scores [B,C]. Check the layout ({self.convention.layout}); for outputs at every "
                f"step, name a readout: {', '.join(READOUTS)}."
            )
        return scores

    def _leading(self, output: Any) -> Any:
        """Of (output, state), the output. Two sequences that are alike leave the choice open."""
        if not (isinstance(output, tuple) and output and hasattr(output[0], "shape")):
            return output
        rivals = any(getattr(other, "shape", None) == output[0].shape for other in output[1:])
        return output if rivals and not takes_steps(self.convention.layout) else output[0]


def _as_one(modules: list[nn.Module], owner: Any) -> nn.Module:
    """The module in which boundaries are looked up by name."""
    if isinstance(owner, nn.Module) or len(modules) == 1:
        return modules[0]
    together = nn.ModuleList(modules)
    together.training = False
    return together
