"""The bundled SpikeSCR as any user's model: the graph's engine against the hand-written one.

Both take the same moves of one bundled utterance, on one core. The reference is the model itself.
"""

import argparse
import time

import numpy as np
import torch

from benchmarks.zoo import cpu_seconds, exact_engine, shares
from ssc_geometry.data.events import open_events
from ssc_geometry.graph.capture.proof import scores_agree
from ssc_geometry.models.adapter import Adapter
from ssc_geometry.networks.spikescr.checkpoint import load_spikescr
from ssc_geometry.networks.spikescr.exact.engine import ExactEngine
from ssc_geometry.perturbations.neighborhoods import ADJACENT
from ssc_geometry.support.resources import BUNDLED_DATA, BUNDLED_MODEL


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", type=int, default=0)
    parser.add_argument("--compared", type=int, default=64, help="moves that the model runs too")
    options = parser.parse_args()
    torch.set_num_threads(1)
    model = load_spikescr(BUNDLED_MODEL)
    with open_events(BUNDLED_DATA) as events:
        counts = events[options.source]
    every, adapter, started = ADJACENT.moves(counts), Adapter(model), time.process_time()
    probes = {"graph": exact_engine(adapter, counts).open(counts)}
    print(f"{len(counts)} steps: captured and compiled in {time.process_time() - started:.0f} s")
    probes["hand-written"] = ExactEngine(model).open(counts)
    # The hand-written engine shares work among the moves of a call, so these are runs of them.
    runs = [every[first : first + 128] for first in np.linspace(0, len(every), 5)[:4].astype(int)]
    few = every[:: len(every) // options.compared]
    own = np.concatenate([adapter(adapter.tensor(x[None])) for x in few.apply(counts)])
    for name, probe in probes.items():
        scores = probe.evaluate(few).scores
        cost = cpu_seconds(lambda probe=probe: [probe.evaluate(run) for run in runs], 2) / 512
        print(
            f"{name}: {1e3 * cost:.2f} ms a neighbor. Of {len(few)}, "
            f"{(scores.argmax(1) == own.argmax(1)).sum()} have the reference's label, and "
            f"{scores_agree(scores, own).sum()} its scores."
        )
    print(shares([(probes["graph"], few)]))


if __name__ == "__main__":
    main()
