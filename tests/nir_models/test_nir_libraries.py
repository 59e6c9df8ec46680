"""Networks that the libraries export give those libraries' own outputs."""

import nir
import norse.torch as norse
import numpy as np
import pytest
import rockpool.nn.modules as rockpool
import sinabs
import sinabs.layers as sl
import snntorch as snn
import torch
from norse.torch.functional.reset import reset_subtract
from rockpool.nn.combinators import Sequential
from rockpool.nn.modules.torch.lif_neuron_torch import LIFNeuronTorch
from rockpool.nn.modules.torch.nir import to_nir as rockpool_to_nir
from sinabs.activation import MaxSpike, MembraneReset, SingleSpike
from snntorch.export_nir import export_to_nir
from torch import nn

from ssc_geometry.errors import InputError
from ssc_geometry.models.nir import load_nir
from ssc_geometry.models.nir.stepping import as_recorded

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


def whole(layer, step=0.25):
    """Weights as for a chip, with which membranes often land on their threshold."""
    layer.weight.data = torch.randint(-2, 5, layer.weight.shape) * step
    return layer


def assert_same(graph, options, x, expected, tmp_path, *other_options):
    assert expected.std() > 0.1
    nir.write(tmp_path / "net.nir", graph)
    runs = [(graph, options), *((tmp_path / "net.nir", o) for o in (options, *other_options))]
    for source, chosen in runs:
        network = load_nir(source, chosen)
        torch.testing.assert_close(network(x), expected, atol=1e-5, rtol=1e-5)
        assert repr(load_nir(source, as_recorded(network.nir_options))) == repr(network)


def assert_asks(graph, options, cause):
    with pytest.raises(InputError, match=cause):
        load_nir(graph, options)


def stepped(net, x):
    """For a network that hands its state back: Norse's as a second output, snnTorch's as all."""
    state, outputs = None, []
    for step in x.unbind(1):
        result = net(step, state)
        state = result[1] if len(result) == 2 else result
        outputs.append(result[0])
    return torch.stack(outputs, 1)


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
    by_name = {"library": "snntorch", "reset": mechanism + "_late" * (delay and reset != "none")}
    assert_same(graph, {"dt": 1e-4, "reset": reset}, x, run_snntorch(net, x), tmp_path, by_name)
    assert_asks(graph, {"library": "snntorch"}, "reset_mechanism and reset_delay")
    assert_asks(graph, {"dt": 1e-5, "reset": reset}, "as snnTorch writes it.*1e-4")
    assert_asks(graph, {"library": "norse"}, "not as norse writes")


class WithState(nn.Module):
    """RSynaptic takes reset_delay=False only where the caller holds its state."""

    def __init__(self, mechanism):
        super().__init__()
        self.fc = strong(nn.Linear(6, 9))
        self.lif = snn.RSynaptic(
            0.4, 0.9, linear_features=9, reset_mechanism=mechanism, reset_delay=False
        )

    def forward(self, x, state=None):
        return self.lif(self.fc(x), *(state or torch.zeros(3, len(x), 9)))


@pytest.mark.parametrize("mechanism", ["subtract", "zero"])
def test_snntorchs_rsynaptic_ignores_reset_delay(mechanism, tmp_path):
    net, x = WithState(mechanism), counts(6)
    graph = export_to_nir(net, x[:1, 0], ignore_dims=[0])
    options = {"dt": 1e-4, "reset": mechanism}
    assert_same(graph, options, x, stepped(net, x), tmp_path, options | {"library": "snntorch"})


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize("kind", ["Leaky", "Synaptic", "RLeaky", "RSynaptic"])
def test_snntorch_clamps_the_decays_that_training_has_left(kind, tmp_path):
    net = nn.Sequential(strong(nn.Linear(6, 9)), snntorch_neuron(kind, (9,)))
    net[1].beta[:5] = torch.tensor([1.02, -0.05, 1, 0, 7])
    if "Synaptic" in kind:
        net[1].alpha[4:8] = torch.tensor([-0.3, 1.001, 0, 1])
    x, options = counts(6), {"dt": 1e-4, "reset": "subtract_late"}
    graph = export_to_nir(net, x[:1, 0], ignore_dims=[0])
    assert_same(
        graph, options, x, run_snntorch(net, x), tmp_path, options | {"library": "snntorch"}
    )


