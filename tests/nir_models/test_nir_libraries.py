"""Networks that the libraries export give those libraries' own outputs."""

import nir
import norse.torch as norse
import numpy as np
import pytest
import sinabs
import sinabs.layers as sl
import snntorch as snn
import torch
from snntorch.export_nir import export_to_nir
from torch import nn

from ssc_geometry.errors import InputError
from ssc_geometry.models.nir import load_nir

pytestmark = pytest.mark.filterwarnings("ignore:nirtorch.extract_nir_graph")
STEPS = 30


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def counts(*shape):
    return torch.poisson(torch.full((3, STEPS, *shape), 0.7))


def strong(layer):
    """Strong enough to drive membranes past twice the threshold, where reset rules differ."""
    nn.init.normal_(layer.weight, 0.1, 0.7)
    return layer


def assert_same(graph, options, x, expected, tmp_path):
    assert expected.std() > 0.1
    nir.write(tmp_path / "net.nir", graph)
    for source in (graph, tmp_path / "net.nir"):
        torch.testing.assert_close(load_nir(source, options)(x), expected, atol=1e-5, rtol=1e-5)


def snntorch_neuron(kind, shape, **options):
    decays = {"beta": torch.rand(shape) * 0.4 + 0.55, "threshold": torch.rand(shape) + 0.5}
    if "Synaptic" in kind:
        decays["alpha"] = torch.rand(shape) * 0.5
    if kind.startswith("R"):
        options["linear_features"] = shape[0]
    return getattr(snn, kind)(**decays, init_hidden=True, **options)


def run_snntorch(net, x):
    for layer in net:
        if hasattr(layer, "reset_mem"):
            layer.reset_mem()
    return torch.stack([net(step) for step in x.unbind(1)], 1)


@pytest.mark.parametrize(
    ("kind", "mechanism", "delay", "reset"),
    [
        ("Leaky", "subtract", True, "subtract_late"),
        ("Leaky", "subtract", False, "subtract"),
        ("Leaky", "zero", True, "zero"),
        ("Leaky", "none", True, "none"),
        ("Synaptic", "subtract", True, "subtract_late"),
        ("Synaptic", "zero", True, "zero_late"),
        ("RLeaky", "subtract", True, "subtract_late"),
        ("RLeaky", "zero", True, "zero_late"),
        ("RSynaptic", "subtract", True, "subtract_late"),
        ("RSynaptic", "zero", True, "zero_late"),
        ("Leaky", "zero", False, "zero"),
        ("Synaptic", "subtract", False, "subtract"),
        ("Synaptic", "zero", False, "zero"),
        ("RLeaky", "subtract", False, "subtract"),
        ("RLeaky", "zero", False, "zero"),
    ],
)
def test_snntorch(kind, mechanism, delay, reset, tmp_path):
    options = {"reset_mechanism": mechanism, "reset_delay": delay}
    net = nn.Sequential(
        strong(nn.Linear(6, 9)),
        snntorch_neuron(kind, (9,), **options),
        strong(nn.Linear(9, 4, bias=False)),
        snntorch_neuron(kind, (4,), **options),
    )
    x = counts(6)
    graph = export_to_nir(net, x[:1, 0], ignore_dims=[0])
    assert_same(graph, {"dt": 1e-4, "reset": reset}, x, run_snntorch(net, x), tmp_path)


@pytest.mark.filterwarnings("ignore:divide by zero")
def test_snntorch_cnn_with_a_last_layer_that_neither_leaks_nor_resets(tmp_path):
    net = nn.Sequential(
        strong(nn.Conv2d(2, 3, 3, padding=1)),
        nn.AvgPool2d(2),
        snntorch_neuron("Leaky", (3, 3, 3)),
        nn.Flatten(),
        strong(nn.Linear(27, 4)),
        snn.Leaky(torch.ones(4), torch.full((4,), 9.0), init_hidden=True, reset_mechanism="none"),
    )
    x = counts(2, 6, 6)
    graph = export_to_nir(net, x[:1, 0], ignore_dims=[0])
    options = {"dt": 1e-4, "reset": "subtract_late", "nodes": {"5": {"reset": "none"}}}
    assert_same(graph, options, x, run_snntorch(net, x), tmp_path)


def test_a_module_that_norse_cannot_export_is_named():
    net = norse.SequentialState(nn.Linear(6, 8), norse.LIFCell(), nn.Linear(8, 3), norse.LICell())
    with pytest.raises(InputError, match="node '3' is None"):
        load_nir(norse.to_nir(net, torch.ones(1, 6)), {"dt": 1e-6, "reset": "zero"})


