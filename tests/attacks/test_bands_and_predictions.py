import numpy as np
import pandas as pd
import pytest
from scipy.stats import mannwhitneyu

from ssc_geometry.analysis import attack, noise


def test_the_band_counts_wrong_sources_and_ties_as_failures():
    rows = [(1, 1, 1), (2, 2, 5), (2, 3, None), (3, 3, None), (0, 2, 4)]
    attacks = pd.DataFrame(rows, columns=["lower", "lower_strict", "upper"])
    band = attack.robust_band(attacks, sources=10, max_moves=8)
    assert band["moves"].tolist() == [0, 1, 2, 3, 5, 8]
    assert band["at_least"].tolist() == [0.4, 0.3, 0.1, 0, 0, 0]
    assert band["at_most"].tolist() == [0.4, 0.3, 0.2, 0.2, 0.1, 0.1]


def test_the_prediction_is_that_of_mann_and_whitney():
    vulnerable = np.arange(40) < 12
    failures = np.random.default_rng(0).binomial(8, np.where(vulnerable, 0.4, 0.3)) / 8
    found = noise.prediction(failures, vulnerable)
    oracle = mannwhitneyu(failures[vulnerable], failures[~vulnerable], alternative="greater")
    assert found.auc == pytest.approx(oracle.statistic / (12 * 28))
    assert found.p == pytest.approx(oracle.pvalue, abs=0.02)
    assert found.low < found.auc < found.high
    assert noise.prediction(failures, np.zeros(40, bool)) is None
