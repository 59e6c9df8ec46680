"""A model's own methods return it to rest, unless they do more than that or disagree."""

import numpy as np
import pytest
import torch
from habit_networks import HIDDEN, FixedLength, Leaks, assert_as_judged, inputs_of, plain_loop
from torch import nn

import ssc_geometry
from ssc_geometry import CheckError, InputError

INPUTS = inputs_of(6)


@pytest.fixture
def audit(tmp_path):
    def run(model, **options):
        options |= {"readout": "sum", "stages": ["census"], "workers": 1, "quiet": True}
        return ssc_geometry.audit(model, INPUTS, [0, 1], tmp_path, engine="general", **options)

    return run


def used(model):
    model(torch.ones(1, *INPUTS[0].shape))
    return model


def as_its_user_runs(model, *resets):
    @torch.no_grad()
    def scores(counts):
        for reset in resets:
            getattr(model.eval(), reset)()
        return model(torch.tensor(counts[None]).float()).sum(1)[0].numpy()

    return scores


@pytest.mark.parametrize(
    "build",
    [
        lambda model: setattr(model, "last", nn.Linear(7, 3)),
        lambda model: delattr(model, "first"),
        lambda model: model.last.register_forward_hook(lambda _, __, output: -output),
        lambda model: model.last.reset_parameters(),
    ],
)
@pytest.mark.parametrize("kind", [FixedLength, Leaks])
def test_a_method_that_builds_the_model_is_not_taken_for_its_reset(audit, kind, build):
    model = type("Built", (kind,), {"init": build})().eval()
    layers = list(model.children())
    model(torch.ones(1, *INPUTS[0].shape))  # State from an earlier use, if it keeps any.
    assert_as_judged(audit(model), INPUTS, plain_loop)
    assert list(model.children()) == layers
    model.reset_states()
    scores = model(torch.tensor(INPUTS[:1]).float()).sum(1)[0].detach()
    np.testing.assert_array_equal(scores, plain_loop(INPUTS[0]))


class LearnedStart(Leaks):
    def __init__(self):
        super().__init__()
        self.v, self.v0 = 0.0, nn.Parameter(torch.arange(HIDDEN) - 2.0)

    def reset_states(self):
        self.v = self.v0.clone()


@pytest.mark.parametrize("is_used", [False, True])
def test_a_start_that_only_the_reset_sets(audit, is_used):
    model = used(LearnedStart()) if is_used else LearnedStart()
    assert_as_judged(audit(model), INPUTS, as_its_user_runs(LearnedStart(), "reset_states"))


@pytest.mark.parametrize("is_used", [False, True])
def test_resets_that_disagree_leave_the_choice_to_the_user(audit, is_used):
    class Both(LearnedStart):
        def zero_state(self):
            self.v = 0.0

    model = used(Both()) if is_used else Both()
    with pytest.raises(CheckError, match=r"zero_state\(\).* disagree"):
        audit(model)
    assert_as_judged(audit(model, reset="zero_state"), INPUTS, plain_loop)


@pytest.mark.parametrize("store", ["register_parameter", "register_buffer"])
def test_weights_that_each_call_clamps_are_no_state(audit, store):
    class Clamps(Leaks):
        def __init__(self):
            super().__init__()
            gain = torch.tensor([1.0, 0.5, 1, 0.25])
            getattr(self, store)("gain", nn.Parameter(gain) if "parameter" in store else gain)

        def init(self):
            nn.init.ones_(self.gain)

        def forward(self, x):
            with torch.no_grad():
                self.gain.clamp_(0, 1)
            return super().forward(x * self.gain)

    assert_as_judged(audit(used(Clamps())), INPUTS, as_its_user_runs(Clamps(), "reset_states"))


def test_a_dropout_mask_from_training_is_cleared(audit):
    class Masks(Leaks):
        mask = None

        def reset_mask(self):
            self.mask = None

        def forward(self, x):
            if self.mask is None:
                self.mask = torch.tensor([1.0, 0, 1, 0]) if self.training else torch.ones(4)
            return super().forward(x * self.mask)

    assert_as_judged(audit(used(Masks())), INPUTS, plain_loop)


def test_a_training_loop_named_train_is_explained(audit):
    class Trains(Leaks):
        def train(self, loader, epochs):
            pytest.fail("It must not be trained.")

    with pytest.raises(InputError, match="method train of its own"):
        audit(Trains())
