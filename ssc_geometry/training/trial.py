"""The trial of docs/remedies.md: every method from one start, judged on unseen speakers."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from torch import nn

from ssc_geometry.analysis.findings import Findings
from ssc_geometry.analysis.remedies import START
from ssc_geometry.analysis.robustness import Standing
from ssc_geometry.data.events import EventFile, open_events
from ssc_geometry.errors import InputError
from ssc_geometry.models.checkpoint import read_checkpoint
from ssc_geometry.models.devices import canonical_torch, choose_device
from ssc_geometry.pipeline import running
from ssc_geometry.request import Request
from ssc_geometry.support.files import atomic, sha256_file
from ssc_geometry.support.progress import SILENT, Progress
from ssc_geometry.training.hardening import harden
from ssc_geometry.training.loop import train
from ssc_geometry.training.resuming import CHECKPOINT
from ssc_geometry.training.small_network import BINNING, SmallRecipe, binned
from ssc_geometry.training.treatment import Treatment

RESULTS = "sources.parquet"

Pairs = list[tuple[np.ndarray, int]]


class Files(NamedTuple):
    train: Path
    valid: Path
    test: Path


@dataclass(frozen=True)
class Design:
    start: SmallRecipe
    common: Treatment
    doses: Mapping[str, Mapping[str, Any]]  # By method: what it changes in `common`.
    seeds: tuple[int, ...]
    panel: int  # So many test sources are also attacked and jittered.
    max_moves: int
    attack_budget: int
    jitter_ms: tuple[float, ...]
    jitter_draws: int
    most_inputs: int | None = None  # Of each split, for fine-tuning and judging.

    def treatments(self) -> list[Treatment]:
        return [
            replace(self.common, method=method, seed=seed, **dose)
            for seed in self.seeds
            for method, dose in self.doses.items()
        ]


FULL = Design(
    start=SmallRecipe(),
    common=Treatment(epochs=12, learning_rate=1e-2),
    doses={
        "none": {},
        "jitter": {"jitter_ms": 12.5},
        "neighbors": {"moves": 200},
        "low_margin": {"moves": 100},
        "consistency": {"moves": 200, "strength": 10},
        "adverse": {"moves": 200, "strength": 3},
    },
    seeds=(1, 2, 3),
    panel=100,
    max_moves=8,
    attack_budget=2_000,
    jitter_ms=(10, 25, 50),
    jitter_draws=4,
)
TOY = replace(
    FULL,
    start=SmallRecipe(epochs=2, neurons=8),
    common=replace(FULL.common, epochs=1),
    seeds=(1,),
    max_moves=2,
    attack_budget=10,
    panel=3,
    jitter_draws=1,
    most_inputs=12,
)


def run(
    design: Design,
    files: Files,
    out: Path,
    device: str | None,
    workers: int | None,
    progress: Progress,
) -> Path:
    """Returns the file of results for each source. Every training and every audit resumes."""
    if sha256_file(files.test) in map(sha256_file, (files.train, files.valid)):
        raise InputError(f"{files.test} also trains or selects. Judge on other speakers.")
    machine = Request(device=choose_device(device), workers=workers, bin_ms=BINNING.bin_ms)
    with open_events(files.train) as a, open_events(files.valid) as b, open_events(files.test) as c:
        training, validation, test = (_pairs(data, design.most_inputs) for data in (a, b, c))
        start = _starting_network(design.start, a, b, out / START, machine, progress)
    treatments = design.treatments()
    judging = replace(machine, inputs=test)
    results = [_judge(design, replace(judging, model=start, out=out / START), START, 0)]
    with progress.task("Methods and seeds", len(treatments)) as advance:
        for treatment in treatments:
            folder = out / f"{treatment.method}-{treatment.seed}"
            request = replace(machine, model=start, inputs=training, out=folder)
            hardened = harden(request, validation, treatment, SILENT)
            request = replace(judging, model=hardened, out=folder)
            results.append(_judge(design, request, treatment.method, treatment.seed))
            advance(1)
    with atomic(out / RESULTS) as partial:
        pd.concat(results, ignore_index=True).to_parquet(partial, index=False, compression="zstd")
    return out / RESULTS


def _pairs(data: EventFile, most: int | None) -> Pairs:
    spread = np.linspace(0, len(data) - 1, min(len(data), most or len(data))).round().astype(int)
    return [(binned(data, index), int(data.labels[index])) for index in spread]


def _starting_network(
    recipe: SmallRecipe,
    training: EventFile,
    validation: EventFile,
    out: Path,
    machine: Request,
    progress: Progress,
) -> nn.Module:
    with canonical_torch(machine.cores):
        train(recipe, training, validation, out, device=str(machine.device), progress=progress)
    weights, _ = read_checkpoint(out / CHECKPOINT)
    network = recipe.model(classes=len(weights["head.bias"]))
    network.load_state_dict(weights)
    return network.eval()


def _judge(design: Design, request: Request, method: str, seed: int) -> pd.DataFrame:
    """A row for each test source. Those outside the panel are neither attacked nor jittered."""
    folder = request.out
    assert folder
    request = replace(request, stages=["census"], outcomes_only=True)
    of_all = replace(request, out=folder / "audit", sources="all", verdict_only=True)
    of_panel = replace(
        request,
        out=folder / "panel",
        sources=min(design.panel, len(request.inputs)),
        max_moves=design.max_moves,
        attack_budget=design.attack_budget,
        jitter_ms=design.jitter_ms,
        jitter_draws=design.jitter_draws,
    )
    verdicts = Findings(running.run(of_all, SILENT).study).standings.set_index("source_index")
    panel = running.run(of_panel, SILENT).study
    attacks, jitter = panel.table("attacks").set_index("source_index"), panel.table("jitter")
    rows = pd.DataFrame(
        {
            "method": method,
            "seed": seed,
            "label": verdicts["label"],
            "correct": verdicts["clean_correct"],
            "vulnerable": verdicts["vulnerable"],
            "robust": verdicts["standing"] == Standing.ROBUST,
            "moves_allowed": design.max_moves * verdicts.index.isin(attacks.index),
            "moves_to_break": attacks["upper"].astype(float),
        }
    )
    jitter["right"] = jitter["prediction"] == jitter["label"]
    for width, draws in jitter.groupby("jitter_ms"):
        rows[f"jitter_ms_{width:g}"] = draws.groupby("source_index")["right"].mean()
    return rows.reset_index()
