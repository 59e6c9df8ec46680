"""A network that nobody here designed, as a torch module that can be audited.

It is the adaptive recurrent network of Yin, Corradi and Bohté (2021), 700 → 400 → 400 → 35, which
its authors trained on SSC (byin-cwi/Efficient-spiking-networks, MIT). The weights are not part of
this project: pass an `.npz` file of its state dict.
"""

from os import PathLike

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

STEPS, STEP_SECONDS, UNITS = 250, 0.004, 700
REST, ADAPTATION = 0.01, 1.8


def frames(times: np.ndarray, units: np.ndarray) -> np.ndarray:
    """The network's input, [250,700] and binary. Unit u is column 700 − u, so unit 0 is lost."""
    steps = np.searchsorted(np.arange(STEPS) * STEP_SECONDS, np.asarray(times, np.float64))
    columns = UNITS - np.asarray(units, np.int64)
    kept = (steps < STEPS) & (columns < UNITS)
    binary = np.zeros((STEPS, UNITS), np.uint16)
    binary[steps[kept], columns[kept]] = 1
    return binary


class AdaptiveRecurrent(nn.Module):
    """Frames [B,250,700] to scores [B,35].

    With `random_start`, membranes and spikes start at random, as in the original, so that two
    calls disagree. Otherwise they start at zero.
    """

    def __init__(self, weights: str | PathLike[str], random_start: bool = False) -> None:
        super().__init__()
        self.random_start = random_start
        with np.load(weights) as arrays:
            for name, array in arrays.items():
                self.register_buffer(name.replace(".", "_"), torch.from_numpy(array))

    def forward(self, x: Tensor) -> Tensor:
        spikes = self._layer(self._linear("i_2_h1", x.transpose(0, 1)), "h1")
        spikes = self._layer(self._linear("h1_2_h2", spikes), "h2")
        currents, alpha = self._linear("h2o", spikes), self._decay("tau_m_o")
        outputs = [self._start(currents[0])]
        for current in currents:
            outputs.append(alpha * outputs[-1] + (1 - alpha) * current)
        return torch.stack(outputs[2:]).sum(0)

    def _layer(self, currents: Tensor, name: str) -> Tensor:
        alpha, rho = self._decay(f"tau_m_{name}"), self._decay(f"tau_adp_{name}")
        membrane, spikes = self._start(currents[0]), [self._start(currents[0])]
        adaptation = torch.full_like(membrane, REST)
        for current in currents:
            drive = current + self._linear(f"{name}_2_{name}", spikes[-1])
            adaptation = rho * adaptation + (1 - rho) * spikes[-1]
            threshold = REST + ADAPTATION * adaptation
            membrane = alpha * membrane + (1 - alpha) * drive - threshold * spikes[-1]
            spikes.append((membrane > threshold).float())
        return torch.stack(spikes[1:])

    def _linear(self, name: str, x: Tensor) -> Tensor:
        weight, bias = self.get_buffer(f"{name}_weight"), self.get_buffer(f"{name}_bias")
        return functional.linear(x, weight, bias)

    def _decay(self, name: str) -> Tensor:
        return torch.exp(-1 / self.get_buffer(name))

    def _start(self, like: Tensor) -> Tensor:
        return torch.rand_like(like) if self.random_start else torch.zeros_like(like)
