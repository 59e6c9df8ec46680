"""Hold an audit's verdicts to a plain loop over the model itself, on seeded networks.

    python -m benchmarks.verdicts [--networks 42] [--sources 72]

A verdict is false if the source is called robust, and one move makes the model prefer another
class both alone and in a batch. It exits with 1 if there is one.
"""

import argparse
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pandas as pd
import torch
from torch import Tensor, nn

import ssc_geometry
from ssc_geometry.analysis.findings import Findings
from ssc_geometry.stages.census import stage as census

KINDS = ("float", "int8", "tenths", "voting", "int8 by channel", "tenths and batch norm")
_STEPS, _FEATURES, _NEURONS, _CLASSES = 25, 20, 32, 4


class Network(nn.Module):
    """A recurrent layer. Its seed also chooses its leak, its reset and its comparison."""

    def __init__(self, kind: str, seed: int) -> None:
        super().__init__()
        torch.manual_seed(seed)
        self.leak = (0.9, 1.0, 0.8)[torch.randint(3, ())]
        self.subtracts, self.is_strict = (torch.rand(2) < 0.5).tolist()
        self.votes, self.threshold = kind == "voting", torch.ones(_NEURONS)
        self.forth = 0.05 + 0.35 * torch.randn(_FEATURES, _NEURONS)
        if self.votes:  # Every neuron gets the same drive, so that no class always wins.
            self.forth += 0.05 - self.forth.mean(0)
        self.back = 0.15 * torch.randn(_NEURONS, _NEURONS)
        self.out, self.norm = nn.Linear(_NEURONS, _CLASSES), nn.Sequential()
        step = torch.full((_NEURONS,), 0.1 if "tenths" in kind else 1 / 127)
        if kind == "int8 by channel":
            step = self.forth.abs().amax(0) / 127
            self.threshold = (1 / step).round() * step
        if kind != "float" and not (self.votes and self.is_strict):
            self.forth, self.back = ((w / step).round() * step for w in (self.forth, self.back))
        if kind == "tenths and batch norm":
            norm = nn.BatchNorm1d(_NEURONS, eps=0.01)
            norm.running_var = torch.full((_NEURONS,), 8.99)
            self.forth, self.back = 3 * self.forth, 3 * self.back
            self.norm.append(norm)
        self.eval().requires_grad_(False)

    def forward(self, x: Tensor) -> Tensor:
        v = spikes = total = x.new_zeros(len(x), _NEURONS)
        for step in x.unbind(1):
            v = v - spikes * self.threshold if self.subtracts else v * (1 - spikes)
            v = self.leak * v + self.norm(step @ self.forth + spikes @ self.back)
            spikes = (v > self.threshold if self.is_strict else v >= self.threshold).float()
            total = total + spikes
        if self.votes:
            return (total[:, :30] / _STEPS).view(len(x), 3, 10).mean(2)
        return self.out(total)


def task(kind: str, seed: int, sources: int) -> tuple[Network, Tensor, Tensor]:
    """A network, inputs of some 40 to 200 neighbors, and its own answers as their labels."""
    network = Network(kind, seed)
    density = 0.04 + 0.16 * torch.rand(sources, 1, 1)
    inputs = (torch.rand(sources, _STEPS, _FEATURES) < density).float()
    if not network.votes:
        network.out.bias -= network(inputs).mean(0)
    return network, inputs, network(inputs).argmax(1)


def loses(model: Callable[[Tensor], Tensor], counts: Tensor, label: int) -> bool:
    """Whether the input or a neighbor makes the label lose, alone and in a batch alike."""
    inputs = [counts]
    for step, feature in counts.nonzero().tolist():
        for to in {step - 1, step + 1} & set(range(len(counts))):
            inputs.append(counts.clone())
            inputs[-1][step, feature] -= 1
            inputs[-1][to, feature] += 1

    def losing(batch: Tensor) -> Tensor:
        scores = model(batch)
        return scores[:, label] < scores.amax(1)

    batch = torch.stack(inputs)
    return any(losing(suspect[None]).item() for suspect in batch[losing(batch)])


def measure(kind: str, seed: int, sources: int, out: Path, **options: Any) -> Counter[str]:
    network, inputs, labels = task(kind, seed, sources)
    found: Counter[str] = Counter()

    def timed(name: str, work: Callable[..., Any]) -> Callable[..., Any]:
        def run(*arguments: Any) -> Any:
            started = time.process_time()
            work(*arguments)
            found[name] += round(1000 * (time.process_time() - started))

        return run

    options = {"stages": ["census"], "workers": 1, "quiet": True, "outcomes_only": True} | options
    with patch.object(census, "fill_rechecks", timed("confirming, ms", census.fill_rechecks)):
        timed("audit, ms", lambda: ssc_geometry.audit(network, inputs, labels, out, **options))()
    study = ssc_geometry.load(out)
    rows, rechecks = Findings(study).standings, study.table("rechecks")
    for row in rows.itertuples():
        if "robust" in (row.standing, row.engine_standing) or row.standing == "broken":
            is_lost = loses(network, inputs[row.source_index], row.label)
            found["false"] += is_lost and row.standing == "robust"
            found["false on the engine"] += is_lost and row.engine_standing == "robust"
            found["broken, not lost"] += not is_lost and row.standing == "broken"
    found.update(
        {
            "networks": 1,
            "exact": study.manifest.contract == "exact",
            "sources": len(rows),
            "robust": study.summary()["robust"],
            "overruled": study.summary()["overruled"],
            "neighbors": study.summary()["neighbors"],
            "in batches": int(rechecks["in_batches"].sum()),
            "alone": int(rechecks["alone"].sum()),
        }
    )
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", type=int, default=42)
    parser.add_argument("--sources", type=int, default=72, help="of each network")
    parsed = parser.parse_args()
    torch.set_num_threads(1)
    totals: dict[str, Counter[str]] = {kind: Counter() for kind in (*KINDS, "all")}
    for seed in range(parsed.networks):
        kind = KINDS[seed % len(KINDS)]
        with tempfile.TemporaryDirectory() as folder:
            found = measure(kind, seed, parsed.sources, Path(folder, "study"))
        totals[kind].update(found)
        totals["all"].update(found)
    print(pd.DataFrame(totals).to_string())
    return 1 if totals["all"]["false"] else 0


if __name__ == "__main__":
    sys.exit(main())
