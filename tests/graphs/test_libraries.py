"""Networks as the spiking libraries' users write them get a graph, and it follows them."""

import norse.torch as norse
import pytest
import rockpool.nn.combinators
import rockpool.nn.modules as rockpool_layers
import sinabs
import sinabs.layers
import snntorch
import torch
from graph_checks import hold_to_the_model
from spiking_parts import Apply, calibrated, strong
from spikingjelly.activation_based import functional, layer, neuron
from torch import nn

from ssc_geometry.graph.nodes import IntegerSum
from ssc_geometry.models.adapter import Adapter
from ssc_geometry.models.convention import Convention

STEPS, FEATURES, WIDTH = 20, 32, 24


def first(gain=4):
    return strong(nn.Linear(FEATURES, WIDTH), gain)


def spikingjelly(*layers):
    model = nn.Sequential(*layers)
    functional.set_step_mode(model, "m")
    return Adapter(model, Convention("TBF", "mean"))


def spikingjelly_dense(*middle):
    return spikingjelly(strong(layer.Linear(FEATURES, WIDTH), 6), *middle, layer.Linear(WIDTH, 4))


def spikingjelly_cnn():
    return spikingjelly(
        nn.Unflatten(2, (2, 4, 4)),
        strong(layer.Conv2d(2, 16, 3, padding=1, bias=False), 5),
        calibrated(layer.BatchNorm2d(16)),
        neuron.ParametricLIFNode(),
        layer.MaxPool2d(2),
        layer.Flatten(),
        layer.Dropout(0.5),
        strong(layer.Linear(64, 40), 6),
        neuron.LIFNode(),
        layer.VotingLayer(10),
    )


class SnnTorch(nn.Module):
    def __init__(self, cells):
        super().__init__()
        self.first, self.cells, self.last = first(), cells, nn.Linear(WIDTH, 4)

    def forward(self, x):
        states, outputs = self.cells.reset_mem(), []
        states = states if isinstance(states, tuple) else (states,)
        is_recurrent = isinstance(self.cells, snntorch.RLeaky | snntorch.RSynaptic)
        for step in x:
            returned = self.cells(self.first(step), *states)
            states = returned if is_recurrent else returned[1:]
            outputs.append(self.last(returned[0]))
        return torch.stack(outputs)


def snntorch_with(cells):
    return Adapter(SnnTorch(cells), Convention("TBF", "sum"))


def norse_with(*cells):
    model = norse.SequentialState(first(12), *cells, nn.Linear(WIDTH, 4), norse.Lift(nn.Identity()))
    return Adapter(
        model, Convention("TBF", lambda output: output[0].max(0).values + output[0].mean(0))
    )


def sinabs_with(cells):
    model = nn.Sequential(first(), cells, nn.Linear(WIDTH, 4))
    return Adapter(model, Convention(readout="sum", reset=lambda: sinabs.reset_states(model)))


def rockpool_with(cells):
    weights = (
        rockpool_layers.LinearTorch((FEATURES, WIDTH)),
        rockpool_layers.LinearTorch((WIDTH, 4)),
    )
    return Adapter(
        rockpool.nn.combinators.Sequential(weights[0], cells, weights[1]), Convention(readout="sum")
    )


NETWORKS = {
    "spikingjelly IF": lambda: spikingjelly_dense(neuron.IFNode(v_reset=None)),
    "spikingjelly LIF": lambda: spikingjelly_dense(neuron.LIFNode()),
    "spikingjelly QIF": lambda: spikingjelly_dense(neuron.QIFNode()),
    "spikingjelly EIF": lambda: spikingjelly_dense(neuron.EIFNode()),
    "spikingjelly recurrent": lambda: spikingjelly_dense(
        Apply(
            lambda x, cell: torch.stack([cell(step) for step in x]),
            layer.LinearRecurrentContainer(neuron.LIFNode(), WIDTH, WIDTH),
        ).requires_grad_(False)
    ),
    "spikingjelly CNN": spikingjelly_cnn,
    "snnTorch Leaky": lambda: snntorch_with(snntorch.Leaky(0.8, learn_beta=True)),
    "snnTorch Leaky, zero": lambda: snntorch_with(
        snntorch.Leaky(0.8, reset_mechanism="zero", reset_delay=False)
    ),
    "snnTorch Synaptic": lambda: snntorch_with(snntorch.Synaptic(0.6, 0.8)),
    "snnTorch Alpha": lambda: snntorch_with(snntorch.Alpha(0.9, 0.7)),
    "snnTorch Lapicque": lambda: snntorch_with(snntorch.Lapicque(0.6, threshold=0.3)),
    "snnTorch RLeaky": lambda: snntorch_with(snntorch.RLeaky(0.8, linear_features=WIDTH)),
    "snnTorch RSynaptic": lambda: snntorch_with(
        snntorch.RSynaptic(0.6, 0.8, all_to_all=False, V=0.3)
    ),
    "Norse LIF": lambda: norse_with(norse.LIF()),
    "Norse LIFRecurrent": lambda: norse_with(norse.LIFRecurrent(WIDTH, WIDTH)),
    "Norse LSNN": lambda: norse_with(norse.LSNN()),
    "Norse LIFAdEx": lambda: norse_with(norse.LIFAdEx()),
    "sinabs IAF": lambda: sinabs_with(sinabs.layers.IAF(min_v_mem=-1.0)),
    "sinabs LIF": lambda: sinabs_with(sinabs.layers.LIF(4.0, 2.0, norm_input=False)),
    "sinabs ALIF": lambda: sinabs_with(sinabs.layers.ALIF(4.0, 8.0, norm_input=False)),
    "Rockpool LIF": lambda: rockpool_with(rockpool_layers.LIFTorch(WIDTH)),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_a_library_network(name):
    torch.manual_seed(0)
    adapter = NETWORKS[name]()
    if name == "spikingjelly recurrent":
        functional.set_step_mode(adapter.module[1].parts[0], "s")
    with adapter.evaluating():
        graph = hold_to_the_model(adapter, STEPS, FEATURES)
    assert len(graph.nodes) < 120
    assert sum(isinstance(node, IntegerSum) for node in graph.nodes) >= 2
