import csv
import shutil
import subprocess
import sys
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from archive_oracle import expected_values
from synthetic_archive import renew_checksums, write_archive

from ssc_geometry.analysis.findings import Findings
from ssc_geometry.cli import main
from ssc_geometry.paper.archive import export_archive, import_archive, published_study
from ssc_geometry.paper.archive import published as published_module
from ssc_geometry.paper.values import check
from ssc_geometry.paper.values.setting import Setting
from ssc_geometry.report import figures

WITHOUT_MODELS = """
import sys
sys.modules.update(torch=None, numba=None, spikingjelly=None)
from ssc_geometry.cli import main
sys.exit(main(sys.argv[1:]))
"""


def read_values(out):
    with (out / "values.csv").open(newline="") as stream:
        return {row["id"]: row for row in csv.DictReader(stream)}


def checked(study):
    setting = Setting.read()
    results = check.check_values(Findings(study, setting.budgets), setting)
    return {result.value.id: result for result in results}


@pytest.fixture(scope="module")
def offline(tmp_path_factory):
    out = tmp_path_factory.mktemp("paper") / "déjà vu"
    command = [sys.executable, "-c", WITHOUT_MODELS, "paper", "--offline", "--out", out]
    return out, subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def synthetic(tmp_path_factory):
    folder = tmp_path_factory.mktemp("synthetic")
    root = write_archive(folder / "archive")
    study = import_archive(root, folder / "study")
    return root, study, checked(study)


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr(figures, "write_figure", lambda figure, folder: None)


def test_offline_without_torch_or_numba(offline):
    out, result = offline
    assert result.returncode == 0, result.stderr
    assert "156 match (141 recomputed, 15 read back), 0 mismatch, 278 unchecked" in result.stdout
    assert "1.7152" in result.stdout and "= 1.7153" in result.stdout
    rows = read_values(out).values()
    assert Counter(row["status"] for row in rows) == {"match": 156, "unchecked": 278}
    assert all(bool(row["lacks"]) == (row["status"] == "unchecked") for row in rows)
    assert read_values(out)["s4_2.adverse_rate.ci95"]["regenerated"].startswith("0.25316")
    for name in ("table_3.csv", "table_4.md", "table_9.tex", "figure_2.pdf", "figure_3.png"):
        assert (out / name).stat().st_size
    assert not (out / "figure_4.png").exists()


def test_every_value_is_derived_and_equals_a_plain_calculation(synthetic, offline):
    root, _, results = synthetic
    assert len(results) == 434
    assert [name for name, result in results.items() if not result.regenerated] == []
    expected = expected_values(root)
    never_met = {name for name, row in read_values(offline[0]).items() if row["lacks"]}
    assert never_met <= expected.keys()
    for name in results.keys() & expected.keys():
        got, value = results[name].regenerated, expected[name]
        if isinstance(value, bool):
            assert got == str(value).lower(), name
        else:
            scale = 100 if results[name].value.unit in ("percent", "points") else 1
            numbers = np.array(got.split(";"), float)
            assert numbers == pytest.approx(scale * np.array(value, ndmin=1), rel=1e-10), name


@pytest.mark.parametrize(
    "kept",
    [
        ["internal/*", "execution/*gpu*", "search/witnesses.json", "replicas/validation_B.npz"],
        ["execution/*cpu*", "execution/qk*", "execution/cand*", "execution/summary.json"],
        ["internal/*", "neighborhood/candidates.npz", "benchmark/*", "replicas/source*"],
    ],
)
def test_missing_files_leave_values_unchecked_and_change_no_other(synthetic, tmp_path, kept):
    root, _, whole = synthetic
    for path in (path for pattern in kept for path in root.glob(f"data/{pattern}")):
        copy = tmp_path / "part" / path.relative_to(root)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
    results = checked(import_archive(tmp_path / "part", tmp_path / "study"))
    assert 40 < sum(not result.lacks for result in results.values()) < 300
    for name, result in results.items():
        assert result.regenerated == ("" if result.lacks else whole[name].regenerated), name
        assert not any((tmp_path / "part" / file).exists() for file in result.lacks)


