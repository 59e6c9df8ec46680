"""A layer with recurrent weights stays one layer in a pass of its own, however it is written."""

import pytest
import torch
from graph_checks import graph_of, hold_to_the_card, hold_to_the_model, sparse_counts
from torch import nn

from ssc_geometry.models.adapter import Adapter

FEATURES = 12
# The next membrane, from the last one, the current, and two weighted sums of the last spikes.
UPDATES = {
    "feedback last": lambda v, current, back, _: 0.8 * v + current + back,
    "feedback first": lambda v, current, back, _: back + 0.8 * v + current,
    "feedback with the current": lambda v, current, back, _: 0.8 * v + (current + 0.2 * back),
    "gated": lambda v, current, back, gate: torch.lerp(v, current + back, gate.sigmoid()),
}


class Recurrent(nn.Module):
    def __init__(self, update):
        super().__init__()
        self.update, self.feed = update, nn.Linear(FEATURES, 6)
        self.back, self.gate = nn.Linear(6, 6), nn.Linear(6, 6)

    def forward(self, x):
        v = z = x.new_zeros(len(x), 6)
        spikes = []
        for current in (3 * self.feed(x)).unbind(1):
            v = self.update(v * (1 - z), current, self.back(z), self.gate(z))
            z = (v > 0.5).float()
            spikes.append(z)
        return torch.stack(spikes, 1)


class BothWays(nn.Module):
    def __init__(self, update, in_one_batch):
        super().__init__()
        self.layers = nn.ModuleList(Recurrent(update) for _ in range(2))
        self.in_one_batch, self.head = in_one_batch, nn.Linear(FEATURES, 3)

    def forward(self, x):
        for layer in self.layers:
            if self.in_one_batch:
                ahead, back = layer(torch.cat([x, x.flip(1)])).chunk(2)
            else:
                ahead, back = layer(x), layer(x.flip(1))
            x = torch.cat([ahead, back.flip(1)], 2)
        return self.head(x).sum(1)


def network(update, in_one_batch):
    torch.manual_seed(0)
    return Adapter(BothWays(UPDATES[update], in_one_batch))


@pytest.mark.parametrize("in_one_batch", [False, True])
@pytest.mark.parametrize("update", UPDATES)
def test_the_graph_does_not_grow_with_the_horizon(update, in_one_batch):
    adapter = network(update, in_one_batch)
    short, long = (graph_of(adapter, sparse_counts(n, FEATURES, 0)) for n in (24, 48))
    assert len(long.nodes) <= 1.05 * len(short.nodes)


@pytest.mark.slow
@pytest.mark.parametrize("in_one_batch", [False, True])
@pytest.mark.parametrize("update", ["feedback first", "gated"])
def test_it_follows_its_model_on_the_cpu_and_the_card(update, in_one_batch):
    hold_to_the_card(hold_to_the_model(network(update, in_one_batch), 16, FEATURES, []))


class Decoder(nn.Module):
    """Its second loop gets no new input: only a summary of the first, or its own last spikes."""

    def __init__(self, driven):
        super().__init__()
        self.encoder, self.driven = Recurrent(UPDATES["feedback last"]), driven
        self.feed, self.back, self.head = nn.Linear(6, 6), nn.Linear(6, 6), nn.Linear(6, 3)

    def forward(self, x):
        v = summary = self.encoder(x).sum(1) / 4
        z = total = torch.zeros_like(v)
        for _ in range(x.shape[1]):
            v = 0.95 * v - 0.5 * z + self.back(z) + (3 * self.feed(summary) if self.driven else 0.2)
            z = (v > 0.5).float()
            total = total + z
        return self.head(total)


@pytest.mark.parametrize("driven", [False, True])
def test_a_loop_without_new_input_is_a_pass(driven):
    torch.manual_seed(0)
    adapter = Adapter(Decoder(driven))
    short, long = (graph_of(adapter, sparse_counts(n, FEATURES, 0)) for n in (24, 48))
    assert len(long.nodes) == len(short.nodes) and long.steps > 90
    hold_to_the_model(adapter, 24, FEATURES, [])
