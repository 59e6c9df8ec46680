"""Make any model one function: counts [B,T,F] in, scores [B,C] out, from rest every time."""

import hashlib
import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ssc_geometry.errors import InputError
from ssc_geometry.models.checkpoint import state_sha256

LAYOUTS = ("BTF", "TBF")
READOUTS: dict[str, Callable[[Tensor], Tensor]] = {  # Each takes per-step outputs [T,B,C].
    "sum": lambda steps: steps.sum(0),
    "mean": lambda steps: steps.mean(0),
    "max": lambda steps: steps.amax(0),
    "last": lambda steps: steps[-1],
    "softmax_sum": lambda steps: steps.softmax(-1).sum(0),
}
_RESET_METHODS = {"spikingjelly": "reset", "snntorch": "reset_mem"}


class ModelError(InputError):
    """The user's model raised an exception, or returned something other than scores."""


@dataclass
class Adapter:
    """See `ssc_geometry.audit` for the options."""

    model: Any
    layout: str = "BTF"
    readout: str | Callable[[Any], Tensor] | None = None
    reset: Callable[[], Any] | str | None = None
    device: str | None = None

    def __post_init__(self) -> None:
        if not callable(self.model):
            raise InputError(f"The model must be callable, not a {type(self.model).__name__}.")
        self.layout = re.sub(r"\W", "", self.layout).upper()
        if self.layout not in LAYOUTS:
            raise InputError(f"The layout must be {' or '.join(LAYOUTS)}, not {self.layout}.")
        if isinstance(self.readout, str) and self.readout not in READOUTS:
            raise InputError(f"The readout must be a function, or one of {', '.join(READOUTS)}.")
        if isinstance(self.reset, str) and not callable(getattr(self.model, self.reset, None)):
            raise InputError(f"The model has no method {self.reset} to reset it with.")
        owner = getattr(self.model, "__self__", self.model)  # A bound method, such as `forward`.
        self.module = owner if isinstance(owner, nn.Module) else nn.Module().eval()
        if self.device:
            self.module.to(self.device)
        tensors = [*self.module.parameters(), *self.module.buffers()]
        if any(map(nn.parameter.is_lazy, tensors)):
            raise InputError(
                "The model's lazy modules have no weights yet. Load or train it first."
            )
        like = next(
            (t for t in tensors if t.is_floating_point()), torch.empty(0, device=self.device)
        )
        self.dtype, self.device = like.dtype, str(like.device)
        self.library_resets = [
            getattr(module, method)
            for module in self.module.modules()
            for library, method in _RESET_METHODS.items()
            if hasattr(module, method)
            and any(kind.__module__.startswith(library) for kind in type(module).__mro__)
        ]

    def tensor(self, counts: np.ndarray) -> Tensor:
        return torch.from_numpy(counts.astype(np.float32)).to(self.device, self.dtype)

    @torch.no_grad()
    def __call__(self, batch: Tensor) -> np.ndarray:
        """float32 scores. The model may overwrite `batch`."""
        given = batch.transpose(0, 1).contiguous() if self.layout == "TBF" else batch
        self.rest()
        try:
            output = self.model(given)
            output = self.readout(output) if callable(self.readout) else output
        except (MemoryError, OSError):
            raise
        except Exception as error:
            raise ModelError(
                f"The model failed on an input of shape {list(given.shape)}, laid out as "
                f"{self.layout}: {type(error).__name__}: {error}"
            ) from error
        return self._scores(output, len(batch))

    def rest(self) -> None:
        for reset in self.library_resets:
            reset()
        try:
            if self.reset:
                (getattr(self.model, self.reset) if isinstance(self.reset, str) else self.reset)()
        except Exception as error:
            raise ModelError(
                f"The reset, which gets no arguments, failed: {type(error).__name__}: {error}"
            ) from error

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Evaluation mode for a while. The model is handed back in its own mode, and at rest."""
        modes = {module: module.training for module in self.module.modules()}
        self.module.eval()
        try:
            yield
        finally:
            for module, training in modes.items():
                module.training = training
            self.rest()

    @property
    def name(self) -> str:
        return getattr(self.model, "__qualname__", type(self.model).__qualname__)

    def sha256(self) -> str:
        """What can be known of the model without running it: name, source, structure, weights."""
        self.rest()
        source = ""
        with suppress(OSError, TypeError):  # Built-in, or typed into a prompt.
            source = inspect.getsource(
                self.model if inspect.isroutine(self.model) else type(self.model)
            )
        structure = re.sub(r"0x[0-9a-f]+", "", repr(self.module))
        known = (self.name, source, structure, state_sha256(self.module))
        return hashlib.sha256(repr(known).encode()).hexdigest()

    def _scores(self, output: Any, batch: int) -> np.ndarray:
        if not isinstance(output, Tensor | np.ndarray):
            raise ModelError(
                f"The model returned a {type(output).__name__}. Give a readout function that "
                "turns it into scores [B,C]."
            )
        scores = torch.as_tensor(output).float()
        if isinstance(self.readout, str) and scores.ndim == 3:
            scores = READOUTS[self.readout](
                scores if self.layout == "TBF" else scores.transpose(0, 1)
            )
        if scores.ndim != 2 or len(scores) != batch or scores.shape[1] == 0:
            raise ModelError(
                f"For a batch of {batch} the model returned the shape {list(output.shape)}, not "
                f"scores [B,C]. Check the layout ({self.layout}); for outputs at every step, name "
                f"a readout: {', '.join(READOUTS)}."
            )
        return scores.detach().cpu().numpy().copy()
