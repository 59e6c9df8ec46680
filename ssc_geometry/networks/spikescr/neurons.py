"""The paper's neuron, as spikingjelly builds it."""

import warnings

from torch import Tensor

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", message=".*torch.jit.script.*")  # spikingjelly's own use.
    from spikingjelly.activation_based import neuron, surrogate


class LIF(neuron.LIFNode):
    """u = v/2 + x; spike where u >= 1, then reset to 0. Every call starts from rest.

    In training mode an arctangent surrogate carries gradients; the spikes are the same.
    """

    def __init__(self, alpha: float) -> None:
        super().__init__(
            tau=2.0,
            decay_input=False,
            v_threshold=1.0,
            v_reset=0.0,
            surrogate_function=surrogate.ATan(alpha),
            detach_reset=True,
            step_mode="m",
        )

    def forward(self, currents: Tensor) -> Tensor:
        try:
            return super().forward(currents)
        finally:
            self.reset()
