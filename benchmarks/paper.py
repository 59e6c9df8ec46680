"""Time and memory of `paper`: offline, and on synthetic archives of one and ten times the rows."""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from ssc_geometry.records.study import Study
from tests.synthetic_archive import write_archive


def measure(title: str, *arguments: str | Path) -> None:
    """Run one command in a process of its own, and print what it took and its last line."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "ssc_geometry", *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT)
        _, _, usage = os.wait4(process.pid, 0)
        output.seek(0)
        ending = output.read().splitlines()[-2:]
    print(
        f"{title}: {time.perf_counter() - start:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} s of "
        f"CPU, {usage.ru_maxrss / 1e6:.2f} GB at most",
        *ending,
        sep="\n  ",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scales", type=int, nargs="*", default=[1, 10])
    scales = parser.parse_args().scales
    with tempfile.TemporaryDirectory() as folder:
        measure("Offline", "paper", "--offline", "--out", folder)
    for scale in scales:
        with tempfile.TemporaryDirectory() as folder:
            archive, out = Path(folder, "archive"), Path(folder, "out")
            # Written elsewhere, because a child's peak memory starts from its parent's.
            with multiprocessing.Pool(1) as pool:
                pool.apply(write_archive, (archive, 100, 7650 * scale, 9981, 35))
            # Made-up records contradict the paper, so the command ends with mismatches.
            measure(f"{scale} times the rows", "paper", "--archive", archive, "--out", out)
            print(f"  {Study(next(out.glob('study-*'))).manifest.tables['candidates'].rows:,} rows")


if __name__ == "__main__":
    main()
