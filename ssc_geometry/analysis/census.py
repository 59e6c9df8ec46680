"""What the `sources` table says: outcomes, incidence, concentration and geometry (§4.2, §4.3)."""

from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd

from ssc_geometry.analysis import statistics
from ssc_geometry.analysis.statistics import Association, Interval, mean, ratio

CHANGES = ("adverse", "corrective", "lateral")

# The paper's seeds serve every study, so that a report never changes between runs.
_BOOTSTRAP_SEED = 13_062_027
_MARGIN_SEED = 13_062_028
_GEOMETRY_SEED = 17_062_027


@dataclass(frozen=True)
class Incidence:
    sources: int
    correct: int
    vulnerable: int  # Correct sources with an adverse neighbor.
    share: float
    interval: Interval


@dataclass(frozen=True)
class AdverseRate:
    """The mean adverse rate of correct sources. The paper's interval is `within_labels`."""

    sources: int
    labels: int
    mean: float
    within_labels: Interval
    unstratified: Interval


def numbers(frame: pd.DataFrame, column: str) -> np.ndarray:
    """A column as float64; NaN where it is null, or where the table lacks it."""
    if column not in frame:
        return np.full(len(frame), np.nan)
    return frame[column].to_numpy(np.float64, na_value=np.nan)


def outcome_partition(sources: pd.DataFrame) -> pd.DataFrame:
    """Table 3, by outcome. The weighted columns are NaN if the records lack the multiplicities."""
    columns = {}
    for weighting, total in [("unique", "unique"), ("weighted", "event_weighted")]:
        whole = numbers(sources, f"{total}_candidates").sum()
        parts = [numbers(sources, f"{name}_{weighting}").sum() for name in CHANGES]
        counts = [whole - sum(parts), sum(parts), *parts]
        columns[weighting] = counts
        columns[f"{weighting}_share"] = [ratio(count, whole) for count in counts]
        columns[f"{weighting}_of_changed"] = [np.nan, *(ratio(n, sum(parts)) for n in counts[1:])]
    parts_by_source = [sources[f"{name}_unique"] for name in CHANGES]
    changed = sum(parts_by_source)
    by_source = [sources["unique_candidates"] - changed, changed, *parts_by_source]
    columns["sources"] = [np.count_nonzero(each) for each in by_source]
    return pd.DataFrame(columns, pd.Index(["preserved", "changed", *CHANGES], name="outcome"))


def incidence(sources: pd.DataFrame) -> Incidence:
    correct = int(sources["clean_correct"].sum())
    vulnerable = int((sources["clean_correct"] & (sources["adverse_unique"] > 0)).sum())
    interval = statistics.binomial_interval(vulnerable, correct)
    return Incidence(len(sources), correct, vulnerable, ratio(vulnerable, correct), interval)


def correct_sources(sources: pd.DataFrame) -> pd.DataFrame:
    """The correct sources that have a neighbor, in audit order, with their adverse rates."""
    correct = sources[sources["clean_correct"] & (sources["unique_candidates"] > 0)]
    return correct.assign(adverse_rate=correct["adverse_unique"] / correct["unique_candidates"])


def concentration(sources: pd.DataFrame) -> pd.DataFrame:
    """The vulnerable sources, worst first, with the running share of all adverse candidates."""
    columns = ["source_index", "label", "clean_margin", "unique_candidates", "adverse_unique"]
    worst = correct_sources(sources).query("adverse_unique > 0")[[*columns, "adverse_rate"]]
    worst = worst.sort_values(["adverse_unique", "source_index"], ascending=[False, True])
    adverse = worst["adverse_unique"]
    return worst.assign(cumulative_share=adverse.cumsum() / adverse.sum()).reset_index(drop=True)


def adverse_rate(sources: pd.DataFrame) -> AdverseRate:
    correct = correct_sources(sources)
    rates, labels = numbers(correct, "adverse_rate"), correct["label"].to_numpy()
    return AdverseRate(
        len(rates),
        len(np.unique(labels)),
        mean(rates),
        statistics.stratified_interval(rates, labels, _BOOTSTRAP_SEED),
        statistics.bootstrap_interval(rates, _BOOTSTRAP_SEED),
    )


def margin_test(sources: pd.DataFrame) -> Association:
    correct = correct_sources(sources)
    margins, rates = numbers(correct, "clean_margin"), numbers(correct, "adverse_rate")
    labels = correct["label"].to_numpy()
    return statistics.negative_association(margins, rates, labels, _MARGIN_SEED)


def accuracy_decomposition(sources: pd.DataFrame) -> pd.DataFrame:
    """Eq. 7 under both weightings, over the sources that have a neighbor."""
    sources = sources[sources["unique_candidates"] > 0]
    size = numbers(sources, "unique_candidates")
    shares = {
        "clean_accuracy": numbers(sources, "clean_correct"),
        "corrective": numbers(sources, "corrective_unique") / size,
        "adverse": numbers(sources, "adverse_unique") / size,
    }
    frame = pd.DataFrame(
        {name: [mean(v), ratio(v @ size, size.sum())] for name, v in shares.items()},
        pd.Index(["equal_source", "pooled"], name="weighting"),
    )
    gain = frame["corrective"] - frame["adverse"]
    return frame.assign(neighbor_accuracy=frame["clean_accuracy"] + gain, accuracy_gain=gain)


def geometry_contrasts(sources: pd.DataFrame) -> pd.DataFrame:
    """Whether the class-change rate depends on a move's direction, time or feature."""
    groups = {
        "preceding_minus_following": ("previous", "next"),
        "time_late_minus_early": ("time_tertile_3", "time_tertile_1"),
        "feature_high_minus_low": ("feature_quartile_4", "feature_quartile_1"),
    }
    rows = []
    for position, (name, pair) in enumerate(groups.items()):
        first, second = (numbers(sources, f"{group}_class_change_rate") for group in pair)
        test = statistics.sign_flip(first - second, _GEOMETRY_SEED + 10 * position)
        rows.append({"contrast": name, **asdict(test)})
    frame = pd.DataFrame(rows).set_index("contrast")
    return frame.assign(q=statistics.benjamini_hochberg(numbers(frame, "p")))
