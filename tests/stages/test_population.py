"""The benchmark and the controls are sized by the panel, and a study keeps the size it began."""

from types import SimpleNamespace

import pytest
from conftest import ROOT, TINY

from ssc_geometry.data.splits import open_split
from ssc_geometry.networks.spikescr import fused
from ssc_geometry.records.manifest import Manifest
from ssc_geometry.records.study import Study
from ssc_geometry.request import Request
from ssc_geometry.stages.stage import Job
from ssc_geometry.support.progress import Progress
from ssc_geometry.support.resources import BUNDLED_DATA

COMMITTED = Study(ROOT / "records" / "bundled")


@pytest.fixture(scope="module")
def split():
    with open_split(BUNDLED_DATA) as opened:
        yield opened


def population(split, sources, manifest=None, **options):
    job = Job(Request(**options), None, Progress(), None, lambda: split, split.draw(sources))
    return job.population(SimpleNamespace(manifest=manifest or Manifest("exact")))


@pytest.mark.parametrize(("sources", "size"), [(2, 16), (20, 60), (150, 300)])
def test_the_panel_sets_the_size(split, sources, size):
    positions = population(split, sources)
    assert len(positions) == size
    assert set(split.draw(sources).positions) <= set(positions)
    assert len(population(split, sources, population=200)) == 200


def test_the_default_audit_takes_the_committed_studys_inputs(split):
    assert population(split, None) == COMMITTED.table("padding")["source_index"].tolist()


def test_a_study_begun_at_the_full_size_goes_on_at_it(split):
    assert len(population(split, 2, COMMITTED.manifest)) == 300


def test_wrong_fused_neurons_stop_the_controls(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(fused.FusedLIF, "forward", lambda self, x: (x >= 1).float())
    code, printed = cli("controls", *TINY, "--out", tmp_path)
    assert code == 1
    assert "fused neurons" in printed
