"""`checkpoint_key` on the command line, for a model of the user's."""

import pytest
import torch
from conftest import FIXTURES
from torch import nn

from ssc_geometry import InputError, check
from ssc_geometry.pipeline import running
from ssc_geometry.request import ModelFactory, Request
from ssc_geometry.support.progress import SILENT

FACTORY = f"{__name__}:build"


def build():
    return nn.Linear(140, 35)


def start(weights=None, **options):
    if "study" not in options:
        options |= {"inputs": FIXTURES / "tiny.h5", "sources": 1, "readout": "sum"}
    model = ModelFactory(FACTORY, weights)
    request = Request(model, stages=["census"], engine="general", workers=1, **options)
    with running.start(request, SILENT) as run:
        return run.job.subject.adapter.module.weight


@pytest.mark.slow
def test_a_study_goes_on_with_its_set(tmp_path):
    sets = {"ema": build().state_dict(), "state_dict": build().state_dict()}
    torch.save(sets, path := tmp_path / "a.pt")
    for key, state in sets.items():
        assert torch.equal(start(path, out=tmp_path / key, checkpoint_key=key), state["weight"])
    assert torch.equal(start(study=tmp_path / "ema"), sets["ema"]["weight"])
    with pytest.raises(InputError, match="not the model that made"):
        start(study=tmp_path / "ema", checkpoint_key="state_dict")

    old = tmp_path / "state_dict"  # As it was before studies recorded a key.
    manifest = old / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"checkpoint_key"', '"other"'))
    assert torch.equal(start(study=old), sets["state_dict"]["weight"])
    assert torch.equal(start(path, out=old), sets["state_dict"]["weight"])


def test_harden_starts_from_the_named_set(cli, tmp_path):
    sets = {"state_dict": build().state_dict(), "ema": build().state_dict()}
    torch.save(sets, tmp_path / "a.pt")
    data = FIXTURES / "tiny.h5"
    command = ["harden", "--model", FACTORY, "--checkpoint", tmp_path / "a.pt", "--readout", "sum"]
    command += ["--train", data, "--valid", data, "--bin-ms", 100, "--out", tmp_path / "out"]
    command += ["--method", "none", "--epochs", 1, "--learning-rate", 1e-6, "--workers", 1]
    code, printed = cli(*command)
    assert code == 2 and "checkpoint_key" in printed
    code, printed = cli(*command, "--checkpoint-key", "ema")
    assert code == 0, printed
    hardened = torch.load(tmp_path / "out/checkpoint.pt")["model_state_dict"]
    torch.testing.assert_close(hardened, sets["ema"], rtol=0, atol=1e-4)


@pytest.mark.parametrize("model", [build(), ModelFactory(FACTORY)])
def test_it_is_refused_without_a_checkpoint(model):
    with pytest.raises(InputError, match=r"checkpoint_key.*not loaded from one"):
        check(model, FIXTURES / "tiny.h5", readout="sum", checkpoint_key="ema")
