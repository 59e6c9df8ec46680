"""Time a whole audit of one network of a zoo (see `benchmarks.zoo`), on its inputs or on speech."""

import argparse
import json
import resource
import runpy
import time
from pathlib import Path

import numpy as np

import ssc_geometry
from examples.outside_model import frames
from ssc_geometry.data.events import open_events
from ssc_geometry.support.resources import BUNDLED_DATA


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", type=Path, help="its folder")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument(
        "--speech", action="store_true", help="the bundled split, as 250×700 frames"
    )
    parser.add_argument("--options", type=json.loads, default={}, help="audit's, as JSON")
    parser.add_argument("--first", type=int, help="only so many inputs")
    given = parser.parse_args()
    model = runpy.run_path(str(given.network / "model.py"))["build"](given.network)
    if given.speech:
        with open_events(BUNDLED_DATA) as events:
            inputs = [frames(*events.events(index)) for index in range(len(events))]
            labels, options = events.labels, {"class_names": events.class_names}
    else:
        stored = np.load(given.network / "inputs.npz")
        inputs, labels, options = stored["counts"], stored["labels"], {}
        # An input without a label counts as its authors' network classifies it.
        labels = np.where(
            labels < 0, np.load(given.network / "expected.npz")["predictions"], labels
        )
        if inputs.ndim > 3:
            options["layout"] = "BTCHW"
    started, spent = time.perf_counter(), time.process_time()
    first = slice(given.first)
    study = ssc_geometry.audit(
        model, inputs[first], labels[first], given.out, **options | given.options
    )
    print(json.dumps(study.summary(), default=str))
    print(
        f"{time.perf_counter() - started:.0f} s, {time.process_time() - spent:.0f} s of a core, "
        f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB at the peak."
    )


if __name__ == "__main__":
    main()