@pytest.mark.parametrize("supplement", [True, False])
def test_export_and_import_give_the_same_analysis(synthetic, tmp_path, supplement):
    _, study, whole = synthetic
    export_archive(study, tmp_path / "exported")
    if not supplement:
        shutil.rmtree(tmp_path / "exported/supplement")
    again = import_archive(tmp_path / "exported", tmp_path / "again")
    for name in ("sources", "inputs", "candidates", "traces", "replacements", "rankings"):
        assert again.arrow(name).equals(study.arrow(name)), name
    assert again.arrow("gradients").equals(study.arrow("gradients"))
    derived = {name: r.regenerated for name, r in checked(again).items() if r.regenerated}
    assert len(derived) > 380
    assert derived.items() <= {name: r.regenerated for name, r in whole.items()}.items()
    assert not supplement or again.manifest.tables.keys() == study.manifest.tables.keys()


def test_one_changed_byte_fails_the_hash_check(tmp_path, capsys):
    export_archive(published_study(), tmp_path / "archive")
    table = tmp_path / "archive/data/neighborhood/sources.csv"
    table.write_bytes(table.read_bytes().replace(b"7043", b"7044", 1))
    assert main(["paper", "--archive", str(tmp_path / "archive"), "--out", str(tmp_path)]) == 1
    assert "sources.csv of" in capsys.readouterr().err
    assert not (tmp_path / "values.csv").exists()


@pytest.mark.parametrize("file", ["manifest.json", "sources/000000.parquet"])
def test_one_changed_byte_of_the_bundled_records_fails(tmp_path, monkeypatch, capsys, file):
    shutil.copytree(published_study().folder, tmp_path / "records/published")
    monkeypatch.setattr(published_module, "ROOT", tmp_path)
    path = tmp_path / "records/published" / file
    path.write_bytes(path.read_bytes()[:-1] + b" ")
    assert main(["paper", "--offline", "--out", str(tmp_path / "out")]) == 1
    assert "has the hash" in capsys.readouterr().err


def test_one_changed_count_with_renewed_hashes_mismatches(tmp_path, capsys, no_figures):
    root = tmp_path / "archive"
    export_archive(published_study(), root)
    table = pd.read_csv(root / "data/neighborhood/sources.csv")
    table.loc[table["source_index"] == 1627, "adverse_unique"] += 1
    table.to_csv(root / "data/neighborhood/sources.csv", index=False)
    renew_checksums(root)
    assert main(["paper", "--archive", str(root), "--out", str(tmp_path / "out")]) == 1
    assert "This is not the author's archive" in capsys.readouterr().out
    rows = read_values(tmp_path / "out")
    assert rows["table3.adverse.unique"]["regenerated"] == "5158"
    assert rows["table3.adverse.unique"]["status"] == "mismatch"
    assert rows["table3.lateral.unique"]["status"] == "match"


def test_the_bundled_records_are_the_authors_text_tables(shared, tmp_path, capsys, no_figures):
    arguments = ["paper", "--archive", str(shared / "published/archive"), "--out", str(tmp_path)]
    assert main([*arguments, "--strict"]) == 1
    printed = capsys.readouterr()
    assert "These are the author's records" in printed.out and "278 values" in printed.err
    (study,) = tmp_path.glob("study-*")
    imported = import_archive(shared / "published/archive", study)
    for name in published_study().manifest.tables:
        assert imported.arrow(name).equals(published_study().arrow(name))
    theirs = pd.read_csv(shared / "published/printed_values.csv", dtype=str)
    ours = {name: row["printed"] for name, row in read_values(tmp_path).items()}
    assert ours == dict(zip(theirs["id"], theirs["printed"], strict=True))


@pytest.mark.parametrize(
    ("regenerated", "printed", "agrees"),
    [
        ("86.33405", "86.3340", True),
        ("86.334051", "86.3340", False),
        ("99.9", "100", False),
        ("1.18962", "+1.1896", True),
        ("1.4305e-06", "1.43e-6", True),
        ("1.44e-06", "1.43e-6", False),
        ("6;73", "6;73", True),
        ("6", "6;73", False),
        ("", "0", False),
        ("false", "true", False),
    ],
)
def test_the_rule_for_agreement(regenerated, printed, agrees):
    assert check.agrees(regenerated, printed) is agrees
