import itertools

import numpy as np
import pytest
from scipy import stats

from ssc_geometry.analysis import census, paired, statistics
from ssc_geometry.analysis.findings import Findings
from ssc_geometry.paper.archive import published_study


def test_ranks_and_q_values_equal_scipys():
    rng = np.random.default_rng(0)
    for size in rng.integers(3, 40, 50):
        x, y = rng.integers(0, 6, size), rng.random(size)
        x[:2] = 0, 1
        rho = statistics.rank_correlation(*map(statistics.centered_ranks, (x, y)))
        assert rho == pytest.approx(stats.spearmanr(x, y).statistic, abs=1e-12)
        q = statistics.benjamini_hochberg(np.r_[np.nan, y])
        assert np.isnan(q[0]) and q[1:] == pytest.approx(stats.false_discovery_control(y))


@pytest.mark.parametrize(("hits", "trials"), [(0, 5), (13, 84), (7, 7)])
def test_the_interval_of_a_share_is_clopper_and_pearsons(hits, trials):
    exact = stats.binomtest(hits, trials).proportion_ci()
    assert statistics.binomial_interval(hits, trials) == pytest.approx(tuple(exact))


def test_a_sign_flip_p_is_near_the_one_from_all_signs():
    x = np.array([0.3, -0.1, 0.0, 0.25, 0.7, 0.2, -0.4, 0.45])
    means = [abs(np.mean(x * signs)) for signs in itertools.product([-1, 1], repeat=len(x))]
    test = statistics.sign_flip(np.r_[x, np.nan], seed=1)
    assert test.sources == 8
    assert test.p == pytest.approx(np.mean(np.array(means) >= x.mean() - 1e-12), abs=0.015)


@pytest.mark.parametrize(("code", "sources", "count"), [(1, 13, 2), (2, 9, 33), (3, 8, 87)])
def test_unanimous_contrasts_give_the_authors_recorded_p(code, sources, count):
    contrasts = np.random.default_rng(code).random(sources)
    test = statistics.sign_flip(contrasts, 19_062_027 + 1000 + 10 * code + 6)
    assert test.p == count / 10_001


def test_blocks_of_rows_draw_the_stream_of_a_plain_loop(monkeypatch):
    monkeypatch.setattr(statistics, "_BLOCK", 999)
    values, labels = np.random.default_rng(2).random(7), np.array([2, 0, 2, 1, 0, 2, 2])
    rng, groups = np.random.default_rng(5), [values[labels == label] for label in range(3)]
    means = [
        sum(group[rng.integers(0, len(group), len(group))].sum() for group in groups) / 7
        for _ in range(10_000)
    ]
    expected = np.percentile(means, [2.5, 97.5])
    assert statistics.stratified_interval(values, labels, 5) == pytest.approx(expected)


@pytest.mark.parametrize(("name", "seed", "count"), [("A", 12062028, 110), ("B", 12062128, 228)])
def test_the_permutation_stream_gives_the_authors_recorded_p(name, seed, count):
    rows = published_study().table("replicas").query("replica == @name and clean_correct")
    columns = rows["clean_top2_margin"], rows["adverse"] / rows["candidates"], rows["label"]
    test = statistics.negative_association(*(column.to_numpy() for column in columns), seed)
    assert test.testable and test.p == count / 10_001


def test_labels_of_one_source_each_allow_no_permutation_test():
    test = statistics.negative_association(np.arange(9), -np.arange(9), np.arange(9), 0)
    assert test.rho == -1 and not test.testable


def test_strata_narrow_the_papers_intervals():
    study = published_study()
    panel = 100 * Findings(study).replica_comparison.cohorts.loc["panel", "changed"]
    assert panel[["low", "high"]].tolist() == pytest.approx([0.023012, 2.450676], abs=1e-6)
    wide = panel[["unstratified_low", "unstratified_high"]].tolist()
    assert wide == pytest.approx([-0.2, 2.9], abs=0.06)
    rate = census.adverse_rate(study.sources)
    assert np.ptp(rate.unstratified) > 1.2 * np.ptp(rate.within_labels)


def test_the_drivers_of_the_papers_replicas_add_up_to_their_difference():
    comparison = Findings(published_study()).replica_comparison
    drivers = paired.drivers(comparison.sources)
    mean = comparison.cohorts.loc[("panel", "changed"), "mean"]
    assert drivers["contribution"].sum() == pytest.approx(mean)
    assert drivers["source_index"][0] in (914, 4499, 7289, 8134)
