import gzip
import zipfile

import h5py
import numpy as np
import pytest
from conftest import FIXTURES

from ssc_geometry.data import events as event_files
from ssc_geometry.data.events import open_events
from ssc_geometry.errors import InputError
from ssc_geometry.records.study import Study

GOOD = ([0, 0.012, 0.013, 0.031], [0, 7, 9, 699])


def write(path, utterances, labels=None, times=np.float16, units=np.uint16, kind=np.uint16):
    with h5py.File(path, "w") as file:
        for column, (name, dtype) in enumerate({"times": times, "units": units}.items()):
            rows = file.create_dataset(f"spikes/{name}", (len(utterances),), h5py.vlen_dtype(dtype))
            for row, utterance in enumerate(utterances):
                rows[row] = np.array(utterance[column], dtype)
        file["labels"] = np.array(labels or [0] * len(utterances), kind)
    return path


def first(path):
    with open_events(path) as events:
        return events[0]


@pytest.mark.parametrize(
    ("times", "horizon", "bins"),
    [
        ([0, 0.97998046875, 1.0], 200, [0, 195, 199]),
        ([0, 0.012, 0.013, 0.031], 7, [0, 2, 2, 6]),
        ([0.1, 0.112], 3, [0, 2]),
        ([0.5], 1, [0]),
        ([0.1, 0.101], 1, [0, 0]),
        ([], 1, []),
    ],
)
def test_binning(tmp_path, times, horizon, bins):
    counts = first(write(tmp_path / "a.h5", [(times, [12] * len(times))]))
    assert counts.shape == (horizon, 140)
    assert np.repeat(np.arange(horizon), counts[:, 2]).tolist() == bins
    assert counts.sum() == len(times)


@pytest.mark.parametrize(
    "types",
    [{"times": np.float32}, {"times": np.float64, "units": np.int64}, {"kind": np.int8}],
)
def test_types_and_order_do_not_matter(tmp_path, types):
    clean = first(write(tmp_path / "clean.h5", [GOOD]))
    shuffled = (np.float16(GOOD[0])[[2, 0, 3, 1]], np.array(GOOD[1])[[2, 0, 3, 1]])
    assert np.array_equal(first(write(tmp_path / "other.h5", [shuffled], **types)), clean)


def test_packed_files_equal_the_plain_one(tmp_path):
    plain = write(tmp_path / "a.h5", [GOOD])
    (tmp_path / "a.h5.gz").write_bytes(gzip.compress(plain.read_bytes()))
    with zipfile.ZipFile(tmp_path / "a.h5.zip", "w", zipfile.ZIP_DEFLATED) as packed:
        packed.write(plain, "a.h5")
    for name in ("a.h5.gz", "a.h5.zip"):
        assert np.array_equal(first(tmp_path / name), first(plain))


def census(cli, data, out):
    return cli("census", "--checkpoint", FIXTURES / "tiny.pt", "--data", data, "--out", out)


@pytest.mark.parametrize(
    ("bad", "label", "words"),
    [
        (([0, 980.0], [1, 2]), 0, ["196,000", "2,000", "milliseconds"]),
        (([0, 980_000.0], [1, 2]), 0, ["2,000", "microseconds"]),
        (([0, np.nan], [1, 2]), 0, ["NaN"]),
        (([-0.1, 0], [1, 2]), 0, ["negative"]),
        (([0, 0.1], [1, 700]), 0, ["unit 700"]),
        (([0, 0.1], [1]), 0, ["2 times but 1 units"]),
        (GOOD, 35, ["label 35"]),
    ],
)
def test_a_bad_utterance_is_named_before_any_work(cli, tmp_path, bad, label, words):
    data = write(tmp_path / "bad.h5", [GOOD, bad], [0, label], times=np.float32)
    code, printed = census(cli, data, tmp_path / "out")
    assert code == 2
    assert "utterance 1" in printed.lower()
    assert all(word in printed for word in words)
    assert not (tmp_path / "out").exists()


def test_too_many_events(tmp_path, monkeypatch):
    monkeypatch.setattr(event_files, "MAX_EVENTS", 3)
    with pytest.raises(InputError, match="4 events; the limit is 3"):
        first(write(tmp_path / "a.h5", [GOOD]))


def test_broken_files_are_named_by_cause(tmp_path):
    whole = write(tmp_path / "whole.h5", [GOOD])
    contents = {
        "not an HDF5": b"times,units\n",
        "cut short": whole.read_bytes()[:3000],
        "Git LFS": b"version https://git-lfs.github.com/spec/v1\n",
    }
    for cause, content in contents.items():
        (tmp_path / "a.h5").write_bytes(content)
        with pytest.raises(InputError, match=cause):
            first(tmp_path / "a.h5")
    with h5py.File(whole, "r+") as file:
        del file["spikes/units"]
    with pytest.raises(InputError, match="lacks the dataset spikes/units"):
        first(whole)


def test_sources_without_neighbors_get_a_whole_audit(cli, tmp_path):
    data = write(tmp_path / "shd é.h5", [([], []), GOOD, ([0.3], [5])], [19, 1, 0])
    out = tmp_path / "a study é"
    code, printed = cli("audit", "--checkpoint", FIXTURES / "tiny.pt", "--data", data, "--out", out)
    assert code == 0, printed
    study = Study(out)
    assert study.sources["unique_candidates"].tolist() == [0, 4, 0]
    assert study.class_name(19) == "19"
    assert ">nan" not in (out / "report.html").read_text().lower()


def test_a_test_split_is_not_perturbed_by_default(cli, tmp_path):
    code, printed = census(cli, write(tmp_path / "ssc_test.h5", [GOOD]), tmp_path / "out")
    assert code == 2
    assert "--allow-test-split" in printed
