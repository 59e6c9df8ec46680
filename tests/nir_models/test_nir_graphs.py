"""Hand-made graphs against their equations, and the graphs and options that are refused."""

import pickle

import h5py
import nir
import numpy as np
import pytest
import torch
from scipy.signal import correlate

from ssc_geometry.errors import InputError
from ssc_geometry.models.nir import is_nir, load_nir, network

RANDOM = np.random.default_rng(0)
X = RANDOM.poisson(0.8, (2, 12, 3)).astype(np.float32)
ONES = np.ones(3)
ZERO = {"dt": 0.5, "reset": "zero"}


def graph(edges, shape=(3,), **nodes):
    """`edges` reads like "input a b output, b a": paths, with commas between them."""
    paths = [path.split() for path in edges.split(",")]
    pairs = [(path[i], path[i + 1]) for path in paths for i in range(len(path) - 1)]
    ends = {"input": nir.Input(np.array(shape)), "output": nir.Output(np.array([3]))}
    return nir.NIRGraph(ends | nodes, pairs, type_check=False)


def lone(node, shape=(3,)):
    return graph("input node output", shape, node=node)


def run(source, options=None, x=X):
    return load_nir(source, options)(torch.tensor(x)).detach().numpy()


def lif():
    return nir.LIF(tau=2 * ONES, r=3 * ONES, v_leak=0 * ONES, v_threshold=ONES)


def affine(seed):
    random = np.random.default_rng(seed)
    return nir.Affine(random.normal(size=(3, 3)), random.normal(size=3))


def test_every_node_of_the_installed_nir_is_known():
    kinds = {name for name in nir.ir.__all__ if isinstance(getattr(nir, name), type)}
    assert kinds - {"NIRNode", "NIRGraph"} <= {*network.STATELESS, *network.STATEFUL}


@pytest.mark.parametrize("kind", ["I", "IF", "LI", "LIF", "CubaLI", "CubaLIF"])
@pytest.mark.parametrize("reset", ["zero", "subtract"])
def test_neurons_follow_the_formats_equations(kind, reset):
    tau, tau_syn, r, w_in, threshold = np.random.default_rng(1).uniform(1, 2, (5, 3))
    v_leak, v_reset, dt = np.array([0.2, 0, -0.1]), np.array([0.1, -0.3, 0]), 0.5
    fields = {"r": r}
    if "L" in kind:
        fields |= {"v_leak": v_leak, "tau_mem" if "Cuba" in kind else "tau": tau}
    if "Cuba" in kind:
        fields |= {"tau_syn": tau_syn, "w_in": w_in}
    if "F" in kind:
        fields |= {"v_threshold": threshold, "v_reset": v_reset}
    i, v, expected = 0, v_leak if "L" in kind else 0, []
    for x in X.swapaxes(0, 1):
        i = i + dt / tau_syn * (w_in * x - i) if "Cuba" in kind else x
        v = v + dt * ((v_leak - v + r * i) / tau if "L" in kind else r * i)
        expected.append(v > threshold if "F" in kind else v)
        if "F" in kind:
            v = np.where(v > threshold, v_reset if reset == "zero" else v - threshold, v)
    got = run(lone(getattr(nir, kind)(**fields)), {"dt": dt, "reset": reset})
    assert got.std() > 0
    np.testing.assert_allclose(got, np.stack(expected, 1), atol=1e-5)


def test_an_integrator_with_r_of_1_adds_its_input_unless_it_has_a_step_of_its_own():
    node = lone(nir.I(ONES))
    assert (run(node) == X.cumsum(1)).all() and (run(node, {"dt": 1e-3}) == X.cumsum(1)).all()
    assert (run(node, {"nodes": {"node": {"dt": 0.5}}}) == X.cumsum(1) / 2).all()


def test_plain_subtraction_can_be_asked_of_a_neuron_that_looks_like_snntorchs():
    node = lone(nir.LIF(tau=10 * ONES, r=10 * ONES, v_leak=0 * ONES, v_threshold=ONES))
    x = np.zeros((1, 3, 3), np.float32)
    x[0, 0] = 2.5  # 1.5 is left, which decays to 1.35: above one threshold and below two.
    assert run(node, {"dt": 1, "reset": "subtract_plain"}, x)[0, :, 0].tolist() == [1, 1, 0]
    assert run(node, {"dt": 1, "reset": "subtract"}, x)[0, :, 0].tolist() == [1, 0, 0]
    assert "subtract_late" in load_nir(node, {"dt": 1, "reset": "subtract"}).nir_notes[0]


