from pathlib import Path

import numpy as np
import pytest

from ssc_geometry.cli import main
from ssc_geometry.data.events import open_events
from ssc_geometry.records.study import Study

FIXTURES = Path(__file__).parent / "fixtures"
ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
TINY = ["--checkpoint", str(FIXTURES / "tiny.pt"), "--data", str(FIXTURES / "tiny.h5")]


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """No test sees the user's cache, or fills it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSC_GEOMETRY_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shared():
    """Reference material that the repository may not hold."""
    if not SHARED.is_dir():
        pytest.skip("needs the reference material in ../shared, which a fresh clone lacks")
    return SHARED


@pytest.fixture(scope="session")
def tiny():
    from ssc_geometry.networks.spikescr.checkpoint import load_spikescr

    return load_spikescr(FIXTURES / "tiny.pt")


@pytest.fixture(scope="session")
def tiny_inputs():
    with open_events(FIXTURES / "tiny.h5") as events:
        return [events[index] for index in range(len(events))]


@pytest.fixture(scope="session")
def tiny_expected():
    """What the public implementation gives for the tiny network."""
    return dict(np.load(FIXTURES / "tiny_expected.npz"))


@pytest.fixture(scope="session")
def tiny_audit(tmp_path_factory):
    """A complete audit of the tiny network. Tests that change it take a copy."""
    out = tmp_path_factory.mktemp("tiny") / "audit"
    assert main(["audit", *TINY, "--out", str(out)]) == 0
    return Study(out)


@pytest.fixture
def cli(capsys):
    """Run a command; returns its exit code and all that it printed."""

    def run(*arguments):
        code = main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        return code, printed.out + printed.err

    return run
