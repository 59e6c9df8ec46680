"""Processor time of the cochlea for a one-second clip, and its ratio to `lauscher`'s."""

import os
import time

import numpy as np
from lauscher import transformations as steps
from lauscher.audiowaves import MonoAudioWave
from lauscher.helpers import CommandLineArguments

from ssc_geometry.data import cochlea
from ssc_geometry.data.cochlea.membrane import CHANNELS, SAMPLE_RATE

SHORT_SECONDS = 0.1


def processor_seconds() -> float:
    """With those of child processes, in which lauscher does its work."""
    return time.process_time() + os.times().children_user + os.times().children_system


def voice(seconds: float) -> np.ndarray:
    """A vowel-like burst in faint noise."""
    t = np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    harmonics = sum(np.sin(2 * np.pi * 140 * k * t) / k for k in range(1, 25))
    noise = np.random.default_rng(0).normal(0, 0.003, len(t))
    return harmonics * np.exp(-(((t / seconds - 0.5) / 0.15) ** 2)) + noise


def ours(sound: np.ndarray, repeats: int) -> tuple[float, float]:
    """Seconds and events a clip."""
    started = processor_seconds()
    events = [len(cochlea.hear(sound, seed)[0]) for seed in range(repeats)]
    return (processor_seconds() - started) / repeats, float(np.mean(events))


def theirs(sound: np.ndarray) -> tuple[float, int]:
    CommandLineArguments().num_concurrent_jobs = 1
    steps.BushyCell()._sample(np.zeros(1), SAMPLE_RATE)  # Compiles.
    started, signal = processor_seconds(), MonoAudioWave(sound.copy(), SAMPLE_RATE)
    for step in (
        steps.RmsNormalizer(cochlea.RMS_LEVEL),
        steps.HanningWindow(cochlea.RAMP_SECONDS, cochlea.RAMP_SECONDS),
        steps.BasilarMembrane(CHANNELS),
        steps.HairCell(),
        steps.BushyCell(weight=cochlea.BUSHY_WEIGHT),
    ):
        signal = step(signal)
    return processor_seconds() - started, len(signal.spike_times)


def main() -> None:
    print(f"First clip, with the membrane's response: {ours(voice(1), 1)[0]:.1f} s")
    second, events = ours(voice(1), 20)
    print(f"One second: {second:.3f} s a clip, {events:,.0f} events")
    (fast, events), (slow, their_events) = (
        ours(voice(SHORT_SECONDS), 20),
        theirs(voice(SHORT_SECONDS)),
    )
    print(f"{SHORT_SECONDS} s: {fast:.3f} s, {events:,.0f} events")
    print(f"{SHORT_SECONDS} s by lauscher: {slow:.1f} s, {their_events:,} events")
    print(f"Ratio: {slow / fast:.0f}")


if __name__ == "__main__":
    main()
