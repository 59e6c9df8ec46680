"""The basilar membrane: the shallow-water model of Sieroka, Dosch and Rupp (2006).

The model is linear, so its frequency response is computed once and applied by FFT. Units are
centimetres, grams and seconds. Channel 0 lies at the base and hears the highest pitch.
"""

import threading
from collections.abc import Iterator
from functools import cache

import numpy as np
from scipy import fft, special

CHANNELS = 700
SAMPLE_RATE = 16_000
STEP_RATE = SAMPLE_RATE // 2

LENGTH = 3.5
HEIGHT = 0.1
MASS = 0.05
STIFFNESS = 1e9  # At the base. It falls as exp(-TAPER * place), less STIFFNESS_OFFSET.
STIFFNESS_OFFSET = 3500.0
TAPER = 3.0
DAMPING = 0.15 * np.sqrt(STIFFNESS * MASS)

_SHORTEST_TRANSFORM = 8192
_computing = threading.Lock()


def _pressure_over_impedance(omega: np.ndarray, place: float) -> np.ndarray:
    """The travelling wave at `place`, in the WKB approximation, up to a factor of omega."""
    inertia = STIFFNESS_OFFSET + MASS * omega**2

    def impedance(x: float) -> np.ndarray:
        fall = np.exp(-TAPER * x / 2)
        return STIFFNESS * fall**2 - inertia - 1j * omega * DAMPING * fall

    def wave_number(x: float) -> np.ndarray:
        return omega * np.sqrt(1 / (HEIGHT * impedance(x)))

    def primitive(x: float) -> np.ndarray:
        """The integral of the wave number along the membrane is a logarithm of this."""
        rise = np.exp(TAPER * x / 2)
        resonance = (2j * inertia * rise - omega * DAMPING) / np.sqrt(inertia)
        return resonance - 2 * rise * np.sqrt(impedance(x))

    travelled = 1j * omega / np.sqrt(HEIGHT * inertia) * np.log(primitive(0) / primitive(place))
    phase = 2 / TAPER * (wave_number(0) - travelled)
    pressure = np.sqrt(phase / wave_number(place)) * special.hankel1(0, phase)
    return pressure / impedance(place)


@cache
def _response(points: int) -> np.ndarray:
    """Velocity per unit of sound, [channel, frequency]."""
    omega = 2 * np.pi * np.linspace(1, STEP_RATE, points)
    speed = np.sqrt(HEIGHT * STIFFNESS / 2)
    argument = 2 * omega / (TAPER * speed)
    entrance = 2j * speed / HEIGHT * special.hankel2(0, argument) / special.hankel2(1, argument)
    base_impedance = STIFFNESS - STIFFNESS_OFFSET - MASS * omega**2 - 1j * omega * DAMPING
    drive = 2 * omega * entrance / (_pressure_over_impedance(omega, 0.0) * base_impedance)
    response = np.empty((CHANNELS, points), np.complex64)
    for channel, place in enumerate(np.linspace(0, LENGTH, CHANNELS)):
        response[channel] = drive * _pressure_over_impedance(omega, place)
    return response


def membrane_velocity(sound: np.ndarray, group: int = CHANNELS) -> Iterator[np.ndarray]:
    """Velocity [step, channel] at 8,000 steps a second, `group` channels at a time."""
    steps = len(sound) // 2 + 1
    # Silence is appended up to a power of two, so that clips of any length share few responses.
    points = max(_SHORTEST_TRANSFORM, 1 << (steps - 1).bit_length())
    spectrum = fft.rfft(sound, 2 * (points - 1)).astype(np.complex64)
    with _computing:
        response = _response(points)
    for first in range(0, CHANNELS, group):
        velocity = fft.ifft(response[first : first + group] * spectrum, overwrite_x=True)
        yield np.ascontiguousarray(velocity.real[:, :steps].T)
