"""On a GPU: the census's time and hashes against the committed ones, and the paired replay."""

import argparse
import sys
import tempfile
from pathlib import Path

import pytest
import torch

from benchmarks.timing import seconds
from ssc_geometry.cli import main as command
from ssc_geometry.records.study import Study
from ssc_geometry.stages.compact import reproduction


def run(*arguments: object) -> None:
    if code := command([str(argument) for argument in arguments]):
        sys.exit(code)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="a new folder for the study")
    out = parser.parse_args().out or Path(tempfile.mkdtemp(prefix="ssc-geometry-gpu-"))
    if not torch.cuda.is_available():
        sys.exit("This needs a GPU, and torch finds none.")
    if code := pytest.main(["-k", "gpu or cuda"]):
        sys.exit(code)
    spent = seconds(lambda: run("census", "--device", "cuda", "--out", out))
    for device in ("cuda", "cpu"):
        run("replay", out, "--engine", "reference", "--device", device)
    verdict = reproduction(Study(out)) or "NOT compared: the committed study is another one."
    print(f"{torch.cuda.get_device_name()}: the census took {spent:.0f} s. {verdict}")
    sys.exit(verdict.startswith("NOT"))


if __name__ == "__main__":
    main()
