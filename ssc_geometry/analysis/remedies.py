"""The trial of remedies: from results for each source, to each method against the control."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ssc_geometry.analysis.statistics import REPETITIONS, central_interval

START, CONTROL = "start", "none"
_SEED = 0


@dataclass(frozen=True)
class Share:
    """A measure, as each row's part of a whole. A source that was not measured has 0 of 0."""

    name: str
    dose: float  # Moves, or milliseconds of jitter.
    part: pd.Series
    whole: pd.Series


def compare_methods(results: pd.DataFrame) -> pd.DataFrame:
    """A row for each measure and method: its value, and its difference and ratio to the control.

    `results` has a row for each method, seed and source; see docs/remedies.md. The intervals draw
    sources and seeds with replacement, the same draws for every method.
    """
    rng = np.random.default_rng(_SEED)
    of_control = results[results["method"] == CONTROL]
    source_weights = _weights(rng, of_control["source_index"].nunique())
    seed_weights = _weights(rng, of_control["seed"].nunique())

    def totals(values: pd.Series, method: str) -> np.ndarray:
        rows = results.assign(value=values.astype(np.float32))[results["method"] == method]
        grid = rows.pivot(index="source_index", columns="seed", values="value").to_numpy()
        return (source_weights @ grid * seed_weights).sum(axis=1)

    rows = []
    for share in _shares(results):
        with np.errstate(invalid="ignore", divide="ignore"):  # 0 of 0 is NaN, shown as such.
            control = totals(share.part, CONTROL) / totals(share.whole, CONTROL)
            for method in results["method"].unique():
                value = totals(share.part, method) / totals(share.whole, method)
                rows.append(
                    {"measure": share.name, "dose": share.dose, "method": method, "value": value[0]}
                    | _estimate("difference", value - control)
                    | _estimate("ratio", value / control)
                )
    return pd.DataFrame(rows)


def _weights(rng: np.random.Generator, size: int) -> np.ndarray:
    """How often each member is drawn, in each repetition. The first row is the sample itself."""
    drawn = rng.multinomial(size, np.full(size, 1 / size), REPETITIONS)
    return np.concatenate([np.ones((1, size), np.float32), drawn.astype(np.float32)])


def _estimate(name: str, values: np.ndarray) -> dict[str, float]:
    low, high = central_interval(values[1:])
    return {name: values[0], f"{name}_low": low, f"{name}_high": high}


def _shares(results: pd.DataFrame) -> Iterator[Share]:
    everyone, correct = pd.Series(True, results.index), results["correct"]
    yield Share("accuracy", 0, correct, everyone)
    yield Share("robust_accuracy", 1, results["robust"], everyone)
    yield Share("vulnerable", 1, results["vulnerable"], correct)
    attacked = correct & (results["moves_allowed"] > 0)
    most = int(results["moves_allowed"].max())
    for moves in sorted({most, *(2**power for power in range(most.bit_length()))}):
        yield Share("broken", moves, attacked & (results["moves_to_break"] <= moves), attacked)
    for name in results.filter(like="jitter_ms_"):
        jittered = results[name]
        width = float(name.removeprefix("jitter_ms_"))
        yield Share("jittered_accuracy", width, jittered.fillna(0), jittered.notna())
