"""Studies that commit 9eb1169 stored. The kernels share their operations with the definition, so
only these hold the graph engine's bits."""

import io
import shutil

import numpy as np
import pytest
from conftest import FIXTURES
from pinned_networks import PINNED, pinned_audit

import ssc_geometry
from ssc_geometry import InputError
from ssc_geometry.engines.graph import engine as graph_engine
from ssc_geometry.graph.storage import (
    GRAPH_VERSION,
    graphs_from_bytes,
    graphs_sha256,
    graphs_to_bytes,
)
from ssc_geometry.records.verify import verify_records

TABLES = {"inputs", "sources", "ties", "candidates", "traces", "replacements"}


@pytest.fixture(params=PINNED)
def name(request):
    return request.param


@pytest.fixture
def stored(name):
    return ssc_geometry.load(FIXTURES / f"study_format_2_{name}")


@pytest.fixture(params=["kernels", "definition"])
def dense(request, monkeypatch):
    monkeypatch.setattr(graph_engine, "_DENSE_OPERATIONS", 0)  # Or so small a job is always dense.
    return request.param == "definition"


def test_it_opens_whole(stored):
    verify_records(stored)
    assert stored.record_hashes().keys() == TABLES
    assert (stored.summary()["robust"], stored.summary()["confirmed"]) == (1, 1)
    assert np.stack(stored.table("traces")["rms_change"]).any(axis=0).all()
    graphs = graphs_from_bytes(stored.attachment("graph.npz"))
    assert graphs_sha256(graphs) == stored.manifest.details["graph"]["sha256"]


def test_it_replays_without_its_model(stored, dense, cli, tmp_path):
    code, printed = cli("replay", stored.folder, "--out", tmp_path, *["--dense"] * dense)
    assert code == 0 and "Bit-exact" in printed


def test_its_model_gives_the_same_hashes(name, stored, dense, tmp_path):
    fresh = ssc_geometry.audit(**pinned_audit(name), out=tmp_path, dense=dense, quiet=True)
    assert fresh.record_hashes() == stored.record_hashes()


def test_the_same_call_goes_on_with_it(name, stored, tmp_path):
    folder = shutil.copytree(stored.folder, tmp_path / "study")
    more = pinned_audit(name) | {"stages": ["census", "explain", "report"]}
    resumed = ssc_geometry.audit(**more, out=folder, quiet=True)
    assert resumed.record_hashes().items() >= stored.record_hashes().items()
    assert len(resumed.table("explanations")) == 1


def test_a_graph_file_of_a_later_release_is_refused(stored):
    content = graphs_to_bytes(graphs_from_bytes(stored.attachment("graph.npz")))
    members, later = dict(np.load(io.BytesIO(content))), io.BytesIO()
    assert members["version"] == GRAPH_VERSION
    np.savez(later, **members | {"version": GRAPH_VERSION + 1})
    with pytest.raises(InputError, match="Upgrade ssc-geometry"):
        graphs_from_bytes(later.getvalue())
