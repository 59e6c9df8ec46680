"""Spiking layers, however they were written, against hooks and against the neurons' own notes."""

import numpy as np
import pytest
import torch
from torch import nn

from ssc_geometry.models.adapter import Adapter
from ssc_geometry.models.convention import Convention
from ssc_geometry.models.spikes import default_boundaries, spiking_layers
from ssc_geometry.stages.explain import _first_change, _paired

SIZE = 8  # Of time and of every layer, so that no shape tells which axis is time.


class Custom(torch.autograd.Function):
    @staticmethod
    def forward(ctx, excess):
        return excess.clone().gt_(0)


def straight_through(excess):
    soft = torch.sigmoid(4 * excess) + 0.3 * excess
    return ((excess > 0).float() - soft).detach() + soft


def assigned(excess):
    spikes = torch.zeros_like(excess)
    spikes[excess > 0] = 1
    return spikes


FIRE = {
    "greater": lambda x: (x > 0).float(),
    "not below": lambda x: 1 - (x < 0).float(),
    "negated": lambda x: (-x < 0).float(),
    "heaviside": lambda x: torch.heaviside(x, torch.tensor(0.0)),
    "sign": lambda x: (x.sign() + 1) / 2,
    "sign, relu": lambda x: x.sign().relu(),
    "relu, sign": lambda x: x.relu().sign(),
    "sign, greater": lambda x: x.sign().gt(0).float(),
    "relu, bool": lambda x: x.relu().bool().float(),
    "clamp, ceil": lambda x: x.clamp(0, 1).ceil(),
    "ceil, clamp": lambda x: x.ceil().clamp(0, 1),
    "round": lambda x: (x + 0.5).clamp(0, 1).round(),
    "floor": lambda x: (x + 1).floor().clamp(min=0),
    "cast": lambda x: (x + 1).relu().int().float(),
    "where": lambda x: torch.where(x > 0, 1.0, 0.0),
    "masked_fill": lambda x: torch.ones_like(x).masked_fill(x <= 0, 0),
    "assigned": assigned,
    "straight through": straight_through,
    "autograd": Custom.apply,
}
IN_OTHER_UNITS = {
    "integers": lambda x: ((4096 * x).long() > 0).float(),
    "clamped integers": lambda x: (4096 * x).long().clamp(0, 1).float(),
    "steep clamp": lambda x: (1e9 * x).clamp(0, 1),
}


class Neurons(nn.Module):
    """Notes its membranes' excess and its spikes as [T,N], for the test to compare with."""

    def __init__(self, fire, form):
        super().__init__()
        self.fire, self.form = fire, form
        self.mixing = nn.Parameter(0.4 * torch.rand(SIZE, SIZE) + torch.eye(SIZE))

    def forward(self, currents):
        spikes, excess = getattr(self, self.form)(currents)
        self.noted = spikes[0].numpy().round(), excess[0].numpy()
        return spikes

    def stepwise(self, currents):
        v, spikes, excess = 0, [], []
        for current in currents.unbind(1):
            v = 0.7 * v + current
            excess.append(v - 1)
            spikes.append(self.fire(excess[-1]))
            v = torch.where(v > 1, 0, v)  # A second comparison, which is no layer.
        return torch.stack(spikes, 1), torch.stack(excess, 1)

    def parallel(self, currents):
        excess = currents.transpose(1, 2) @ self.mixing - 1
        return self.fire(excess).transpose(1, 2), excess.transpose(1, 2)

    def flat_parallel(self, currents):
        excess = torch.addmm(-torch.ones(SIZE, 1), self.mixing, currents.transpose(0, 1).flatten(1))
        return self.fire(excess)[None], excess[None]

    def time_last(self, currents):
        membranes = [currents[:, 0]]
        for current in currents.unbind(1)[1:]:
            membranes.append(0.7 * membranes[-1] + current)
        excess = torch.stack(membranes, -1) - 1
        return self.fire(excess).transpose(1, 2), excess.transpose(1, 2)

    def buffered(self, currents):
        v, membranes = 0, torch.zeros(1, SIZE, SIZE)
        for step in range(SIZE):
            membranes[..., step] = v = 0.7 * v + currents[:, step]
        return self.fire(membranes - 1).transpose(1, 2), membranes.transpose(1, 2) - 1

    def merged(self, currents):
        excess = currents.cumsum(1).mT.reshape(-1) - 1
        return self.fire(excess).view(1, SIZE, SIZE).mT, excess.view(1, SIZE, SIZE).mT


def network(fire, form):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(SIZE, SIZE), Neurons(fire, form), nn.Linear(SIZE, SIZE))
    model.extend([Neurons(fire, form), nn.Linear(SIZE, 3)])
    for layer in model[::2]:
        layer.weight.data *= 3
    return model.requires_grad_(False).eval()


def inline(model):
    """The same network, with no module around its neurons."""

    def scores(x):
        for layer in model:
            x = layer.forward(x)
        return x

    return scores


def inputs():
    clean = np.random.default_rng(0).poisson(0.5, (SIZE, SIZE))
    clean[3, 2] = 2
    moved = clean.copy()
    moved[3:5, 2] += [-1, 1]
    return clean, moved


