"""The calling convention: time on any axis, batches that the model takes, and no harm to it."""

import copy

import numpy as np
import pytest
import torch
from habit_networks import FEATURES, HIDDEN, Loops, assert_as_judged, inputs_of, plain_loop
from torch import nn

import ssc_geometry
from ssc_geometry import CheckError, InputError
from ssc_geometry.models.adapter import Adapter
from ssc_geometry.models.convention import Convention
from ssc_geometry.subjects.check import runs

INPUTS = inputs_of(6)


@pytest.fixture
def audit(tmp_path):
    def run(model, inputs=INPUTS, **options):
        options = {"readout": "sum", "engine": "general", "workers": 1, "quiet": True} | options
        return ssc_geometry.audit(model, inputs, [0, 1], tmp_path, stages=["census"], **options)

    return run


class TimeLast(Loops):
    """As SLAYER has it: time is last in the input and in the output."""

    def forward(self, x):
        return super().forward(x.flatten(1, -2).transpose(1, 2)).transpose(1, 2)


@pytest.mark.parametrize("frame", [(FEATURES,), (2, 1, 2)])
@pytest.mark.parametrize("steps", [FEATURES, 6])
def test_inputs_with_time_last_are_moved_in_time_or_refused(audit, frame, steps):
    inputs = inputs_of(steps)
    given = inputs.transpose(0, 2, 1).reshape(2, *frame, steps)
    with pytest.raises((InputError, CheckError), match="time_axis"):
        audit(TimeLast(), given, readout=lambda output: output.sum(2), layout="BTCHW")
    assert_as_judged(audit(TimeLast(), given, time_axis=-1), inputs, plain_loop)


def test_the_convention_is_in_the_manifest_and_on_the_page(audit):
    study = audit(TimeLast())
    words = study.manifest.details["convention"]
    assert (words["axes"], words["readout"]) == ("BFT", "sum over the steps of [B,C,T]")
    assert_as_judged(study, INPUTS, plain_loop)
    assert words["readout"] in ssc_geometry.report.write_report(study).read_text()


class RemembersItsBatch(Loops):
    rows = None

    def forward(self, x):
        self.rows = self.rows or len(x)
        return super().forward(x.reshape(self.rows, -1, FEATURES))


class FailsAlone(Loops):
    def forward(self, x):
        return super().forward(x).sum(1).squeeze().log_softmax(1)


def test_a_model_that_remembers_its_batch_is_handed_back_without_ours(audit):
    model = RemembersItsBatch()
    assert_as_judged(audit(model), INPUTS, plain_loop)
    assert model.rows is None


def test_a_model_that_fails_on_one_input_gets_company(audit):
    study = audit(FailsAlone(), readout=None)
    assert study.manifest.details["convention"]["batches"] == "of 2 or more"
    assert_as_judged(study, INPUTS, lambda x: torch.tensor(plain_loop(x)).log_softmax(0))


class KeepsItsMask(Loops):
    mask = None

    def step(self, x, v):
        if self.training and self.mask is None:
            self.mask = 2 * torch.bernoulli(torch.full((HIDDEN,), 0.5))
        return super().step(x, v if v is None or self.mask is None else v * self.mask)


def test_a_mask_that_training_left_is_refused_by_name(audit):
    model = KeepsItsMask()
    model(torch.ones(1, 6, FEATURES))
    before = copy.deepcopy(model.mask)
    with pytest.raises(CheckError, match=r"mask.*left from training"):
        audit(model)
    assert_as_judged(audit(model, reset=lambda: setattr(model, "mask", None)), INPUTS, plain_loop)
    assert model.training and model.mask.equal(before)


def test_a_tuple_is_refused_after_a_few_small_calls(audit):
    batches = []

    def model(x):
        batches.append(len(x))
        return x.sum(1), x

    with pytest.raises(InputError, match=r"tuple.*readout"):
        audit(model, readout=None)
    assert len(batches) < 12 and max(batches) <= 2


def test_no_batch_is_larger_than_the_models_memory_allows(audit, monkeypatch):
    batches = []

    def model(x):
        batches.append(x.numel() / INPUTS[0].size)
        return x[..., None].repeat(1, 1, 1, 1000).mean((1, 3))

    each = 6 * FEATURES * 1000 * 4
    monkeypatch.setattr(runs, "_BYTES_A_BATCH", 8.5 * each)
    assert audit(model, readout=None).manifest.options["batch_size"] == 8
    assert max(batches) <= 9  # With the clean copy.


def test_the_cost_of_a_long_input_is_reckoned_from_a_short_one():
    adapter = Adapter(nn.Linear(FEATURES, 500), Convention(readout="sum"))
    counts = inputs_of(220)[0]
    whole, reckoned = (runs.Cost.of(adapter.called(any_length=x), counts) for x in (False, True))
    np.testing.assert_allclose(reckoned.values, whole.values, rtol=0.15)
