"""The time from the call of `audit` to its first neighbor, here and in another checkout.

Each audit has a process of its own and one thread. It runs with an empty cache, and then again with
what that left. The zoo is that of `benchmarks.zoo`. `--deep` adds a folder whose `networks.py` has
`trained("vgg_binary")`, and whose `nmnist.npz` has the frames `test`.
"""

import argparse
import os
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.stats import gmean

SOURCES = 3


def network(folder: Path) -> tuple[Any, np.ndarray]:
    if (folder / "networks.py").is_file():
        model = runpy.run_path(str(folder / "networks.py"))["trained"]("vgg_binary")
        return model, np.minimum(np.load(folder / "nmnist.npz")["test"], 1)
    model = runpy.run_path(str(folder / "model.py"))["build"](folder)
    return model, np.load(folder / "inputs.npz")["counts"]


def time_one(folder: Path) -> None:
    """Print the seconds until the census starts its clock, which it does after the guard."""
    torch.set_num_threads(1)
    model, inputs = network(folder)
    started = time.process_time()
    import ssc_geometry
    from ssc_geometry.stages.census.forecast import Forecast

    def stop(*_: Any) -> None:
        print(time.process_time() - started)
        sys.exit()

    Forecast.__call__ = stop
    layout = "BTCHW" if inputs.ndim > 3 else "BTF"
    with tempfile.TemporaryDirectory() as out:
        options = {"layout": layout, "workers": 1, "quiet": True}
        ssc_geometry.audit(model, inputs[:SOURCES], [0] * len(inputs[:SOURCES]), out, **options)


def cold_and_cached(checkout: Path, folder: Path) -> list[float]:
    with tempfile.TemporaryDirectory() as cache:
        settings = os.environ | {"PYTHONPATH": str(checkout.resolve()), "SSC_GEOMETRY_CACHE": cache}
        command = [sys.executable, __file__, str(checkout), str(folder), "--one"]
        return [float(subprocess.check_output(command, env=settings)) for _ in range(2)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="the root of the other checkout")
    parser.add_argument("zoo", type=Path)
    parser.add_argument("--deep", type=Path)
    parser.add_argument("--one", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        return time_one(options.zoo)
    if not (options.other / "ssc_geometry").is_dir():  # Else the installed one would be timed.
        parser.error(f"{options.other} is not a checkout of ssc-geometry.")
    folders = sorted(path.parent for path in options.zoo.glob("*/model.py"))
    rows = {}
    for folder in filter(None, [*folders, options.deep]):
        theirs = cold_and_cached(options.other, folder)
        rows[folder.name] = theirs + cold_and_cached(Path(__file__).parents[1], folder)
        print(folder.name, np.round(rows[folder.name], 1), flush=True)
    columns = ["other, cold", "other, cached", "this, cold", "this, cached"]
    table = pd.DataFrame.from_dict(rows, orient="index", columns=columns)
    print(table.round(1).to_markdown())
    for state in ("cold", "cached"):
        share = gmean(table[f"this, {state}"] / table[f"other, {state}"])
        print(f"{state}: {share:.2f} of the other's time, as a geometric mean")


if __name__ == "__main__":
    main()
