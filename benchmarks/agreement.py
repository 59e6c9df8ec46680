"""How often the exact engine and the reference agree: on a checkpoint, and on random networks."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ssc_geometry.data.splits import open_split
from ssc_geometry.models.devices import canonical_torch
from ssc_geometry.networks.spikescr.checkpoint import load_spikescr
from ssc_geometry.networks.spikescr.exact.engine import ExactEngine
from ssc_geometry.networks.spikescr.model import Shape, SpikeSCR
from ssc_geometry.networks.spikescr.reference import ReferenceEngine
from ssc_geometry.perturbations.neighborhoods import ADJACENT
from ssc_geometry.support.resources import BUNDLED_DATA, BUNDLED_MODEL
from tests.random_networks import random_counts, random_network

SHAPES = [
    Shape(width=48, hidden=96, depth=1, head_size=6, kernel=5),
    Shape(width=64, hidden=256, depth=3, head_size=32, kernel=15),
    Shape(width=128, hidden=64, depth=2, head_size=8, kernel=31),
]


def compare(title: str, model: SpikeSCR, inputs: Sequence[np.ndarray], each: int) -> None:
    rng, engines = np.random.default_rng(0), (ExactEngine(model), ReferenceEngine(model))
    scores = []
    for counts in inputs:
        moves = ADJACENT.moves(counts)
        sample = moves[rng.choice(len(moves), each, replace=False)]
        scores.append([engine.open(counts).evaluate(sample).scores for engine in engines])
    exact, reference = np.concatenate(scores, axis=1)
    labels = np.mean(exact.argmax(1) == reference.argmax(1))
    close = np.mean(np.abs(exact - reference).max(1) <= 1e-3)
    print(f"{title}: {len(exact)} neighbors; {labels:.1%} of labels, {close:.1%} within 1e-3")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkpoint", type=Path, default=BUNDLED_MODEL)
    parser.add_argument("--data", type=Path, default=BUNDLED_DATA)
    options = parser.parse_args()
    with open_split(options.data) as split, canonical_torch():
        inputs = [split[position].counts for position in split.draw(None).positions]
        compare(options.checkpoint.name, load_spikescr(options.checkpoint), inputs, each=3)
        for seed, shape in enumerate(SHAPES):
            inputs = [random_counts(30, shape.features, source) for source in range(20)]
            compare(str(shape), random_network(shape, seed), inputs, each=10)


if __name__ == "__main__":
    main()