def test_snntorch_with_whole_weights(tmp_path):
    beta = torch.tensor([0, 0.1, 0.125, 0.2, 0.25, 0.3, 0.375, 0.5, 0.6, 0.75]).repeat(4)
    neurons = snn.Leaky(beta, torch.ones(40), init_hidden=True)
    net, x = nn.Sequential(whole(nn.Linear(6, 40, bias=False)), neurons), counts(6)
    graph = export_to_nir(net, x[:1, 0], ignore_dims=[0])
    options = {"library": "snntorch", "reset": "subtract_late"}
    assert_same(graph, options, x, run_snntorch(net, x), tmp_path)
    assert torch.equal(load_nir(graph, options).get_submodule("1").decay, beta)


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
    x, by_name = counts(6), {"library": "norse"}
    # Norse multiplies its time constants by its step of 1e-3 when it writes them.
    options = {"dt": 1e-6, "reset": "zero", "synapse": "jump"}
    assert_same(norse.to_nir(net, x[0, 0]), options, x, stepped(net, x), tmp_path, by_name)
    in_seconds = norse.to_nir(net, x[0, 0], dt=1)
    assert_same(in_seconds, by_name, x, stepped(net, x), tmp_path, options | {"dt": 1e-3})
    if kind != "IAFCell":
        assert_asks(in_seconds, options, 'as Norse writes it.*in seconds.*"dt"')
        assert_asks(norse.to_nir(net, x[0, 0], dt=0.1), by_name, 'not show its unit. Add "dt"')
    if kind == "LIFCell":
        assert_asks(in_seconds, {"dt": 1e-3, "reset": "zero"}, 'as Norse writes it.*"synapse"')


@pytest.mark.parametrize("kind", ["LIFBoxCell", "LIFCell", "subtracting"])
def test_norse_with_whole_weights(kind, tmp_path):
    tau_inv, ones = torch.tensor([100.0, 200, 250, 300, 500]).repeat(8), torch.ones(40)
    fields = {"tau_mem_inv": tau_inv, "v_leak": 0 * ones, "v_th": ones}
    options = {"library": "norse"}
    if kind == "subtracting":
        fields["reset_method"], options["reset"] = reset_subtract, "subtract"
    if kind == "LIFCell":
        cell = norse.LIFCell(norse.LIFParameters(tau_inv.flip(0), **fields))
    else:
        cell = norse.LIFBoxCell(norse.LIFBoxParameters(**fields))
    net, x = norse.SequentialState(whole(nn.Linear(6, 40, bias=False), 1.0), cell), counts(6)
    assert_same(norse.to_nir(net, x[0, 0]), options, x, stepped(net, x), tmp_path)


def rockpool_neurons(kind):
    taus = torch.rand(9) * 0.02 + 0.002
    return {
        "defaults": lambda: rockpool.LIFTorch(9),
        "own step": lambda: rockpool.LIFTorch(
            9, tau_mem=taus, tau_syn=taus.flip(0)[:, None], threshold=torch.rand(9) + 0.5, dt=7e-3
        ),
        "decays": lambda: rockpool.LIFTorch(9, leak_mode="decays"),
        "bitshifts": lambda: rockpool.LIFTorch(9, leak_mode="bitshifts"),
        "at most 2": lambda: rockpool.LIFTorch(9, max_spikes_per_dt=2),
        "no synapse": lambda: LIFNeuronTorch(9, tau_mem=taus, bias=torch.zeros(9)),
        "synapse": lambda: rockpool.ExpSynTorch(9, tau=taus),
    }[kind]()


