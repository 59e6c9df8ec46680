import numpy as np
import pytest
import torch
from small_networks import Coincidence, Leaky, labelled_inputs
from torch import nn

import ssc_geometry
from ssc_geometry.engines.graph.engine import GraphEngine
from ssc_geometry.graph import operations
from ssc_geometry.graph.capture import capture
from ssc_geometry.graph.gradients import DERIVATIVES
from ssc_geometry.stages import search


class Smooth(nn.Module):
    """It has no spikes, so torch's own gradient is the truth."""

    def __init__(self):
        super().__init__()
        self.conv, self.back = nn.Conv1d(2, 4, 3, padding=1, groups=2), nn.Linear(8, 8)

    def forward(self, x):
        state = x.new_zeros(len(x), 8)
        for frame in x.unbind(1):
            pooled = nn.functional.max_pool1d(self.conv(frame.unflatten(1, (2, 4))), 2).flatten(1)
            state = torch.tanh(pooled + self.back(state)) / (1 + state.abs()) + 0.5 * state.relu()
        return state[:, 2:7].log_softmax(1)


class WithSurrogate(Leaky):
    def spike(self, membrane):
        soft = torch.sigmoid(4 * (membrane - 1))
        return (membrane > 1).float() + (soft - soft.detach())


def probe_of(model, counts, dense=True):
    graph = capture(model, torch.tensor(counts[None]).float(), model, ())
    return GraphEngine({len(counts): graph}, dense=dense).open(counts)


def test_every_operation_has_a_derivative():
    assert {*DERIVATIVES, "gt", "ge"} == {*operations._PRIMITIVES, *operations._COMPOSITES}


@pytest.mark.parametrize("dense", [True, False])
def test_without_spikes_the_surrogate_is_the_true_gradient(dense):
    torch.manual_seed(0)
    model, rng = Smooth().eval(), np.random.default_rng(0)
    counts = rng.permutation(48).reshape(6, 8).astype(np.uint16) % 5
    mixtures, x = rng.normal(size=(2, 5)), torch.tensor(counts).float()
    jacobian = torch.autograd.functional.jacobian(lambda x: model(x[None])[0], x).numpy()
    found = probe_of(model, counts, dense).gradients(mixtures)
    assert np.allclose(found, np.tensordot(mixtures, jacobian, 1), atol=1e-5)


def test_on_a_plateau_the_gradient_points_to_the_membrane_nearest_its_threshold():
    counts = np.zeros((12, 4), np.uint16)
    counts[7, :3] = counts[2, 3] = 1
    (gradient,) = probe_of(Coincidence(4), counts).gradients(np.array([[0, 1]]))
    assert (gradient > 0).all() and (gradient.argmax(0) == 7).all()


def audit(model, out, **options):
    inputs, labels = labelled_inputs(model, 1, count=6)
    return ssc_geometry.audit(model, inputs, labels, out, quiet=True, workers=1, **options), inputs


def test_the_search_uses_a_model_s_own_surrogate(tmp_path):
    model = WithSurrogate(1, counts_spikes=False)
    study, inputs = audit(model, tmp_path, engine="general", stages=["search"])
    row = study.table("gradients").iloc[0]
    x = torch.tensor(inputs[:1]).float().requires_grad_()
    scores = model(x)[0]
    (expected,) = torch.autograd.grad(scores[row["rival_class"]] - scores.max(), x)
    assert expected.any() and np.allclose(row["runner_up_gradient"], expected.flatten(), atol=1e-6)


@pytest.mark.slow
def test_a_default_audit_ranks_the_vulnerable_sources_by_the_graph(tmp_path, monkeypatch):
    monkeypatch.setattr(search, "_FEW_STEPS", 0)
    study, _ = audit(
        Leaky(1, classes=9), tmp_path, max_moves=3, attack_budget=50, jitter_ms=[0, 2, 9], bin_ms=5
    )
    vulnerable = set(study.sources.query("adverse_unique > 0")["source_index"])
    assert 0 < len(vulnerable) < 6
    for name in ("rankings", "witnesses"):
        assert set(study.table(name)["source_index"]) == vulnerable
    page = (tmp_path / "report.html").read_text()
    for words in ("Runner-up gradient", "moves on the clean input", "Over all jitters above 0"):
        assert words in page


def test_a_model_without_gradients_says_so_and_the_rest_runs(tmp_path):
    with pytest.raises(ssc_geometry.InputError, match="no surrogate gradient"):
        audit(Leaky(1), tmp_path, engine="general", stages=["search"])
    study, _ = audit(Leaky(1), tmp_path, engine="general", max_moves=2, jitter_ms=[0, 5], bin_ms=5)
    assert study.has("attacks") and study.has("jitter") and not study.has("rankings")
    assert "no surrogate gradient" in (tmp_path / "report.html").read_text()
