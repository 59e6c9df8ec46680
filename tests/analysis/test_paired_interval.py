import numpy as np
import pytest
from scipy.stats import binomtest, multinomial

from ssc_geometry.analysis.statistics import paired_interval, typical_size


def differences(gains, losses, pairs):
    return np.repeat([1.0, -1.0, 0.0], [gains, losses, pairs - gains - losses])


@pytest.mark.parametrize(
    ("gains", "losses", "pairs"),
    [(g, g // 4, 100) for g in range(1, 14)] + [(5, 0, 5), (6, 0, 6), (3, 3, 6), (61, 40, 9000)],
)
def test_it_excludes_zero_exactly_when_mcnemars_test_rejects(gains, losses, pairs):
    low, high = paired_interval(differences(gains, losses, pairs))
    assert (low > 0) == (binomtest(gains, gains + losses).pvalue < 0.05)
    assert -1 <= low <= (gains - losses) / pairs <= high <= 1
    assert paired_interval(differences(losses, gains, pairs)) == (-high, -low)


@pytest.mark.parametrize(("gains", "losses", "pairs"), [(9, 16, 67), (12, 1, 40), (4, 0, 100)])
def test_its_lower_end_is_the_quantile_that_defines_it(gains, losses, pairs):
    rng, discordant = np.random.default_rng(0), gains + losses
    lead = 2 * rng.beta(gains, losses + 1, 200_000) - 1
    few = rng.beta(discordant, pairs - discordant + 1, len(lead))
    many = rng.beta(discordant + 1, pairs - discordant, len(lead))
    expected = np.quantile(lead * np.where(lead > 0, few, many), 0.025)
    low, _ = paired_interval(differences(gains, losses, pairs))
    assert low == pytest.approx(expected, abs=2e-3)


def test_it_covers_the_truth():
    outcomes = [(g, lost, 6 - g - lost) for g in range(7) for lost in range(7 - g)]
    low, high = np.transpose([paired_interval(differences(g, lost, 6)) for g, lost, _ in outcomes])
    for chances in np.random.default_rng(0).dirichlet([0.5] * 3, 100):
        truth = chances[0] - chances[1]
        assert multinomial.pmf(outcomes, 6, chances) @ ((low <= truth) & (truth <= high)) >= 0.95


@pytest.mark.parametrize(("gains", "rejects"), [(5, False), (6, True)])
def test_small_rates_of_equal_size_are_discordant_pairs(gains, rejects):
    rates = differences(gains, 0, 100) / 7000
    assert (paired_interval(rates, typical_size(rates))[0] > 0) == rejects
