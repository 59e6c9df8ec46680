import numpy as np
import pytest
import torch
from scipy import stats

from ssc_geometry.perturbations.neighborhoods import ADJACENT, named
from ssc_geometry.training import remedies
from ssc_geometry.training.small_network import SmallNetwork


def test_jitter_keeps_every_event_and_has_the_stated_width():
    counts = np.zeros((21, 2), np.uint16)
    counts[10, 0], counts[0, 1] = 60_000, 500
    jittered = remedies.jitter(counts, 1.5, np.random.default_rng(0))
    assert jittered.sum(0).tolist() == [60_000, 500] and counts[10, 0] == 60_000
    for distance in range(4):
        noise = stats.norm(np.linspace(0.005, 0.995, 100), 1.5)  # From each place in the bin.
        share = np.mean(noise.cdf(distance + 1) - noise.cdf(distance))
        assert jittered[10 + distance, 0] / 60_000 == pytest.approx(share, abs=0.006)


@pytest.mark.parametrize("name", ["adjacent", "feature", "delete", "insert"])
def test_one_random_move_draws_every_neighbor_and_nothing_else(name):
    counts, rng = np.array([[1, 0], [3, 1], [0, 0]], np.uint16), np.random.default_rng(0)
    neighborhood = named(name)
    drawn = {remedies.random_moves(counts, 1, rng, neighborhood).tobytes() for _ in range(100)}
    assert drawn == {neighbor.tobytes() for neighbor in neighborhood.moves(counts).apply(counts)}


def test_many_moves_leave_counts_that_so_many_single_moves_can_reach():
    rng = np.random.default_rng(0)
    for density in (0, 0.1, 0.5, 3):
        counts = rng.poisson(density, (6, 4)).astype(np.uint16)
        for moves in (2, 5, 1000):
            moved = remedies.random_moves(counts, moves, rng)
            assert moved.min() >= 0 and (moved.sum(0) == counts.sum(0)).all()
            assert np.abs((moved - counts).cumsum(0)).sum() <= moves  # The earth mover's distance.


def test_the_worst_move_on_a_linear_model_is_the_worst_of_all():
    rng = np.random.default_rng(0)
    matrix = torch.tensor(rng.normal(size=(24, 2)), dtype=torch.float32)
    inputs, labels = list(rng.poisson(0.5, (8, 6, 4))), torch.arange(8) % 2

    def score(batch):
        return torch.stack(list(batch)).flatten(1) @ matrix

    found = remedies.worst_moves(score, inputs, labels, 1, rng)
    for counts, label, worst in zip(inputs, labels, found, strict=True):
        neighbors = ADJACENT.moves(counts).apply(counts)
        scores = score(torch.from_numpy(neighbors))
        assert (worst == neighbors[(scores[:, label] - scores[:, 1 - label]).argmin()]).all()


def test_the_penalty_by_hand():
    even, odds_of_three = torch.zeros(1, 2), torch.tensor([[3.0, 1.0]]).log()
    clean, moved = torch.tensor([3.0, 4.0]), torch.tensor([3.0, 5.0])
    penalty = remedies.consistency(even, odds_of_three, [clean, clean], [moved, clean])
    assert penalty.item() == pytest.approx(0.25 * 2**0.5 + (0.2 + 0) / 2)


def test_the_penalty_has_a_finite_gradient_where_nothing_changes():
    scores, silent = torch.ones(2, 3, requires_grad=True), torch.zeros(4, requires_grad=True)
    penalty = remedies.consistency(scores, scores * 1, [silent], [silent * 1])
    penalty.backward()
    assert penalty == 0 and not scores.grad.any() and not silent.grad.any()


def test_the_small_network_is_one_function_in_both_modes():
    torch.manual_seed(0)
    network, counts = SmallNetwork(neurons=16), torch.poisson(torch.full((3, 40, 35), 9.0))
    scores = network.train()(counts)
    assert torch.equal(scores, network.eval()(counts)) and not torch.equal(scores[0], scores[1])
