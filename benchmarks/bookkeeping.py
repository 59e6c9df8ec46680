"""The host's share of a census on a GPU: all but the card's own work.

That is listing moves, clean runs, packing calls, the CPU's check of each, tables, hashing and
writing. The card is one that returns at once. The network has one layer of recurrent neurons.
"""

import argparse
import resource
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor, nn

from ssc_geometry.compiler.cuda.backend import Cuda
from ssc_geometry.engines.graph import on_card
from ssc_geometry.models import gpu
from ssc_geometry.pipeline import running
from ssc_geometry.request import Request
from ssc_geometry.stages.census import stage
from ssc_geometry.support.progress import SILENT

_STEPS, _FEATURES, _OCCUPIED, _NEURONS = 200, 140, 0.287, 256


class Network(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.forth, self.back = nn.Linear(_FEATURES, _NEURONS), nn.Linear(_NEURONS, _NEURONS)
        self.out = nn.Linear(_NEURONS, classes)

    def forward(self, x: Tensor) -> Tensor:
        v = spikes = total = x.new_zeros(len(x), _NEURONS)
        for current in self.forth(x).unbind(1):
            v = 0.9 * v * (1 - spikes) + current + self.back(spikes)
            spikes = (v > 1).float()
            total = total + spikes
        return self.out(total)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sources", type=int, default=300)
    parser.add_argument("--classes", type=int, default=35)
    parser.add_argument("--scores", action="store_true", help="keep every score")
    options = parser.parse_args()

    torch.manual_seed(0)
    inputs = np.random.default_rng(0).random((options.sources, _STEPS, _FEATURES)) < _OCCUPIED
    idle = SimpleNamespace(
        device=torch.device("cpu"), free_bytes=lambda: 2**34, run=lambda *_: None
    )
    idle.load = lambda _: SimpleNamespace(warps=1)
    with (
        TemporaryDirectory() as folder,
        patch.object(gpu, "why_unusable", return_value=None),
        patch.object(on_card, "backend_of", return_value=Cuda(idle)),
        # Its answers are wrong, so the checks are made and not heeded, and the model is not asked.
        patch.object(on_card, "same_bits", lambda *_: True),
        patch.object(on_card.CardEngine, "guard"),
        patch.object(stage, "fill_rechecks"),
        patch.object(stage, "overrule_ties"),
    ):
        request = Request(
            Network(options.classes),
            inputs.astype(np.uint8),
            np.arange(options.sources) % options.classes,
            Path(folder),
            device="cuda",
            sources="all",
            stages=["census"],
            outcomes_only=not options.scores,
        )
        with running.start(request, SILENT) as run:
            memory, start = _peak_megabytes(), time.process_time()
            study = run.finish().study
            seconds = time.process_time() - start
    candidates = study.manifest.tables["candidates"].rows
    print(
        f"{candidates:,} candidates in {seconds:.1f} s of processor time: "
        f"{1e6 * seconds / candidates:.2f} µs each. The peak of memory rose by "
        f"{_peak_megabytes() - memory:.0f} MB."
    )


def _peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


if __name__ == "__main__":
    main()
