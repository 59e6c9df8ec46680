"""Neurons that order their operations as a library does.

The equations are those of `Neuron`. With whole weights, the order decides some of the spikes.
"""

import numpy as np
from torch import Tensor

from ssc_geometry.models.nir.exporters import CURRENT_BASED, INTEGRATORS, NORSE_STEP, tau_key
from ssc_geometry.models.nir.factors import ROUNDING, as_written
from ssc_geometry.models.nir.layers import constant
from ssc_geometry.models.nir.neurons import Neuron
from ssc_geometry.models.nir.options import Options
from ssc_geometry.models.nir.reading import Node


class NorseNeuron(Neuron):
    """The same equations, rounded as Norse rounds them: v += share·(v_leak − v + i)."""

    share: Tensor
    current_share: Tensor

    def __init__(self, node: Node, options: Options) -> None:
        super().__init__(node, options)
        self.register_buffer("share", self._share(options.dt / node.array(tau_key(node))))
        if node.kind in CURRENT_BASED:
            self.register_buffer("current_share", self._share(options.dt / node.array("tau_syn")))

    @staticmethod
    def _share(exact: np.ndarray) -> Tensor | None:
        """Norse multiplies its step by an inverse time constant, in float32."""
        return constant(np.float32(NORSE_STEP) * as_written(exact / NORSE_STEP).astype(np.float32))

    def _leaked_current(self, current: Tensor) -> Tensor:
        return current - self.current_share * current

    def _charged(self, before: Tensor, x: Tensor) -> Tensor:
        if self.rest is None:
            return before + self.share * (x - before)
        if self.kind in CURRENT_BASED:
            return before + self.share * (self.rest - before + x)
        return before + self.share * (x + self.rest - before)


class SpikingjellyNeuron(Neuron):
    """A LIF node, rounded as spikingjelly rounds it: v += (x − (v − v_reset)) / tau."""

    leak: Tensor

    def __init__(self, node: Node, options: Options) -> None:
        super().__init__(node, options)
        share = options.dt / node.array("tau")
        # A ParametricLIFNode multiplies by a float32, where a LIFNode divides by its tau.
        self.multiplies = np.allclose(share, share.astype(np.float32), rtol=1e-12, atol=0)
        self.register_buffer("leak", constant(share if self.multiplies else 1 / share))

    def _charged(self, before: Tensor, x: Tensor) -> Tensor:
        excess = before if self.rest is None else before - self.rest
        if self.gain is None:
            return before - self._part(excess) + x
        return before + self._part(x - excess)

    def _part(self, values: Tensor) -> Tensor:
        return values * self.leak if self.multiplies else values / self.leak


def neuron(node: Node, options: Options) -> Neuron:
    if node.kind in INTEGRATORS or (options.leak, options.membrane) != ("euler", "filter"):
        return Neuron(node, options)
    if options.library == "norse":
        return NorseNeuron(node, options)
    if options.library == "spikingjelly" and node.kind == "LIF":
        tau, r = node.arrays("tau", "r")
        if (r == 1).all() or np.allclose(r * options.dt, tau, rtol=ROUNDING / 2, atol=0):
            return SpikingjellyNeuron(node, options)
    return Neuron(node, options)
