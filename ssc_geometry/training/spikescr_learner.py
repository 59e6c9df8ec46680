"""SpikeSCR as a `Learner`, also when it was given as a module."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from torch import nn

from ssc_geometry.models.adapter import Adapter
from ssc_geometry.networks.spikescr.model import SpikeSCR
from ssc_geometry.training.learner import Learner


def learner_of(adapter: Adapter, boundaries: Sequence[str], batches_safely: bool) -> Learner:
    if isinstance(adapter.module, SpikeSCR):  # It mixes a batch's inputs, until it is isolated.
        return _SpikeSCRLearner(adapter, boundaries, batches_safely=True)
    return Learner(adapter, boundaries, batches_safely)


class _SpikeSCRLearner(Learner):
    module: SpikeSCR

    def facts(self) -> dict[str, Any]:
        return {"qk_layout": self.module.layout[0]}

    def _floats(self) -> dict[str, nn.Parameter]:
        """Its rotary frequencies are constants."""
        return {n: w for n, w in super()._floats().items() if not n.endswith("rotary_emb.freqs")}

    def _usual_boundaries(self) -> list[str]:
        return list(self.module.shape.boundaries.values())

    @contextmanager
    def _isolated(self) -> Iterator[None]:
        layout = self.module.layout
        if layout == ("public", "public"):
            self.module.set_layout("isolated", "isolated")
        try:
            yield
        finally:
            self.module.set_layout(*layout)
