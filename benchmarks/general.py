"""What a census adds to a user's model's own batched forward passes.

The model is `examples/outside_model.py`, on bundled speech. Its weights are an argument.
"""

import argparse
import tempfile
import time
from pathlib import Path

from examples.outside_model import AdaptiveRecurrent, frames
from ssc_geometry.data.events import open_events
from ssc_geometry.pipeline import running
from ssc_geometry.request import Request
from ssc_geometry.support.progress import SILENT
from ssc_geometry.support.resources import BUNDLED_DATA
from ssc_geometry.support.threads import core_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path)
    parser.add_argument("--workers", type=int, default=core_count())
    parser.add_argument("--quantile", type=float, default=0.5, help="of the utterance's size")
    options = parser.parse_args()
    model, passes = AdaptiveRecurrent(options.weights).eval(), []
    model.register_forward_pre_hook(lambda *_: passes.append(time.perf_counter()))
    model.register_forward_hook(lambda *_: passes.append(time.perf_counter() - passes.pop()))
    with open_events(BUNDLED_DATA) as events:
        by_size = sorted(range(len(events)), key=lambda index: len(events.events(index)[0]))
        chosen = by_size[round(options.quantile * (len(by_size) - 1))]
        inputs, labels = [frames(*events.events(chosen))], [events.labels[chosen]]
    with tempfile.TemporaryDirectory() as out:
        settings = {"stages": ["census"], "engine": "general", "workers": options.workers}
        with running.start(Request(model, inputs, labels, Path(out), **settings), SILENT) as run:
            passes.clear()
            started = time.perf_counter()
            study = run.finish().study
            spent = time.perf_counter() - started
        source, size = study.sources.iloc[0], study.manifest.options["batch_size"]
    own = sorted(passes)[len(passes) // 2] / size  # A typical full batch, for each of its inputs.
    each = spent / source["unique_candidates"]
    print(
        f"{source['unique_candidates']:,} candidates, {source['class_changed_unique']:,} of them "
        f"class-changing. The census: {1e3 * each:.1f} ms each. The model alone, in batches of "
        f"{size}: {1e3 * own:.1f} ms. Overhead: {each / own - 1:.1%}."
    )


if __name__ == "__main__":
    main()
