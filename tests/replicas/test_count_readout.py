import hashlib
from dataclasses import replace

import numpy as np
import pytest
import torch
from small_replicas import SMALL, random_counts, random_replica

from ssc_geometry.data.binning import MAX_COUNT
from ssc_geometry.errors import InputError
from ssc_geometry.networks.replicas.definition import quantise, run
from ssc_geometry.networks.replicas.kernels import evaluate
from ssc_geometry.networks.replicas.model import (
    SURROGATE_SHARPNESS,
    CountReadout,
    ReplicaShape,
    SubtractiveLIF,
    load_count_readout,
)
from ssc_geometry.perturbations.neighborhoods import named
from ssc_geometry.stages.replicas import BUNDLED_REPLICAS

SHAPES = [
    SMALL,
    replace(SMALL, branch=17, recurrent=35, kernel=2, dilations=(1, 2, 3), windows=2),
    replace(SMALL, steps=4, kernel=5, dilations=(4,)),  # The kernel reaches past the horizon.
]


def test_full_size_has_the_papers_parameters():
    assert sum(p.numel() for p in CountReadout(ReplicaShape()).parameters()) == 1_627_811


def test_input_is_the_second_from_the_first_event():
    counts = ReplicaShape().counts(np.array([0.5, 0.525, 1.495, 1.6]), np.array([0, 699, 3, 4]))
    assert counts.shape == (100, 700)
    assert np.argwhere(counts).tolist() == [[0, 0], [2, 699], [99, 3]]
    assert ReplicaShape().counts(np.array([]), np.array([])).shape == (100, 700)


def test_network_is_causal():
    model, counts = random_replica(SMALL), torch.tensor(random_counts(SMALL)[None]).float()
    later = counts.clone()
    later[:, 12:] += 2
    for before, after in zip(model.spikes(counts), model.spikes(later), strict=True):
        assert torch.equal(before[:12], after[:12])
        assert not torch.equal(before[12:], after[12:])


@pytest.mark.parametrize("recurrent", [False, True])
def test_written_out_backward_equals_autograd(recurrent):
    torch.manual_seed(0)
    lif = SubtractiveLIF(6).double()
    currents = torch.randn(15, 3, 6, dtype=torch.float64, requires_grad=True)
    feedback = torch.randn(6, 6, dtype=torch.float64, requires_grad=True) if recurrent else None
    membrane, spikes = 0, [torch.zeros(3, 6, dtype=torch.float64)]
    for current in currents:
        charged = membrane * lif.decay + current + (spikes[-1] @ feedback.T if recurrent else 0)
        smooth = torch.atan(SURROGATE_SHARPNESS * (charged - lif.threshold)) / SURROGATE_SHARPNESS
        spikes.append((charged >= lif.threshold) + (smooth - smooth.detach()))
        membrane = charged - (spikes[-1] * lif.threshold).detach()
    plain, fused = torch.stack(spikes[1:]), lif(currents, feedback)
    assert torch.equal(plain, fused) and 0 < fused.mean() < 1
    leaves = [currents, lif.decay, lif.threshold, *([feedback] if recurrent else [])]
    weights = torch.randn_like(plain)
    torch.testing.assert_close(*(torch.autograd.grad(s, leaves, weights) for s in (fused, plain)))


@pytest.mark.parametrize("shape", SHAPES)
def test_definition_agrees_with_the_float_network(shape):
    model, counts = random_replica(shape), random_counts(shape)
    exact, batch = run(quantise(model), counts), torch.tensor(counts[None]).float()
    for layer, spikes in zip(exact[:2], model.spikes(batch), strict=True):
        assert np.array_equal(layer.spikes, spikes[:, 0]) and 0 < layer.spikes.mean() < 1
    np.testing.assert_allclose(exact.logits, model(batch)[0], atol=1e-5)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("neighborhood", ["adjacent", "shift:3", "feature", "delete", "insert"])
def test_kernel_equals_the_definition_bit_for_bit(shape, neighborhood):
    network, counts = quantise(random_replica(shape)), random_counts(shape)
    moves = named(neighborhood).moves(counts)
    moves = moves[np.random.default_rng(0).permutation(len(moves))[:30]]
    clean, runs = run(network, counts), [run(network, x) for x in moves.apply(counts)]
    expected = (
        [np.sum(r.branches.spikes != clean.branches.spikes) for r in runs],
        [np.sum(r.recurrent.spikes != clean.recurrent.spikes) for r in runs],
        [np.sum(r.counts != clean.counts) for r in runs],
        [r.logits for r in runs],
    )
    assert any(expected[0])
    for whole in (False, True):
        np.testing.assert_equal(
            tuple(evaluate(network, clean, moves.ends(), whole=whole)),
            tuple(map(np.array, expected)),
        )


def test_kernel_stops_once_the_state_is_clean_again():
    model, counts = random_replica(SMALL), random_counts(SMALL)
    model.branch_lif.decay.zero_()
    model.recurrent_lif.decay.zero_()
    model.feedback.weight.zero_()
    network = quantise(model)
    clean, ends = run(network, counts), named("adjacent").moves(counts)[:1].ends()
    honest = evaluate(network, clean, ends).final_spikes
    clean.recurrent.spikes[-1] ^= True  # Only a kernel that gets this far can notice.
    assert evaluate(network, clean, ends).final_spikes == honest
    assert evaluate(network, clean, ends, whole=True).final_spikes == honest + SMALL.recurrent


def test_no_input_overflows_a_sum():
    model = random_replica(SMALL)
    for parameter in model.parameters():
        parameter.abs_().mul_(1e4)
    network = quantise(model)
    worst = run(network, np.full((SMALL.steps, SMALL.binning.features), MAX_COUNT))
    assert worst.recurrent.spikes[2:].all()
    assert 2**29 < worst.recurrent.sums[3:].min() <= worst.recurrent.sums.max() < 2**31
    assert 0 < worst.branches.sums.min() <= worst.branches.sums.max() < 2**53


@pytest.mark.parametrize(
    ("facts", "cause"),
    [
        ({}, "not a count-readout"),
        ({"architecture": "count_readout"}, "do not fit"),
        ({"architecture": "count_readout", "shape": vars(SHAPES[1])}, "do not fit"),
    ],
)
def test_other_checkpoints_are_refused(tmp_path, facts, cause):
    torch.save({"model_state_dict": random_replica(SMALL).state_dict(), **facts}, tmp_path / "x.pt")
    with pytest.raises(InputError, match=cause):
        load_count_readout(tmp_path / "x.pt")


def test_bundled_replicas_are_full_size_with_the_papers_seeds():
    loaded = [load_count_readout(path) for path in BUNDLED_REPLICAS]
    assert [seed for _, seed in loaded] == [341969035, 554720563]
    assert all(model.shape == ReplicaShape() for model, _ in loaded)
    assert sum(path.stat().st_size for path in BUNDLED_REPLICAS) <= 15e6


def test_a_bundled_replica_gives_the_same_bits_everywhere():
    """The hash pins today's arithmetic: another machine or release must give the same records."""
    network = quantise(load_count_readout(BUNDLED_REPLICAS[0])[0])
    cells = np.arange(100 * 700).reshape(100, 700)
    counts = (cells**2 % 1009 < 120).astype(np.uint16)
    moves = named("adjacent").moves(counts)[::2000]
    logits = evaluate(network, run(network, counts), moves.ends()).logits
    assert np.array_equal(logits, [run(network, x).logits for x in moves.apply(counts)])
    assert hashlib.sha256(logits.astype("<f4").tobytes()).hexdigest()[:16] == "b0723aefc6308d1f"
