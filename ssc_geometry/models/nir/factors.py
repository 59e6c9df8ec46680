"""A leaky node's time constant and gain, as the factors of one step."""

import numpy as np

from ssc_geometry.errors import InputError
from ssc_geometry.models.nir.exporters import SNNTORCH_STEP
from ssc_geometry.models.nir.options import Options
from ssc_geometry.models.nir.reading import Node

# Exporters compute time constants in float32, so a factor that was 1 comes back only this nearly.
ROUNDING = 1e-6


def step_factors(
    node: Node, options: Options, tau_key: str, gain_key: str, entry: str
) -> tuple[np.ndarray, np.ndarray]:
    """τ·dy/dt = −y + gain·x, as the two factors of the step y = decay·y + factor·x.

    `entry` is how x enters: the option `synapse` for a current, and `membrane` for a membrane.
    """
    tau, gain = node.arrays(tau_key, gain_key, default=1 if gain_key == "w_in" else None)
    tau, gain = _with_clamped_beta(tau, gain, options)
    if (tau <= 0).any():
        raise InputError(f"{node} has a {tau_key} of {tau.min():g}. It must be positive.")
    share = options.dt / tau
    if options.leak == "exponential":
        share = -np.expm1(-share)
    elif share.max() > 1 + ROUNDING:
        raise InputError(
            f"{node} has a {tau_key} of {tau.min():g}, which is shorter than the step of "
            f'{options.dt:g}. In nir_options, give the "library" that wrote it, or the "dt" that '
            'it was written for, or "leak": "exponential".'
        )
    decay = np.maximum(1 - share, 0)
    if options.library:
        decay = as_written(decay)
    # snnTorch writes a neuron without leak as τ = gain = ∞, and means a factor of 1.
    without_leak = np.isinf(tau) & np.isposinf(gain)
    factor = np.where(without_leak, 1, share * np.where(without_leak, 0, gain))
    if not np.isfinite(factor).all():
        raise InputError(f"{node} has an infinite gain. Export a sound network.")
    whole = gain if gain_key == "w_in" else np.ones(1)
    return decay, {"filter": factor, "jump": whole, "decayed": whole * decay}[entry]


def as_written(values: np.ndarray) -> np.ndarray:
    """Undo an export's rounding of numbers such as 0.9 and 15/16.

    With whole weights, the last bit of a decay decides whether a membrane reaches its threshold.
    """
    for grid in (1000, 1024):
        nearest = np.rint(values * grid) / grid
        values = np.where(np.isclose(values, nearest, rtol=2e-7, atol=1e-7), nearest, values)
    return values


def _with_clamped_beta(
    tau: np.ndarray, gain: np.ndarray, options: Options
) -> tuple[np.ndarray, np.ndarray]:
    """snnTorch clamps alpha and beta to [0, 1] when it runs, but exports them as they are."""
    is_snntorchs = np.allclose(tau, gain * SNNTORCH_STEP, rtol=ROUNDING, atol=0)
    if not is_snntorchs or options.dt != SNNTORCH_STEP or options.leak != "euler":
        return tau, gain
    above_1, below_0 = tau < 0, (tau > 0) & (tau * (1 + ROUNDING) < SNNTORCH_STEP)
    cases = [above_1, below_0]
    return np.select(cases, [np.inf, SNNTORCH_STEP], tau), np.select(cases, [np.inf, 1], gain)
