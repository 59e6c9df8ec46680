"""Robust accuracy, with strict breaks and ties told apart.

A prediction is the first class with the highest score, so a tie counts as right or as wrong by the
order of the classes. Here the label's margin decides instead, which no order can change.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import pandas as pd

from ssc_geometry.analysis.census import numbers
from ssc_geometry.analysis.statistics import Interval, binomial_interval


class Standing(StrEnum):
    """Where a source's label stands. Each source has exactly one."""

    BROKEN = "broken"  # It wins alone, and loses in a neighbor: a strict break.
    TIED_BY_A_MOVE = "tied_by_a_move"  # It wins alone and never loses, but a neighbor ties it.
    TIED = "tied"  # It shares the top score before any move.
    ROBUST = "robust"  # It wins alone, and in every neighbor.
    WRONG = "wrong"  # It loses before any move.


@dataclass(frozen=True)
class Robustness:
    sources: int
    correct: int
    vulnerable: int  # Correct, with an adverse neighbor. Ties fall by the order of the classes.
    standings: dict[Standing, int]
    constant: bool  # The scores are the same on every input, so they say nothing of any.
    is_sample: bool  # False if the sources were picked by hand. They then have no intervals.

    @property
    def robust(self) -> int:
        return self.standings[Standing.ROBUST]

    @property
    def robust_accuracy(self) -> float:
        return self.robust / self.sources

    @property
    def robust_interval(self) -> Interval | None:
        return self._interval(self.robust, self.sources)

    @property
    def clean_accuracy(self) -> float:
        return self.correct / self.sources

    @property
    def clean_interval(self) -> Interval | None:
        return self._interval(self.correct, self.sources)

    @property
    def vulnerable_interval(self) -> Interval | None:
        return self._interval(self.vulnerable, self.correct)

    def _interval(self, hits: int, sources: int) -> Interval | None:
        return binomial_interval(hits, sources) if self.is_sample else None


def with_standings(rows: pd.DataFrame) -> pd.DataFrame:
    """`sources` or `verdicts`, with the columns `vulnerable` and `standing`.

    Records without margins cannot show a tie, and their adverse moves count as strict breaks.
    """
    correct, least = rows["clean_correct"].to_numpy(), numbers(rows, "minimum_true_class_margin")
    if "adverse_unique" in rows:
        vulnerable = correct & (numbers(rows, "adverse_unique") > 0)
    else:
        vulnerable = correct & rows["candidate_index"].notna().to_numpy()
    standing = np.select(
        [_label_shares_the_top(rows), ~correct, least == 0, vulnerable],
        [Standing.TIED, Standing.WRONG, Standing.TIED_BY_A_MOVE, Standing.BROKEN],
        Standing.ROBUST,
    )
    return rows.assign(vulnerable=vulnerable, standing=standing)


def with_the_models_word(rows: pd.DataFrame, rechecks: pd.DataFrame | None) -> pd.DataFrame:
    """`rows` of `with_standings`, in which the model overrules the engine wherever they differ.

    `engine_standing` keeps what the engine found, and `rechecked` says whether the model was asked.
    """
    rows = rows.assign(engine_standing=rows["standing"], rechecked=False)
    if rechecks is None:
        return rows
    own = rechecks.set_index("source_index").reindex(rows["source_index"])
    clean, least = (numbers(own, f"{x}_true_class_margin") for x in ("clean", "minimum"))
    standing = np.select(
        [clean == 0, clean < 0, least == 0, least < 0],
        [Standing.TIED, Standing.WRONG, Standing.TIED_BY_A_MOVE, Standing.BROKEN],
        Standing.ROBUST,
    )
    rechecked, labels = ~np.isnan(clean), rows["label"].to_numpy()
    correct = numbers(own, "clean_prediction") == labels
    # The model may tie the label with other classes than the engine does.
    overruled = rechecked & ((standing != rows["standing"]) | (correct != rows["clean_correct"]))
    vulnerable = correct & (least <= 0) & (numbers(own, "prediction") != labels)
    return rows.assign(
        rechecked=rechecked,
        standing=np.where(overruled, standing, rows["standing"]),
        clean_correct=np.where(overruled, correct, rows["clean_correct"]),
        vulnerable=np.where(overruled, vulnerable, rows["vulnerable"]),
    )


def _label_shares_the_top(rows: pd.DataFrame) -> np.ndarray:
    is_on_top = rows["clean_correct"].to_numpy()
    if "clean_scores" in rows and rows["clean_scores"].notna().all():
        pairs = zip(rows["clean_scores"], rows["label"], strict=True)
        is_on_top = np.array([scores[label] == scores.max() for scores, label in pairs])
    return is_on_top & (numbers(rows, "clean_margin") == 0)


def robustness(rows: pd.DataFrame, ties: pd.DataFrame | None, is_sample: bool) -> Robustness:
    """`rows` come from `with_the_models_word`."""
    return Robustness(
        sources=len(rows),
        correct=int(rows["clean_correct"].sum()),
        vulnerable=int(rows["vulnerable"].sum()),
        standings={standing: int((rows["standing"] == standing).sum()) for standing in Standing},
        constant=_is_constant(rows, ties),
        is_sample=is_sample,
    )


def _is_constant(rows: pd.DataFrame, ties: pd.DataFrame | None) -> bool:
    if "clean_scores" not in rows or rows["clean_scores"].isna().any():
        return False
    scores = np.stack(rows["clean_scores"].tolist())
    is_overruled = rows["standing"] != rows["engine_standing"]
    if (scores != scores[0]).any() or rows["vulnerable"].any() or is_overruled.any():
        return False
    if ties is not None and numbers(ties, "scores_changed_unique").any():
        return False
    # Without that table, the least margins are all that is known of the neighbors' scores.
    is_census = "minimum_clean_class_margin" in rows
    margins = numbers(
        rows, "minimum_clean_class_margin" if is_census else "minimum_true_class_margin"
    )
    if (np.abs(margins - numbers(rows, "clean_margin")) > 0).any():
        return False
    # One input may well have steady scores. That tells something only if they favour no class.
    undecided = bool((numbers(rows, "clean_margin") == 0).all())
    return undecided or rows["input_array_sha256"].nunique() > 1


def count_ties(sources: pd.Series, margins: Iterable[tuple[int, np.ndarray]]) -> pd.DataFrame:
    """The counts of the table `ties`, from the label's margin in each source's neighbors."""
    counts = {source: ((each < 0).sum(), (each == 0).sum()) for source, each in margins}
    rows = [(source, *counts.get(source, (0, 0))) for source in sources]
    return pd.DataFrame(rows, columns=["source_index", "losing_unique", "tied_unique"])
