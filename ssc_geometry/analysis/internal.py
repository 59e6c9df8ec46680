"""Traces and replacements (§4.4 to §4.6, Tables 5 to 8). Records come one source at a time."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from ssc_geometry.analysis import statistics
from ssc_geometry.analysis.census import numbers
from ssc_geometry.analysis.statistics import centered_ranks, mean, percentiles, rank_correlation
from ssc_geometry.records.outcomes import class_margin
from ssc_geometry.records.schemas import Transition
from ssc_geometry.records.study import matrix

TRACE_COLUMNS = ("transition_code", "relative_l2_change")
SCORE_COLUMNS = ("score_l2_change", "candidate_true_class_margin")
SUBSETS = ("all", "nonzero", "preserved_nonzero")
DESCRIPTORS = ("score_l2", "absolute_margin", "signed_margin")
_SEED = 19_062_027

Parts = Iterable[tuple[int, pa.Table]]
# For each outcome, a row for each source that has it, ascending, and a column for each boundary.
BySource = dict[Transition, pd.DataFrame]


@dataclass(frozen=True)
class Traces:
    means: BySource  # Of the relative L2 change, in float32 as the paper has them.
    final: pd.DataFrame  # Table 5, by outcome.
    subset_sources: dict[str, int]  # Sources with enough candidates for a correlation.


@dataclass(frozen=True)
class Restoration:
    """The shares of candidates that a replacement returns to the clean class, or to the label."""

    clean: BySource
    truth: BySource
    candidates: BySource


def _by_source(rows: dict[Transition, dict[int, np.ndarray]]) -> BySource:
    return {
        code: pd.DataFrame(np.stack(list(rows[code].values())), list(rows[code])).sort_index()
        for code in sorted(rows)
    }


def _subsets(codes: np.ndarray, final: np.ndarray) -> dict[str, np.ndarray]:
    masks = np.ones(len(codes), bool), final > 0, (final > 0) & (codes == Transition.PRESERVED)
    return dict(zip(SUBSETS, masks, strict=True))


def summarize_traces(traces: Parts) -> Traces:
    means: dict[Transition, dict[int, np.ndarray]] = defaultdict(dict)
    finals: dict[Transition, list[np.ndarray]] = defaultdict(list)
    subset_sources = dict.fromkeys(SUBSETS, 0)
    for source, part in traces:
        codes, change = part["transition_code"].to_numpy(), matrix(part["relative_l2_change"])
        for code in map(Transition, np.unique(codes)):
            columns = np.ascontiguousarray(change[codes == code].T)
            means[code][source] = columns.mean(axis=1)
            finals[code].append(columns[-1].copy())
        for name, chosen in _subsets(codes, change[:, -1]).items():
            subset_sources[name] += int(chosen.sum() >= 3)
    rows = {code.name.lower(): _describe(finals[code]) for code in sorted(finals)}
    final = pd.DataFrame.from_dict(rows, orient="index").rename_axis("outcome")
    return Traces(_by_source(means), final, subset_sources)


def _describe(by_source: list[np.ndarray]) -> dict[str, float]:
    pooled = np.concatenate(by_source, dtype=np.float64)
    medians = np.array([percentiles(values, 50)[0] for values in by_source])
    quartiles = [*percentiles(pooled, 25, 50, 75), *percentiles(medians, 25, 50, 75)]
    names = [prefix + name for prefix in ("", "medians_") for name in ("q1", "median", "q3")]
    return {
        "candidates": len(pooled),
        "sources": len(by_source),
        "nonzero": int((pooled > 0).sum()),
        "pooled_mean": mean(pooled),
        "source_mean": mean(np.array([values.mean(dtype=np.float64) for values in by_source])),
        **dict(zip(names, quartiles, strict=True)),
    }


def _family(tests: dict[tuple[str, int], statistics.Contrast], level: str) -> pd.DataFrame:
    if not tests:
        return pd.DataFrame()
    index = pd.MultiIndex.from_tuples(list(tests), names=["outcome", level])
    frame = pd.DataFrame(map(asdict, tests.values()), index)
    return frame.assign(q=statistics.benjamini_hochberg(numbers(frame, "p")))


def trace_contrasts(means: BySource) -> pd.DataFrame:
    """Table 6: each outcome's change minus that of the same source's preserved candidates."""
    tests = {}
    preserved = means.get(Transition.PRESERVED, pd.DataFrame())
    for code, rows in means.items():
        if code != Transition.PRESERVED:
            excess = rows - preserved.reindex_like(rows)
            for boundary in excess:
                seed = _SEED + 1000 + 10 * code + boundary
                tests[code.name.lower(), boundary] = statistics.sign_flip(excess[boundary], seed)
    return _family(tests, "boundary")


def _branch_contrasts(values: BySource, boundaries: Sequence[str], seed: int) -> pd.DataFrame:
    position = {name: index for index, name in enumerate(boundaries)}
    tests = {}
    for code, rows in values.items():
        for block in range(1, len(boundaries)):
            attention, local = position.get(f"attention_{block}"), position.get(f"local_{block}")
            if attention in rows and local in rows:
                tests[code.name.lower(), block] = statistics.sign_flip(
                    rows[attention] - rows[local], seed + 100 * code + block
                )
    return _family(tests, "block")


def branch_trace_contrasts(means: BySource, boundaries: Sequence[str]) -> pd.DataFrame:
    """Attention minus local change in each block (§4.4). Empty for other networks."""
    return _branch_contrasts(means, boundaries, _SEED + 4000)


def branch_restoration_contrasts(clean: BySource, boundaries: Sequence[str]) -> pd.DataFrame:
    """Attention minus local restoration in each block (§4.6). Empty for other networks."""
    return _branch_contrasts(clean, boundaries, _SEED + 5000)


def clean_true_margins(sources: pd.DataFrame) -> dict[int, float]:
    """Each source's clean margin for its label, in float64, where its scores are recorded."""
    if "clean_scores" not in sources:
        return {}
    rows = sources.dropna(subset="clean_scores")[["source_index", "label", "clean_scores"]]
    return {
        source: float(class_margin(scores.astype(np.float64), label))
        for source, label, scores in rows.itertuples(index=False)
    }


