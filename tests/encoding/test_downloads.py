"""Downloads, against a server on this machine that answers by a script."""

import gzip
import hashlib
import threading
import time
import zipfile
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from ssc_geometry.cli import main
from ssc_geometry.data import downloads, unpack
from ssc_geometry.errors import InputError
from ssc_geometry.support.version import __version__

NAME, BODY = "ssc_valid.h5.zip", bytes(range(256)) * 1000
HASH = "md5:" + hashlib.md5(BODY).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        self.server.agent = self.headers["User-Agent"]
        answer = self.server.script.pop(0)
        if answer == "hang up":
            return
        self.send_response(answer if isinstance(answer, int) else 200)
        if self.server.retry_after:
            self.send_header("Retry-After", self.server.retry_after)
        if answer != "unannounced half":
            self.send_header("Content-Length", str(len(BODY)))
        self.end_headers()
        if not isinstance(answer, int):
            self.wfile.write({"right": BODY, "wrong": BODY[::-1]}.get(answer, BODY[:100_000]))
        if answer == "stall":
            self.rfile.read()  # Until the client gives up.

    def log_message(self, *_arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    monkeypatch.setitem(downloads.DATASETS["ssc"], NAME, HASH)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.script, server.asked, server.url = [], [], f"http://127.0.0.1:{server.server_port}"
        server.retry_after = None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def fetch(server, folder, script, hosts=("a",), **options):
    server.script += script
    urls = [f"{server.url}/{host}/{NAME}" for host in hosts]
    return downloads.fetch(urls, NAME, HASH, folder, **options)


@pytest.mark.parametrize("mishap", [429, 503, "half", "unannounced half", "hang up", "wrong"])
def test_a_passing_failure_is_retried(server, tmp_path, mishap):
    assert fetch(server, tmp_path, [mishap, "right"]).read_bytes() == BODY
    assert [path.name for path in tmp_path.iterdir()] == [NAME]


def test_a_stalled_transfer_is_retried(server, tmp_path):
    path = fetch(server, tmp_path, ["stall", "right", "right", "right"], timeout=0.3)
    assert path.read_bytes() == BODY


@pytest.mark.parametrize(
    ("mishap", "requests", "cause"),
    [
        (403, 1, "answered 403"),
        (404, 1, "answered 404"),
        (429, 4, "answered 429"),
        (503, 4, "answered 503"),
        ("half", 4, "stopped halfway"),
        ("wrong", 4, hashlib.md5(BODY[::-1]).hexdigest()),
    ],
)
def test_a_lasting_failure_leaves_nothing(server, tmp_path, mishap, requests, cause):
    with pytest.raises(InputError, match=cause) as error:
        fetch(server, tmp_path, [mishap] * 4)
    assert HASH in str(error.value) and str(tmp_path / NAME) in str(error.value)
    assert len(server.asked) == requests and not list(tmp_path.iterdir())


def test_the_client_names_itself(server, tmp_path):
    fetch(server, tmp_path, ["right"])
    assert server.agent == f"ssc-geometry/{__version__}"


@pytest.mark.parametrize(("header", "seconds"), [("40", 40), ("date", 60), ("3600", 120)])
def test_retry_after_is_honoured(server, tmp_path, monkeypatch, header, seconds):
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)
    server.retry_after = formatdate(time.time() + 60, usegmt=True) if header == "date" else header
    assert fetch(server, tmp_path, [429, "right"]).read_bytes() == BODY
    assert sum(slept) == pytest.approx(seconds, rel=0.3)


def test_the_second_host_stands_in(server, tmp_path):
    assert fetch(server, tmp_path, [403, "right"], hosts="ab").read_bytes() == BODY
    assert server.asked == [f"/a/{NAME}", f"/b/{NAME}"]


def test_a_wrong_cached_file_is_replaced_and_a_right_one_is_kept(server, tmp_path):
    (tmp_path / NAME).write_bytes(BODY[:10])
    assert fetch(server, tmp_path, ["right"]).read_bytes() == BODY
    assert fetch(server, tmp_path, []).read_bytes() == BODY
    assert len(server.asked) == 1


def test_command_offline_and_online(server, tmp_path, monkeypatch, capsys):
    cache = tmp_path / "my caché"
    monkeypatch.setenv("SSC_GEOMETRY_CACHE", str(cache))
    command = ["data", "--split", "valid", "--mirror", server.url]
    assert main([*command, "--offline"]) == 2
    assert f"save it as {cache / NAME}" in capsys.readouterr().err and not server.asked
    server.script.append("right")
    assert main(command) == 0
    assert f"{len(BODY)}" in capsys.readouterr().out  # The progress bar.
    assert main([*command, "--offline"]) == 0
    (cache / NAME).write_bytes(BODY[::-1])
    assert main([*command, "--offline"]) == 2
    assert "another hash" in capsys.readouterr().err
    assert main(["data", "shd", "--split", "valid", "--offline"]) == 2
    assert "no valid split" in capsys.readouterr().err


def test_hashes_are_the_published_ones(shared):
    table = (shared / "INPUTS.md").read_text()
    for files in downloads.DATASETS.values():
        for name, digest in files.items():
            assert f"`{name}` | {digest.removeprefix('md5:')}" in table


def pack(path, members):
    if path.suffix == ".gz":
        path.write_bytes(gzip.compress(*members.values()))
    else:
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(name, content)
    return path


@pytest.mark.parametrize(
    ("name", "members"),
    [
        ("x.h5.gz", {"": BODY}),
        ("x.h5.zip", {"d/x.h5": BODY, "__MACOSX/._x.h5": b"", "README": b""}),
    ],
)
def test_an_archive_opens_as_its_file_unless_cut_short(tmp_path, name, members):
    path = pack(tmp_path / name, members)
    with unpack.unpacked(path) as plain:
        assert plain.read_bytes() == BODY
    assert not plain.exists()
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match="cut short"), unpack.unpacked(path):
        pass


@pytest.mark.parametrize(
    ("name", "members", "cause"),
    [
        ("x.zip", {"../x.h5": b""}, "outside its folder"),
        ("x.zip", {"x.h5": b"", "y.h5": b""}, "exactly one"),
        ("x.zip", {"x.h5": bytes(3 << 20)}, "unpacks to more than 1 MB"),
        ("x.gz", {"": bytes(3 << 20)}, "unpacks to more than 1 MB"),
    ],
)
def test_an_unsafe_archive_is_refused(tmp_path, monkeypatch, name, members, cause):
    monkeypatch.setattr(unpack, "_ALWAYS_ALLOWED", 1 << 20)
    with pytest.raises(InputError, match=cause), unpack.unpacked(pack(tmp_path / name, members)):
        pass


def test_an_unknown_compression_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "x.zip", "w") as archive:
        archive.writestr("x.h5", BODY)
        archive.infolist()[0].compress_type = 9  # Deflate64, which Windows uses for large files.
    with pytest.raises(InputError, match="cannot be unpacked"), unpack.unpacked(tmp_path / "x.zip"):
        pass
