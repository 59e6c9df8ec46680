"""Sound to spikes, by the inner-ear model behind SSC (Cramer et al., 2022).

A basilar membrane splits the sound into 700 channels. In each, a hair cell drives 40 nerve
fibres, which converge on one bushy cell. The bushy cells' spikes are the events.
"""

import hashlib

import numpy as np

from ssc_geometry.data.cochlea.cells import bushy_spikes, fibre_spikes, firing_probability
from ssc_geometry.data.cochlea.membrane import SAMPLE_RATE, STEP_RATE, membrane_velocity

# With these three, events and occupied cells a clip come out close to SSC's.
RMS_LEVEL = 0.36
RAMP_SECONDS = 0.03
BUSHY_WEIGHT = 11_200.0

_CHANNELS_AT_ONCE = 28  # Keeps the arrays between the steps in cache.


def condition(samples: np.ndarray) -> np.ndarray:
    """Bring a clip to the standard level, and fade it in and out. Silence stays silent."""
    level = np.sqrt(np.mean(np.square(samples)))
    sound = samples * (RMS_LEVEL / level if level > 0 else 0.0)
    length = min(round(RAMP_SECONDS * SAMPLE_RATE), len(sound) // 2)
    ramp = np.hanning(2 * length)[:length]
    sound[:length] *= ramp
    sound[len(sound) - length :] *= ramp[::-1]
    return sound


def hear(samples: np.ndarray, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Event times in seconds, ascending, and their units, for a mono clip at 16 kHz."""
    samples = np.ascontiguousarray(samples, "<f8")
    # The clip seeds its own noise, so its events depend on no other clip and on no worker.
    rng = np.random.default_rng([seed, *hashlib.sha256(samples.tobytes()).digest()])
    spikes = []
    for velocity in membrane_velocity(condition(samples), _CHANNELS_AT_ONCE):
        probability = firing_probability(velocity, STEP_RATE)
        fibres = fibre_spikes(probability, rng.random(probability.shape, np.float32), STEP_RATE)
        spikes.append(bushy_spikes(fibres, BUSHY_WEIGHT, STEP_RATE))
    steps, units = np.nonzero(np.hstack(spikes))
    return steps / STEP_RATE, units