def norse_cell(kind, size):
    def each(value):
        return torch.full((size,), value)

    leaky = {"tau_mem_inv": each(200.0), "v_leak": each(0.1)}
    if kind == "LIBoxCell":
        return norse.LIBoxCell(norse.LIBoxParameters(**leaky))
    if kind == "LIFBoxCell":
        return norse.LIFBoxCell(norse.LIFBoxParameters(**leaky, v_th=each(0.6)))
    if kind == "LIFCell":
        return norse.LIFCell(norse.LIFParameters(each(300.0), **leaky, v_th=each(0.6)))
    return norse.IAFCell(norse.IAFParameters(v_th=each(1.0)))


@pytest.mark.parametrize("kind", ["LIFBoxCell", "LIFCell", "LIBoxCell", "IAFCell"])
def test_norse(kind, tmp_path):
    net = norse.SequentialState(strong(nn.Linear(6, 9)), norse_cell(kind, 9), nn.Linear(9, 4))
    x, state, outputs = counts(6), None, []
    for step in x.unbind(1):
        output, state = net(step, state)
        outputs.append(output)
    # Norse multiplies its time constants by its step of 1e-3 when it writes them.
    options = {"dt": 1e-6, "reset": "zero", "synapse": "jump"}
    assert_same(norse.to_nir(net, x[0, 0]), options, x, torch.stack(outputs, 1), tmp_path)


def test_sinabs_cnn(tmp_path):
    net = nn.Sequential(
        strong(nn.Conv2d(2, 3, 3)),
        sl.IAFSqueeze(batch_size=3, min_v_mem=-1.0),
        sl.SumPool2d(2),
        nn.Flatten(),
        strong(nn.Linear(12, 4)),
        sl.IAFSqueeze(batch_size=3, min_v_mem=-1.0),
    )
    x = counts(2, 6, 6)
    expected = net(x.flatten(0, 1)).unflatten(0, (3, STEPS))
    assert expected.max() > 1
    options = {"reset": "subtract", "spikes": "multiple", "floor": -1}
    graph = sinabs.to_nir(net, x[:, 0])
    # sinabs leaves these two as None, which nir cannot write.
    graph.nodes["0"].input_shape = (6, 6)
    graph.nodes["3"].input_type = {"input": np.array([3, 2, 2])}
    assert_same(graph, options, x, expected, tmp_path)


def test_sinabs_leaky_neurons(tmp_path):
    neurons = sl.LIFSqueeze(
        batch_size=3, tau_mem=torch.rand(9) * 5 + 1, spike_threshold=torch.ones(9)
    )
    net = nn.Sequential(strong(nn.Linear(6, 9)), neurons)
    x = counts(6)
    expected = net(x.flatten(0, 1)).unflatten(0, (3, STEPS))
    graph = sinabs.to_nir(net, x[:, 0])
    options = {"dt": 1, "reset": "subtract", "spikes": "multiple"}
    assert "exponential" in load_nir(graph, options).nir_notes[0]
    assert_same(graph, {**options, "leak": "exponential"}, x, expected, tmp_path)


@pytest.mark.parametrize(
    ("name", "options", "moves"),
    [
        ("braille_zero", {"dt": 1e-4, "reset": "zero"}, 600),
        ("braille_subtract", {"dt": 1e-4, "reset": "subtract"}, 600),
        ("nmnist_cnn", {"reset": "subtract", "spikes": "multiple", "floor": -1}, 4),
    ],
)
def test_trained_networks_give_their_authors_labels(shared, name, options, moves):
    folder = shared / "zoo" / name
    network = load_nir(next(folder.glob("*.nir")), options)
    clean, expected = np.load(folder / "inputs.npz")["counts"], np.load(folder / "expected.npz")
    clean = clean.reshape(*clean.shape[:2], -1)
    rows, features = np.arange(moves), expected["move_feature"][:moves]
    moved = clean[expected["move_input"][:moves]]
    moved[rows, expected["move_from_bin"][:moves], features] -= 1
    moved[rows, expected["move_to_bin"][:moves], features] += 1
    with torch.no_grad():
        scores = network(torch.tensor(np.concatenate([clean, moved])).float()).sum(1)
    labels = np.concatenate([expected["predictions"], expected["move_predictions"][:moves]])
    assert (scores.argmax(1).numpy() == labels).mean() >= 0.99
