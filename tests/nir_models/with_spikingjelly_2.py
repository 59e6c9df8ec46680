"""Tests that need spikingjelly 2. test_spikingjelly_2.py runs them, in a process that has it."""

from importlib.metadata import version

import numpy as np
import pytest
import torch
from spikingjelly.activation_based import functional, layer, neuron
from spikingjelly.activation_based.nir_exchange import export_to_nir
from torch import nn

import ssc_geometry
from ssc_geometry.errors import InputError
from ssc_geometry.models.nir import load_nir
from ssc_geometry.networks.spikescr.fused import with_fused_neurons

BY_NAME = {"library": "spikingjelly"}
NEURONS = {
    "IF": lambda: neuron.IFNode(v_threshold=4.0),
    "IF from below": lambda: neuron.IFNode(v_threshold=4.0, v_reset=-2.0),
    "LIF": neuron.LIFNode,
    "LIF of 3": lambda: neuron.LIFNode(tau=3.0, v_reset=-0.5),
    "LIF, whole input": lambda: neuron.LIFNode(tau=5.0, decay_input=False, v_threshold=4.0),
    "PLIF": lambda: neuron.ParametricLIFNode(init_tau=3.0),
    "PLIF, whole input": lambda: neuron.ParametricLIFNode(decay_input=False, v_reset=0.5),
    "CUBA": lambda: neuron.CUBALIFNode(v_threshold=4.0),
    "CUBA from below": lambda: neuron.CUBALIFNode(0.3, 0.9, v_threshold=3.0, v_reset=-1.0),
}


@pytest.fixture(autouse=True)
def seeded():
    assert version("spikingjelly").startswith("2.")
    torch.manual_seed(0)


def whole(module):
    module.weight.data = torch.randint(-1, 4, module.weight.shape).float()
    return module


def run(model, x, mode):
    functional.set_step_mode(model, mode)
    functional.reset_net(model)
    with torch.no_grad():
        steps = x.transpose(0, 1)
        output = model(steps) if mode == "m" else torch.stack([model(step) for step in steps])
    functional.reset_net(model)
    return output.transpose(0, 1)


@pytest.mark.parametrize(("mode", "dt"), [("s", 1e-4), ("m", 1e-3)])
@pytest.mark.parametrize("kind", NEURONS)
def test_exports(kind, mode, dt, tmp_path):
    model = nn.Sequential(whole(layer.Linear(6, 40, bias=False)), NEURONS[kind]())
    x, path = torch.poisson(torch.full((4, 40, 6), 0.3)), tmp_path / "net.nir"
    expected = run(model, x, mode)
    graph = export_to_nir(model, x[:1, 0] if mode == "s" else x[:2, :1], path, dt=dt)
    options = BY_NAME
    if dt != 1e-4 and getattr(model[1], "decay_input", False):
        with pytest.raises(InputError, match="does not show its step"):
            load_nir(path, BY_NAME)
        options = BY_NAME | {"dt": dt}
    assert expected.std() > 0.1
    for source in (graph, path):
        assert torch.equal(load_nir(source, options)(x), expected)
    with pytest.raises(InputError, match='"library": "spikingjelly"'):
        load_nir(path, {"dt": dt, "reset": "zero"})


def test_the_export_of_a_cnn_is_audited(tmp_path):
    model = nn.Sequential(
        whole(layer.Conv2d(2, 3, 3, padding=1, bias=False)),
        neuron.LIFNode(),
        layer.AvgPool2d(2),
        layer.Flatten(),
        whole(layer.Linear(12, 3, bias=False)),
        neuron.IFNode(v_threshold=4.0),
    )
    x = torch.poisson(torch.full((2, 6, 2, 4, 4), 0.1))
    expected = run(model, x, "m").sum(1)
    graph = export_to_nir(model, x[:2, :1])
    study = audit(graph, x, tmp_path, nir_options=BY_NAME)
    assert expected.any() and clean_scores(study).tolist() == expected.tolist()


def audit(model, x, folder, **options):
    options |= {"stages": ["census"], "engine": "exact", "quiet": True}
    return ssc_geometry.audit(model, x, [0, 1], out=folder / "study", **options)


def clean_scores(study):
    return np.stack(study.sources.sort_values("source_index")["clean_scores"])


@pytest.mark.parametrize(("mode", "layout"), [("s", "BF"), ("m", "TBF")])
def test_a_users_network_runs_on_the_exact_engine(mode, layout, tmp_path):
    layers = []
    for kind in ("IF", "LIF", "PLIF, whole input", "CUBA"):
        layers += [whole(layer.Linear(6, 6, bias=False)), NEURONS[kind]()]
    model = nn.Sequential(*layers, whole(layer.Linear(6, 3, bias=False)))
    x = torch.poisson(torch.full((2, 8, 6), 0.4))
    expected = run(model, x, mode).sum(1)
    study = audit(model, x, tmp_path, layout=layout, readout="sum")
    assert expected.any() and clean_scores(study).tolist() == expected.tolist()


def test_spikescr_gives_the_bits_of_our_own_neurons(tiny, tiny_inputs):
    """Other tests hold those to the paper's release of spikingjelly."""
    fused = with_fused_neurons(tiny)
    for counts in tiny_inputs:
        x = torch.tensor(counts[None]).float()
        with torch.no_grad():
            assert torch.equal(tiny(x), fused(x))
