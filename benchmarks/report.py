"""Time and memory of `report` on a synthetic outcome-only study: 10,000 sources, 70 M rows."""

import argparse
import multiprocessing
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.paper import measure
from ssc_geometry.records.study import Study
from tests.made_up_studies import make_study, source

CLASSES = 35


def made_up(sources: int) -> Iterator[dict[str, Any]]:
    """About 7,100 moves a source. A quarter of the sources have some that change the class."""
    rng = np.random.default_rng(0)
    for _ in range(sources):
        label, other = rng.choice(CLASSES, 2, replace=False).tolist()
        clean, flipped = (label, other) if rng.random() < 0.84 else (other, label)
        flips = rng.integers(0, 6000, int(3000 ** rng.random()) * (rng.random() < 0.25))
        counts = rng.poisson(0.137, (200, 140)).astype(np.uint16)
        yield source(label, clean, dict.fromkeys(flips.tolist(), flipped), counts)


def write(folder: Path, sources: int) -> None:
    make_study(folder, made_up(sources), CLASSES)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sources", type=int, default=10_000)
    sources = parser.parse_args().sources
    with tempfile.TemporaryDirectory() as folder:
        with multiprocessing.Pool(1) as pool:
            pool.apply(write, (Path(folder), sources))
        rows = Study(folder).manifest.tables["candidates"].rows
        measure(f"{sources:,} sources, {rows:,} rows", "report", folder)
        print(f"  report.html: {Path(folder, 'report.html').stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
