import pytest
from conftest import FIXTURES

from ssc_geometry.models.checkpoint import read_checkpoint, save_checkpoint
from ssc_geometry.records.study import Study


@pytest.mark.parametrize(("factor", "noted"), [(1, False), (1.01, True)])
def test_trained_rotary_frequencies_are_noted(cli, tmp_path, factor, noted):
    state, _ = read_checkpoint(FIXTURES / "tiny.pt")
    state["blocks.1.attn.rotary_emb.freqs"] *= factor
    save_checkpoint(tmp_path / "other.pt", state)
    given = ["--checkpoint", tmp_path / "other.pt", "--data", FIXTURES / "tiny.h5"]
    code, printed = cli("benchmark", *given, "--out", tmp_path / "out")
    assert code == 0, printed
    notes = Study(tmp_path / "out").manifest.notes
    assert any("cosines" in note for note in notes) == ("cosines" in printed) == noted
