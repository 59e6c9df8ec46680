"""A model that is being fine-tuned: its scores with gradients, and its internal states."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ssc_geometry.errors import InputError
from ssc_geometry.models.adapter import Adapter
from ssc_geometry.models.checkpoint import State
from ssc_geometry.models.taps import recorded
from ssc_geometry.training.remedies import margins

Inputs = Sequence[np.ndarray | Tensor]

_NO_GRADIENTS = (
    "harden needs a torch module whose scores have gradients with respect to its weights, but {}. "
    "Give its spikes a surrogate gradient, and keep detach, no_grad and NumPy out of its forward."
)


class Learner:
    def __init__(
        self, adapter: Adapter, boundaries: Sequence[str] | None, batches_safely: bool
    ) -> None:
        self.adapter, self.module = adapter, adapter.module
        self.boundaries = boundaries or self._usual_boundaries()
        self._batches_safely, floats = batches_safely, self._floats()
        # A model that is frozen as a whole was frozen for inference. A frozen part is meant.
        self.weights = {name: w for name, w in floats.items() if w.requires_grad} or floats
        if not self.weights:
            raise InputError(_NO_GRADIENTS.format(f"{self.adapter.name} has no weights"))
        for weights in floats.values():  # Rockpool's modules cannot `zero_grad`.
            weights.grad = None
        self.scale = 1.0  # Turns its scores into logits.
        self.mask_clearings: list[Callable[[], None]] = []  # See `masks.renew_masks`.
        self._is_training = False

    def _floats(self) -> dict[str, nn.Parameter]:
        return {n: w for n, w in self.module.named_parameters() if w.is_floating_point()}

    def _usual_boundaries(self) -> list[str]:
        return [
            name
            for name, part in self.module.named_modules()
            if name and not list(part.children()) and not isinstance(part, torch.jit.ScriptModule)
        ]

    def _isolated(self) -> AbstractContextManager[None]:
        """For a while, a batch is treated as each of its inputs would be alone."""
        return nullcontext()

    def scores(self, inputs: Inputs) -> Tensor:
        """Only inputs of one horizon share a call, since padding would change their scores."""
        calls = defaultdict(list)
        for position, counts in enumerate(inputs):
            calls[len(counts) if self._batches_safely else position].append(position)
        scores = []
        for positions in calls.values():
            batch = torch.stack([torch.as_tensor(inputs[position]) for position in positions])
            if self._is_training and self.mask_clearings:
                self.clear_masks()
                self._switch_to_training()  # Some models draw their masks there.
            scores.append(self.adapter.forward(batch.to(self.adapter.device, self.adapter.dtype)))
        order = np.argsort(np.concatenate(list(calls.values())))
        return torch.cat(scores)[order] * self.scale

    def scores_and_states(self, inputs: Inputs) -> tuple[Tensor, list[Tensor]]:
        """A state is all that one boundary put out, as one row."""
        with recorded(self.module, self.boundaries) as calls:
            scores = self.scores(inputs)
        states = [torch.cat([out.flatten().float() for out in outs]) for outs in calls.values()]
        return scores, states

    @contextmanager
    def training(self) -> Iterator[None]:
        """The function that an audit sees, but with gradients.

        Some libraries have surrogates in training mode only. Normalisation and dropout stay in
        evaluation mode, so that a moved input differs from the clean one by its moves alone.
        """
        frozen = [weights for weights in self.weights.values() if not weights.requires_grad]
        self._switch_to_training()
        self._is_training = True
        try:
            with self._isolated(), torch.enable_grad():
                yield
        finally:
            self._is_training = False
            for weights in frozen:
                weights.requires_grad_(False)
            self.module.eval()
            self.clear_masks()
            self.adapter.rest()

    def _switch_to_training(self) -> None:
        self.module.train()
        for _, part in self.module.named_modules():
            kinds = " ".join(kind.__name__ for kind in type(part).__mro__)
            if ("Dropout" in kinds or "_NormBase" in kinds) and not list(part.children()):
                part.eval()
        for weights in self.weights.values():
            weights.requires_grad_(True)

    def clear_masks(self) -> None:
        for clear in self.mask_clearings:
            clear()

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        self.module.eval()
        with self._isolated(), torch.no_grad():
            yield

    def slopes(self, inputs: Inputs, labels: Tensor) -> dict[str, Tensor]:
        """The gradient of the inputs' margins, for each weight that takes part."""
        with self.training():
            # Cross-entropy has no slope where a model is sure. The shares differ, so none cancel.
            found = margins(self.scores(inputs), labels)
            loss = (found * 0.5 ** torch.arange(len(found), device=found.device)).sum()
            if not loss.requires_grad:
                raise InputError(_NO_GRADIENTS.format(f"those of {self.adapter.name} have none"))
            try:
                slopes = torch.autograd.grad(loss, [*self.weights.values()], allow_unused=True)
            except RuntimeError as error:
                raise InputError(_NO_GRADIENTS.format(f"backward fails: {error}")) from error
        named = zip(self.weights, slopes, strict=True)
        return {name: slope for name, slope in named if slope is not None}

    def unreached(self, inputs: Inputs, labels: Tensor) -> list[str]:
        """The weights that no gradient reaches. If that is all of them, it refuses."""
        slopes = self.slopes(inputs, labels)
        unreached = [name for name in self.weights if name not in slopes or not slopes[name].any()]
        if len(unreached) == len(self.weights):
            raise InputError(_NO_GRADIENTS.format(f"those of {self.adapter.name} are all zero"))
        return unreached

    def state_dict(self) -> State:
        """At rest, since some libraries keep membranes among their buffers."""
        self.adapter.rest()
        return self.module.state_dict()

    def load(self, state: State) -> None:
        self.adapter.rest()
        self.module.load_state_dict(state)

    def facts(self) -> dict[str, Any]:
        """What a loader must know beyond the weights."""
        return {}
