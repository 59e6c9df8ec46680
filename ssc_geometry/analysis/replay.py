"""Whether outcomes persist when candidates are evaluated again (§4.8, Table A.3)."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ssc_geometry.analysis.execution import ScoreGaps, score_gaps
from ssc_geometry.records.schemas import Transition
from ssc_geometry.records.study import matrix

_KEY = ["source_index", "candidate_index"]


@dataclass(frozen=True)
class Persistence:
    """A source's fixed witness is its first replayed candidate that was recorded as adverse."""

    recorded: list[int]  # Sources with a replayed candidate that the census has as adverse.
    replayed: list[int]  # Sources with a candidate that is adverse in the replay.
    witnesses_adverse: int
    witnesses_same_class: int


@dataclass(frozen=True)
class Pairing:
    """Two evaluations of the same candidates."""

    candidates: int
    same_label: int
    same_type: int
    gaps: ScoreGaps | None = None


def _outcomes(replay: pa.Table) -> pd.DataFrame:
    return replay.select([n for n in replay.column_names if "scores" not in n]).to_pandas()


def agreement(replay: pa.Table) -> pd.DataFrame:
    """By recorded outcome; `total` is over the class-changing ones, as in the paper."""
    rows = _outcomes(replay)
    recorded = rows["recorded_transition_code"]
    flags = pd.DataFrame(
        {
            "candidates": True,
            "same_type": rows["transition_code"] == recorded,
            "same_class": rows["prediction"] == rows["recorded_prediction"],
            "back_to_clean": rows["transition_code"] == Transition.PRESERVED,
        }
    )
    groups = {code.name.lower(): recorded == code for code in Transition if code}
    groups |= {"total": recorded != 0, "preserved": recorded == 0}
    counts = {name: flags[chosen].sum() for name, chosen in groups.items()}
    return pd.DataFrame(counts).T.rename_axis("outcome")


def persistence(replay: pa.Table) -> Persistence:
    rows = _outcomes(replay).sort_values(_KEY)
    recorded = rows[rows["recorded_transition_code"] == Transition.ADVERSE]
    witnesses = recorded.drop_duplicates("source_index")
    adverse = rows[rows["transition_code"] == Transition.ADVERSE]
    return Persistence(
        witnesses["source_index"].tolist(),
        adverse["source_index"].unique().tolist(),
        int((witnesses["transition_code"] == Transition.ADVERSE).sum()),
        int((witnesses["prediction"] == witnesses["recorded_prediction"]).sum()),
    )


def _gaps(a: pa.ChunkedArray, b: pa.ChunkedArray) -> ScoreGaps | None:
    both = pc.and_(a.is_valid(), b.is_valid())
    a, b = a.filter(both), b.filter(both)
    return score_gaps(matrix(a), matrix(b)) if len(a) else None


def recorded_gaps(replay: pa.Table) -> ScoreGaps | None:
    """The replayed scores against the census's, where it kept them."""
    if not {"scores", "recorded_scores"} <= set(replay.column_names):
        return None
    return _gaps(replay["scores"], replay["recorded_scores"])


def pair_replays(a: pa.Table, b: pa.Table) -> Pairing:
    """Over the candidates that both replayed."""
    rows = _outcomes(a).reset_index().merge(_outcomes(b).reset_index(), on=_KEY)
    return Pairing(
        len(rows),
        int((rows["prediction_x"] == rows["prediction_y"]).sum()),
        int((rows["transition_code_x"] == rows["transition_code_y"]).sum()),
        _gaps(*(t["scores"].take(rows[i].to_numpy()) for t, i in [(a, "index_x"), (b, "index_y")])),
    )


def pair_maps(parts: Iterable[tuple[pa.Table, pa.Table]]) -> Pairing:
    """Two censuses, from each source's `candidates` in both. Rows pair by position."""
    totals = np.zeros(3, np.int64)
    for a, b in parts:
        same = (pc.equal(a[name], b[name]) for name in ("candidate_prediction", "transition_code"))
        totals += [len(a), *(pc.sum(flags).as_py() for flags in same)]
    candidates, same_label, same_type = totals.tolist()
    return Pairing(candidates, same_label, same_type)
