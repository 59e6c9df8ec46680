"""The stage's search against four baselines, with equal processor time for each source.

    python benchmarks/attacks.py --out attacks.jsonl bundled [FOLDER ...]

A folder holds `model.py`, whose `build(folder)` returns a module, and `inputs.npz` with `counts`
and `labels`. Each result is appended to the file as it comes, so the same command resumes.
The stage's search runs without its census, its proof and its last pruning, which only help it.
"""

import argparse
import json
import runpy
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from attack_baselines import BASELINES

from ssc_geometry.data.corpus import Source
from ssc_geometry.engines.general import GeneralEngine
from ssc_geometry.engines.graph.engine import GraphEngine
from ssc_geometry.engines.protocol import Engine
from ssc_geometry.graph.capture import capture
from ssc_geometry.models.adapter import Adapter
from ssc_geometry.models.devices import canonical_torch
from ssc_geometry.perturbations.neighborhoods import ADJACENT
from ssc_geometry.records.outcomes import class_margin
from ssc_geometry.records.study import Study
from ssc_geometry.request import Request
from ssc_geometry.stages.attack import paths
from ssc_geometry.stages.attack.descent import Leads
from ssc_geometry.stages.attack.trial import Trial
from ssc_geometry.stages.attack.turns import search
from ssc_geometry.stages.effort import Effort, EffortSpent
from ssc_geometry.stages.model_gradients import ModelGradients, scores_and_gradients
from ssc_geometry.subjects.kinds import load_subject
from ssc_geometry.support.resources import BUNDLED_MODEL, BUNDLED_STUDY

METHODS = {"ours": lambda trial: search(trial, Leads()), **BASELINES}


class Clock(Effort):
    def __init__(self, seconds: float) -> None:
        super().__init__(np.inf)
        self._end = time.process_time() + seconds

    def spend(self, evaluations: int) -> None:
        if time.process_time() > self._end:
            raise EffortSpent
        super().spend(evaluations)


@dataclass
class Network:
    engine: Engine
    judge: Engine
    sources: Iterator[Source]
    gradients: ModelGradients | None = None


def bundled() -> Network:
    subject = load_subject(Request(BUNDLED_MODEL, device="cpu"))
    surrogate = subject.with_gradients("cpu")
    return Network(
        subject.engine("cpu"),
        subject.judge("cpu"),
        map(Source._make, Study(BUNDLED_STUDY).inputs()),
        lambda *given: scores_and_gradients(surrogate, "cpu", *given)[1],
    )


def in_folder(folder: Path) -> Network:
    model, stored = (
        runpy.run_path(folder / "model.py")["build"](folder),
        np.load(folder / "inputs.npz"),
    )
    frame, labels = stored["counts"].shape[2:], stored["labels"].tolist()
    inputs = stored["counts"].reshape(len(labels), -1, np.prod(frame)).astype(np.uint16)
    adapter = Adapter(lambda x: model(x.unflatten(2, frame)))
    graph = capture(adapter.forward, adapter.tensor(inputs[:1]), model, [])
    sources = (Source(index, labels[index], counts) for index, counts in enumerate(inputs))
    return Network(GraphEngine({graph.horizon: graph}), GeneralEngine(adapter, {}), sources)


def attack(network: Network, source: Source, method: str, seconds: float, most: int) -> int | None:
    """The length of the shortest witness that the model itself confirms."""
    rng = np.random.default_rng(source.id)
    trial = Trial(network.engine, ADJACENT, source, most, Clock(seconds), rng, network.gradients)
    with suppress(EffortSpent):
        METHODS[method](trial)
    for witness in reversed(trial.witnesses):
        scores = network.judge.open(paths.after(source.counts, witness)).clean_scores
        if class_margin(scores, source.label) < 0:
            return len(witness)
    return None


def measure(name: str, options: argparse.Namespace) -> None:
    rows = map(json.loads, options.out.read_text().splitlines())
    done = {(row["network"], row["source"], row["method"]) for row in rows}
    network = bundled() if name == "bundled" else in_folder(Path(name))
    name, engine = Path(name).name, network.engine
    correct = (
        s for s in network.sources if class_margin(engine.open(s.counts).clean_scores, s.label) > 0
    )
    for position, source in enumerate(islice(correct, options.sources)):
        if position == 0:  # Compiling is nobody's time.
            attack(network, source, "ours", 0.5, options.max_moves)
        for method in options.methods:
            if (name, source.id, method) not in done:
                moves = attack(network, source, method, options.seconds, options.max_moves)
                row = {"network": name, "source": source.id, "method": method, "moves": moves}
                with options.out.open("a") as stream:
                    print(json.dumps(row), file=stream)
                print(row, flush=True)


def summary(rows: pd.DataFrame) -> pd.DataFrame:
    """Each method's median, with the sources that it broke. An unbroken one counts as infinite."""
    lengths = rows.fillna(np.inf).pivot(
        index=["network", "source"], columns="method", values="moves"
    )
    lengths = lengths.reindex(columns=list(METHODS)).dropna()
    lengths["best baseline"] = lengths[list(BASELINES)].min(axis=1)
    table = {}
    for name, of in lengths.groupby("network"):
        table[name] = {m: f"{of[m].median():g} ({np.isfinite(of[m]).sum()})" for m in of}
        ours, best = of["ours"], of["best baseline"]
        table[name] |= {
            "shorter": (ours < best).sum(),
            "equal": ((ours == best) & np.isfinite(ours)).sum(),
            "longer": (ours > best).sum(),
            "unbroken by all": np.isinf(np.minimum(ours, best)).sum(),
        }
    return pd.DataFrame(table).T


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", help="bundled, or a folder")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--sources", type=int, default=15, help="the first correct ones")
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--max-moves", type=int, default=30_000)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    options = parser.parse_args()
    options.out.touch()
    with canonical_torch(1):
        for name in options.networks:
            measure(name, options)
    print(summary(pd.read_json(options.out, lines=True)).to_markdown())


if __name__ == "__main__":
    main()
