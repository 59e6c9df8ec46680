"""`--model`, and the later stages of a study that it made."""

import shlex
import sys

import numpy as np
import pytest
import torch
from conftest import TINY
from torch import nn

import ssc_geometry
from ssc_geometry.records.study import Study, matrix
from ssc_geometry.report.sections.replay import pairing

MODEL = ["--model", f"{__name__}:Remembering"]


class Remembering(nn.Linear):
    def __init__(self):
        super().__init__(70, 35)
        self.clear()

    def clear(self):
        self.state = 0

    def forward(self, x):
        self.state = self.state / 2 + super().forward(x)
        return self.state


@pytest.fixture
def study(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    for name in ("weights.pt", "other.pt"):
        torch.save(Remembering().state_dict(), name)
    options = "--checkpoint weights.pt --bin-ms 20 --channel-group 10 --readout max --reset clear"
    assert cli("census", *MODEL, *TINY[2:], *options.split(), "--out", "study")[0] == 0
    return tmp_path / "study"


def test_later_stages_recall_the_weights_the_readout_and_the_reset(cli, study):
    assert cli("benchmark", study, *MODEL)[0] == 0
    (table,) = Study(study).variants("benchmark")
    clean = np.stack(Study(study).sources["clean_scores"])
    np.testing.assert_allclose(matrix(Study(study).arrow(table)["scores"]), clean, atol=1e-4)
    assert "not the model" in cli("benchmark", study, *MODEL, "--checkpoint", "other.pt")[1]


def test_a_later_stage_refuses_another_readout(cli, study):
    code, printed = cli("benchmark", study, *MODEL, "--readout", "last")
    assert code == 2 and "was made with the readout" in printed


def test_the_report_suggests_a_command_that_parses(cli, study):
    assert cli("replay", study, *MODEL)[0] == 0
    suggested = pairing(Study(study), "general").command.replace("MODULE:FACTORY", MODEL[1])
    suggested = suggested.replace("DIR", "study")
    assert cli(*shlex.split(suggested.replace("--device cuda", "--device cpu"))[1:])[0] == 0


def test_changed_weights_fail_verification(cli, study):
    assert "weights.pt matches" in cli("verify", study)[1]
    (study.parent / "other.pt").replace("weights.pt")
    assert cli("verify", study)[0] == 1


@pytest.mark.slow
def test_a_reset_that_cannot_be_recalled_is_made_up_for(cli, tmp_path):
    model, weights, out = Remembering(), tmp_path / "weights.pt", tmp_path / "study"
    torch.save(model.state_dict(), weights)
    inputs = np.eye(2, 70, dtype=int)[None]
    ssc_geometry.audit(model, inputs, [0], out, readout="max", reset=model.clear, quiet=True)
    code, printed = cli("replay", out, *MODEL, "--checkpoint", weights)
    assert code == 0, printed


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--model", "no.such:factory", *TINY[2:]], "cannot be imported"),
        ([*TINY, "--layout", "TBF"], "layout is for a model of your own"),
        (["--checkpoint", TINY[3]], "Is it the data?"),
    ],
)
def test_a_model_that_is_named_wrongly(cli, options, cause):
    code, printed = cli("check", *options)
    assert code == 2 and cause in printed
