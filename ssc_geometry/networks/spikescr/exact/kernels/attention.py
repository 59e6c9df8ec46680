"""Attention between the q, k and v neurons and the projection.

Each head is padded with silent channels to a multiple of `LANES`, so that it is whole vectors.
"""

from typing import NamedTuple

import numpy as np

from ssc_geometry.networks.spikescr.exact.kernels.neuron import WORD, kernel, step
from ssc_geometry.networks.spikescr.exact.kernels.simd import (
    bits,
    convert,
    flags,
    load,
    lowest_one,
    store,
    swap_pairs,
)

LANES = 16


class Heads(NamedTuple):
    number: int
    cos: np.ndarray  # float32 [step, padded size]: each pair's cosine, twice
    sin: np.ndarray  # float32 [step, padded size]: minus each pair's sine, then the sine
    scale: np.float32  # 1/√d
    corrected: bool


@kernel
def attend(heads: Heads, q: np.ndarray, k: np.ndarray, v: np.ndarray, spikes: np.ndarray) -> None:
    words, steps, batch = q.shape
    own = np.zeros((3, steps, words * WORD), np.int8)
    for b in range(batch):
        for t in range(steps):
            for word in range(words):
                at, size = (t * words + word) * WORD, steps * words * WORD
                store(own, at, convert(flags(q[word, t, b]), np.int8))
                store(own, size + at, convert(flags(k[word, t, b]), np.int8))
                store(own, 2 * size + at, convert(flags(v[word, t, b]), np.int8))
        _rotate_and_fire(heads, own[0])
        _rotate_and_fire(heads, own[1])
        _mix(heads, own[0], own[1], own[2], spikes, b)


@kernel
def _rotate_and_fire(heads: Heads, x: np.ndarray) -> None:
    """The second q or k neurons, in place.

    Reading [h,T,d] as [T,h·d] deals the (head, step) pairs out to the h groups of membranes in
    turn. A spike times a cosine is exact, so the rotation rounds once, as in the definition.
    """
    (steps, width), size = x.shape, heads.cos.shape[1]
    cos, sin, corrected = heads.cos, heads.sin, heads.corrected
    for part in range(0, size, LANES):
        membranes = np.zeros((heads.number, LANES), np.float32)
        dealt = 0
        for head in range(heads.number):
            for t in range(steps):
                at, angle = t * width + head * size + part, t * size + part
                pairs = convert(load(x, at, LANES), np.float32)
                turned = pairs * load(cos, angle, LANES) + swap_pairs(pairs) * load(
                    sin, angle, LANES
                )
                group = (head if corrected else dealt) * LANES
                membrane, fired = step(load(membranes, group, LANES), turned)
                store(membranes, group, membrane)
                store(x, at, convert(fired, np.int8))
                dealt = dealt + 1 if dealt + 1 < heads.number else 0


@kernel
def _mix(
    heads: Heads, q: np.ndarray, k: np.ndarray, v: np.ndarray, spikes: np.ndarray, b: int
) -> None:
    """LIF(Q(KᵀV)/√d), visiting only the spikes of q and k. Both products are sums of integers."""
    (steps, width), size, scale = q.shape, heads.cos.shape[1], heads.scale
    head_start = np.arange(width) // size * size
    memory = np.zeros((width, size), np.int32)
    for t in range(steps):
        for first in range(0, width, WORD):
            word = bits(load(k, t * width + first, WORD) != 0)
            while word:
                n = np.uint64(first + lowest_one(word))
                word &= word - np.uint64(1)
                for part in range(0, size, LANES):
                    values = convert(load(v, t * width + head_start[n] + part, LANES), np.int32)
                    at = np.int64(n) * size + part
                    store(memory, at, load(memory, at, LANES) + values)
    mixed, membranes = np.zeros(width, np.int32), np.zeros(width, np.float32)
    for t in range(steps):
        for first in range(0, width, WORD):
            word = bits(load(q, t * width + first, WORD) != 0)
            while word:
                n = np.uint64(first + lowest_one(word))
                word &= word - np.uint64(1)
                for part in range(0, size, LANES):
                    at, row = head_start[n] + part, load(memory, np.int64(n) * size + part, LANES)
                    store(mixed, at, load(mixed, at, LANES) + row)
        for first in range(0, width, WORD):
            sums = load(mixed, first, WORD)
            membrane, fired = step(load(membranes, first, WORD), convert(sums, np.float32) * scale)
            store(mixed, first, sums * 0)
            store(membranes, first, membrane)
            spikes[first // WORD, t, b] = bits(fired)
