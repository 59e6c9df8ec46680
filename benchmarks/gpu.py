"""One short visit to a GPU: bits and times. Each part has its own process and limit of time, so
one that fails, crashes or hangs does not keep the others from telling what they can."""

import argparse
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from tabulate import tabulate

from benchmarks.timing import seconds
from ssc_geometry.cli import main as command
from ssc_geometry.models.gpu import why_unusable
from ssc_geometry.networks.spikescr.exact.on_gpu import has_kernels
from ssc_geometry.records.study import Study
from ssc_geometry.stages.compact import reproduction

SMALL_PANEL = 2  # For the stages after the census.
STAGES = ("census", "explain", "search", "benchmark", "controls", "replay", "report")
FURTHER = {
    "attack": ("--max-moves", 10, "--attack-budget", 2000),
    "budgets": ("--budgets", "total:100", "--attack-budget", 2000),
    "jitter": ("--jitter-ms", 5),
    "noise": ("--noise", "drop:0.1"),
}


def run(*arguments: object) -> None:
    if code := command([str(argument) for argument in (*arguments, "--device", "cuda", "--quiet")]):
        sys.exit(code)


def census(out: Path) -> None:
    if not has_kernels("cuda"):
        sys.exit("SpikeSCR's kernels cannot run here.")
    print(f"SpikeSCR's census: {seconds(lambda: run('census', '--out', out)):.0f} s")
    verdict = reproduction(Study(out)) or "NOT compared: the committed study is another one."
    print(verdict)
    sys.exit(verdict.startswith("NOT"))


def stages(out: Path) -> None:
    for stage in (*STAGES, *FURTHER):
        options = "--sources", SMALL_PANEL, "--out", out, *FURTHER.get(stage, ())
        spent = seconds(partial(run, "audit", "--stages", stage, *options))
        print(f"SpikeSCR's {stage}, on {SMALL_PANEL} sources: {spent:.0f} s", flush=True)


def outcome(arguments: list[str], limit: float) -> str:
    try:
        done = subprocess.run([sys.executable, "-m", *arguments], timeout=limit, check=False)
    except subprocess.TimeoutExpired:
        return "OUT OF TIME"
    return "FAILED" if done.returncode else "passed"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="a new folder for the studies")
    parser.add_argument("--zoo", help="default: untrained networks")
    parser.add_argument("--patience", type=float, default=1, help="a factor on the limits of time")
    parser.add_argument("--part", choices=["census", "stages"], help="only this, without a limit")
    options = parser.parse_args()
    out = options.out or Path(tempfile.mkdtemp(prefix="ssc-geometry-gpu-"))
    if cause := why_unusable():
        sys.exit(f"This needs a GPU, but {cause}")
    if options.part:
        return {"census": census, "stages": stages}[options.part](out / options.part)
    own = ["benchmarks.gpu", "--out", str(out), "--part"]
    parts = {  # With their seconds, which add up to less than five minutes.
        "SpikeSCR's census": ([*own, "census"], 120),
        "equal bits": (["pytest", "-q", "-k", "gpu or cuda", "-m", "not slow"], 55),
        "a zoo's neighbors": (["benchmarks.card", *filter(None, [options.zoo])], 70),
        "the other stages": ([*own, "stages"], 45),
    }
    rows, spare = [], 0.0
    for name, (arguments, limit) in parts.items():
        print(f"\n{name}:", flush=True)
        allowed, started = limit * options.patience + spare, time.perf_counter()
        rows.append((name, outcome(arguments, allowed), time.perf_counter() - started))
        spare = max(0, allowed - rows[-1][2])
    print(tabulate(rows, ["part", "outcome", "seconds"], floatfmt=".0f"))
    sys.exit(any(result != "passed" for _, result, _ in rows))


if __name__ == "__main__":
    main()
