"""A GPU's kernels on a zoo, as `zoo.py` describes it: equal bits, and the cost of a neighbor.

That is set against one core, and against the model's own best batches on the card, both eager and
as a CUDA graph. With `--emulated` it needs no GPU, and only compares the bits.
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch

from benchmarks import deep
from benchmarks.zoo import Case, exact_cost, exact_engine, untrained_cases, zoo_cases
from ssc_geometry.compiler.cpu.backend import like
from ssc_geometry.compiler.cuda.backend import Cuda
from ssc_geometry.compiler.program import Program
from ssc_geometry.engines.graph.on_card import backend_of
from ssc_geometry.engines.graph.probes import KernelProbe
from ssc_geometry.engines.guard import same_bits
from ssc_geometry.models.adapter import Adapter
from ssc_geometry.perturbations.neighborhoods import ADJACENT, Moves

NEIGHBORS_A_LAUNCH = 2**15
BATCH_SIZES = (256, 2048)


def emulated() -> Cuda:
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    import emulator

    return emulator.emulated()


def deep_cases(folder: Path) -> Iterator[Case]:
    for name in deep.TRAINED:
        model, frames = deep.network(folder, name)
        counts = frames.reshape(len(frames), -1).astype(np.uint16)
        adapter = Adapter(lambda x, m=model, shape=frames.shape[1:]: m(x.unflatten(2, shape)))
        yield Case(name, adapter, [(counts, ADJACENT.moves(counts))])


def card_seconds(work: Callable[[], object]) -> float:
    """Of its second run."""
    for _ in range(2):
        torch.cuda.synchronize()
        started = time.perf_counter()
        work()
        torch.cuda.synchronize()
    return time.perf_counter() - started


@torch.no_grad()
def own_costs(case: Case, counts: np.ndarray, moves: Moves) -> Iterator[tuple[str, float]]:
    adapter = Adapter(case.adapter.model, case.adapter.convention, "cuda")
    for size in BATCH_SIZES:
        batch = adapter.tensor(moves[:size].apply(counts))
        with torch.device("cuda"):  # Some of a zoo's models make their states without a device.
            yield f"eager {size}", card_seconds(lambda x=batch: adapter.forward(x)) / size
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                adapter.forward(batch)
        yield f"CUDA graph {size}", card_seconds(graph.replay) / size


def measure(case: Case, backend: Cuda, compared: int, is_timed: bool) -> bool:
    counts, moves = case.trials[0]
    core = exact_engine(case.adapter, counts).open(counts)
    graph, few = core.clean.program.graph, moves[:: -(-len(moves) // compared)]
    clean = Program(graph, like(backend.tuning)).silence.rebased(counts)
    card = KernelProbe(clean.on(Program(graph, backend)))
    is_equal = same_bits([card.evaluate(few).scores], [core.evaluate(few).scores])
    print(
        f"{case.name}: {len(few)} neighbors, {'equal' if is_equal else 'UNEQUAL'} bits", flush=True
    )
    if is_timed:
        many = moves[np.arange(NEIGHBORS_A_LAUNCH) % len(moves)]
        cost = card_seconds(lambda: card.evaluate(many)) / len(many)
        print(f"  {1e6 * cost:.2f} µs; one core: {exact_cost([(core, few)]) / cost:.0f} times that")
        for way, own in own_costs(case, counts, many):
            print(f"  its own batches, {way}: {own / cost:.1f} times that", flush=True)
    return is_equal


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path, nargs="?")
    parser.add_argument("--deep", type=Path, help="also the trained networks of deep.py's folder")
    parser.add_argument("--emulated", action="store_true")
    parser.add_argument("--compared", type=int, default=100, help="neighbors of each network")
    options = parser.parse_args()
    torch.set_num_threads(1)
    backend, passed = emulated() if options.emulated else backend_of("cuda"), True
    cases = [*(zoo_cases(options.zoo) if options.zoo else untrained_cases())]
    for case in [*cases, *(deep_cases(options.deep) if options.deep else ())]:
        try:
            passed &= measure(case, backend, options.compared, not options.emulated)
        except Exception as error:
            print(f"{case.name} FAILED: {type(error).__name__}: {error}", flush=True)
            passed = False
    sys.exit(not passed)


if __name__ == "__main__":
    main()
