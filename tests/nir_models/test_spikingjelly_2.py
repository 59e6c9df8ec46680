"""spikingjelly 2 cannot share a process with the paper's release, which the other tests use."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT

FOLDER = Path(sys.prefix, "spikingjelly2")


@pytest.mark.slow
@pytest.mark.skipif(not FOLDER.is_dir(), reason="run: sh requirements/install.sh .venv test")
def test_with_spikingjelly_2():
    tests = Path(__file__).with_name("with_spikingjelly_2.py")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", tests],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": str(FOLDER)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
