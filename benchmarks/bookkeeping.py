"""What a census spends around its engine: listing moves, making tables, hashing and writing.

The engine is replaced by one that returns stored scores, so that its own time is nil.
"""

import argparse
import resource
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import torch

from ssc_geometry.engines.general import GeneralEngine
from ssc_geometry.engines.protocol import Evaluation
from ssc_geometry.engines.traces import no_traces
from ssc_geometry.perturbations.neighborhoods import Moves
from ssc_geometry.pipeline import running
from ssc_geometry.request import Request
from ssc_geometry.support.progress import SILENT

_STEPS, _FEATURES, _OCCUPIED, _CHUNK = 200, 140, 0.287, 2048


@dataclass
class _Stored:
    scores: np.ndarray

    @property
    def clean_scores(self) -> np.ndarray:
        return self.scores[0]

    def evaluate(self, moves: Moves, traces: bool = False) -> Evaluation:
        return Evaluation(self.scores[: len(moves)].copy(), no_traces(len(moves)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sources", type=int, default=614)
    parser.add_argument("--classes", type=int, default=35)
    parser.add_argument("--scores", action="store_true", help="keep every score")
    options = parser.parse_args()

    rng = np.random.default_rng(0)
    inputs = [rng.random((_STEPS, _FEATURES)) < _OCCUPIED for _ in range(options.sources)]
    probe = _Stored(rng.random((_CHUNK, options.classes), np.float32))
    weights = torch.ones(_FEATURES, options.classes)
    with TemporaryDirectory() as folder:
        request = Request(
            lambda counts: counts.sum(1) @ weights,
            [counts.astype(np.uint8) for counts in inputs],
            np.arange(options.sources) % options.classes,
            Path(folder),
            engine="general",
            sources="all",
            stages=["census"],
            outcomes_only=not options.scores,
            workers=1,
        )
        with (
            running.start(request, SILENT) as run,
            patch.object(GeneralEngine, "open", return_value=probe),
            patch.object(GeneralEngine, "chunk", return_value=_CHUNK),
        ):
            memory, start = _peak_megabytes(), time.perf_counter()
            study = run.finish().study
            seconds = time.perf_counter() - start
    candidates = study.manifest.tables["candidates"].rows
    print(
        f"{candidates:,} candidates in {seconds:.1f} s: {1e6 * seconds / candidates:.2f} µs each. "
        f"The peak of memory rose by {_peak_megabytes() - memory:.0f} MB."
    )


def _peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


if __name__ == "__main__":
    main()
