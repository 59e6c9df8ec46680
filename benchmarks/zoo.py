"""The exact engine against a network's own best batches, on one core. Use a quiet machine.

A zoo is a folder of networks. Each has `model.py`, whose `build(folder)` returns a module from
[B,T,...] to scores; `inputs.npz` with `counts`; and `expected.npz`, with its authors' outputs for
some moves (`move_input`, `move_feature`, `move_from_bin`, `move_to_bin`, `move_scores`).
Without a zoo, four untrained networks are timed.
"""

import argparse
import multiprocessing
import runpy
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from scipy.stats import gmean
from tabulate import tabulate

from benchmarks.untrained import untrained_networks
from ssc_geometry.engines.graph.engine import GraphEngine
from ssc_geometry.engines.graph.probes import KernelProbe
from ssc_geometry.graph.capture import capture
from ssc_geometry.graph.capture.proof import scores_agree
from ssc_geometry.models.adapter import Adapter
from ssc_geometry.perturbations.neighborhoods import ADJACENT, Moves

BATCH_SIZES = (1, 4, 16, 64, 256)
SECONDS_A_BATCH = 4  # A size whose batch would take longer is not tried.
MOVES = 300


@dataclass(frozen=True)
class Case:
    name: str
    adapter: Adapter
    trials: list[tuple[np.ndarray, Moves]]
    expected: np.ndarray | None = None


