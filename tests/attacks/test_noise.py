import numpy as np
import pytest
from scipy import stats
from small_networks import Leaky, labelled_inputs

import ssc_geometry
from ssc_geometry.data.binning import Events
from ssc_geometry.perturbations.noise import Noise

COUNTS = np.random.default_rng(0).integers(0, 4, (200, 100))


def after(name, counts=COUNTS, events=None, bin_ms=None):
    return Noise.named(name).applied(counts, events, bin_ms, np.random.default_rng(1))


def follows(values, law):
    seen = np.bincount(values.clip(max=3).ravel(), minlength=4)
    return stats.chisquare(seen, seen.sum() * np.append(law.pmf(range(3)), law.sf(2))).pvalue > 0.01


def test_each_noise_follows_its_law():
    assert follows(after("drop:0.3")[COUNTS == 3], stats.binom(3, 0.7))
    assert (after("drop:0.6") <= after("drop:0.3")).all() and not after("drop:1").any()
    assert follows(after("background:0.5") - COUNTS, stats.poisson(0.5))
    assert follows(after("background:100Hz", bin_ms=5) - COUNTS, stats.poisson(0.5))
    added = after("hot:7") - COUNTS
    assert (added == added[0]).all() and sorted(added[0]) == [0] * 93 + [1] * 7


def test_a_saturated_cell_is_lost_only_with_all_of_its_events():
    events = Events(np.zeros(4000), np.arange(2000).repeat(2), 1)
    kept = after("drop:0.5", np.ones((1, 2000), int), events) > 0
    assert kept.mean() == pytest.approx(0.75, abs=0.03)


def test_no_noise_changes_nothing_and_the_engines_agree(tmp_path):
    model = Leaky(1, counts_spikes=True)
    inputs, labels = labelled_inputs(model, 1, count=6)
    names = ["drop:0", "background:0", "hot:0", "drop:0.5", "background:0.3", "hot:1"]
    options = {"noise": names, "jitter_draws": 4, "stages": ["noise"], "quiet": True}
    exact, general = (
        ssc_geometry.audit(model, inputs, labels, tmp_path / x, engine=x, **options).table("noise")
        for x in ("exact", "general")
    )
    assert exact.equals(general) and len(exact) == 6 * 6 * 4
    is_right = (exact["prediction"] == labels[exact["source_index"]]).groupby(exact["noise"]).all()
    assert is_right[names].tolist() == [True] * 3 + [False] * 3
