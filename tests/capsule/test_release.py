import json
import os
import shutil
import subprocess
import tarfile
import tomllib

import pytest
import yaml
from conftest import FIXTURES, ROOT

from ssc_geometry.capsule.manifests import renew_manifests, verify_capsule
from ssc_geometry.capsule.release import NAME, write_release
from ssc_geometry.errors import CheckError
from ssc_geometry.records.study import Study
from ssc_geometry.records.verify import verify_records
from ssc_geometry.support.files import sha256_file
from ssc_geometry.support.version import __version__


@pytest.fixture
def capsule(tmp_path):
    root = tmp_path / "capsule"
    for name in ("ssc_geometry/a.py", "ssc_geometry/bundled/a.pt", "paper/a.csv", "Makefile"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)
    shutil.copy(ROOT / ".zenodo.json", root)
    renew_manifests(root)
    return root


def test_every_difference_is_named(capsule):
    (capsule / "ssc_geometry/.DS_Store").touch()
    verify_capsule(capsule)
    before = sha256_file(capsule / "paper/a.csv")
    (capsule / "paper/a.csv").write_text("other")
    (capsule / "ssc_geometry/a.py").rename(capsule / "ssc_geometry/b.py")
    with pytest.raises(CheckError) as failure:
        write_release(capsule, capsule / "out.tar.gz")
    after = sha256_file(capsule / "paper/a.csv")
    for words in ("a.py is missing", "b.py is not in", "paper/a.csv has", before, after):
        assert words in str(failure.value)


def test_the_release_has_one_hash_and_describes_itself(capsule, tmp_path):
    study = Study(FIXTURES / "study_format_1")
    first = write_release(capsule, tmp_path / "a.tar.gz", study)
    os.utime(capsule / "Makefile", (1, 1))
    (capsule / "paper/a.csv").chmod(0o600)
    assert write_release(capsule, tmp_path / "b.tar.gz", study) == first
    with tarfile.open(tmp_path / "a.tar.gz") as archive:
        archive.extractall(tmp_path / "with space", filter="data")
    root = tmp_path / "with space" / NAME
    verify_capsule(root)
    verify_records(Study(root / "study"))
    files = {path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file()}
    sums = {line[66:]: line[:64] for line in (root / "SHA256SUMS").read_text().splitlines()}
    assert sums == {name: sha256_file(root / name) for name in files - {"SHA256SUMS"}}
    graph = {
        e["@id"]: e for e in json.loads((root / "ro-crate-metadata.json").read_bytes())["@graph"]
    }
    described = {part["@id"] for part in graph["./"]["hasPart"]}
    assert described == files - {"SHA256SUMS", "ro-crate-metadata.json"}
    assert graph["paper/a.csv"]["license"]["@id"].endswith("CC-BY-4.0")


def test_the_version_is_one_everywhere():
    assert yaml.safe_load((ROOT / "CITATION.cff").read_bytes())["version"] == __version__
    assert json.loads((ROOT / ".zenodo.json").read_bytes())["version"] == __version__
    for name in ("Dockerfile", "docker/Dockerfile.cpu"):
        assert f'image.version="{__version__}"' in (ROOT / name).read_text()


def test_the_locks_hold_every_dependency():
    locked = (ROOT / "requirements/analysis.txt").read_text()
    for requirement in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "dependencies"
    ]:
        assert f"\n{requirement.split('>')[0]}==" in f"\n{locked}"
    assert "torch" not in locked
    assert "numba" not in locked


@pytest.fixture
def make(tmp_path):
    """Run Make in a copy, where Python and the container engine only print their arguments."""
    shutil.copy(ROOT / "Makefile", tmp_path)
    for folder in ("docker", "requirements"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    (tmp_path / ".venv/bin").mkdir(parents=True)
    for layer in ("analysis", "audit"):
        (tmp_path / f".venv/.{layer}").touch()
    for echo in (tmp_path / ".venv/bin/python", tmp_path / "podman"):
        echo.write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
        echo.chmod(0o755)

    def run(*arguments):
        environment = {"PATH": os.environ["PATH"]}
        return subprocess.check_output(
            ["make", *arguments], cwd=tmp_path, env=environment, text=True
        ).splitlines()

    return run


def test_paths_stay_text_through_make(make):
    odd = 'a é/it\'s "$HOME" `x`;#, (1).pt'
    expected = ["audit", f"--checkpoint={odd}", "--sources=3"]
    assert make("audit", f"CHECKPOINT={odd}", "SOURCES=3")[2:] == expected
    assert make("verify", f"STUDY={odd}")[2:] == ["verify", odd]
    assert make("paper", "OFFLINE=1")[2:] == ["paper", "--offline"]


def test_a_target_runs_in_an_image_with_its_paths_mounted(make, tmp_path):
    (tmp_path / "a study").mkdir()
    command = make("cpu-replay", "IMAGE=cpu", "CONTAINER=./podman", "STUDY=a study")
    study = tmp_path.resolve() / "a study"
    assert command[-3:] == ["ssc-geometry:cpu", "cpu-replay", "OFFLINE=1"]
    assert {f"{study}:{study}:rw", f"STUDY={study}", "none", "label=disable"} < set(command)
    assert ("keep-id" in command) == (os.getuid() != 0)