def score_correlations(
    traces: Parts, candidates: Parts, clean_margins: dict[int, float]
) -> pd.DataFrame:
    """Table 7: the median over sources of ρ between the last boundary's change and the scores'."""
    found: dict[str, list[list[float]]] = {name: [] for name in SUBSETS}
    for (source, trace), (_, scores) in zip(traces, candidates, strict=True):
        final = matrix(trace["relative_l2_change"])[:, -1]
        distance, margin = (scores[name].to_numpy().astype(np.float64) for name in SCORE_COLUMNS)
        # A margin ranks as its signed change does, so only the absolute one needs the clean run.
        descriptors = distance, np.abs(margin - clean_margins.get(source, np.nan)), margin
        for name, chosen in _subsets(trace["transition_code"].to_numpy(), final).items():
            ranks = centered_ranks(final[chosen])
            found[name].append(
                [rank_correlation(ranks, centered_ranks(d[chosen])) for d in descriptors]
            )
    medians = {
        name: pd.DataFrame(rows, columns=DESCRIPTORS, dtype=float).median()
        for name, rows in found.items()
    }
    return pd.DataFrame(medians).T.rename_axis("candidates")


def summarize_replacements(replacements: Parts, sources: pd.DataFrame) -> Restoration:
    classes = sources.set_index("source_index")[["clean_prediction", "label"]]
    clean, truth, candidates = (defaultdict[Transition, dict](dict) for _ in range(3))
    for source, part in replacements:
        codes, boundary, prediction = (
            part[name].to_numpy() for name in ("transition_code", "boundary", "prediction")
        )
        for code in map(Transition, np.unique(codes)):
            where, predicted = boundary[codes == code], prediction[codes == code]
            candidates[code][source] = count = np.bincount(where)
            for shares, target in zip((clean, truth), classes.loc[source], strict=True):
                shares[code][source] = np.bincount(where, predicted == target) / count
    return Restoration(_by_source(clean), _by_source(truth), _by_source(candidates))


def restoration_rates(restoration: Restoration) -> pd.DataFrame:
    """Table 8, for every outcome and boundary, and for both targets: `clean` and `truth`."""
    rows = []
    targets = [("clean", restoration.clean, 2000), ("truth", restoration.truth, 3000)]
    for target, by_outcome, offset in targets:
        for code, shares in by_outcome.items():
            for boundary in shares:
                share, count = shares[boundary].to_numpy(), restoration.candidates[code][boundary]
                seed = _SEED + offset + 10 * code + boundary
                low, high = statistics.bootstrap_interval(share, seed)
                rows.append(
                    {
                        "target": target,
                        "outcome": code.name.lower(),
                        "boundary": boundary,
                        "sources": len(share),
                        "candidates": int(count.sum()),
                        "restored": int(np.rint(share * count).sum()),
                        "source_mean": mean(share),
                        "low": low,
                        "high": high,
                    }
                )
    frame = pd.DataFrame(rows)
    return frame.assign(pooled=frame["restored"] / frame["candidates"]) if rows else frame
