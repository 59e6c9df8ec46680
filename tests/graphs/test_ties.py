"""Scaled spike counts stand as the counts themselves do, on either engine."""

import numpy as np
import pytest
import torch
from graph_checks import graph_of, hold_to_the_model, sparse_counts
from spiking_parts import Apply
from torch import nn
from torch.nn import functional as F

from ssc_geometry.engines.general import GeneralEngine
from ssc_geometry.engines.near_ties import NearTies
from ssc_geometry.graph import finishing
from ssc_geometry.graph.definition import Definition
from ssc_geometry.graph.editing import Draft
from ssc_geometry.graph.storage import graphs_sha256
from ssc_geometry.models.adapter import Adapter
from ssc_geometry.models.convention import Convention

STEPS, CLASSES, VOTERS = 12, 3, 10
BALLOT = torch.eye(CLASSES).repeat_interleave(VOTERS, 1) / VOTERS
INPUTS = np.stack([sparse_counts(STEPS, CLASSES * VOTERS, seed, 0.3) for seed in range(300)])


def pooled(z):
    return F.avg_pool1d(z, VOTERS)


def groups(z):
    return z.unflatten(-1, (CLASSES, VOTERS))


def accumulated(z, each):
    total = 0
    for step in z.unbind(1):
        total = total + each(step)
    return total


VOTES = {
    "pool, then mean": lambda z: pooled(z).mean(1),
    "mean, then pool": lambda z: pooled(z.mean(1)),
    "divided at each step": lambda z: accumulated(z, lambda s: groups(s).sum(-1) / STEPS),
    "times a tenth": lambda z: groups(0.1 * z).sum((1, 3)),
    "times a root": lambda z: groups(z * 7**-0.5).sum((1, 3)),
    "a matrix": lambda z: (z @ BALLOT.T).mean(1),
    "a matrix after the mean": lambda z: z.mean(1) @ BALLOT.T,
    "a layer with a bias": lambda z: accumulated(
        z, lambda s: F.linear(s, BALLOT, torch.ones(3) / 3)
    ),
    "a convolution": lambda z: F.conv1d(z.mT, BALLOT[..., None]).mean(2),
    "class by class": lambda z: torch.stack([g.mean(2).sum(1) for g in z.split(VOTERS, 2)], 1),
    "in halves": lambda z: 0.1 * groups(z[:, :5]).sum((1, 3)) + pooled(z[:, 5:]).sum(1),
    "softmax": lambda z: pooled(z).mean(1).softmax(1),
    "log_softmax": lambda z: (pooled(z).sum(1) / 0.7).log_softmax(1),
    "logsumexp": lambda z: (y := pooled(z).mean(1)) - y.logsumexp(1, True),
    "a running sum": lambda z: pooled(z).cumsum(1).amax(1),
    "readout mean": pooled,
}


def voting(vote):
    parts = Apply(lambda x: (x > 0).float()), Apply(vote)
    return Adapter(nn.Sequential(*parts), Convention(readout="mean" if vote is pooled else None))


def leaders(scores):
    return scores == scores.max(1, keepdims=True)


def counted(inputs):
    return (inputs > 0).reshape(len(inputs), -1, CLASSES, VOTERS).sum((1, 3))


@pytest.mark.parametrize("name", VOTES)
def test_votes_stand_as_their_counts(name):
    adapter, expected = voting(VOTES[name]), leaders(counted(INPUTS))
    assert (expected.sum(1) > 1).sum() > 10
    exact = Definition(graph_of(adapter, INPUTS[0])).scores(INPUTS)
    np.testing.assert_allclose(exact, adapter(adapter.tensor(INPUTS)), 1e-5, 1e-6)
    assert np.array_equal(leaders(exact), expected)
    probe = GeneralEngine(adapter, {}, 301).open(np.zeros_like(INPUTS[0]))
    edits = np.stack([*INPUTS.nonzero(), INPUTS[INPUTS > 0]])
    assert np.array_equal(leaders(probe.edited(edits, len(INPUTS))), expected)


def test_classes_of_unequal_size_tie_at_equal_rates():
    def vote(z):
        return torch.stack([z[..., :3].mean(2), z[..., 3:9].mean(2)], 2).mean(1)

    exact = Definition(graph_of(voting(vote), INPUTS[0])).scores(INPUTS)
    spikes = (INPUTS > 0).sum(1)
    rates = np.stack([2 * spikes[:, :3].sum(1), spikes[:, 3:9].sum(1)], 1)
    assert np.array_equal(leaders(exact), leaders(rates))


def test_a_voting_layer_can_be_a_boundary():
    adapter = voting(pooled)
    exact = Definition(graph_of(adapter, INPUTS[0], ["1"])).scores(INPUTS)
    assert np.array_equal(leaders(exact), leaders(counted(INPUTS)))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["readout mean", "a layer with a bias"])
def test_its_kernels_trace_and_replace(name):
    hold_to_the_model(voting(VOTES[name]), STEPS, CLASSES * VOTERS, ["0", "1"])


@pytest.mark.parametrize(
    "vote",
    [
        lambda z: F.avg_pool1d(z, 8).sum(1) / 1024,
        lambda z: groups(z).sum((1, 3)) / 120,
        lambda z: pooled(z).mean(1) @ torch.linspace(0.3, 2, 9).exp().view(3, 3),
        lambda z: (pooled(z).cumsum(1) > 1.5).sum(1),
        lambda z: sum(0.9**t * step for t, step in enumerate(pooled(z).unbind(1))),
    ],
)
def test_other_graphs_are_left_alone(vote, monkeypatch):
    found = graph_of(voting(vote), INPUTS[0])
    monkeypatch.setattr(finishing, "with_whole_sums", lambda g, kept: Draft(g).finished(kept))
    assert graphs_sha256({0: found}) == graphs_sha256({0: graph_of(voting(vote), INPUTS[0])})


def test_the_general_engine_invents_no_tie():
    apart = [[1, 1 - 2e-5], [2**24 - 1, 2**24 - 2], [1e-30, 0], [np.inf, 3], [np.nan, 1], [0, -1e9]]
    scores = np.array(apart, np.float32)
    np.testing.assert_array_equal(NearTies(1000, None).restored(scores), scores)


@pytest.mark.parametrize(("squash", "logits"), [(torch.sigmoid, [13.5, 15]), (torch.tanh, [7, 8])])
def test_nor_where_a_last_squashing_has_brought_scores_together(squash, logits):
    def run():
        return squash(torch.tensor([logits], dtype=torch.float32)).numpy()

    scores = run()
    assert NearTies(40, run).restored(scores).tolist() == scores.tolist()
    assert np.ptp(NearTies(40, lambda: scores).restored(scores)) == 0


@pytest.mark.parametrize("normalise", [torch.softmax, torch.log_softmax])
def test_the_general_engine_sees_ties_through_a_softmax_of_large_sums(normalise):
    random = np.random.default_rng(0)
    first = random.random((30, 400, VOTERS)) < 0.3
    second = random.permuted(first, axis=1)
    second[::2, 7, 0] ^= True
    inputs = np.concatenate([first, second, 0 * first], 2).astype(np.uint16)
    adapter = voting(lambda z: normalise(accumulated(z, pooled), 1))
    ties = NearTies(400, lambda: adapter(adapter.tensor(inputs[:1])))
    scores, expected = adapter(adapter.tensor(inputs)), leaders(counted(inputs))
    assert not np.array_equal(leaders(scores), expected)
    assert np.array_equal(leaders(ties.restored(scores)), expected)
