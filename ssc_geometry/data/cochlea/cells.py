"""Hair cells, nerve fibres and bushy cells. Arrays are [step, channel]; `rate` is in Hz."""

import numpy as np
from numba import njit

# The transmitter pools of Meddis (1986, 1988). Rates are per second; a full pool holds 1.
PERMEABILITY = 2000.0
PERMEABILITY_OFFSET = 5.0
PERMEABILITY_KNEE = 300.0
REPLENISHMENT = 5.05
LOSS = 2500.0
REUPTAKE = 6580.0
REPROCESSING = 66.3
FIRING = 50_000.0

FIBRES = 40
REFRACTORY_SECONDS = 1e-3
MEMBRANE_SECONDS = 1e-3
SYNAPSE_SECONDS = 5e-4

_kernel = njit(cache=True, nogil=True, error_model="numpy")


@_kernel
def firing_probability(velocity: np.ndarray, rate: int) -> np.ndarray:
    """The chance that a rested fibre fires in a step, from the transmitter in the cleft."""
    steps, channels = velocity.shape
    dt = 1.0 / rate
    resting = PERMEABILITY * PERMEABILITY_OFFSET / (PERMEABILITY_OFFSET + PERMEABILITY_KNEE)
    balance = REPLENISHMENT * resting / (LOSS * resting + REPLENISHMENT * (LOSS + REUPTAKE))
    cleft = np.full(channels, balance)
    free = cleft * (LOSS + REUPTAKE) / resting
    store = cleft * REUPTAKE / REPROCESSING
    probability = np.empty((steps, channels), np.float32)
    for t in range(steps):
        for c in range(channels):
            opening = max(velocity[t, c] + PERMEABILITY_OFFSET, 0.0)
            released = PERMEABILITY * opening / (opening + PERMEABILITY_KNEE) * free[c]
            made = REPLENISHMENT * max(1.0 - free[c], 0.0)
            recycled = REPROCESSING * store[c]
            free[c] = max(free[c] + dt * (made + recycled - released), 0.0)
            store[c] = max(store[c] + dt * (REUPTAKE * cleft[c] - recycled), 0.0)
            cleft[c] = max(cleft[c] + dt * (released - (LOSS + REUPTAKE) * cleft[c]), 0.0)
            probability[t, c] = FIRING * dt * cleft[c]
    return probability


@njit(inline="always")
def _binomial(trials: int, chance: float, uniform: float) -> int:
    """A binomial draw, by walking up its distribution function until it passes `uniform`."""
    if uniform < 1.0 - trials * chance:  # Below a bound on P(0): the usual case, and cheap.
        return 0
    if chance >= 1.0:
        return trials
    mass, square = 1.0, 1.0 - chance
    for bit in range(6):  # (1 - chance) ** trials for up to 63 trials, without branches.
        mass *= square if trials >> bit & 1 else 1.0
        square *= square
    odds = chance / (1.0 - chance)
    drawn = 0
    while uniform >= mass and drawn < trials:
        uniform -= mass
        mass *= odds * (trials - drawn) / (drawn + 1)
        drawn += 1
    return drawn


@_kernel
def fibre_spikes(probability: np.ndarray, uniform: np.ndarray, rate: int) -> np.ndarray:
    """How many of a channel's fibres fire. The rested ones are alike, so one draw serves all."""
    steps, channels = probability.shape
    rest = round(REFRACTORY_SECONDS * rate)
    fired = np.zeros((steps, channels), np.uint8)
    rested = np.full(channels, FIBRES)
    for t in range(steps):
        for c in range(channels):
            if t >= rest:
                rested[c] += fired[t - rest, c]
            fired[t, c] = _binomial(rested[c], np.float64(probability[t, c]), uniform[t, c])
            rested[c] -= fired[t, c]
    return fired


@_kernel
def bushy_spikes(fibres: np.ndarray, weight: float, rate: int) -> np.ndarray:
    """Spikes of a leaky integrator with threshold 1, whose fibres share `weight`."""
    steps, channels = fibres.shape
    leak = np.exp(-1.0 / (rate * MEMBRANE_SECONDS))
    fade = np.exp(-1.0 / (rate * SYNAPSE_SECONDS))
    gain = weight / FIBRES / rate
    rest = round(REFRACTORY_SECONDS * rate)
    current, membrane = np.zeros(channels), np.zeros(channels)
    last_spike = np.full(channels, -rest - 1)
    spikes = np.zeros((steps, channels), np.bool_)
    for t in range(steps - 1):  # A crossing counts once the next step has reset it.
        for c in range(channels):
            current[c] = current[c] * fade + fibres[t, c]
            charged = membrane[c] * leak + current[c] * gain
            membrane[c] = charged if t - last_spike[c] > rest else 0.0
            spikes[t, c] = membrane[c] >= 1.0
            last_spike[c] = t if membrane[c] >= 1.0 else last_spike[c]
    return spikes