def assert_explained(model, subject, has_units=True):
    runs, noted = [], []
    for counts in inputs():
        runs.append(spiking_layers(Adapter(subject, Convention(readout="sum")), counts))
        noted.append(np.array([model[1].noted, model[3].noted]))  # [layer, kind, step, neuron]
        np.testing.assert_array_equal([layer.spikes for layer in runs[-1]], noted[-1][:, 0])
    step, layer, neuron = np.argwhere((noted[0] != noted[1])[:, 0].swapaxes(0, 1))[0]
    name, *found, _, before, after, clean_excess, moved_excess = _first_change(_paired(*runs), SIZE)
    assert (name, *found) == (runs[0][layer].name, step, neuron)
    assert [before, after] == [run[layer, 0, step, neuron] for run in noted]
    if has_units and max(before, after) == 1:
        expected = [run[layer, 1, step, neuron] for run in noted]
        assert [clean_excess, moved_excess] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("form", ["stepwise", "parallel"])
@pytest.mark.parametrize("fire", FIRE | IN_OTHER_UNITS)
def test_every_way_to_fire(fire, form):
    model = network((FIRE | IN_OTHER_UNITS)[fire], form)
    assert default_boundaries(Adapter(model, Convention(readout="sum")), inputs()[0]) == ("1", "3")
    assert_explained(model, model, fire in FIRE)
    assert_explained(model, inline(model), fire in FIRE)


@pytest.mark.parametrize("form", ["flat_parallel", "time_last", "buffered", "merged"])
def test_time_is_followed_to_any_axis(form):
    model = network(FIRE["greater"], form)
    assert default_boundaries(Adapter(model, Convention(readout="sum")), inputs()[0]) == ("1", "3")
    assert_explained(model, model)
    assert_explained(model, inline(model))


class Pruned(nn.Linear):
    def forward(self, x):
        kept = self.weight.abs() > 0.1
        self.rate = (x > 0.5).float().mean()
        assert (x < 100).all()
        return nn.functional.linear((x > 0).float(), self.weight * kept)


def test_masks_logs_and_checks_are_no_layers():
    adapter = Adapter(nn.Sequential(Pruned(SIZE, 3)), Convention(readout="sum"))
    assert spiking_layers(adapter, inputs()[0]) == []
    assert default_boundaries(adapter, inputs()[0]) == ()


def test_a_refractory_counter_and_a_rounded_membrane_belong_to_their_neurons():
    noted = []

    def model(x):
        v, resting = torch.zeros(1, SIZE), torch.zeros(1, SIZE, dtype=torch.int64)
        for current in x.unbind(1):
            v = (16 * (0.7 * v + 1.3 * current)).round() / 16
            fired = (v > 1) & (resting == 0)
            v, resting = v * ~fired, torch.where(fired, 2, (resting - 1).clamp(min=0))
            noted.append(fired)
        return torch.stack(noted, 1).float()

    (layer,) = spiking_layers(Adapter(model, Convention(readout="sum")), inputs()[0])
    np.testing.assert_array_equal(layer.spikes, torch.cat(noted))


def test_a_layer_after_the_sum_over_time_has_no_step():
    def model(x):
        return ((x * torch.arange(SIZE)[:, None]).sum(1) > limits).float()

    clean, moved = inputs()
    limits = torch.tensor(np.arange(SIZE) @ clean + 0.5)
    pairs = _paired(*(spiking_layers(Adapter(model), counts) for counts in (clean, moved)))
    assert _first_change(pairs, SIZE)[1:3] == (None, 2)


def test_layers_that_share_a_module_or_a_loop_are_told_apart():
    class Fire(nn.Module):
        def forward(self, v):
            return torch.heaviside(v - 1, torch.tensor(0.0))

    class Shared(nn.Module):
        def __init__(self):
            super().__init__()
            self.fire, self.layers = Fire(), network(None, None)[:3:2]

        def forward(self, x):
            membranes, outputs = [0, 0], []
            for step in range(SIZE):
                spikes = x[:, step]
                for depth, layer in enumerate(self.layers):
                    membranes[depth] = 0.7 * membranes[depth] + layer(spikes)
                    spikes = self.fire(membranes[depth])
                outputs.append(spikes)
            return torch.stack(outputs, 1)

    model, hooked = Shared(), []
    model.fire.register_forward_hook(lambda _, __, spikes: hooked.append(spikes))
    first, second = spiking_layers(Adapter(model, Convention(readout="sum")), inputs()[0])
    np.testing.assert_array_equal(first.spikes, torch.cat(hooked[::2]))
    np.testing.assert_array_equal(second.spikes, torch.cat(hooked[1::2]))


def test_layers_behind_numpy_are_found():
    model = network(FIRE["heaviside"], "stepwise")
    assert_explained(model, lambda x: model(torch.tensor(x.numpy().copy())))


def test_boundaries_of_stored_studies_stay_and_all_layers_are_explained():
    model = network(FIRE["greater"], "stepwise")
    model[1].form = "parallel"
    assert default_boundaries(Adapter(model, Convention(readout="sum")), inputs()[0]) == ("3",)
    assert_explained(model, model)
