"""Time the reference, dense float32, the dense floor and the exact engine. Use a quiet machine."""

import argparse
import copy
import cProfile
import pstats
import resource
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from tabulate import tabulate

from benchmarks.timing import dense_floor, seconds
from ssc_geometry.data.binning import MAX_HORIZON
from ssc_geometry.data.corpus import Source
from ssc_geometry.data.splits import open_split
from ssc_geometry.models.devices import canonical_torch, choose_device
from ssc_geometry.models.taps import recorded
from ssc_geometry.networks.spikescr.exact.engine import ExactEngine
from ssc_geometry.networks.spikescr.model import Norm, SpikeSCR
from ssc_geometry.networks.spikescr.neurons import LIF
from ssc_geometry.networks.spikescr.padded import padded_softmax
from ssc_geometry.networks.spikescr.reference import ReferenceEngine
from ssc_geometry.perturbations.neighborhoods import ADJACENT
from ssc_geometry.request import Request
from ssc_geometry.stages.census.survey import Surveyor
from ssc_geometry.subjects.spikescr import SpikeSCRCheckpoint
from ssc_geometry.support.resources import BUNDLED_DATA, BUNDLED_MODEL
from ssc_geometry.support.threads import core_count

MOVES = 512
PARTS = {
    "weighted sums and their neurons": ("fire", "charge"),
    "finding changes": ("spike_changes", "stream_changes"),
    "attention": ("attend",),
    "depthwise convolution": ("fire_depthwise",),
    "traces": ("trace_sums",),
    "stem": ("fire_stem",),
    "softmax": ("summed_softmax",),
}


def exact_cost(model: SpikeSCR, inputs: list[np.ndarray], device: str) -> float:
    """Seconds a candidate with traces, on a run of moves from another place in each input."""
    engine, total, candidates = ExactEngine(model, device), 0.0, 0
    for place, counts in enumerate(inputs):
        moves, probe = ADJACENT.moves(counts), engine.open(counts)
        first = max(0, len(moves) - MOVES) * (2 * place + 1) // (2 * len(inputs))
        moves = moves[first : first + MOVES]
        probe.evaluate(moves[:2], traces=True)
        total += seconds(lambda probe=probe, moves=moves: probe.evaluate(moves, traces=True))
        candidates += len(moves)
    return total / candidates


def changed_spikes(model: SpikeSCR, inputs: list[np.ndarray]) -> int:
    """Over all neurons, between each clean run and eight of its neighbors."""
    own, changed = copy.deepcopy(model), 0
    own.set_layout("isolated", "isolated")
    neurons = [name for name, module in own.named_modules() if isinstance(module, LIF)]
    for counts in inputs:
        moves = ADJACENT.moves(counts)
        batch = np.concatenate([counts[None], moves[:: len(moves) // 8 + 1].apply(counts)])
        with recorded(own, neurons) as calls:
            own(torch.from_numpy(batch))
        changed += sum(int((spikes != spikes[:, :1]).sum()) for (spikes,) in calls.values())
    return changed


def busier(model: SpikeSCR, inputs: list[np.ndarray]) -> tuple[SpikeSCR, float]:
    """Raise every neuron's bias until moves change at least 1.8 times the spikes.

    Batch norm is calibrated again each time, or the later layers would saturate.
    """
    steps = min(map(len, inputs))
    batch = torch.from_numpy(np.stack([counts[:steps] for counts in inputs])).float()
    busy, before = copy.deepcopy(model), changed_spikes(model, inputs)
    for _ in range(20):
        for module in busy.modules():
            if isinstance(module, Norm):
                module.bias += 0.05
                module.train().momentum = 1.0
        busy(batch)
        if (ratio := changed_spikes(busy.eval(), inputs) / before) >= 1.8:
            break
    return busy, ratio


def compare_engines(model: SpikeSCR, inputs: list[np.ndarray], device: str) -> None:
    steps = float(np.mean([len(counts) for counts in inputs]))
    floor, rate = dense_floor(model.shape, steps)
    moves, probe = ADJACENT.moves(inputs[0])[:32], ReferenceEngine(model, device).open(inputs[0])
    neighbors, (busy, ratio) = list(moves.apply(inputs[0])), busier(model, inputs[::2])
    costs = {
        "reference": seconds(lambda: probe.evaluate(moves[:4], traces=True), 2) / 4,
        "dense float32, batches of 32, no traces": seconds(
            lambda: padded_softmax(model, neighbors, device).cpu()
        )
        / len(neighbors),
        f"dense floor of one core, at {rate / 1e9:.0f} G/s": floor,
        "exact": exact_cost(model, inputs, device),
        f"exact, {ratio:.1f} times the changed spikes": exact_cost(busy, inputs, device),
    }
    longer = exact_cost(
        model, [np.tile(counts, (10, 1))[:MAX_HORIZON] for counts in inputs], device
    )
    costs["exact, ten times the horizon, a tenth of a candidate"] = longer / 10
    rows = [(name, 1e3 * cost, cost / floor) for name, cost in costs.items()]
    print(tabulate(rows, [f"{steps:.0f} steps", "ms a candidate", "of the floor"], floatfmt=".3g"))


def profile_parts(model: SpikeSCR, inputs: list[np.ndarray]) -> None:
    with cProfile.Profile() as profile:
        exact_cost(model, inputs[::2], "cpu")
    own: Counter[str] = Counter()
    for (_, _, name), (_, _, spent, _, _) in pstats.Stats(profile).stats.items():
        own[next((part for part, names in PARTS.items() if name in names), "the rest")] += spent
    rows = [(part, spent / own.total()) for part, spent in own.most_common()]
    print(tabulate(rows, ["part", "share"], floatfmt=".0%"))


def scale_census(subject: SpikeSCRCheckpoint, sources: list[Source], device: str) -> None:
    """The whole census: with replacement, confirmation and tables, but no writing."""
    surveyor, rows = Surveyor(subject, ADJACENT, False, [device]), []
    list(surveyor.survey([(0, sources[0]._replace(counts=sources[0].counts[:30]))]))
    for number, workers in {(2, 1): 0, (2, core_count()): 0, (len(sources), core_count()): 0}:
        ranked = list(enumerate(sources[:number]))
        spent = seconds(lambda r=ranked, w=workers: sum(1 for _ in surveyor.survey(r, w)))
        candidates = sum(len(ADJACENT.moves(source.counts)) for _, source in ranked)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        rows.append((number, workers, 1e3 * spent / candidates, peak))
    print(tabulate(rows, ["sources", "workers", "ms a candidate", "peak GB"], floatfmt=".3g"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkpoint", type=Path, default=BUNDLED_MODEL)
    parser.add_argument("--data", type=Path, default=BUNDLED_DATA)
    parser.add_argument("--device", choices=["cpu", "cuda"])
    parser.add_argument("--sources", type=int, default=20, help="of the longest census; 0: none")
    options = parser.parse_args()
    device = choose_device(options.device)
    subject = SpikeSCRCheckpoint.load(Request(options.checkpoint, device=device))
    with open_split(options.data) as split, canonical_torch():
        panel = [split[position] for position in split.draw(None).positions]
        inputs = [source.counts for source in panel[:8]]
        if options.sources:
            scale_census(subject, panel[: options.sources], device)
        compare_engines(subject.model, inputs, device)
        profile_parts(subject.model, inputs)


if __name__ == "__main__":
    main()
