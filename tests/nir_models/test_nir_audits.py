"""NIR files through `audit()` and the command line."""

import hashlib
import shutil

import nir
import numpy as np
import pytest
import torch
from conftest import FIXTURES, TINY

import ssc_geometry
from ssc_geometry.errors import InputError
from ssc_geometry.models.nir import load_nir
from ssc_geometry.records.study import Study

OPTIONS = {"dt": 1e-4, "reset": "subtract"}
COUNTS = np.random.default_rng(0).poisson(0.1, (2, 5, 2, 35))


def network(seed=0):
    ones = np.ones(35)
    return nir.NIRGraph.from_list(
        nir.Linear(np.random.default_rng(seed).normal(size=(35, 70))),
        nir.LIF(tau=4e-4 * ones, r=4 * ones, v_leak=0 * ones, v_threshold=ones),
    )


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nir.write("net.nir", network())
    nir.write("other.nir", network(seed=1))


def audit(model="net.nir", **options):
    options = {"nir_options": OPTIONS, "stages": ["census"], "quiet": True} | options
    return ssc_geometry.audit(model, COUNTS, [0, 1], "study", **options)


def test_a_study_binds_the_file_and_its_options(tmp_path):
    study = audit(boundaries=["lif"])
    expected = load_nir("net.nir", OPTIONS)(torch.tensor(COUNTS).float()).sum(1)
    assert expected.any() and np.stack(study.sources["clean_scores"]).tolist() == expected.tolist()
    digest = hashlib.sha256((tmp_path / "net.nir").read_bytes()).hexdigest()
    assert study.manifest.checkpoint.sha256 == digest
    assert study.manifest.options["nir_options"] == OPTIONS
    assert any("subtract_late" in note for note in study.manifest.notes)
    audit(boundaries=["lif"], nir_options=dict(reversed(OPTIONS.items())))
    with pytest.raises(InputError, match="differs in its nir options"):
        audit(boundaries=["lif"], nir_options={**OPTIONS, "reset": "zero"})


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"nir_options": None}, '"dt", the time step'),
        ({"nir_options": 1e-4}, "must be a dictionary"),
        ({"reset": "zero"}, '"reset" in nir_options'),
        ({"layout": "TBF"}, "Leave out layout"),
        ({"model": "absent.nir"}, "does not exist"),
        ({"model": torch.nn.Linear(70, 2)}, "are for a NIR file"),
    ],
)
def test_refusals_leave_no_folder(tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        audit(**options)
    assert not (tmp_path / "study").exists()


def test_later_stages_find_the_file_and_its_options(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("SSC_GEOMETRY_CACHE", str(tmp_path / "cache"))  # It knows no other copy.
    data = [*TINY[2:], "--bin-ms", "50", "--channel-group", "10", "--sources", "1"]
    model = ["--model", "net.nir", "--nir-options", "dt=1e-4,reset=zero,floor=-1"]
    assert cli("census", *model, *data, "--out", "study")[0] == 0
    recorded = Study(tmp_path / "study").manifest.options["nir_options"]
    assert recorded == {"dt": 1e-4, "reset": "zero", "floor": -1}
    assert cli("replay", "study")[0] == 0
    assert "not the file" in cli("benchmark", "study", "--model", "other.nir")[1]
    assert "was made with" in cli("benchmark", "study", "--nir-options", '{"dt": 1}')[1]
    (tmp_path / "net.nir").rename("moved.nir")
    assert "Use --model" in cli("benchmark", "study")[1]
    assert cli("benchmark", "study", "--model", "moved.nir")[0] == 0


def test_a_graph_in_memory_is_recognised_in_its_file(cli):
    audit(network())
    assert "Name its file" in cli("benchmark", "study")[1]
    assert "not the graph" in cli("replay", "study", "--model", "other.nir")[1]
    assert cli("replay", "study", "--model", "net.nir")[0] == 0


@pytest.mark.slow
def test_a_study_records_the_librarys_conventions(cli):
    study = audit(nir_options={"library": "spikingjelly"})
    recorded = study.manifest.options["nir_options"]
    assert recorded.items() >= {"library": "spikingjelly", "dt": 1e-4, "fires": "at"}.items()
    assert "was made with" in cli("replay", "study", "--nir-options", "library=none")[1]
    assert cli("replay", "study", "--nir-options", "library=spikingjelly")[0] == 0


@pytest.mark.slow
@pytest.mark.parametrize("options", [OPTIONS, OPTIONS | {"library": "none"}])
def test_a_study_that_commit_9eb1169_made_of_a_graph_in_memory_goes_on(options):
    stored = Study(FIXTURES / "study_format_2_nir")
    shutil.copytree(stored.folder, "study")
    resumed = audit(network(), nir_options=options, stages=["census", "report"])
    assert resumed.record_hashes() == stored.record_hashes()
