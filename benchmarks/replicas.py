"""Processor time of a replica candidate, and how far exact arithmetic is from float32."""

import argparse
import time
from pathlib import Path

import numpy as np
import torch

from ssc_geometry.data.events import open_events
from ssc_geometry.networks.replicas.definition import quantise, run
from ssc_geometry.networks.replicas.model import load_count_readout
from ssc_geometry.stages.replicas import BUNDLED_REPLICAS, count_outcomes
from ssc_geometry.support.resources import BUNDLED_DATA


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=BUNDLED_DATA)
    parser.add_argument("--checkpoints", type=Path, nargs="+", default=BUNDLED_REPLICAS)
    parser.add_argument("--sources", type=int, default=5, help="whose neighbors are timed")
    options = parser.parse_args()
    torch.set_num_threads(1)
    with open_events(options.data) as data:
        utterances, labels = [data.events(i) for i in range(len(data))], data.labels
    chosen = np.random.default_rng(0).permutation(len(labels))[: options.sources]
    for path in options.checkpoints:
        model, _ = load_count_readout(path)
        network = quantise(model)
        inputs = [model.shape.counts(*events) for events in utterances]

        started = time.process_time()
        exact = np.array([run(network, counts).logits.argmax() for counts in inputs])
        dense = (time.process_time() - started) / len(inputs)
        floats = np.array([int(model(torch.tensor(c[None]).float()).argmax()) for c in inputs])

        count_outcomes(network, inputs[0] * (np.arange(inputs[0].shape[1]) < 50), 0)  # Compiles.
        started = time.process_time()
        rows = [count_outcomes(network, inputs[i], labels[i]) for i in chosen]
        candidates = sum(row["candidates"] for row in rows)
        each = (time.process_time() - started) / candidates

        print(f"{path.name}: {np.mean(exact == labels):.2%} right of {len(labels)} utterances")
        print(f"  labels equal to float32's: {np.sum(exact == floats)}")
        print(f"  definition: {dense * 1e3:.1f} ms an input")
        print(f"  census, with its checks: {each * 1e3:.3f} ms a candidate, over {candidates:,}")
        print("  T0 to T3:", [sum(row[f"T{i}"] for row in rows) for i in range(4)])


if __name__ == "__main__":
    main()