def cpu_seconds(work: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    return min(times)


def zoo_cases(zoo: Path) -> Iterator[Case]:
    for folder in sorted(path.parent for path in zoo.glob("*/model.py")):
        model = runpy.run_path(str(folder / "model.py"))["build"](folder)
        inputs, expected = (
            np.load(folder / "inputs.npz")["counts"],
            np.load(folder / "expected.npz"),
        )
        trials = []
        for number in dict.fromkeys(expected["move_input"]):
            counts = inputs[number].reshape(inputs.shape[1], -1).astype(np.uint16)
            rows = expected["move_input"] == number
            ends = (
                expected[f"move_{end}"][rows]
                for end in ("from_bin", "feature", "to_bin", "feature")
            )
            trials.append((counts, Moves.of(counts, *ends)))
        shaped = Adapter(lambda x, m=model, shape=inputs.shape[2:]: m(x.unflatten(2, shape)))
        yield Case(folder.name, shaped, trials, expected["move_scores"])


def untrained_cases() -> Iterator[Case]:
    for name, adapter, inputs in untrained_networks():
        every = [ADJACENT.moves(counts) for counts in inputs]
        spread = [moves[:: len(moves) // MOVES] for moves in every]
        yield Case(name, adapter, list(zip(inputs, spread, strict=True)))


def own_cost(case: Case) -> tuple[float, int]:
    """Seconds a neighbor at the model's best batch size, and that size."""
    counts, moves = case.trials[0]
    costs: dict[int, float] = {}
    for size in BATCH_SIZES:
        if costs and size * min(costs.values()) > SECONDS_A_BATCH:
            break
        batch = case.adapter.tensor(moves[:size].apply(counts))
        costs[size] = cpu_seconds(lambda batch=batch: case.adapter(batch), 2) / size
    return min((cost, size) for size, cost in costs.items())


def compiled_cost(case: Case, size: int, patience: float) -> float | None:
    """The same under torch.compile, which unrolls the time loop. None if that fails or is slow."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def measure() -> None:
        counts, moves = case.trials[0]
        batch = case.adapter.tensor(moves[:size].apply(counts))
        try:
            torch._inductor.config.compile_threads = 1
            forward = torch.compile(case.adapter.forward)
            with torch.no_grad():
                sender.send(cpu_seconds(lambda: forward(batch), 3) / size)
        except Exception:
            sender.send(None)

    child = context.Process(target=measure)
    child.start()
    cost = receiver.recv() if receiver.poll(patience) else None
    child.kill()
    return cost


def exact_engine(adapter: Adapter, counts: np.ndarray) -> GraphEngine:
    engine = GraphEngine({len(counts): capture(adapter.forward, adapter.tensor(counts[None]))})
    engine.open(counts)
    return engine


def exact_cost(probes: list[tuple[KernelProbe, Moves]]) -> float:
    spent = cpu_seconds(lambda: [probe.evaluate(moves) for probe, moves in probes], 3)
    return spent / sum(len(moves) for _, moves in probes)


def shares(probes: list[tuple[KernelProbe, Moves]]) -> str:
    program = probes[0][0].clean.program
    cycles, parts = np.zeros(len(program.driver.kernels), np.int64), Counter[str]()
    for probe, moves in probes:
        program.call(probe.clean, moves.edits(), len(moves), cycles=cycles)
    for kernel, spent in zip(program.driver.kernels, cycles, strict=True):
        parts[kernel.part] += spent
    return ", ".join(f"{part} {spent / parts.total():.0%}" for part, spent in parts.most_common())


def longer_horizon(case: Case, probes: list[tuple[KernelProbe, Moves]]) -> dict[str, float]:
    """The cost when each input is repeated ten times, against that of `probes`.

    Moves all over the input have longer to spread. Those in its last tenth have not, so they show
    what the length itself costs.
    """
    tiled = [np.tile(counts, (10, 1)) for counts, _ in case.trials]
    engine = exact_engine(case.adapter, tiled[0])
    all_over, at_the_end = [], []
    for counts, (short, moves) in zip(tiled, case.trials, strict=True):
        probe, repeats = engine.open(counts), np.arange(len(moves)) % 10
        all_over.append((probe, delayed(moves, counts, repeats * len(short))))
        at_the_end.append((probe, delayed(moves, counts, 9 * len(short))))
    # They take turns, since a machine's speed drifts.
    rounds = [[exact_cost(x) for x in (probes, all_over, at_the_end)] for _ in range(5)]
    plain, spread, late = np.array(rounds).T
    return {
        "10× horizon, a step": np.median(spread / plain) / 10,
        "its last tenth": np.median(late / plain),
    }


def delayed(moves: Moves, counts: np.ndarray, bins: np.ndarray | int) -> Moves:
    ends = moves.from_bin + bins, moves.feature, moves.to_bin + bins, moves.to_feature
    return Moves.of(counts, *ends)


def measure(case: Case, options: argparse.Namespace) -> dict[str, object]:
    started = time.process_time()
    engine = exact_engine(case.adapter, case.trials[0][0])
    start = time.process_time() - started
    engine.guard(*case.trials[0])
    probes = [(engine.open(counts), moves) for counts, moves in case.trials]
    (own, size), exact = own_cost(case), exact_cost(probes)
    row = {"network": case.name, "start, s": start, "batch": size, "own, ms": 1e3 * own}
    if options.compile_seconds:
        cost = compiled_cost(case, size, options.compile_seconds)
        row["torch.compile, ms"] = cost and 1e3 * cost
    row |= {"exact, ms": 1e3 * exact, "ratio": own / exact}
    if case.expected is not None:
        scores = np.concatenate([probe.evaluate(moves).scores for probe, moves in probes])
        row["labels"] = f"{(scores.argmax(1) == case.expected.argmax(1)).sum()}/{len(scores)}"
        row["scores"] = f"{scores_agree(scores, case.expected).sum()}/{len(scores)}"
    if options.longer:
        row |= longer_horizon(case, probes)
    print(f"{case.name}: {own / exact:.0f} times quicker. {shares(probes)}", flush=True)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path, nargs="?")
    parser.add_argument("--only", nargs="+", default=[""], help="networks whose names start so")
    parser.add_argument("--compile-seconds", type=float, default=120, help="0: no torch.compile")
    parser.add_argument("--longer", action="store_true", help="also at ten times the horizon")
    options = parser.parse_args()
    torch.set_num_threads(1)
    cases = zoo_cases(options.zoo) if options.zoo else untrained_cases()
    rows = [measure(case, options) for case in cases if case.name.startswith(tuple(options.only))]
    if not rows:
        parser.error(f"{options.zoo} holds no such network: a folder with a model.py.")
    print(tabulate(rows, "keys", floatfmt=".3g", missingval="not in time"))
    print(f"Geometric mean of the ratios: {gmean([row['ratio'] for row in rows]):.0f}")


if __name__ == "__main__":
    main()
