"""Dropout masks of a model's own making: renewed for every call, or refused by name."""

import numpy as np
import pytest
import torch
from torch import nn

import ssc_geometry
from ssc_geometry import InputError
from ssc_geometry.models.adapter import Adapter
from ssc_geometry.models.convention import Convention
from ssc_geometry.training.learner import Learner
from ssc_geometry.training.masks import renew_masks

NEURONS = 32
INPUTS = [np.ones((3, 4), np.float32)] * 2
SHARED = {}


def draw(*rows):
    return (torch.rand(*rows, NEURONS) > 0.5) * 2.0


class Lazy(nn.Module):
    """Its scores are its neurons, so zeros show the mask. It applies any mask that it has."""

    def __init__(self):
        super().__init__()
        self.layer, self.mask = nn.Linear(4, NEURONS), None

    def forward(self, counts):
        neurons = self.layer(counts.sum(1))
        mask = self.current_mask(len(counts))
        return neurons if mask is None else neurons * mask

    def current_mask(self, rows):
        if self.training and self.mask is None:
            self.mask = draw()
        return self.mask


class ByRow(Lazy):
    def current_mask(self, rows):
        if self.training and not hasattr(self, "rows"):
            self.rows = draw(rows)
        return self.rows if self.training else None


class Cached(Lazy):
    def __init__(self):
        super().__init__()
        self.mask = {}

    def current_mask(self, rows):
        if self.training and not self.mask:
            self.mask["hidden"] = torch.from_numpy(np.random.rand(NEURONS) > 0.5)
        return self.mask.get("hidden")


class Flagged(Lazy):
    def __init__(self):
        super().__init__()
        self.register_buffer("kept", torch.ones(NEURONS))
        self.is_drawn = False

    def current_mask(self, rows):
        if self.training and not self.is_drawn:
            self.kept.bernoulli_(0.5)
            self.is_drawn = True
        return self.kept


class OnSwitching(Lazy):
    def train(self, mode=True):
        self.mask = draw() if mode else self.mask
        return super().train(mode)


class EveryCall(Lazy):
    def current_mask(self, rows):
        self.mask = draw() if self.training else self.mask
        return self.mask


def left_over(kind):
    def build():
        model = kind()
        model(torch.ones(5, 3, 4))
        return model

    return build


def prepared(model, reset=None):
    learner = Learner(Adapter(model.eval(), Convention(reset=reset)), (), True)
    renew_masks(learner, INPUTS)
    return learner


@pytest.mark.parametrize(
    "build",
    [Lazy, ByRow, Cached, Flagged, OnSwitching, EveryCall, *map(left_over, (Lazy, ByRow, Cached))],
)
def test_every_call_has_its_own_mask_and_none_stays(build):
    torch.manual_seed(0)
    learner = prepared(build())
    with learner.training():
        dropped = [learner.scores(INPUTS[:rows])[0] == 0 for rows in (2, 2, 1, 2)]
    assert all(mask.any() for mask in dropped)
    assert len({tuple(mask.tolist()) for mask in dropped}) == len(dropped)
    assert learner.module(torch.ones(3, 3, 4)).all()


class Wired(Lazy):
    def current_mask(self, rows):
        if self.mask is None:
            self.mask = draw()
        return self.mask


def test_random_wiring_is_no_dropout():
    model = left_over(Wired)()
    wiring = model.mask.clone()
    learner = prepared(model)
    with learner.training():
        assert torch.equal(learner.scores(INPUTS)[0] == 0, wiring == 0)
    assert torch.equal(model.mask, wiring)


class Calibrated(Lazy):
    def forward(self, counts):
        neurons = nn.functional.dropout(self.layer(counts.sum(1)), 0.5, self.training)
        if self.training and self.mask is None:
            self.mask = 1 / neurons.detach().std()
        return neurons if self.mask is None else neurons * self.mask


def test_a_calibration_is_no_mask():
    model = left_over(Calibrated)()
    scale = model.mask.clone()
    assert not prepared(model).mask_clearings and torch.equal(model.mask, scale)


class DrawnByTheLoop(Lazy):
    def __init__(self):
        super().__init__()
        self.new_batch()

    def new_batch(self):
        self.mask = draw()

    def current_mask(self, rows):
        return self.mask if self.training else None


class Counting(Lazy):
    calls = 0

    def current_mask(self, rows):
        if self.training:
            self.mask = self.mask if self.calls else draw()
            self.calls += 1
        return self.mask


class Global(Lazy):
    def current_mask(self, rows):
        if self.training and not SHARED:
            SHARED["mask"] = draw()
        return SHARED["mask"] if self.training else None


@pytest.mark.parametrize(
    ("build", "name"), [(DrawnByTheLoop, "mask mask"), (Counting, "mask mask"), (Global, "global")]
)
def test_a_mask_that_cannot_be_renewed_is_refused(build, name):
    SHARED.clear()
    for _ in range(2):  # The second time, a global mask is there from the start.
        with pytest.raises(InputError, match=f"{name}.*reset"):
            prepared(build())


def test_the_reset_settles_it():
    learner = prepared(DrawnByTheLoop(), "new_batch")
    with learner.training():
        assert not torch.equal(learner.scores(INPUTS), learner.scores(INPUTS))


def test_every_neuron_learns_and_the_copy_comes_back_without_a_mask(tmp_path):
    torch.manual_seed(0)
    model, rng = Lazy(), np.random.default_rng(0)
    pairs = [(rng.integers(0, 3, (3, 4)), label) for label in range(NEURONS)]
    options = {"method": "none", "epochs": 1, "batch_size": 2, "workers": 1, "quiet": True}
    hardened = ssc_geometry.harden(model, pairs, pairs[:2], out=tmp_path, **options)
    assert (hardened.layer.bias != model.layer.bias).all() and hardened.mask is None
