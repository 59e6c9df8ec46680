"""Explanations, on networks whose first changed spike is known, and against plain hooks."""

import numpy as np
import pytest
import snntorch
import torch
from spikingjelly.activation_based import neuron
from torch import nn

import ssc_geometry
from ssc_geometry.report.sections.explanations import save_explanation

# Moving the count of bin 3 to bin 2 makes neuron 1 fire there: 0.5 · 0.7 + 0.7 = 1.05.
COUNTS = np.array([[0, 0], [0, 1], [0, 0], [0, 1], [0, 0], [0, 0]])


class Leaky(nn.Module):
    def forward(self, currents):
        membrane, spikes = 0, []
        for current in currents.unbind(1):
            membrane = 0.5 * membrane + current
            spikes.append((membrane >= 1).float())
            membrane = membrane * (1 - spikes[-1])
        return torch.stack(spikes, 1)


class Coincidence(nn.Module):
    def __init__(self):
        super().__init__()
        self.detector, self.relay = Leaky(), Leaky()

    def forward(self, x):
        return self.relay(2 * self.detector(0.7 * x)).sum(1) + torch.tensor([0.5, 0])


def inline(x):
    membrane = total = 0
    for current in x.unbind(1):
        membrane = 0.5 * membrane + 0.7 * current
        spikes = torch.le(torch.ones(2), membrane).float()
        membrane, total = membrane - spikes, total + spikes
    return total + torch.tensor([0.5, 0])


def explained(out, model, inputs, labels, **options):
    options = {"stages": ["explain"], "quiet": True, "workers": 1} | options
    return ssc_geometry.audit(model, inputs, labels, out, **options)


@pytest.mark.parametrize("engine", ["exact", "general"])
def test_a_hand_made_network(tmp_path, engine):
    study = explained(tmp_path, Coincidence().eval(), [COUNTS], [0], engine=engine)
    assert study.manifest.boundaries == (["detector", "relay"] if engine == "exact" else [])
    (row,) = study.table("explanations").to_dict("records")
    move = study.candidates.iloc[row["candidate_index"]]
    assert (move["from_bin"], move["to_bin"]) == (1, 2)
    assert (row["layer"], row["step"], row["neuron"], row["moved_spikes"]) == ("detector", 3, 1, 1)
    assert row["clean_excess"] == pytest.approx(0.875 - 1)
    assert row["moved_excess"] == pytest.approx(1.05 - 1)
    assert row["overtaken_bin"] == 3
    spread = study.table("spread")
    assert spread["changed_spikes"].map(list).tolist() == [[0, 0, 0, 1, 0, 0]] * 2
    assert save_explanation(study, 0, tmp_path) == (
        "At step 3, neuron 1 of detector, which was 0.12 below its threshold, gains a spike; "
        "in all, 2 spikes in 2 layers differ, and “1” stays ahead of “0” from bin 3."
    )
    assert (tmp_path / "why_0.png").exists()


def test_neurons_without_a_module_are_named_by_their_line(tmp_path):
    (row,) = explained(tmp_path, inline, [COUNTS], [0]).table("explanations").to_dict("records")
    assert "of test_explain.py" in row["layer"]
    assert (row["step"], row["neuron"]) == (3, 1)
    assert row["clean_excess"] == pytest.approx(0.875 - 1)


def test_a_brief_return_of_the_lead_is_seen(tmp_path):
    counts, weights = np.ones((100, 1), int), torch.zeros(100)
    counts[0], weights[[0, 71, 72]] = 0, torch.tensor([-2.0, 2.0, -2.0])

    def model(x):
        return torch.stack([x[..., 0] @ weights + 1, torch.zeros(len(x))], 1)

    study = explained(tmp_path, model, [counts], [0], engine="general")
    (row,) = study.table("explanations").to_dict("records")
    moved = torch.tensor(study.neighbor(0, row["candidate_index"]))[:, 0]
    ahead = np.flatnonzero((moved * weights).cumsum(0) + 1 > 0)
    assert row["overtaken_bin"] == ahead[-1] + 1 == 72


def test_a_network_without_spikes(tmp_path):
    study = explained(
        tmp_path, lambda x: x[:, 1:3].sum(2), [COUNTS], [0], stages=["explain", "report"]
    )
    assert "no spiking layer" in (study.folder / "report.html").read_text()


LIBRARIES = {
    "snnTorch": (lambda: snntorch.Leaky(0.8, init_hidden=True), "BF"),
    "spikingjelly": (lambda: neuron.ParametricLIFNode(decay_input=False, step_mode="m"), "TBF"),
}


def hooked_spikes(build, layout, counts):
    model, outputs = build(), {"1": [], "3": []}
    for name, calls in outputs.items():
        model[int(name)].register_forward_hook(lambda _, __, out, calls=calls: calls.append(out))
    x = torch.tensor(counts).float()[:, None]
    for given in x if layout == "BF" else [x]:
        model(given)
    return np.stack(
        [torch.cat(calls).detach().reshape(len(x), -1) for calls in outputs.values()], 1
    )


@pytest.mark.slow
@pytest.mark.parametrize("library", LIBRARIES)
def test_the_first_spike_is_the_one_that_hooks_find(tmp_path, library):
    cells, layout = LIBRARIES[library]

    def build():
        torch.manual_seed(0)
        model = nn.Sequential(
            nn.Linear(8, 12), cells(), nn.Linear(12, 12), cells(), nn.Linear(12, 4, False)
        )
        for layer in model[::2]:
            layer.weight.data *= 4
        return model.eval()

    inputs = np.random.default_rng(0).poisson(0.4, (8, 10, 8))
    options = {"layout": layout, "readout": "last"}
    first = explained(tmp_path / "labels", build(), inputs, [0] * 8, stages=["census"], **options)
    study = explained(
        tmp_path / "study", build(), inputs, first.sources["clean_prediction"], **options
    )
    rows = study.table("explanations").to_dict("records")
    assert rows and study.manifest.boundaries == ["1", "3"]
    for row in rows:
        source = row["source_index"]
        both = inputs[source], study.neighbor(source, row["candidate_index"])
        clean, moved = (hooked_spikes(build, layout, counts) for counts in both)
        step, layer, cell = np.argwhere(clean != moved)[0]
        assert (row["step"], row["layer"], row["neuron"]) == (step, "13"[layer], cell)
        assert row["clean_excess"] * row["moved_excess"] <= 0
        spread = study.table("spread").query("source_index == @source")["changed_spikes"]
        assert np.array_equal(np.stack(spread).T, (clean != moved).sum(2))
