"""The request chooses stages, and what cannot be had is refused before a folder is made."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import FIXTURES, TINY

import ssc_geometry
from ssc_geometry import CheckError, InputError
from ssc_geometry.networks.spikescr.exact import weights
from ssc_geometry.records.copying import copy_study
from ssc_geometry.records.manifest import OWN_MODEL, SPIKESCR, Manifest
from ssc_geometry.records.study import Study
from ssc_geometry.records.verify import verify_records
from ssc_geometry.subjects.own_model import OwnModel

INPUTS, LABELS = [np.eye(3, 2, dtype=int), np.ones((3, 2), int)], [0, 1]
CENSUS = {"ties", "inputs", "sources", "candidates", "confirmations", "closest_calls", "rechecks"}


def first_step(x):
    return x[:, 0] + torch.tensor([0.5, 0])


def audit(out, **options):
    return ssc_geometry.audit(first_step, INPUTS, LABELS, out, quiet=True, **options)


def test_the_census_alone_writes_no_page(tmp_path):
    study = audit(tmp_path, stages=["census"], sources="all")
    assert set(study.manifest.tables) == CENSUS
    assert len(study.sources) == len(INPUTS)
    assert study.manifest.details["checks"]
    assert not list(tmp_path.glob("report*"))


def test_a_stage_brings_what_it_needs_and_a_later_call_adds_more(tmp_path):
    replayed = CENSUS | {"replay-general-cpu"}
    assert set(audit(tmp_path, stages=["replay"], engine="general").manifest.tables) == replayed
    study = audit(tmp_path, stages=["benchmark"], engine="general")
    assert set(study.manifest.tables) == replayed | {"benchmark-data-native-general-cpu"}


def test_the_flag_chooses_stages_too(cli, tmp_path):
    choice = ["--stages", "benchmark", "--benchmark-contract", "batch", "--quiet"]
    assert cli("audit", *TINY, *choice, "--out", tmp_path) == (0, "")
    assert set(Study(tmp_path).manifest.tables) == {"inputs", "benchmark-data-batch-reference-cpu"}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"stages": ["cencus"]}, "no stage 'cencus'. Choose among census"),
        ({"stages": []}, "No stage is named"),
        ({"stages": ["census", "controls"]}, "cannot have the stage controls: they are"),
        ({"stages": ["replicas"]}, "not an event file"),
        ({"benchmark_contract": "batch"}, "SpikeSCR only"),
        ({"engine": "reference"}, "is for SpikeSCR"),
        ({"engine": "quick"}, "one of auto, exact"),
        ({"test_data": "no_such_test.h5"}, "does not exist"),
    ],
)
def test_a_refusal_leaves_no_folder(tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        audit(tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_network_past_the_exact_engines_limits_leaves_no_folder(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "MAX_DEPTH", 1)
    code, printed = cli("census", *TINY, "--out", tmp_path / "out")
    assert code == 2 and "--engine reference" in printed
    assert not (tmp_path / "out").exists()


def test_the_kind_of_subject_is_recorded_outside_the_identity(tmp_path):
    manifest = audit(tmp_path, stages=["census"]).manifest
    assert replace(manifest, contract="exact").subject_kind == OWN_MODEL
    assert OWN_MODEL not in json.dumps(manifest.identity())
    assert Manifest("general").subject_kind == OWN_MODEL
    assert Study(FIXTURES / "study_format_1").manifest.subject_kind == SPIKESCR


@pytest.mark.parametrize("out", ["named", None])
def test_a_subject_meets_its_stored_facts_and_files_again(tmp_path, monkeypatch, out):
    prepare, met = OwnModel.prepare, []

    def remembering(self, preparation):
        prepared = prepare(self, preparation)
        stored = preparation.stored(prepared)
        met.append(stored and (stored.manifest.details["run"], stored.attachment("run.bin")))
        preparation.facts["run"], preparation.files["run.bin"] = len(met), bytes([len(met)])
        return prepared

    monkeypatch.setattr(OwnModel, "prepare", remembering)
    monkeypatch.chdir(tmp_path)
    studies = [audit(out, stages=["census"]) for _ in range(3)]
    assert met == [None, (1, b"\1"), (1, b"\1")]
    copy = copy_study(studies[-1], tmp_path / "copy")
    assert copy.attachment("run.bin") == b"\1"
    (copy.folder / "run.bin").write_bytes(b"altered")
    with pytest.raises(CheckError, match=r"run\.bin"):
        verify_records(copy)
