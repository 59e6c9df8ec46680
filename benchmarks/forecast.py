"""The census's first estimate of its time, against the time that it then takes, for a zoo.

It runs on one core, and counts processor time. `benchmarks/zoo.py` describes the folder.
"""

import argparse
import runpy
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch

import ssc_geometry
from ssc_geometry.stages.census import forecast, stage


def estimated_and_taken(folder: Path, sources: int) -> tuple[list[float], float]:
    model = runpy.run_path(str(folder / "model.py"))["build"](folder)
    inputs = np.load(folder / "inputs.npz")["counts"][:sources]
    estimates: list[float] = []
    times: list[float] = []

    def clock() -> float:
        times.append(time.process_time())
        return times[-1]

    layout = "BTCHW" if inputs.ndim > 3 else "BTF"
    with (
        patch.object(forecast, "time", SimpleNamespace(perf_counter=clock)),
        patch.object(forecast, "duration", estimates.append),
        patch.object(stage, "fill_rechecks"),
        patch.object(stage, "overrule_ties"),
        tempfile.TemporaryDirectory() as out,
    ):
        options = {"stages": ["census"], "outcomes_only": True, "workers": 1, "quiet": True}
        ssc_geometry.audit(model, inputs, [0] * len(inputs), out, layout=layout, **options)
    return estimates, times[-1] - times[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", type=Path, nargs="+", help="folders of a zoo")
    parser.add_argument("--sources", type=int, default=20)
    options = parser.parse_args()
    torch.set_num_threads(1)
    for folder in options.networks:
        estimates, taken = estimated_and_taken(folder, options.sources)
        said = ", then ".join(f"{seconds:.1f} s" for seconds in estimates) or "nothing"
        print(f"{folder.name}: said {said}; took {taken:.1f} s", flush=True)


if __name__ == "__main__":
    main()
