import errno
import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import FIXTURES, TINY

from ssc_geometry.data.corpus import Source
from ssc_geometry.networks.spikescr.exact.probe import ExactProbe
from ssc_geometry.perturbations.neighborhoods import ADJACENT
from ssc_geometry.records.study import Study
from ssc_geometry.records.writer import TableWriter
from ssc_geometry.request import Request
from ssc_geometry.stages.census.survey import Surveyor
from ssc_geometry.subjects.kinds import load_subject
from ssc_geometry.support.files import exclusive

STORED = FIXTURES / "study_format_1"
AS_STORED = ["--source-ids", "0,1"]


def same_records(folder, other):
    hashes = Study(folder).record_hashes()
    return len(hashes) == 6 and all(
        hashes[name] == digest for name, digest in other.record_hashes().items() if name in hashes
    )


def test_tables_follow_the_public_outputs(tiny_audit, tiny_expected):
    candidates = pd.read_parquet(tiny_audit.folder / "candidates")
    for name in ("source_index", "candidate_index", "from_bin", "to_bin", "feature"):
        assert np.array_equal(candidates[name], tiny_expected[name])
    label = tiny_expected["label"][candidates["source_index"]]
    clean = tiny_expected["clean_scores"].argmax(1)[candidates["source_index"]]
    new, codes = candidates["candidate_prediction"], candidates["transition_code"]
    assert np.array_equal(codes == 0, new == clean)
    assert np.array_equal(codes == 1, (clean == label) & (new != label))
    assert np.array_equal(codes == 2, (clean != label) & (new == label))
    replaced = pd.read_parquet(tiny_audit.folder / "replacements")
    assert len(replaced) == 7 * (codes != 0).sum()
    controls = replaced[replaced["boundary"] % 3 == 0]
    assert np.array_equal(controls["prediction"], np.repeat(clean[codes != 0], 3))
    assert tiny_audit.table("confirmations")["confirmed"].tolist() == [True, True]


def test_source_summaries_follow_from_the_candidates(tiny_audit):
    for source in tiny_audit.sources.to_dict("records"):
        rows = tiny_audit.candidates.query(f"source_index == {source['source_index']}")
        changed, back = rows["transition_code"] != 0, rows["to_bin"] < rows["from_bin"]
        late = 3 * rows["from_bin"] >= 2 * (source["horizon_steps"] - 1)
        cells = changed.groupby([rows["from_bin"], rows["feature"]]).agg(tuple)
        assert (
            source["adverse_weighted"] == rows.query("transition_code == 1")["multiplicity"].sum()
        )
        assert source["previous_class_change_rate"] == changed[back].mean()
        assert source["time_tertile_3_class_change_rate"] == changed[late].mean()
        assert (
            source["feature_quartile_2_class_change_rate"]
            == changed[rows["feature"] // 35 == 1].mean()
        )
        assert source["paired_previous_only_changed"] == list(cells).count((True, False))


@pytest.mark.parametrize("options", [["--workers", "1"], ["--workers", "3"]])
def test_the_stored_study_is_computed_again(cli, tmp_path, options):
    assert cli("census", *TINY, *AS_STORED, *options, "--out", tmp_path)[0] == 0
    assert same_records(tmp_path, Study(STORED))


def test_the_stored_study_opens_whole(cli, tmp_path):
    moved = shutil.copytree(STORED, tmp_path / "moved é")
    code, printed = cli("verify", moved)
    assert code == 0
    assert "Checkpoint: not checked" in printed
    study = Study(moved)
    assert all(
        len(study.table(name)) == entry.rows for name, entry in study.manifest.tables.items()
    )
    assert cli("replay", moved)[0] == 2
    assert cli("replay", moved, *TINY[:2])[0] == 0


@pytest.mark.slow
def test_a_processor_without_vector_extensions_gives_the_same_records(tmp_path):
    plain = {"NUMBA_CPU_NAME": "generic", "ATEN_CPU_CAPABILITY": "default"}
    command = [sys.executable, "-m", "ssc_geometry", "census", *TINY, *AS_STORED, "--out", tmp_path]
    subprocess.run(command, env=os.environ | plain, check=True, capture_output=True)
    assert same_records(tmp_path, Study(STORED))


@pytest.mark.parametrize(
    ("fault", "code"), [(KeyboardInterrupt(), 130), (OSError(errno.ENOSPC, "No space left"), 2)]
)
def test_an_interrupted_run_resumes(cli, tmp_path, tiny_audit, monkeypatch, fault, code):
    write = TableWriter.write

    def failing(self, part, columns):
        if (self.name, part) == ("traces", 2):
            raise fault
        write(self, part, columns)

    with monkeypatch.context() as patch:
        patch.setattr(TableWriter, "write", failing)
        assert cli("census", *TINY, "--out", tmp_path)[0] == code
    assert cli("verify", tmp_path)[0] == 1
    kept = (tmp_path / "candidates/000000.parquet").stat().st_mtime_ns
    (tmp_path / "candidates/000001.parquet").write_bytes(b"damaged while it was away")
    assert cli("census", *TINY, "--out", tmp_path)[0] == 0
    assert (tmp_path / "candidates/000000.parquet").stat().st_mtime_ns == kept
    assert same_records(tmp_path, tiny_audit)


def test_a_folder_that_is_taken_is_left_alone(cli, tmp_path):
    study = shutil.copytree(STORED, tmp_path / "study")
    before = (study / "manifest.json").read_bytes()
    assert "another study" in cli("census", *TINY, "--source-ids", "2", "--out", study)[1]
    with exclusive(study):
        assert "Another run" in cli("census", *TINY, *AS_STORED, "--out", study)[1]
    assert "neither a study" in cli("census", *TINY, "--out", tmp_path)[1]
    assert (study / "manifest.json").read_bytes() == before


def test_verify_names_a_changed_file(cli, tmp_path, tiny):
    study = shutil.copytree(STORED, tmp_path / "study")
    torch.save(tiny.state_dict(), tmp_path / "other.pt")
    assert cli("verify", study, "--checkpoint", tmp_path / "other.pt")[0] == 1
    part = study / "inputs/000000.parquet"
    part.write_bytes(part.read_bytes()[:-1] + b"x")
    code, printed = cli("verify", study)
    assert code == 1
    assert "inputs/000000.parquet" in printed


def test_outcomes_only(cli, tmp_path, tiny_audit):
    assert cli("census", *TINY, "--sources", "all", "--outcomes-only", "--out", tmp_path)[0] == 0
    study = Study(tmp_path)
    assert study.candidates["scores"].isna().all()
    assert not study.has("traces")
    assert study.candidates["transition_code"].equals(tiny_audit.candidates["transition_code"])


def survey(inputs, devices):
    surveyor = Surveyor(load_subject(Request(FIXTURES / "tiny.pt")), ADJACENT, False, devices)
    return list(surveyor.survey(enumerate(Source(i, 0, x[:9]) for i, x in enumerate(inputs))))


def test_several_devices_share_the_sources(tiny_inputs):
    assert survey(tiny_inputs, ["cpu", "cpu", "cpu"]) == survey(tiny_inputs, ["cpu"])


def test_a_failed_positive_control_stops_the_census(cli, tmp_path, monkeypatch):
    replace = ExactProbe.replace
    monkeypatch.setattr(ExactProbe, "replace", lambda self, moves: replace(self, moves) + 1e-3)
    code, printed = cli("census", *TINY, "--out", tmp_path)
    assert code == 1
    assert "positive control" in printed
