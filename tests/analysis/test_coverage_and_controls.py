from fractions import Fraction
from math import comb

import numpy as np
import pandas as pd
import pytest

from ssc_geometry.analysis import execution, replay, search
from ssc_geometry.analysis.findings import Findings
from ssc_geometry.paper.archive import published_study
from ssc_geometry.records.schemas import build_table


def allocate_with_fractions(capacity, weights, budget):
    given, left = {}, list(range(len(capacity)))
    while left:
        active = {i: weights[i] if any(weights[j] for j in left) else 1 for i in left}
        rest = budget - sum(given.values())
        shares = {i: Fraction(rest * w, sum(active.values())) for i, w in active.items()}
        if not (full := [i for i in left if shares[i] >= capacity[i]]):
            given |= {i: int(shares[i]) for i in left}
            for i in sorted(left, key=lambda i: -(shares[i] % 1))[: budget - sum(given.values())]:
                given[i] += 1
            break
        given |= {i: capacity[i] for i in full}
        left = [i for i in left if i not in full]
    return [given[i] for i in range(len(capacity))]


def test_allocation_equals_one_in_exact_fractions():
    rng = np.random.default_rng(0)
    for size in rng.integers(1, 9, 400):
        capacity, weights = rng.integers(1, 30, size), rng.choice([0, 1, 5], size)
        budget = int(rng.integers(0, capacity.sum() + 9))
        queries = search.allocate(capacity, weights, budget)
        assert list(queries) == allocate_with_fractions(capacity.tolist(), weights.tolist(), budget)
        assert queries.sum() == min(budget, capacity.sum())


def test_detection_is_equation_8():
    cases = [(n, a, m) for n in (1, 7, 6941) for a in (0, 1, n // 2, n) for m in (0, 1, 6, 100, n)]
    exact = [1 - Fraction(comb(n - a, min(m, n)), comb(n, min(m, n))) for n, a, m in cases]
    got = search.detection_probability(*np.array(cases).T)
    assert got == pytest.approx([float(p) for p in exact], abs=1e-10)


def test_the_cutoff_sweep_equals_the_authors(shared):
    theirs = pd.read_csv(shared / "published/archive/data/search/cutoff_sensitivity.csv")
    ours = Findings(published_study()).cutoffs
    assert list(ours["expected"]) == pytest.approx(list(theirs["expected_detected_sources"]))
    assert list(ours["probability_all"]) == pytest.approx(list(theirs["probability_detect_all13"]))


def test_every_search_ends_by_finding_every_source():
    findings = Findings(published_study())
    curve = search.discovery_curve(findings.population, findings.ranks)
    assert curve.index[-1] == findings.population.candidates.sum()
    assert list(curve.iloc[-1]) == pytest.approx([13] * 8)


def run_of(labels, scores):
    scores = np.array(scores, np.float32)
    return execution.Run(np.arange(len(labels)), np.array(labels), scores.argmax(1), scores)


def test_metrics_are_over_the_classes_that_are_labels():
    found = execution.metrics(run_of([0, 0, 0, 1], np.eye(3)[[0, 0, 2, 2]]))
    assert (found.accuracy, found.balanced_accuracy) == pytest.approx((1 / 2, 1 / 3))
    assert found.macro_f1 == pytest.approx((0.8 + 0) / 2)


def test_padding_is_split_into_prefix_and_extra_bins():
    # The added bins flip the first; the prefix flips the second; the last is not padded.
    prefix = np.array([[2, 1], [1, 2], [2, 1], [2, 1]], np.float32)
    extra = np.array([[0, 3], [0, 0.5], [1, 0], [0, 0]], np.float32)
    native, padded = run_of([0] * 4, [[2, 1]] * 4), run_of([0] * 4, prefix + extra)
    columns = {"source_index": np.arange(4), "prefix_scores": prefix, "extra_scores": extra}
    table = build_table("padding", columns).take([2, 0, 3, 1])
    found = execution.padding_decomposition(native, padded, np.array([3, 1, 1, 0]), table)
    assert found == execution.PaddingDecomposition(2, 1, 1, 1, 1)


def test_replays_pair_by_candidate_and_skip_scores_that_were_not_kept():
    columns = {
        "source_index": [4, 4, 7, 9],
        "candidate_index": [5, 2, 0, 1],
        "recorded_prediction": [1, 2, 1, 0],
        "recorded_transition_code": [1, 1, 1, 0],
        "prediction": [1, 1, 0, 2],
        "transition_code": [1, 1, 0, 1],
        "scores": np.ones((4, 2), np.float32),
        "recorded_scores": [[1, 1], None, [1, 3], None],
    }
    table = build_table("replay", columns)
    assert replay.persistence(table) == replay.Persistence([4, 7], [4, 9], 1, 0)
    assert replay.recorded_gaps(table) == execution.ScoreGaps(2, 1, 1, 1.0, 1.9, 2.0)
    paired = replay.pair_replays(table, table.take([2, 0]))
    assert (paired.candidates, paired.same_label, paired.gaps.identical) == (2, 2, 2)
