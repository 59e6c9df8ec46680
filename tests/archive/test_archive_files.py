import hashlib
import json
import shutil
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from made_up_studies import make_study, source
from synthetic_archive import renew_checksums, write_archive

from ssc_geometry.cli import main
from ssc_geometry.data import unpack
from ssc_geometry.errors import CheckError, InputError
from ssc_geometry.paper.archive import download_archive, export_archive, import_archive, published
from ssc_geometry.perturbations import neighborhoods
from ssc_geometry.records.verify import verify_study
from ssc_geometry.report import figures

SOURCES, CENSUS = "data/neighborhood/sources.csv", "data/neighborhood/candidates.npz"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return write_archive(tmp_path_factory.mktemp("small") / "release", sources=4, utterances=12)


@pytest.fixture
def root(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copy")


def zipped(root, target):
    return shutil.make_archive(target, "zip", root.parent, root.name)


def rewrite(path, **changes):
    with np.load(path) as stored:
        arrays = dict(stored)
    for key, change in changes.items():
        arrays[key] = change and change(arrays[key])
    np.savez(path, **{key: value for key, value in arrays.items() if value is not None})


def test_a_zip_and_a_folder_give_one_study_and_a_second_import_writes_nothing(original, tmp_path):
    zipped(original, tmp_path / "dépôt 1")
    study = import_archive(tmp_path / "dépôt 1.zip", tmp_path / "study")
    assert "checkpoint.pt matches its hash" in " ".join(verify_study(study))
    assert study.manifest.notes[0].startswith("This is not the author's archive")
    with np.load(original / "data/panel/inputs.npz") as stored:
        assert all(np.array_equal(c, stored[f"source_{i:05d}"]) for i, _, c in study.inputs())
    files = [*study.folder.rglob("*.parquet"), study.folder / "manifest.json"]
    before = [path.stat().st_mtime_ns for path in files]
    assert import_archive(original, study.folder).manifest == study.manifest
    assert [path.stat().st_mtime_ns for path in files] == before
    files[0].write_bytes(b"damaged")
    with pytest.raises(CheckError, match="does not match its manifest"):
        import_archive(original, study.folder)


def test_rankings_become_a_rank_for_each_candidate(original, tmp_path):
    study = import_archive(original, tmp_path)
    rankings = study.table("rankings").sort_values("rank")
    for _, rows in rankings.groupby(["source_index", "policy"]):
        assert rows["move_score"].is_monotonic_decreasing
    witnesses = study.table("witnesses")
    assert len(witnesses.merge(rankings)) == len(witnesses) > 0


def test_another_archive_is_refused_in_the_same_folder(original, root, tmp_path):
    import_archive(original, tmp_path / "study")
    (root / CENSUS).unlink()
    with pytest.raises(InputError, match="holds another study"):
        import_archive(root, tmp_path / "study")


@pytest.mark.parametrize("listing", ["SHA256SUMS.txt", "manifest.json"])
def test_either_list_of_checksums_is_enough_to_catch_a_change(root, tmp_path, listing):
    (root / "provenance" / listing).unlink()
    (root / SOURCES).write_bytes((root / SOURCES).read_bytes() + b"\n")
    with pytest.raises(CheckError, match=r"sources\.csv"):
        import_archive(root, tmp_path / "study")


def test_a_table_saved_by_a_spreadsheet_gives_the_same_records(original, root, tmp_path):
    (root / SOURCES).write_bytes(
        b"\xef\xbb\xbf" + (root / SOURCES).read_bytes().replace(b"\n", b"\r\n")
    )
    renew_checksums(root)
    saved, clean = (import_archive(r, tmp_path / r.name[:3]) for r in (root, original))
    assert saved.arrow("sources").equals(clean.arrow("sources"))


def test_files_that_contradict_each_other_are_reported(root, tmp_path):
    rewrite(root / CENSUS, transition_code=lambda codes: np.r_[3, codes[1:]])
    renew_checksums(root)
    notes = import_archive(root, tmp_path / "study").manifest.notes
    assert any("contradicts itself" in note for note in notes)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda root: (root / CENSUS).write_bytes(b"PK"), "candidates.npz is damaged"),
        (lambda root: rewrite(root / CENSUS, feature=None), "lacks 'feature'"),
        (lambda root: rewrite(root / CENSUS, to_bin=lambda a: a[1:]), "differ in length"),
        (lambda root: rewrite(root / CENSUS, candidate_index=lambda a: a + 1), "not those of"),
        (lambda root: rewrite(root / CENSUS, label=lambda a: a.astype(object)), "allow_pickle"),
        (lambda root: (root / SOURCES).write_text("a;b\n1;2\n"), "lacks 'source_index'"),
        (lambda root: (root / SOURCES).write_text("version https://git-lfs..."), "LFS pointer"),
        (lambda root: (root / "data/search/witnesses.json").write_text("[]"), "witnesses.json"),
        (lambda root: shutil.rmtree(root / "data"), "holds no archives"),
    ],
)
def test_a_malformed_file_is_named(root, tmp_path, damage, message):
    damage(root)
    renew_checksums(root)
    with pytest.raises(InputError, match=message):
        import_archive(root, tmp_path / "study")


