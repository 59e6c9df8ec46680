"""Deep camera networks: the start of a default audit, and then the cost of a neighbor.

The folder has `networks.py`, with `vgg`, `sew`, `spikformer` and `trained`, and `nmnist.npz`, whose
`test` has frames [10,2,34,34]. At published size a network is untrained, its batch norms have the
statistics of one input, and that input is a digit enlarged. Each network has a process of its own
and an empty cache. Times are processor time, unless they say otherwise.
"""

import argparse
import multiprocessing
import os
import resource
import runpy
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from tabulate import tabulate
from torch import nn

import ssc_geometry
from benchmarks.zoo import Case, cpu_seconds, exact_cost, own_cost, shares
from ssc_geometry.engines.graph.probes import KernelProbe
from ssc_geometry.models.adapter import Adapter
from ssc_geometry.perturbations.neighborhoods import Moves
from ssc_geometry.stages.census.survey import Surveyor

TRAINED = ("vgg_binary", "spikformer")
# The function that builds it, its width, its steps, and the side of its frames.
PUBLISHED = {
    "vggsnn": ("vgg", 64, 10, 128),
    "sew_resnet": ("sew", 32, 16, 128),
    "spikformer_256": ("spikformer", 256, 16, 32),
}
MOVES = 200


class FirstNeighbor(Exception):
    """Ends the audit. It carries the first source's probe and moves."""


def network(folder: Path, name: str) -> tuple[nn.Module, np.ndarray]:
    """A model, and one input [T,2,H,W]."""
    makers, digit = (
        runpy.run_path(str(folder / "networks.py")),
        np.load(folder / "nmnist.npz")["test"][0],
    )
    if name in TRAINED:
        return makers["trained"](name), np.minimum(digit, 1) if "binary" in name else digit
    maker, width, steps, side = PUBLISHED[name]
    frames, pixels = np.arange(steps) * len(digit) // steps, np.arange(side) * 34 // side
    enlarged = digit[np.ix_(frames, range(2), pixels, pixels)]
    counts = np.random.default_rng(0).poisson(enlarged)
    torch.manual_seed(0)
    model = makers[maker](width).train()
    for module in model.modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            module.momentum = None
    with torch.no_grad():
        model(torch.tensor(counts[None]).float())
    return model.eval(), counts


def begin_audit(model: nn.Module, counts: np.ndarray) -> tuple[KernelProbe, Moves]:
    def stop(_: Surveyor, task: Any) -> None:
        raise FirstNeighbor(task[0].probe, task[0].moves)

    with tempfile.TemporaryDirectory() as folder, mock.patch.object(Surveyor, "_evaluate", stop):
        os.environ["SSC_GEOMETRY_CACHE"] = f"{folder}/cache"
        try:
            ssc_geometry.audit(model, counts[None], [0], f"{folder}/study", layout="BTCHW")
        except FirstNeighbor as first:
            return first.args
    raise RuntimeError("The audit ended without a census.")


def measure(folder: Path, name: str, compared: int) -> dict[str, object]:
    model, frames = network(folder, name)
    began = time.perf_counter(), time.process_time()
    probe, moves = begin_audit(model, frames)
    row: dict[str, object] = {
        "network": name,
        "first neighbor, wall s": time.perf_counter() - began[0],
        "its processor s": time.process_time() - began[1],
        "peak, GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
    }
    print(row, flush=True)
    if not isinstance(probe, KernelProbe):
        return row
    torch.set_num_threads(1)
    counts, moves = probe.clean.counts, moves[:: len(moves) // MOVES]
    adapter = Adapter(lambda x: model(x.unflatten(2, frames.shape[1:])))
    (own, size), exact = (
        own_cost(Case(name, adapter, [(counts, moves)])),
        exact_cost([(probe, moves)]),
    )
    traced = cpu_seconds(lambda: probe.evaluate(moves, traces=True)) / len(moves)
    few = moves[:: -(-len(moves) // compared)]
    labels = [adapter(adapter.tensor(x[None])).argmax() for x in few.apply(counts)]
    print(f"{name}: {own / exact:.0f} times quicker. {shares([(probe, moves)])}", flush=True)
    return row | {
        "clean run, MB": probe.clean.program.layout.clean.size / 1e6,
        "batch": size,
        "own, ms": 1e3 * own,
        "exact, ms": 1e3 * exact,
        "ratio": own / exact,
        "with traces, ms": 1e3 * traced,
        "labels": f"{(probe.evaluate(few).scores.argmax(1) == labels).sum()}/{len(few)}",
    }


def census(folder: Path, name: str) -> dict[str, object]:
    """Of all test digits, on every core."""
    digits, began = np.load(folder / "nmnist.npz"), time.perf_counter()
    options = {"layout": "BTCHW", "saturate": "binary" in name, "stages": ["census"]}
    with tempfile.TemporaryDirectory() as out:
        inputs = digits["test"], digits["test_labels"]
        study = ssc_geometry.audit(
            network(folder, name)[0], *inputs, out, sources="all", outcomes_only=True, **options
        )
        print(study.summary(), flush=True)
        neighbors = len(study.candidates)
    return {"network": name, "neighbors": neighbors, "wall s": time.perf_counter() - began}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=[*TRAINED, *PUBLISHED])
    parser.add_argument("--compared", type=int, default=100, help="moves that the model runs too")
    parser.add_argument("--census", action="store_true", help="audit all test digits instead")
    options = parser.parse_args()
    if options.census:
        return print(tabulate([census(options.folder, x) for x in options.only or TRAINED], "keys"))
    rows = []
    for name in options.only or [*TRAINED, *PUBLISHED]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            rows.append(process.submit(measure, options.folder, name, options.compared).result())
    print(tabulate(rows, "keys", floatfmt=".3g"))


if __name__ == "__main__":
    main()
