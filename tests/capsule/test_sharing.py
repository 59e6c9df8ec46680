"""A study on another person's machine: no folder of its maker's, and weights only if asked."""

import io
import json
import shutil
import sys
import tarfile

import pytest
from conftest import FIXTURES, ROOT
from made_up_studies import make_study, source

from ssc_geometry.capsule.manifests import renew_manifests, verify_capsule
from ssc_geometry.capsule.release import NAME, write_release
from ssc_geometry.cli import main
from ssc_geometry.data.binding import Binding
from ssc_geometry.errors import CheckError
from ssc_geometry.records.manifest import Manifest
from ssc_geometry.records.sharing import without_folders
from ssc_geometry.records.study import Study
from ssc_geometry.records.verify import locate, verify_records
from ssc_geometry.records.writer import write_study
from ssc_geometry.support.resources import BUNDLED_STUDY
from ssc_geometry.support.terminal import Terminal

WITH_GRAPH = FIXTURES / "study_format_2_recurrent"


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SSC_GEOMETRY_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def data(tmp_path):
    path = tmp_path / "private project" / "events.h5"
    path.parent.mkdir()
    path.write_bytes(b"events")
    return path


@pytest.fixture
def older_study(tmp_path, data):
    """As release 1.0 wrote its manifest, with a path wherever one could stand."""
    folder = shutil.copytree(WITH_GRAPH, tmp_path / "older")
    manifest = json.loads((folder / "manifest.json").read_bytes())
    manifest["data"] = vars(Binding.of_file(data))
    manifest["checkpoint"]["details"]["weights"] = vars(Binding("w.pt", "0", r"C:\private\w.pt"))
    manifest["options"]["replicas"] = ["private/a.pt", str(data)]
    manifest["details"]["no_graph"] = f'File "{data.with_name("net.py")}", line 3'
    manifest["notes"].append(f"See {data.parent}.")
    (folder / "manifest.json").write_text(json.dumps(manifest), "utf-8")
    return folder


def contents(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("text", "shared"),
    [
        ("No such file: '/home/Ann Lee/my project/w.pt'", "No such file: '.../w.pt'"),
        ("at /home/ann/net.py:12, from /opt/lib/x.so.", "at .../net.py:12, from .../x.so."),
        (r"in C:\Users\Ann Lee\net.py and 'D:\\a\\b.py'", "in .../net.py and '.../b.py'"),
        (r"(\\server\ann\x.pt), ~/notes/secret", "(.../x.pt), .../"),
        ("1/127 of q/k, see https://zenodo.org/records/1 or docs/a/b.md",) * 2,
    ],
)
def test_text_loses_its_folders(text, shared):
    assert without_folders({"error": [text]}) == {"error": [shared]}


def test_a_moved_study_finds_its_data_without_naming_the_folder(tmp_path, data, monkeypatch):
    made = make_study(tmp_path / "made", [source()], data=Binding.of_file(data))
    study = Study(made.folder.rename(tmp_path / "moved"))
    assert b"private" not in contents(study.folder)
    assert locate(study, study.manifest.data) == data
    data.write_bytes(b"others")
    with pytest.raises(CheckError, match="is not the file"):
        locate(study, study.manifest.data)

    monkeypatch.setenv("SSC_GEOMETRY_CACHE", str(tmp_path / "another user's"))
    assert locate(study, study.manifest.data) is None
    (tmp_path / "events.h5").write_bytes(b"events")
    assert locate(study, study.manifest.data) == tmp_path / "events.h5"


@pytest.mark.parametrize("command", ["compact", "export"])
def test_an_older_studys_folders_are_not_passed_on(cli, older_study, tmp_path, command):
    assert cli(command, older_study, "--out", tmp_path / "out")[0] == 0
    assert b"private" not in contents(tmp_path / "out")


def test_an_older_study_resumes_and_still_finds_its_data(older_study, data):
    manifest = Manifest.read(older_study)
    for _ in range(2):
        with write_study(older_study, manifest) as writer:
            writer.save()
    assert b"private" not in contents(older_study)
    assert locate(writer.study, writer.study.manifest.data) == data


def test_the_small_form_holds_weights_only_if_asked(cli, tmp_path):
    code, printed = cli("compact", WITH_GRAPH, "--out", tmp_path / "bare")
    assert code == 0 and "no weights" in printed and not (tmp_path / "bare/graph.npz").exists()
    assert cli("verify", tmp_path / "bare")[0] == 0
    code, printed = cli("replay", tmp_path / "bare")
    assert code == 2 and "--model" in printed

    assert cli("compact", WITH_GRAPH, "--out", tmp_path / "whole", "--with-weights")[0] == 0
    assert Study(tmp_path / "whole").attachment("graph.npz")
    code, printed = cli("compact", WITH_GRAPH, "--out", tmp_path / "whole")
    assert code == 2 and "already holds" in printed


def test_a_capsule_with_crlf_verifies_and_gives_the_same_release(tmp_path, older_study):
    root = tmp_path / "clone"
    (root / "records").mkdir(parents=True)
    for name in ("Makefile", ".zenodo.json"):
        shutil.copy(ROOT / name, root)
    (root / "records/binary").write_bytes(b"\0\n")
    renew_manifests(root)
    digest = write_release(root, tmp_path / "a.tar.gz", Study(older_study))
    for path in [root / "Makefile", *root.glob("manifests/*")]:
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert write_release(root, tmp_path / "b.tar.gz", Study(older_study)) == digest

    with tarfile.open(tmp_path / "b.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    verify_records(Study(tmp_path / NAME / "study"))
    assert b"private" not in contents(tmp_path / NAME / "study")
    (root / "records/binary").write_bytes(b"\0\r\n")
    with pytest.raises(CheckError, match="records/binary has the hash"):
        verify_capsule(root)


def test_output_in_a_narrow_encoding(monkeypatch):
    for printing in (lambda: Terminal().note("İ ρ"), lambda: main(["verify", str(WITH_GRAPH)])):
        monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "cp1252"))
        printing()
        print("≥", flush=True)  # As a user's model might.
        assert written.getvalue().endswith(b"\\u2265\n") and len(written.getvalue()) > 14


def test_verify_names_the_code_that_made_a_study_and_raises_no_alarm(cli):
    code, printed = cli("verify", BUNDLED_STUDY)
    assert code == 0 and "changed" not in printed
    assert f"{Manifest.read(BUNDLED_STUDY).code_sha256:.12}" in printed