@pytest.mark.parametrize("step", [1, 1 / 127, 0.1, 2**-12, None])
def test_firing_at_the_threshold_is_asked_about_where_weights_lie_on_a_grid(step):
    random = np.random.default_rng(0)
    weight = random.integers(-100, 100, (3, 3)) * step if step else random.normal(size=(3, 3))
    cells = nir.IF(r=2 * ONES, v_threshold=3 * ONES)
    source = nir.NIRGraph.from_list(nir.Linear(weight.astype(np.float32)), cells)
    if step:
        with pytest.raises(InputError, match=r"spikingjelly.*at the threshold"):
            load_nir(source, ZERO)
    else:
        assert (run(source, ZERO) == run(source, {"library": "spikingjelly"})).all()
    assert load_nir(source, ZERO | {"library": "none"}).nir_options == ZERO


def test_firing_at_the_threshold_or_above_it():
    node, x = lone(nir.IF(r=2 * ONES, v_threshold=2 * ONES)), np.ones((1, 6, 3), np.float32)
    assert run(node, ZERO, x)[0, :, 0].tolist() == [0, 0, 1, 0, 0, 1]
    assert run(node, ZERO | {"fires": "at"}, x)[0, :, 0].tolist() == [0, 1, 0, 1, 0, 1]


def test_scale_threshold_and_delays():
    scale = np.array([1.0, 2, 0.5])
    chain = nir.NIRGraph.from_list(
        nir.Scale(scale), nir.Threshold(ONES), nir.Delay(np.array([0.003, 0, 0.001]))
    )
    expected = np.zeros_like(X)
    for feature, lag in enumerate([3, 0, 1]):
        expected[:, lag:, feature] = (X * scale > 1)[:, : 12 - lag, feature]
    assert (run(chain, {"dt": 1e-3}) == expected).all()


def test_convolutions_and_pools():
    x = RANDOM.poisson(1, (1, 1, 2, 4, 6)).astype(np.float32)
    weight = RANDOM.normal(size=(1, 2, 3, 3))
    padded = np.pad(x[0, 0], [(0, 0), (1, 1), (1, 1)])
    same = lone(nir.Conv2d(None, weight, 1, "same", 1, 1, np.ones(1)), (2, 4, 6))
    expected = correlate(padded, weight[0], "valid") + 1
    np.testing.assert_allclose(run(same, x=x).ravel(), expected.ravel(), atol=1e-5)

    taps = RANDOM.normal(size=(2, 1, 2))
    grouped = lone(nir.Conv1d(None, taps, 2, 0, 3, 2, np.zeros(2)), (2, 24))
    rows = x.reshape(2, 24)
    expected = rows[:, 0:21:2] * taps[:, :, 0] + rows[:, 3::2] * taps[:, :, 1]
    got = run(grouped, x=x.reshape(1, 1, 48))
    np.testing.assert_allclose(got.ravel(), expected.ravel(), atol=1e-5)

    sums = x.reshape(2, 2, 2, 2, 3).sum((2, 4)).ravel()
    for pool, expected in [(nir.SumPool2d, sums), (nir.AvgPool2d, sums / 6)]:
        got = run(lone(pool((2, 3), (2, 3), (0, 0)), (2, 4, 6)), x=x)
        np.testing.assert_allclose(got.ravel(), expected, atol=1e-6)


def test_a_stack_of_matrices():
    weight, x = RANDOM.normal(size=(2, 4, 3)), X.reshape(2, 6, 2, 3)
    expected = np.einsum("koi,btki->btko", weight, x).reshape(2, 6, 8)
    np.testing.assert_allclose(run(lone(nir.Linear(weight), (2, 3)), x=x), expected, atol=1e-5)


def recurrent():
    inner = graph("input lif output, lif back lif", lif=lif(), back=affine(1))
    return graph("input fc layer output, input output", fc=affine(0), layer=inner)


def test_a_nested_loop_with_a_skip_whatever_the_order_of_edges():
    fc, back = affine(0), affine(1)
    v, spikes, expected = 0, np.zeros((2, 3)), []
    for x in X.swapaxes(0, 1):
        v = 0.75 * v + 0.75 * (x @ fc.weight.T + fc.bias + spikes @ back.weight.T + back.bias)
        spikes = v > 1
        v = v * ~spikes
        expected.append(spikes + x)
    source = recurrent()
    for _ in range(2):
        assert (run(source, ZERO) == np.stack(expected, 1)).all()
        source.edges.reverse()
        source.nodes["layer"].edges.reverse()


def test_a_loop_with_two_entrances_is_asked_about():
    source = graph("input a b output, input b a", a=nir.Scale(ONES), b=nir.Scale(ONES))
    with pytest.raises(InputError, match=r"which runs first.*feedback"):
        load_nir(source)
    assert (run(source, {"feedback": [["b", "a"]]}) == 2 * X.cumsum(1)).all()


def test_the_module_is_an_ordinary_one():
    before = torch.get_rng_state()
    module = load_nir(recurrent(), ZERO)
    assert torch.equal(before, torch.get_rng_state())
    assert {"fc", "layer.lif", "layer.back"} <= dict(module.named_modules()).keys()
    x = torch.tensor(X, requires_grad=True)
    first = module(x)
    assert torch.equal(first, module(x)) and torch.equal(first[1:], module(x[1:]))
    assert torch.equal(first, pickle.loads(pickle.dumps(module))(x))
    first.sum().backward()
    assert module.fc.weight.grad.abs().sum() > 0 and x.grad.isfinite().all()


