"""SpikeSCR's exact engine against that of another checkout: processor time, and equal bits.

Each checkout runs in a process of its own, and they take turns on the same moves, so that a
machine whose speed drifts slows both alike.
"""

import argparse
import hashlib
import os
import pickle
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from tabulate import tabulate

from ssc_geometry.networks.spikescr.checkpoint import load_spikescr
from ssc_geometry.networks.spikescr.exact.engine import ExactEngine
from ssc_geometry.perturbations.neighborhoods import ADJACENT
from ssc_geometry.support.resources import BUNDLED_DATA, BUNDLED_MODEL

MOVES = 512


def serve() -> None:
    """Time what arrives on stdin. This uses only names that every release has."""
    engine = ExactEngine(load_spikescr(BUNDLED_MODEL), "cpu")
    while sys.stdin.buffer.peek(1):
        counts, place = pickle.load(sys.stdin.buffer)
        moves, probe = ADJACENT.moves(counts), engine.open(counts)
        first = int(max(0, len(moves) - MOVES) * place)
        moves = moves[first : first + MOVES]
        probe.evaluate(moves[:2], traces=True)  # Compiles whatever the cache lacks.
        start = time.process_time()
        found = probe.evaluate(moves, traces=True)
        cost = (time.process_time() - start) / len(moves)
        digest = hashlib.sha256(found.scores.tobytes() + found.traces.tobytes()).hexdigest()
        pickle.dump((cost, digest), sys.stdout.buffer)
        sys.stdout.flush()


class Checkout:
    def __init__(self, folder: Path) -> None:
        self._process = subprocess.Popen(
            [sys.executable, __file__, "--serve", str(folder)],
            env=os.environ | {"PYTHONPATH": str(folder.resolve())},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def run(self, counts: np.ndarray, place: float) -> tuple[float, str]:
        """Seconds a candidate, and a hash of the scores and traces."""
        assert self._process.stdin and self._process.stdout
        pickle.dump((counts, place), self._process.stdin)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)


def compare(other: Path, sources: int, rounds: int) -> None:
    from ssc_geometry.data.splits import open_split  # The other checkout may keep it elsewhere.

    with open_split(BUNDLED_DATA) as split:
        inputs = [split[position].counts for position in split.draw(None).positions[:sources]]
    theirs, ours, rows = Checkout(other), Checkout(Path(__file__).parents[1]), []
    for number in range(1, rounds + 1):
        costs = []
        for index, counts in enumerate(inputs):
            place = (index + 0.5) / len(inputs)
            (before, expected), (now, found) = theirs.run(counts, place), ours.run(counts, place)
            if found != expected:
                sys.exit(f"The checkouts give different bits on the panel's source {index}.")
            costs.append((before, now))
        before, now = 1e3 * np.mean(costs, axis=0)
        rows.append((number, before, now, before / now))
    print(tabulate(rows, ["round", "other, ms", "this, ms", "other / this"], floatfmt=".2f"))
    print("All scores and traces are equal, bit for bit.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="the root of the other checkout")
    parser.add_argument("--sources", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        serve()
    elif not (options.other / "ssc_geometry").is_dir():  # Else the installed one would be timed.
        parser.error(f"{options.other} is not a checkout of ssc-geometry.")
    else:
        compare(options.other, options.sources, options.rounds)


if __name__ == "__main__":
    main()
