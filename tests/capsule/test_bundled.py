import numpy as np

from ssc_geometry.data.splits import open_split
from ssc_geometry.networks.spikescr.checkpoint import load_spikescr
from ssc_geometry.networks.spikescr.exact.engine import ExactEngine
from ssc_geometry.networks.spikescr.model import Shape
from ssc_geometry.records.study import Study, matrix
from ssc_geometry.records.verify import verify_study
from ssc_geometry.stages.recorded import MOVE_COLUMNS, moves_of, sources_with
from ssc_geometry.support.resources import BUNDLED_DATA, BUNDLED_MODEL, BUNDLED_STUDY


def test_the_committed_study_is_the_default_audit_of_the_bundled_files():
    study = Study(BUNDLED_STUDY)
    assert sum("matches its hash" in fact for fact in verify_study(study)) == 2
    assert load_spikescr(BUNDLED_MODEL).shape == Shape()
    assert BUNDLED_MODEL.stat().st_size + BUNDLED_DATA.stat().st_size <= 30e6
    with open_split(BUNDLED_DATA) as split:
        assert split.draw(None).positions == study.sources["source_index"].tolist()


def test_todays_kernels_give_the_committed_bits():
    engine = ExactEngine(load_spikescr(BUNDLED_MODEL))
    sources = sources_with(Study(BUNDLED_STUDY), [*MOVE_COLUMNS, "scores"])
    for _, (source, rows) in zip(range(4), sources, strict=False):
        kept = rows.filter(rows["scores"].is_valid())[:60]
        scores = engine.open(source.counts).evaluate(moves_of(source, kept)).scores
        assert np.array_equal(scores, matrix(kept["scores"]))
