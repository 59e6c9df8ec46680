"""A study of frames keeps their shape, and stores large ones sparsely."""

import json

import numpy as np
import pytest

import ssc_geometry
from ssc_geometry.errors import InputError
from ssc_geometry.records.verify import verify_records
from tests.conftest import FIXTURES

OPTIONS = {"stages": ["census"], "engine": "general", "quiet": True, "workers": 1}


def by_place(x):
    """Two scores, which depend on where in the input the counts lie."""
    even = x.flatten(1)[:, 0::2].sum(1, keepdim=True)
    return even * x.new_tensor([1, -1])


def large_frames():
    """One input past the size that is stored densely, between two below it."""
    frames = [np.zeros((steps, 2, 128, 128), np.uint8) for steps in (2, 62, 1)]
    frames[0][1, 0, 0, 0] = 1
    frames[1][61, 1, 127, 127], frames[1][3, 0, 5, 6] = 2, 1
    return frames


@pytest.mark.parametrize("saturate", [False, True])
@pytest.mark.parametrize("name", ["adjacent", "pixel", "polarity", "feature", "insert"])
def test_a_neighbor_is_what_the_model_saw(name, saturate, tmp_path):
    frames = np.random.default_rng(0).poisson(0.5, (2, 2, 2, 2, 3))

    def itself(x):
        return x[:, :2].flatten(1)

    study = ssc_geometry.audit(
        itself, frames, [0, 1], tmp_path, neighborhood=name, saturate=saturate, **OPTIONS
    )
    assert np.array_equal(study.input(1), np.minimum(frames[1], 1) if saturate else frames[1])
    rows = study.candidates.query("source_index == 1")
    assert len(rows) == len(study.neighborhood().moves(study.input(1).reshape(2, -1))) > 0
    for row in rows.itertuples():
        assert np.array_equal(
            study.neighbor(1, row.candidate_index), row.scores.reshape(2, 2, 2, 3)
        )
    assert (np.stack(rows["scores"]).max() == 1) == saturate
    with pytest.raises(InputError, match=f"candidate_index {len(rows)}"):
        study.neighbor(1, len(rows))
    assert json.loads((tmp_path / "manifest.json").read_text())["format_version"] == 1


def test_the_same_counts_in_another_shape_are_another_study(tmp_path):
    ssc_geometry.audit(by_place, np.ones((1, 2, 2, 3)), [0], tmp_path, **OPTIONS)
    with pytest.raises(InputError, match="another study"):
        ssc_geometry.audit(by_place, np.ones((1, 2, 3, 2)), [0], tmp_path, **OPTIONS)


def test_large_inputs_are_stored_sparsely_as_in_format_2(tmp_path):
    frames = large_frames()
    fresh = ssc_geometry.audit(by_place, frames, [0, 0, 0], tmp_path, batch_size=1, **OPTIONS)
    stored = ssc_geometry.load(FIXTURES / "study_format_2")
    assert fresh.record_hashes() == stored.record_hashes()
    for study in (fresh, stored):
        verify_records(study)
        assert json.loads((study.folder / "manifest.json").read_text())["format_version"] == 2
        assert study.table("sparse_inputs")["source_index"].tolist() == [1]
        for (index, _, flat), given in zip(study.inputs(), frames, strict=True):
            assert np.array_equal(flat.reshape(given.shape), given)
            assert np.array_equal(study.input(index), given)
        moved = study.neighbor(1, 0) - frames[1]
        assert np.argwhere(moved).tolist() == [[2, 0, 5, 6], [3, 0, 5, 6]]
