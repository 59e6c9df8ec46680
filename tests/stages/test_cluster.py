import os
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest
from conftest import TINY
from distributed import Client

from ssc_geometry.records.study import Study
from ssc_geometry.records.writer import TableWriter


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_gives_the_same_records(
    cli, tmp_path, tiny_audit, monkeypatch
):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    address, local = f"tcp://127.0.0.1:{port}", ["--host", "127.0.0.1", "--no-dashboard"]
    local += ["--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as stack:

        def start(*arguments):
            folder = tmp_path / str(len(list(tmp_path.iterdir())))
            folder.mkdir()
            command = [sys.executable, "-m", "dask", *arguments, *local]
            process = stack.enter_context(
                subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL)
            )
            stack.callback(process.kill)
            return process

        start("scheduler", "--port", str(port))
        workers = [start("worker", address, "--nthreads", "1", "--no-nanny") for _ in range(2)]
        client = stack.enter_context(Client(address, timeout=120, set_as_default=False))
        client.wait_for_workers(2, timeout=120)
        pids, write, killed = client.run(os.getpid), TableWriter.write, []

        def kill_a_busy_worker(self, part, columns):
            busy = [pids[worker] for worker, tasks in client.processing().items() if tasks]
            if self.name == "sources" and not killed:
                killed.append(
                    next(worker for worker in workers if worker.pid in (busy or pids.values()))
                )
                killed[0].kill()
            write(self, part, columns)

        monkeypatch.setattr(TableWriter, "write", kill_a_busy_worker)
        code, printed = cli("census", *TINY, "--scheduler", address, "--out", tmp_path / "out")
    assert code == 0, printed
    assert killed
    hashes = Study(tmp_path / "out").record_hashes()
    assert set(hashes) == {"inputs", "sources", "candidates", "traces", "replacements", "ties"}
    assert hashes.items() <= tiny_audit.record_hashes().items()