def test_names_that_torch_has_taken():
    source = graph("input forward type output", forward=affine(0), type=affine(1))
    assert {"forward_", "type_"} <= dict(load_nir(source).named_children()).keys()


def test_a_file_as_older_versions_wrote_it(tmp_path):
    """With a batch axis in the input, wrong shapes inside, and no v_reset, w_in or input_shape."""
    cuba = nir.CubaLIF(ONES, 2 * ONES, 3 * ONES, 0 * ONES, ONES)
    nodes = {
        "conv": nir.Conv2d((2, 2), np.ones((3, 1, 2, 2)), 1, 0, 1, 1, np.zeros(3)),
        "flat": nir.Flatten(np.array([3, 1, 1]), 0),
        "inner": graph("input cuba output", (7,), cuba=cuba),
    }
    source, path = graph("input conv flat inner output", (1, 2, 2), **nodes), tmp_path / "old.h5"
    nir.write(path, source)
    with h5py.File(path, "r+") as file:
        old = file["node/nodes"]
        del old["inner/nodes/cuba/v_reset"], old["inner/nodes/cuba/w_in"], file["version"]
        del old["conv/input_shape"], old["flat/input_type"], old["input/shape"]
        old["input/shape"] = [1, 1, 2, 2]
    x = X.reshape(2, 9, 4)
    assert is_nir(path) and run(path, ZERO, x).any()
    assert (run(path, ZERO, x) == run(source, ZERO, x)).all()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (None, '(?s)"dt", the time step.*"reset", which is'),
        ("dt=1", "must be a dictionary"),
        ({**ZERO, "rest": 1}, "no key 'rest'.*reset"),
        ({**ZERO, "dt": 0}, "positive number"),
        ({**ZERO, "dt": True}, "positive number"),
        ({**ZERO, "dt": 5}, "shorter than the step of 5"),
        ({**ZERO, "reset": "soft"}, "zero or subtract"),
        ({"library": "lava"}, "snntorch or norse"),
        ({**ZERO, "max_spikes": 1.5}, "a whole number"),
        ({**ZERO, "nodes": {"fc": {"library": "norse"}}}, "no key 'library'"),
        ({**ZERO, "floor": float("nan")}, "a number"),
        ({**ZERO, "nodes": {"lif": {"reset": "none"}}}, "nearest are: layer.lif"),
        ({**ZERO, "nodes": {"fc": {"output": "fc"}}}, "no key 'output'"),
        ({**ZERO, "output": "scores"}, "no node here"),
        ({**ZERO, "feedback": [["fc", "input"]]}, "no edge"),
        ({**ZERO, "feedback": ["fc", "input"]}, "list of edges"),
        ({**ZERO, "input_shape": [4]}, r"does not fit|cannot add"),
        ({**ZERO, "input_shape": [10**6, 10**6]}, "the limit is"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(InputError, match=cause):
        load_nir(recurrent(), options)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (lif(), "lone LIF"),
        (lone(nir.IF(ONES, ONES)), '"spikes" in one step'),
        (lone(nir.Delay(0.7 * ONES)), "1.4 steps"),
        (lone(nir.Scale(np.nan * ONES)), "'node'.*NaN"),
        (lone(lif(), (1,)), r"'node' \(LIF\) does not fit"),
        (lone(nir.Linear(np.ones((2, 5)))), r"'node' \(Linear\) does not fit"),
        (graph("input missing output"), "names 'missing'"),
        (graph("input output, a output", a=affine(0)), "Nothing leads.*'a'"),
        (graph("input output, b output", b=nir.Input(np.array([3]))), "2 Input nodes"),
        (graph("input output, input b", b=nir.Output(np.array([3]))), '"output": one of b, output'),
        (graph("input a output, input output", a=nir.Linear(np.ones((1, 3)))), "cannot add"),
    ],
)
def test_bad_graphs(source, cause):
    with pytest.raises(InputError, match=cause):
        load_nir(source, {"dt": 0.5, "reset": "subtract"})


def test_bad_files(tmp_path):
    path = tmp_path / "net.nir"
    nir.write(path, recurrent())
    with h5py.File(path, "r+") as file:
        file["node/nodes/layer/nodes/lif/type"][()] = "Izhikevich"
    with pytest.raises(InputError, match=r"'layer.lif' \(Izhikevich\)"):
        load_nir(path)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(InputError, match="cut short"):
        load_nir(path)


def test_frames_with_their_axes_in_another_order_are_refused():
    module = load_nir(lone(nir.Flatten(None, 0), (2, 4, 6)))
    with pytest.raises(InputError, match=r"\[2, 4, 6\].*\[4, 6, 2\]"):
        module(torch.zeros(1, 5, 4, 6, 2))