@pytest.mark.parametrize(
    "kind", ["defaults", "own step", "decays", "bitshifts", "at most 2", "no synapse", "synapse"]
)
def test_rockpool(kind, tmp_path):
    weights = rockpool.LinearTorch((6, 9), has_bias=kind == "own step")
    net = Sequential(whole(weights) if kind == "decays" else weights, rockpool_neurons(kind))
    x = counts(6)
    expected = net(x)[0].detach()
    graph = rockpool_to_nir(net)
    options = {"library": "rockpool", "max_spikes": 2 if kind == "at most 2" else None}
    if kind == "synapse":  # Rockpool leaves it a parameter, which nir cannot write.
        (node,) = (node for node in graph.nodes.values() if isinstance(node, nir.LI))
        node.tau = node.tau.detach()
    assert_same(graph, options, x, expected, tmp_path)
    for without in ({}, {"dt": 1e-4}, {"dt": 1e-3, "reset": "subtract", "leak": "exponential"}):
        assert_asks(graph, without, '"library": "rockpool"')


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
    assert_same(graph, options, x, expected, tmp_path, {"library": "sinabs", "floor": -1})


@pytest.mark.parametrize(
    ("settings", "options", "asked"),
    [
        ({}, {}, None),
        ({"spike_fn": SingleSpike}, {"spikes": "single"}, "fire at the threshold"),
        ({"spike_fn": MaxSpike(2)}, {"max_spikes": 2}, None),
        ({"reset_fn": MembraneReset()}, {"reset": "zero"}, 'several "spikes"'),
    ],
)
def test_sinabs_with_whole_weights(settings, options, asked, tmp_path):
    neurons = sl.IAFSqueeze(batch_size=3, **settings)
    net, x = nn.Sequential(whole(nn.Linear(6, 9, bias=False)), neurons), counts(6)
    expected = net(x.flatten(0, 1)).unflatten(0, (3, STEPS))
    graph = sinabs.to_nir(net, x[:, 0])
    assert_same(graph, {"library": "sinabs"} | options, x, expected, tmp_path)
    if asked:
        assert_asks(graph, {"reset": "subtract"} | options, f"as sinabs writes it.*{asked}")


@pytest.mark.parametrize(
    ("kind", "settings", "options"),
    [
        (sl.ExpLeakSqueeze, {}, {}),
        (sl.ExpLeakSqueeze, {"norm_input": True}, {"membrane": "filter"}),
        (
            sl.LIFSqueeze,
            {"norm_input": False, "spike_threshold": torch.ones(9)},
            {"membrane": "jump"},
        ),
    ],
)
def test_sinabs_norm_input(kind, settings, options, tmp_path):
    neurons = kind(batch_size=3, tau_mem=torch.rand(9) * 5 + 1, **settings)
    net, x = nn.Sequential(strong(nn.Linear(6, 9)), neurons), counts(6)
    expected = net(x.flatten(0, 1)).unflatten(0, (3, STEPS))
    graph = sinabs.to_nir(net, x[:, 0])
    assert_same(graph, {"library": "sinabs"} | options, x, expected, tmp_path)
    if kind is sl.ExpLeakSqueeze:
        assert_asks(graph, {"dt": 1, "leak": "exponential"}, "as sinabs writes it.*ExpLeak")


def test_sinabs_leaky_neurons(tmp_path):
    neurons = sl.LIFSqueeze(
        batch_size=3, tau_mem=torch.rand(9) * 5 + 1, spike_threshold=torch.ones(9)
    )
    net = nn.Sequential(strong(nn.Linear(6, 9)), neurons)
    x = counts(6)
    expected = net(x.flatten(0, 1)).unflatten(0, (3, STEPS))
    graph = sinabs.to_nir(net, x[:, 0])
    options = {"dt": 1, "reset": "subtract", "spikes": "multiple"}
    assert_asks(graph, options, 'as sinabs writes it.*"leak"')
    by_name = {"library": "sinabs"}
    assert_same(graph, {**options, "leak": "exponential"}, x, expected, tmp_path, by_name)


@pytest.mark.parametrize(
    ("name", "options", "moves"),
    [
        ("braille_zero", {"dt": 1e-4, "reset": "zero"}, 600),
        ("braille_subtract", {"dt": 1e-4, "reset": "subtract"}, 600),
        ("braille_subtract", {"library": "snntorch", "reset": "subtract"}, 100),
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
