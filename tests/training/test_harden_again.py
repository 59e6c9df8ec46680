"""`harden` into a folder that holds a training: the same one goes on, and any other is refused."""

import shutil

import numpy as np
import pytest
import torch
from torch import nn

import ssc_geometry
from ssc_geometry import InputError
from ssc_geometry.perturbations.neighborhoods import named

PAIRS = [(np.random.default_rng(n).integers(0, 3, (3, 4)), n % 2) for n in range(4)]
SLOPE, NOISE, MODE = 5.0, 0.1, "soft"


class Spike(torch.autograd.Function):
    @staticmethod
    def forward(context, excess):
        context.save_for_backward(excess)
        return (excess > 0).float()

    @staticmethod
    def backward(context, slope):
        return slope / (1 + SLOPE * context.saved_tensors[0].abs()) ** 2


class Net(nn.Module):
    threshold = 0.5

    def __init__(self, gain=1.0):
        super().__init__()
        torch.manual_seed(0)
        self.feed, self.head, self.gain = nn.Linear(4, 6), nn.Linear(6, 2), gain

    def clear(self):
        pass

    def forward(self, counts):
        current = self.gain * self.feed(counts)
        if self.training:
            current = current + NOISE * torch.randn_like(current)
        spikes = Spike.apply(current - self.threshold)
        return self.head(spikes.sum(1) if MODE == "soft" else spikes.amax(1))


def moves_of(name):
    def moves(counts):
        return named(name, (4,)).moves(counts)

    return moves


def harden(out, model=None, **options):
    usual = {"method": "none", "epochs": 1, "neighborhood": moves_of("adjacent"), "workers": 1}
    return ssc_geometry.harden(model or Net(), PAIRS, PAIRS, out=out, quiet=True, **usual | options)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    out = tmp_path_factory.mktemp("finished")
    return out, harden(out)


@pytest.fixture
def out(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "out")


def assert_refused(out, cause, **options):
    before = {path: path.read_bytes() for path in out.glob("[!.]*")}
    with pytest.raises(InputError, match=cause):
        harden(out, **options)
    assert before == {path: path.read_bytes() for path in out.glob("[!.]*")}


def test_the_same_call_gives_the_same_weights(finished, out):
    again = harden(out, workers=2)
    torch.testing.assert_close(again.state_dict(), finished[1].state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model": Net(gain=1.000001)}, "the attribute gain"),
        ({"reset": "clear"}, "reset was None"),
        ({"neighborhood": moves_of("delete")}, "neighborhood_moves"),
    ],
)
def test_another_attribute_or_option(out, options, cause):
    assert_refused(out, cause, **options)


@pytest.mark.parametrize(
    ("name", "value"), [("SLOPE", 5.1), ("NOISE", 0.1000001), ("MODE", "hard")]
)
def test_another_global(out, monkeypatch, name, value):
    monkeypatch.setitem(globals(), name, value)
    assert_refused(out, "the model differs in")


def test_another_attribute_of_the_class(out, monkeypatch):
    monkeypatch.setattr(Net, "threshold", 0.51)
    assert_refused(out, "the model differs in")


def test_a_training_that_does_not_describe_its_model(out):
    for name in ("state.pt", "checkpoint.pt"):
        content = torch.load(out / name)
        del content["provenance"]["model_settings"]
        torch.save(content, out / name)
    assert_refused(out, "does not record")


def test_files_that_are_not_the_trainings(out):
    torch.save(Net().state_dict(), out / "checkpoint.pt")
    assert_refused(out, "is not of the training")
    (out / "checkpoint.pt").unlink()
    assert_refused(out, "is gone")
    (out / "state.pt").unlink()
    assert_refused(out, "another epochs.csv")
