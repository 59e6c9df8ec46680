"""The NIR nodes that remember: neurons and delays.

Each takes one step's input and its state, and returns its output and its next state. The caller
holds the state, which is empty at rest, so nothing outlasts a pass.
"""

import numpy as np
import torch
from torch import Tensor, nn

from ssc_geometry.errors import InputError
from ssc_geometry.models.nir.exporters import CURRENT_BASED, INTEGRATORS, NEURONS, SPIKING, tau_key
from ssc_geometry.models.nir.factors import ROUNDING, step_factors
from ssc_geometry.models.nir.layers import constant, scaled
from ssc_geometry.models.nir.options import Options
from ssc_geometry.models.nir.reading import Node
from ssc_geometry.models.nir.spikes import fire

State = tuple[Tensor, ...]

LONGEST_DELAY = 10_000


def unsaid(node: Node, options: Options) -> set[str]:
    """The options that this node needs, where a default would be a guess."""
    needed = set()
    if node.kind in (*NEURONS, "Delay") and not _adds_its_input(node, options):
        needed.add("dt")
    if node.kind in SPIKING:
        needed.add("reset")
        # The format has single spikes. But r = 1 with subtraction is how sinabs writes a neuron.
        if options.reset == "subtract" and (node.array("r", finite=False) == 1).all():
            needed.add("spikes")
    return {key for key in needed if getattr(options, key) is None}


def doubts(node: Node, module: nn.Module, options: Options) -> set[str]:
    """Where a reset was named that is not snnTorch's default, say which of its settings ran."""
    if not isinstance(module, Neuron) or options.library not in (None, "snntorch"):
        return set()
    found = set()
    if module.reset_rule == "subtract_snntorch":
        found.add(
            'The neurons look like snnTorch\'s, so "subtract" runs as its reset_delay=False. For '
            'its default, give "reset": "subtract_late"; for other libraries, "subtract_plain".'
        )
    if module.like_snntorch and node.kind == "CubaLIF" and options.reset == "zero":
        found.add(
            'The neurons look like snnTorch\'s Synaptic, and "zero" runs as its reset_delay=False. '
            'For its default, give "reset": "zero_late".'
        )
    return found


def _adds_its_input(node: Node, options: Options) -> bool:
    """sinabs and Norse write r = 1 for v = v + input, whatever their time step."""
    own_step = "dt" in options.nodes.get(node.name, {})
    return node.kind in INTEGRATORS and not own_step and bool((node.array("r") == 1).all())


def _factor(values: np.ndarray) -> Tensor | None:
    return constant(np.where(abs(values - 1) < ROUNDING, 1, values), unless=1)


