"""The network that is trained must be the network that is audited."""

import numpy as np
import pytest
import torch
from conftest import FIXTURES

from ssc_geometry.data.events import open_events
from ssc_geometry.networks.spikescr.checkpoint import load_spikescr
from ssc_geometry.networks.spikescr.fused import FusedLIF, step_backward, step_forward
from ssc_geometry.networks.spikescr.model import Convolution
from ssc_geometry.networks.spikescr.neurons import LIF
from ssc_geometry.training.recipes import PaperRecipe


def spikes_and_gradients(model, counts):
    spikes = {}
    for name, module in model.eval().requires_grad_().named_modules():
        if isinstance(module, LIF | FusedLIF):
            module.train()
            module.register_forward_hook(lambda _m, _x, y, name=name: spikes.update({name: y}))
    counts = counts.clone().requires_grad_()
    scores = model(counts)[0]
    best, second = scores.topk(2).indices
    (scores[second] - scores[best]).backward()
    gradients = {name: p.grad for name, p in model.named_parameters()}
    return spikes, gradients | {"input": counts.grad[0]}


def test_spikes_and_gradients_equal_spikingjellys():
    reference = load_spikescr(FIXTURES / "tiny.pt")
    trained = PaperRecipe(shape=reference.shape).model(reference.shape.classes)
    trained.load_state_dict(reference.state_dict())
    for module in trained.eval().modules():
        if isinstance(module, Convolution):  # Training convolves by another routine.
            module.register_forward_pre_hook(lambda m, _x: setattr(m, "training", True))
    with open_events(FIXTURES / "tiny.h5") as data:
        counts = torch.tensor(data[0][None]).float()
    spikes, gradients = spikes_and_gradients(trained, counts)
    expected_spikes, expected = spikes_and_gradients(reference, counts)
    assert spikes.keys() == expected_spikes.keys() and len(spikes) == 1 + 16 * reference.shape.depth
    torch.testing.assert_close(spikes, expected_spikes, rtol=0, atol=0)
    published = np.load(FIXTURES / "tiny_expected.npz")["runner_up_gradient_source0"]
    for name, wanted in [*expected.items(), ("input", torch.from_numpy(published))]:
        if wanted is not None:
            assert (gradients[name] - wanted).abs().max() <= 1e-4 * wanted.abs().max(), name
    assert gradients["input"].abs().max() > 0


@pytest.fixture
def currents():
    torch.manual_seed(0)
    currents = torch.randn(40, 3, 11) + 0.3
    currents[:, 0, 0] = 0.5  # Reaches the threshold only through rounding.
    currents[:, 0, 1] = 1.0  # Exactly at the threshold.
    return currents


def through(neuron, currents, from_above):
    currents = currents.clone().requires_grad_()
    spikes = neuron(currents)
    return spikes.detach(), torch.autograd.grad(spikes, currents, from_above)[0]


def through_steps(alpha, currents, from_above):
    spikes, excess, gradient = (torch.empty_like(currents) for _ in range(3))
    step_forward(currents, spikes, excess)
    step_backward(from_above, excess, alpha, gradient)
    return spikes, gradient


@pytest.mark.parametrize("alpha", [2.0, 5.0])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.04)])
def test_both_sweeps_equal_spikingjelly(currents, alpha, dtype, tolerance):
    """The compiled sweep serves CPUs; the torch steps serve GPUs, and are run on the CPU here."""
    currents, from_above = currents.to(dtype), torch.randn_like(currents).to(dtype)
    expected_spikes, expected = through(LIF(alpha), currents.float(), from_above.float())
    for spikes, gradient in (
        through(FusedLIF(alpha), currents, from_above),
        through_steps(alpha, currents, from_above),
    ):
        assert torch.equal(spikes.float(), expected_spikes)
        torch.testing.assert_close(gradient.float(), expected, rtol=tolerance, atol=tolerance)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_gpu_equals_the_cpu(currents):
    from_above = torch.randn_like(currents)
    on_gpu = through(FusedLIF(), currents.cuda(), from_above.cuda())
    torch.testing.assert_close(
        on_gpu, through(FusedLIF(), currents, from_above), check_device=False
    )
