"""The paper's canonical path: the spikingjelly network, float32, one input at a time."""

import copy
import threading

from ssc_geometry.engines.general import GeneralEngine
from ssc_geometry.models.adapter import Adapter
from ssc_geometry.networks.spikescr.model import SpikeSCR


class ReferenceEngine(GeneralEngine):
    name = "reference"

    def __init__(self, model: SpikeSCR, device: str = "cpu") -> None:
        super().__init__(Adapter(copy.deepcopy(model), device=device), model.shape.boundaries)
        self.control_boundaries = model.shape.control_boundaries
        self._own = threading.local()

    def adapter(self) -> Adapter:
        """Neurons hold state while they run, so each thread has its own copy of the network."""
        if not hasattr(self._own, "adapter"):
            self._own.adapter = Adapter(copy.deepcopy(self._adapter.model))
        return self._own.adapter

    def threads(self, workers: int) -> int:
        return workers if self.device == "cpu" else 1