class Neuron(nn.Module):
    """Every neuron of NIR. Terms that a kind lacks are left out.

    i = current_decay·i + current_gain·input
    v = decay·v + gain·i + drift
    The output is v; or, with a threshold, the spikes, after which v is reset.
    """

    current_decay: Tensor | None
    current_gain: Tensor | None
    decay: Tensor | None
    gain: Tensor | None
    drift: Tensor | None
    rest: Tensor | None
    threshold: Tensor
    v_reset: Tensor

    def __init__(self, node: Node, options: Options) -> None:
        super().__init__()
        self.kind, self.reset_rule, self.floor = node.kind, options.reset, options.floor
        self.multiple = options.spikes == "multiple"
        self.fires_at, self.max_spikes = options.fires == "at", options.max_spikes
        self._prepare_membrane(node, options)
        # snnTorch scales r so that the input enters a leaky membrane with a factor of exactly 1.
        takes_whole = node.kind in ("LIF", "CubaLIF") and self.gain is None
        self.like_snntorch = takes_whole and options.library in (None, "snntorch")
        if self.reset_rule == "subtract":
            snntorchs_rule = self.like_snntorch and not self.multiple
            self.reset_rule = "subtract_snntorch" if snntorchs_rule else "subtract_plain"
        if node.kind in CURRENT_BASED:
            decay, gain = step_factors(node, options, "tau_syn", "w_in", options.synapse)
            self.register_buffer("current_decay", constant(decay, unless=1))
            self.register_buffer("current_gain", _factor(gain))
        if node.kind in SPIKING:
            threshold = node.array("v_threshold", finite=False)
            if self.multiple and (threshold <= 0).any():
                raise InputError(f'{node} has a threshold of 0 or less. Give "spikes": "single".')
            self.register_buffer("threshold", constant(threshold))
            self.register_buffer("v_reset", constant(node.array("v_reset", default=0)))

    def _prepare_membrane(self, node: Node, options: Options) -> None:
        if node.kind in INTEGRATORS:
            decay, rest = np.ones(1), np.zeros(1)
            gain = node.array("r") * (1 if _adds_its_input(node, options) else options.dt)
        else:
            decay, gain = step_factors(node, options, tau_key(node), "r", options.membrane)
            rest = node.array("v_leak")
        self.register_buffer("decay", constant(decay, unless=1))
        self.register_buffer("gain", _factor(gain))
        self.register_buffer("drift", constant((1 - decay) * rest, unless=0))
        if options.library == "spikingjelly" or (options.library, node.kind) == ("norse", "IF"):
            rest = node.array("v_reset", default=0)
        self.register_buffer("rest", constant(rest, unless=0))

    def forward(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        current, before, fired = state or self._at_rest(x)
        if self.kind in CURRENT_BASED:
            x = current = self._leaked_current(current) + scaled(x, self.current_gain)
        membrane = self._charged(before, x)
        if self.kind not in SPIKING:
            return membrane, (current, membrane, fired)

        # Gradients do not pass through the reset.
        if self.reset_rule == "subtract_snntorch":
            # A membrane that one subtraction left above the threshold is tested a threshold lower.
            still_above = (before > self.threshold).to(x.dtype)
            membrane = self._after_spikes(membrane, still_above)
            spikes = self._fire(membrane)
            membrane = self._after_spikes(membrane, spikes.detach() - still_above)
        elif self.reset_rule in ("zero_late", "subtract_late"):
            membrane = self._after_spikes(membrane, fired)
            spikes = self._fire(membrane)
            fired = spikes.detach()
        else:
            spikes = self._fire(membrane)
            membrane = self._after_spikes(membrane, spikes.detach())
        if self.floor is not None:  # Rounds as sinabs does, which a clamp would not.
            membrane = torch.relu(membrane - self.floor) + self.floor
        return spikes, (current, membrane, fired)

    def _leaked_current(self, current: Tensor) -> Tensor:
        return scaled(current, self.current_decay)

    def _charged(self, before: Tensor, x: Tensor) -> Tensor:
        membrane = scaled(before, self.decay) + scaled(x, self.gain)
        return membrane if self.drift is None else membrane + self.drift

    def _fire(self, membrane: Tensor) -> Tensor:
        spikes = fire(membrane, self.threshold, self.multiple, self.fires_at)
        return spikes if self.max_spikes is None else spikes.clamp(max=self.max_spikes)

    def _at_rest(self, x: Tensor) -> State:
        zeros = x.new_zeros(x.shape)
        return zeros, zeros if self.rest is None else zeros + self.rest, zeros

    def _after_spikes(self, membrane: Tensor, fired: Tensor) -> Tensor:
        if self.reset_rule == "none":
            return membrane
        if self.reset_rule in ("zero", "zero_late"):
            return torch.where(fired > 0, self.v_reset, membrane)
        return membrane - fired * self.threshold

    def extra_repr(self) -> str:
        if self.kind not in SPIKING:
            return self.kind
        return f"{self.kind}, reset={self.reset_rule}, multiple={self.multiple}, floor={self.floor}"


class Delay(nn.Module):
    """y(t) = x(t − delay), and 0 before that. The state is the latest inputs, newest first."""

    steps: Tensor

    def __init__(self, node: Node, options: Options) -> None:
        super().__init__()
        exact = node.array("delay") / options.dt
        steps = np.rint(exact)
        unfit = (abs(exact - steps) > 0.01) | (steps < 0) | (steps > LONGEST_DELAY)
        if unfit.any():
            raise InputError(
                f'{node} delays by {exact[unfit][0]:g} steps of "dt" = {options.dt:g}. That must '
                f"be a whole number from 0 to {LONGEST_DELAY:,}. Check dt, or round the delays."
            )
        self.lags = [int(lag) for lag in np.unique(steps)]
        self.register_buffer("steps", constant(steps))

    def forward(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        history = (x, *(state or [x.new_zeros(x.shape)] * self.lags[-1]))
        y = history[self.lags[0]]
        for lag in self.lags[1:]:
            y = torch.where(self.steps == lag, history[lag], y)
        return y, history[:-1]

    def extra_repr(self) -> str:
        return f"lags={self.lags}"