def test_unsafe_zips_are_refused(original, tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "escape.zip", "w") as packed:
        packed.writestr("top/../../escaped.txt", "x")
    with zipfile.ZipFile(tmp_path / "huge.zip", "w", zipfile.ZIP_DEFLATED) as packed:
        packed.writestr(f"top/{SOURCES}", bytes(3 << 20))
    (tmp_path / "short.zip").write_bytes((tmp_path / "huge.zip").read_bytes()[:500])
    monkeypatch.setattr(unpack, "_ALWAYS_ALLOWED", 1 << 20)
    refusals = {"escape": "outside its folder", "huge": "unpacks to more than 1 MB"}
    for name, message in (refusals | {"short": "damaged", "absent": "does not exist"}).items():
        with pytest.raises(InputError, match=message):
            import_archive(tmp_path / f"{name}.zip", tmp_path / "study")
    assert not (tmp_path / "study").exists()


@pytest.mark.parametrize("name", ["adjacent", "feature", "delete", "insert"])
def test_any_neighborhood_survives_an_export(tmp_path, name):
    sources = [
        source(flips={1: 2}),
        source(counts=np.zeros((1, 3), np.uint16)),
        source(1, 0, {0: 1}),
    ]
    neighborhood = neighborhoods.named(name)
    study = make_study(tmp_path / "a", sources, 3, neighborhood, class_names=["x", "y", "z"])
    assert main(["export", str(study.folder), "--out", str(tmp_path / "archive")]) == 0
    again = import_archive(tmp_path / "archive", tmp_path / "b")
    assert again.arrow("sources").equals(study.arrow("sources"))
    assert again.arrow("candidates").equals(study.arrow("candidates"))
    assert again.manifest.contract == "exact" and again.class_name(2) == "z"
    with pytest.raises(InputError, match="not an empty folder"):
        export_archive(study, tmp_path / "archive")


@pytest.fixture
def zenodo(original, tmp_path, monkeypatch):
    """A local stand-in. Each path answers with its `faults` first."""
    zipped(original, tmp_path / "served")
    content, faults = (tmp_path / "served.zip").read_bytes(), {"/record": [], "/zip": []}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            fault = faults[self.path].pop(0) if faults[self.path] else None
            body = content if self.path == "/zip" else json.dumps({"files": [listed]}).encode()
            self.send_response(fault if isinstance(fault, int) else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write({"half": body[:99], "other": body[::-1]}.get(fault, body))

        def log_message(self, *_):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    base = f"http://127.0.0.1:{server.server_port}"
    listed = {"key": "owner/release.zip", "links": {"self": f"{base}/zip"}}
    listed["checksum"] = f"md5:{hashlib.md5(content).hexdigest()}"
    pins = replace(published.pins(), record_url=f"{base}/record")
    monkeypatch.setattr(published, "pins", lambda: pins)
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    monkeypatch.setenv("SSC_GEOMETRY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield content, faults
    server.shutdown()
    server.server_close()


def test_the_download_is_retried_and_then_cached(zenodo):
    content, faults = zenodo
    faults.update({"/record": [429, 503], "/zip": [503, "half", "other"]})
    assert download_archive().read_bytes() == content
    faults["/record"] = [403]
    assert download_archive().read_bytes() == content


@pytest.mark.parametrize(
    ("path", "fault"), [("/zip", "other"), ("/zip", 403), ("/record", "other")]
)
def test_a_failed_download_leaves_no_file(zenodo, tmp_path, path, fault):
    zenodo[1][path] = [fault] * 9
    with pytest.raises(InputError):
        download_archive()
    assert not list(tmp_path.glob("cache/*"))


def test_paper_falls_back_on_what_is_bundled(zenodo, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(figures, "write_figure", lambda figure, folder: None)
    zenodo[1]["/record"] = [403]
    assert main(["paper", "--out", str(tmp_path / "out")]) == 0
    printed = capsys.readouterr().out
    assert "answered 403" in printed and "Checking what is bundled" in printed
    assert "156 match" in printed
