"""Faults that are put in on purpose, and must be noticed."""

import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from conftest import FIXTURES, TINY

import ssc_geometry
from ssc_geometry.cli import audit as audit_command
from ssc_geometry.engines.general import GeneralProbe
from ssc_geometry.errors import CheckError
from ssc_geometry.networks.spikescr.exact.engine import ExactEngine
from ssc_geometry.networks.spikescr.exact.kernels.arithmetic import Sparse
from ssc_geometry.networks.spikescr.exact.probe import ExactProbe
from ssc_geometry.perturbations.neighborhoods import ADJACENT
from ssc_geometry.records import parts
from ssc_geometry.records.hashing import canonical_sha256
from ssc_geometry.records.schemas import build_table
from ssc_geometry.records.study import Study

STORED = FIXTURES / "study_format_1"


def flipped(content, place, bit):
    return content[:place] + bytes([content[place] ^ 1 << bit]) + content[place + 1 :]


def ignoring_its_moves(replace, when=lambda probe: True):
    def faulty(probe, moves):
        found = replace(probe, moves)
        return np.broadcast_to(probe.clean_scores, found.shape) if when(probe) else found

    return faulty


@pytest.mark.parametrize("stage", ["benchmark", "census", "verdicts", "replay"])
def test_every_stage_guards_its_kernels_and_leaves_no_study(cli, tmp_path, monkeypatch, stage):
    scores, out = Sparse.scores, tmp_path / "study"
    monkeypatch.setattr(Sparse, "scores", lambda self, x: scores(self, x)[:, ::-1].copy())
    command = ["census", "--verdict-only"] if stage == "verdicts" else [stage]
    command += [STORED, *TINY[:2]] if stage == "replay" else TINY
    code, printed = cli(*command, "--out", out)
    assert code == 1 and "differs from its dense definition" in printed
    assert stage == "replay" or not out.exists()


@pytest.mark.parametrize("row", [1, 40, Sparse.batch - 1])
def test_the_guard_meets_a_fault_in_one_row_of_a_full_batch(tiny, tiny_inputs, monkeypatch, row):
    def faulty(self, x, scores=Sparse.scores):
        found = scores(self, x)
        if len(found) == Sparse.batch:
            found[row] += 1e-3
        return found

    monkeypatch.setattr(Sparse, "scores", faulty)
    with pytest.raises(CheckError):
        ExactEngine(tiny).guard(tiny_inputs[0], ADJACENT.moves(tiny_inputs[0]))


@pytest.mark.parametrize(("only_kernels", "words"), [(True, "definition"), (False, "control")])
def test_a_replacement_that_ignores_its_moves_is_caught(
    cli, tmp_path, monkeypatch, only_kernels, words
):
    def when(probe):
        return isinstance(probe._arithmetic, Sparse) or not only_kernels

    monkeypatch.setattr(ExactProbe, "replace", ignoring_its_moves(ExactProbe.replace, when))
    code, printed = cli("census", *TINY, "--out", tmp_path)
    assert code == 1 and words in printed


def test_so_is_one_on_the_general_engine(tmp_path, monkeypatch):
    class Branches(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.total = torch.nn.Identity()

        def forward(self, x):
            return x[:, :2, 0] + self.total(x.sum(1))

    def audit(name):
        options = {"boundaries": "total", "engine": "general", "stages": "census", "quiet": True}
        return ssc_geometry.audit(Branches(), [[[1], [0]]], [0], tmp_path / name, **options)

    assert audit("sound").table("replacements")["prediction"].tolist() == [1]
    monkeypatch.setattr(GeneralProbe, "replace", ignoring_its_moves(GeneralProbe.replace))
    with pytest.raises(CheckError, match="positive control"):
        audit("faulty")


def test_every_reader_notices_a_flipped_bit(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "study")
    path = folder / "candidates/000001.parquet"
    path.write_bytes(flipped(path.read_bytes(), 1000, 4))
    for read in [
        lambda: ssc_geometry.load(folder),
        lambda: Study(folder).candidates,
        lambda: list(Study(folder).by_source("candidates")),
        lambda: ssc_geometry.compare({"a": folder}, tmp_path),
    ]:
        with pytest.raises(CheckError, match=r"candidates/000001\.parquet is damaged"):
            read()


def test_a_part_in_pieces_keeps_its_hash_and_no_flip_changes_it_unseen(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "_BYTES_A_PIECE", 400)
    rng, path = np.random.default_rng(0), tmp_path / "part"
    columns = {"source_index": 3, "candidate_index": np.arange(30), "scores": rng.random((30, 4))}
    table = build_table("candidates", columns)
    parts.write_part(path, table)
    assert pq.read_metadata(path).num_row_groups > 1 and parts.is_intact(path)
    assert canonical_sha256(parts.pieces(path)) == canonical_sha256([table])
    content = path.read_bytes()
    for place in rng.choice(len(content), 400, replace=False):
        path.write_bytes(flipped(content, place, rng.integers(8)))
        assert not parts.is_intact(path) or pq.read_table(path).equals(table)


def test_an_interrupted_study_of_release_1_resumes_and_records_the_new_code(
    cli, tmp_path, tiny_audit
):
    folder = shutil.copytree(STORED, tmp_path / "study")
    manifest = json.loads((folder / "manifest.json").read_text())
    for name in ("confirmations", "candidates", "traces", "replacements", "sources"):
        manifest["tables"][name] |= {"rows": None, "canonical_sha256": None, "files": {}}
        (folder / name / "000001.parquet").unlink()
    (folder / "manifest.json").write_text(json.dumps(manifest))
    kept = (folder / "candidates/000000.parquet").stat().st_mtime_ns
    code, printed = cli("census", *TINY, "--source-ids", "0,1", "--out", folder)
    assert code == 0 and "resumed by changed code" in " ".join(printed.split())
    study = Study(folder)
    assert (folder / "candidates/000000.parquet").stat().st_mtime_ns == kept
    assert Study(STORED).record_hashes().items() <= study.record_hashes().items()
    assert study.table("ties").equals(tiny_audit.table("ties").query("source_index < 2"))
    (resumed,) = study.manifest.tables["sources"].runtime["resumed_by"]
    assert resumed["parts_found"] == 1
    assert study.manifest.code_versions == [manifest["code_sha256"], resumed["code_sha256"]]


def test_a_study_that_is_not_reproduced_exits_1(cli, tmp_path, monkeypatch):
    command = ["audit", *TINY, "--source-ids", "0", "--stages", "census", "--out", tmp_path / "a"]
    assert cli(*command)[0] == cli("compact", tmp_path / "a", "--out", tmp_path / "b")[0] == 0
    committed = Study(tmp_path / "b")
    committed.manifest.details["full_tables"]["candidates"] = "0" * 64
    committed.manifest.write(committed.folder)
    monkeypatch.setattr(audit_command.reproduction, "__defaults__", (committed.folder,))
    code, printed = cli(*command)
    assert code == 1 and "NOT reproduced" in printed
