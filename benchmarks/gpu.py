"""On a GPU: the tests that need one, the census's hashes against the committed ones, and times."""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path

import pytest
import torch
from tabulate import tabulate

from benchmarks.timing import seconds
from ssc_geometry.cli import main as command
from ssc_geometry.models.devices import canonical_torch
from ssc_geometry.models.gpu import why_unusable
from ssc_geometry.networks.spikescr.exact.on_gpu import has_kernels
from ssc_geometry.records.study import Study
from ssc_geometry.stages.compact import reproduction

SMALL_PANEL = 4  # For the float stages, which would not fit into ten minutes on the whole one.


def run(*arguments: object) -> None:
    if code := command([str(argument) for argument in arguments]):
        sys.exit(code)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="a new folder for the studies")
    out = parser.parse_args().out or Path(tempfile.mkdtemp(prefix="ssc-geometry-gpu-"))
    if cause := why_unusable():
        sys.exit(f"This needs a GPU, but {cause}")
    with canonical_torch():
        if not has_kernels("cuda"):
            sys.exit("This tests the kernels, and they cannot run here.")
    if code := pytest.main(["-k", "gpu or cuda", "-m", "not slow"]):
        sys.exit(code)

    whole, small = out / "census", out / "stages"
    spent = seconds(lambda: run("census", "--device", "cuda", "--out", whole))
    times = [("census", len(Study(whole).sources), spent)]
    audit = partial(run, "audit", "--device", "cuda", "--sources", SMALL_PANEL, "--out", small)
    for stage in ("census", "search", "benchmark", "controls", "replay", "report"):
        times.append((stage, SMALL_PANEL, seconds(partial(audit, "--stages", stage))))
    print(tabulate(times, [torch.cuda.get_device_name(), "sources", "seconds"], floatfmt=".0f"))
    verdict = reproduction(Study(whole)) or "NOT compared: the committed study is another one."
    print(verdict)
    sys.exit(verdict.startswith("NOT"))


if __name__ == "__main__":
    main()
