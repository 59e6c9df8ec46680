import numpy as np
import pytest
from scipy.integrate import quad
from scipy.stats import norm
from small_networks import Leaky, labelled_inputs
from torch import nn

import ssc_geometry
from ssc_geometry.errors import InputError
from ssc_geometry.records.manifest import Manifest, TableEntry
from ssc_geometry.report.sections.jitter import _method


class Where(nn.Module):
    """The class is the bin with the most counts."""

    def forward(self, x):
        return nn.functional.pad(x.flatten(2).sum(2), (0, 9))[:, :9]


def jitter(model, inputs, labels, out, **options):
    options |= {"stages": ["jitter"], "quiet": True, "workers": 1}
    return ssc_geometry.audit(model, inputs, labels, out, **options).table("jitter")


def test_no_jitter_gives_the_clean_labels_and_the_engines_agree(tmp_path):
    model = Leaky(1, counts_spikes=True)
    inputs, labels = labelled_inputs(model, 1, count=6)
    exact, general = (
        jitter(model, inputs, labels, tmp_path / engine, jitter_ms=[0, 8], engine=engine, bin_ms=5)
        for engine in ("exact", "general")
    )
    assert exact.equals(general) and len(exact) == 6 * 2 * 32
    is_right = exact["prediction"] == labels[exact["source_index"]]
    assert is_right[exact["jitter_ms"] == 0].all() and not is_right.all()


def test_an_event_of_unknown_time_leaves_its_bin_as_the_normal_law_says(tmp_path):
    counts = np.zeros((1, 9, 1), np.uint16)
    counts[0, 4] = 1
    rows = jitter(Where(), counts, [4], tmp_path, jitter_ms=[1, 3], jitter_draws=3000, bin_ms=4)
    for ms, level in rows.groupby("jitter_ms"):
        expected = quad(norm(scale=ms / 4).sf, 0, 1)[0]
        for crossed in (level["prediction"] > 4, level["prediction"] < 4):
            assert crossed.mean() == pytest.approx(expected, abs=4 * (expected / 3000) ** 0.5)


def test_a_study_of_counts_recalls_the_width_of_their_bins(tmp_path):
    counts = np.zeros((1, 9, 1), np.uint16)
    counts[0, 4] = 1
    ssc_geometry.audit(Where(), counts, [4], tmp_path / "a", bin_ms=40, stages=["census"])
    recalled = jitter(Where(), counts, [4], tmp_path / "a", jitter_ms=[10])
    assert recalled.equals(jitter(Where(), counts, [4], tmp_path / "b", jitter_ms=[10], bin_ms=40))
    assert not recalled.equals(
        jitter(Where(), counts, [4], tmp_path / "c", jitter_ms=[10], bin_ms=5)
    )


def test_jitter_on_counts_of_unknown_width_is_refused_before_any_work(tmp_path):
    with pytest.raises(InputError, match="Give bin_ms"):
        jitter(Where(), np.ones((1, 3, 1)), [0], tmp_path / "a", jitter_ms=[5])
    assert not (tmp_path / "a").exists()


def test_no_jitter_moves_no_event_off_its_edge(tmp_path):
    events = {"t": np.float32(np.arange(3, 12) / 10_000), "x": np.arange(9)}
    options = {"sensor_size": (9, 1, 1), "time_unit": "s", "bin_ms": 0.1, "jitter_draws": 2}
    rows = jitter(Where(), [events], [7], tmp_path, jitter_ms=[0], **options)
    assert (rows["prediction"] == 7).all() and not rows["events_moved"].any()


def test_the_page_states_only_a_width_that_somebody_gave():
    made = {"bin_ms": 5.0, "true_times": False, "saturate": False, "jitter_draws": 2}
    manifest = Manifest("general", tables={"jitter": TableEntry(False, made)})
    assert "5 ms" not in _method(manifest) and "Nobody gave" in _method(manifest)
    manifest.details["bin_ms"] = 5
    assert "in bins of 5 ms" in _method(manifest)


def test_an_event_of_known_time_crosses_each_edge_as_the_normal_law_says(tmp_path):
    events = {"t": np.array([21_000]), "x": np.array([0]), "y": np.array([0])}
    options = {"sensor_size": (2, 2, 1), "steps": 9, "jitter_ms": [2], "jitter_draws": 3000}
    rows = jitter(Where(), [events], [4], tmp_path, time_origin=0, **options)
    assert (rows["prediction"] < 4).mean() == pytest.approx(norm.cdf(-1 / 2), abs=0.03)
    assert (rows["prediction"] > 4).mean() == pytest.approx(norm.sf(4 / 2), abs=0.01)


def test_other_times_in_the_same_bins_do_not_get_the_stored_draws(tmp_path):
    def run(time):
        events = {"t": [time], "x": [0], "y": [0]}
        return jitter(
            Where(), [events], [4], tmp_path, sensor_size=(2, 2, 1), jitter_ms=[2], time_origin=0
        )

    first = run(22_500)
    with pytest.raises(InputError, match="another hash of event times"):
        run(20_100)
    assert run(22_500).equals(first)


def test_counts_are_conserved_at_the_edges(tmp_path):
    class Total(nn.Module):
        def forward(self, x):
            return -(x.sum((1, 2))[:, None] - x.new_tensor([8, 9, 10])).abs()

    rows = jitter(Total(), np.full((1, 3, 1), 3), [1], tmp_path, jitter_ms=[50, 1e30], bin_ms=5)
    assert (rows["prediction"] == 1).all() and rows["events_moved"].any()


@pytest.mark.parametrize("jitter_ms", [[-1], [float("nan")], 2, ["x"]])
def test_a_bad_jitter_is_refused(tmp_path, jitter_ms):
    with pytest.raises(InputError, match="jitter_ms must be"):
        jitter(Where(), np.ones((1, 3, 1)), [0], tmp_path, jitter_ms=jitter_ms)
