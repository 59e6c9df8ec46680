import numpy as np
import pytest
import torch
from conftest import FIXTURES
from random_networks import random_counts
from torch import nn

import ssc_geometry
from examples import recurrent_model, snntorch_model, spikingjelly_model, toy_task
from examples.outside_model import AdaptiveRecurrent

INPUTS = [random_counts(12, toy_task.FEATURES, seed) for seed in range(6)]


class Planted(nn.Module):
    def __init__(self, fault):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.fault = nn.Linear(toy_task.FEATURES, 8), fault
        self.head = nn.Linear(8, 3)
        self.eval()

    def forward(self, x):
        return self.head(self.fault(self.first(x.sum(1))))


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


class Leaky(nn.Module):
    def __init__(self, leftover):
        super().__init__()
        self.state = leftover

    def forward(self, x):
        self.state = self.state / 2 + x
        return self.state

    def forget(self):
        self.state = 0


def alarms(model, inputs=INPUTS, **options):
    findings = ssc_geometry.check(model, inputs, **options).findings
    return {f.name: f for f in findings if f.status in ("handled", "failed")}


@pytest.mark.parametrize(
    ("fault", "name", "status"),
    [
        (Leaky(torch.arange(8.0)), "State between calls", "failed"),
        (Apply(lambda x: x + torch.rand_like(x)), "Repeatability", "failed"),
        (Apply(lambda x: x + 1e-5 * np.random.rand()), "Repeatability", "failed"),
        (Apply(lambda x: x / 0), "Finite scores", "failed"),
        (Apply(lambda x: x - 0.1 * x.mean(0)), "Rest of the batch", "handled"),
        (Apply(lambda x: x.cumsum(0)), "Rest of the batch", "handled"),
        (Apply(lambda x: x + torch.arange(len(x))[:, None]), "Batch order", "handled"),
        (Apply(lambda x: x / len(x)), "Batch size", "handled"),
        (Apply(lambda x: x.view(1, 8)), "Rest of the batch", "handled"),
    ],
)
def test_planted_faults_are_found(fault, name, status):
    first = next(iter(alarms(Planted(fault)).values()))
    assert (first.name, first.status) == (name, status)
    assert first.advice
    assert status == "failed" or "differs is fault." in first.detail or "failed on" in first.detail


def test_classes_before_time_are_found():
    swapped = alarms(lambda x: x.transpose(1, 2), readout="sum")
    assert swapped["Scores"].status == "failed"


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_is_checked_but_not_looked_into(tmp_path):
    model = torch.jit.script(nn.Sequential(nn.Softmax(0))).eval()
    assert "Rest of the batch" in alarms(model, readout="sum")
    with pytest.raises(ssc_geometry.InputError, match="TorchScript"):
        ssc_geometry.audit(model, INPUTS, [0] * 6, tmp_path, readout="sum", boundaries=["0"])


def test_a_reset_cures_state():
    model = Planted(Leaky(torch.arange(8.0)))
    assert not alarms(model, reset=model.fault.forget)


def test_training_mode_is_handled_also_behind_a_function():
    model = Planted(nn.Dropout()).train()
    assert list(alarms(model)) == ["Training mode"]
    assert list(alarms(lambda x: model(x))) == ["Training mode"]  # noqa: PLW0108


def test_rounding_is_no_coupling():
    assert not alarms(Planted(Apply(lambda x: x * (1 + 2e-7 * len(x)))))


def test_rounding_that_a_threshold_magnifies_is_no_coupling():
    total = float(INPUTS[0].sum())
    rounding = Apply(lambda x: x.sum((1, 2)) * (1 - 2e-7 * (len(x) - 1)))
    threshold = Apply(lambda y: torch.stack([(y == total).float(), torch.ones_like(y)], 1))
    verdict = ssc_geometry.check(nn.Sequential(rounding, threshold).eval(), INPUTS)
    assert verdict.batches_safely
    assert "starts as rounding in 0" in str(verdict)


@pytest.mark.parametrize("example", [spikingjelly_model, snntorch_model, recurrent_model])
def test_sound_models_raise_no_alarm(example):
    assert not alarms(example.build().eval(), **example.OPTIONS)


def test_spikescrs_own_coupling_is_named():
    found = alarms(FIXTURES / "tiny.pt", FIXTURES / "tiny.h5")["Rest of the batch"]
    assert "differs is blocks.0.attn.q_lif2" in found.detail


def test_an_outside_model_with_a_random_start(shared):
    weights, inputs = shared / "outside_model/weights.npz", [random_counts(40, 700, 0, largest=1)]
    assert list(alarms(AdaptiveRecurrent(weights, random_start=True).eval(), inputs)) == [
        "Random start"
    ]
    assert not alarms(AdaptiveRecurrent(weights).eval(), inputs)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
def test_packed_weights_are_no_state():
    model = torch.ao.quantization.quantize_dynamic(Planted(torch.relu))
    assert not ssc_geometry.check(model, INPUTS).failures
