"""The table of docs/budgets.md: three networks under budgets and noise.

`deep` has `networks.py` and `nmnist.npz`, as `deep.py` describes. `zoo` has `ssc_adaptive`. Studies
are kept in `--out`, so a run that was stopped goes on. Times are processor time.
"""

import argparse
import runpy
import time
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
import torch
from tabulate import tabulate

import ssc_geometry
from benchmarks.zoo import cpu_seconds
from ssc_geometry.stages.budgets import stage

BUDGETS = ["radius:1", "total:250", "total:500", "retimed:100", "retimed:200", "flipped:50"]
NOISE = ["drop:0.3", "background:0.01", "hot:20"]
NETWORKS = ("vgg_binary", "spikformer", "ssc_adaptive")


def load(name: str, deep: Path, zoo: Path, split: str) -> tuple[Any, Any, Any, dict[str, Any]]:
    """A model, its inputs and labels, and the options of its audit."""
    if name == "ssc_adaptive":
        data = np.load(zoo / name / "inputs.npz")
        model = runpy.run_path(str(zoo / name / "model.py"))["build"](zoo / name)
        return model, data["counts"], data["labels"], {}
    digits, model = np.load(deep / "nmnist.npz"), runpy.run_path(str(deep / "networks.py"))
    options = {"layout": "BTCHW", "saturate": "binary" in name, "whole_cells": True}
    return model["trained"](name), digits[split], digits[f"{split}_labels"], options


def measure(name: str, given: argparse.Namespace) -> dict[str, str]:
    model, inputs, labels, options = load(name, given.deep, given.zoo, given.split)
    seconds: list[float] = []
    search = stage.search

    def timed(hunt: Any) -> Any:
        began = time.thread_time()
        try:
            return search(hunt)
        finally:
            seconds.append(time.thread_time() - began)

    with mock.patch.object(stage, "search", timed):
        study = ssc_geometry.audit(
            model,
            inputs[: given.sources],
            labels[: given.sources],
            given.out / f"{name}-{given.split}",
            budgets=given.budgets,
            noise=NOISE,
            jitter_draws=8,
            stages=["report"],
            boundaries=["none"],
            workers=given.workers,
            **options,
        )
    rows, draws = study.table("budgets"), study.table("noise")
    broken = rows.groupby("budget")["broken"]
    right = (draws["prediction"] == draws["label"]).groupby(draws["noise"]).mean()
    torch.set_num_threads(1)
    with torch.no_grad():
        first = torch.tensor(study.input(0)[None]).float()
        forward = cpu_seconds(lambda: model(first))
    return {
        **{
            budget: f"{broken.sum()[budget]} of {broken.size()[budget]}" for budget in given.budgets
        },
        **{noise: f"{right[noise]:.0%}" for noise in NOISE},
        "seconds a search: mean, most": f"{np.mean(seconds or 0):.1f}, {max([0, *seconds]):.1f}",
        "seconds a forward pass": f"{forward:.3f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("deep", type=Path)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("--out", type=Path, default=Path("out/budgets"))
    parser.add_argument("--only", nargs="+", choices=NETWORKS, default=NETWORKS)
    parser.add_argument("--budgets", nargs="+", default=BUDGETS)
    parser.add_argument("--split", choices=["train", "test"], default="test")
    parser.add_argument("--sources", type=int, default=20)
    parser.add_argument("--workers", type=int)
    given = parser.parse_args()
    table = pd.DataFrame({name: measure(name, given) for name in given.only})
    print(tabulate(table, "keys", "pipe"))


if __name__ == "__main__":
    main()
