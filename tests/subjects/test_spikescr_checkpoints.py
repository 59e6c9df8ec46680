"""A study of a SpikeSCR keeps the engine and the set of weights that it began with."""

import pytest
import torch
from conftest import FIXTURES

from ssc_geometry.errors import InputError
from ssc_geometry.models.checkpoint import read_checkpoint, save_checkpoint
from ssc_geometry.pipeline import running
from ssc_geometry.request import Request
from ssc_geometry.subjects.protocol import Preparation
from ssc_geometry.support.progress import SILENT


@pytest.fixture
def state(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)  # For the default folders.
    monkeypatch.setattr(Preparation, "check", lambda *_: None)  # It takes most of the time.
    return read_checkpoint(FIXTURES / "tiny.pt")[0]


def start(model=None, **options):
    if "study" not in options:
        options |= {"inputs": FIXTURES / "tiny.h5", "sources": 1}
    with running.start(Request(model, stages=["census"], workers=1, **options), SILENT) as run:
        return run.job.subject, run.writer.study.folder


@pytest.mark.parametrize(("factor", "engine"), [(1, "exact"), (1.01, "reference")])
def test_auto_takes_the_engine_that_agrees_with_torch(state, tmp_path, factor, engine):
    state["blocks.1.attn.rotary_emb.freqs"] *= factor
    save_checkpoint(tmp_path / "a.pt", state)
    subject, folder = start(tmp_path / "a.pt")
    assert subject.contract == start(study=folder)[0].contract == engine


@pytest.mark.parametrize("named", [True, False])
def test_a_stored_study_keeps_the_exact_engine(state, tmp_path, named):
    state["blocks.1.attn.rotary_emb.freqs"] *= 1.01
    save_checkpoint(tmp_path / "a.pt", state)
    out = tmp_path / "study" if named else None
    _, folder = start(tmp_path / "a.pt", engine="exact", out=out)
    for subject, reopened in (start(tmp_path / "a.pt", out=out), start(study=folder)):
        assert (subject.contract, reopened) == ("exact", folder)


def test_a_study_is_bound_to_its_set_of_weights(state, tmp_path):
    path, head = tmp_path / "a.pt", state["head.weight"] + 1
    torch.save({"state_dict": state, "ema": state | {"head.weight": head}}, path)
    with pytest.raises(InputError, match="checkpoint_key"):
        start(path)
    _, averaged = start(path, checkpoint_key="ema")
    _, plain = start(path, checkpoint_key="state_dict")
    assert averaged != plain
    assert torch.equal(start(study=averaged)[0].model.head.weight, head)
    with pytest.raises(InputError, match="another set"):
        start(study=averaged, checkpoint_key="state_dict")
    with pytest.raises(InputError, match="differs in its checkpoint key"):
        start(path, out=plain, checkpoint_key="ema")

    manifest = plain / "manifest.json"  # As it was before studies recorded a key.
    manifest.write_text(manifest.read_text().replace('"checkpoint_key"', '"other"'))
    for subject, _ in (start(study=plain), start(path, out=plain)):
        assert torch.equal(subject.model.head.weight, state["head.weight"])
