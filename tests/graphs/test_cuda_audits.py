"""Whole audits with `device="cuda"` and by default, where the emulator is the machine's card."""

import pytest
import torch
from conftest import FIXTURES
from emulator import card_or_emulator, counting_launches, emulated_card, plug_in
from graph_checks import sparse_counts
from pinned_networks import PINNED, pinned_audit
from test_compiler import every_kind_of_kernel

import ssc_geometry
from ssc_geometry.compiler.cuda.backend import Cuda
from ssc_geometry.engines.graph import engine as graph_engine
from ssc_geometry.engines.graph.on_card import CardEngine
from ssc_geometry.errors import CheckError, InputError
from ssc_geometry.models import gpu
from ssc_geometry.perturbations.neighborhoods import ADJACENT
from ssc_geometry.request import ModelFactory
from ssc_geometry.subjects import placement

slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def kernels_for_small_jobs(monkeypatch):
    monkeypatch.setattr(graph_engine, "_DENSE_OPERATIONS", 0)
    yield
    gpu.warn_once.cache_clear()


def stored_hashes(name):
    return ssc_geometry.load(FIXTURES / f"study_format_2_{name}").record_hashes()


def by_default(folder, monkeypatch):
    """An audit of a model that the command line builds, which leaves the device to us."""
    monkeypatch.setattr("ssc_geometry.subjects.own_model._build", lambda *_: model)
    arguments = pinned_audit("recurrent")
    model, arguments["model"] = arguments["model"], ModelFactory("pinned_networks:Recurrent")
    return ssc_geometry.audit(**arguments, out=folder, quiet=True)


def miscounting():
    """A card that gets every edit's sign wrong."""
    return Cuda(emulated_card(lambda source: source.replace("(float)v", "-(float)v", 1)))


def without_a_compiler():
    def fail(source):
        raise RuntimeError("NVRTC cannot compile the kernels: no such card\nThe rest of its log")

    return Cuda(emulated_card(fail))


@slow
@pytest.mark.parametrize("name", PINNED)
def test_every_stage_runs_on_the_card_and_writes_the_cpus_records(name, tmp_path, monkeypatch):
    backend = card_or_emulator()
    plug_in(monkeypatch, [backend])
    launches = counting_launches(backend.card, monkeypatch)
    arguments = pinned_audit(name) | {"max_moves": 3, "attack_budget": 200, "quiet": True}
    arguments |= {"jitter_ms": [5], "jitter_draws": 4, "bin_ms": 5}
    arguments |= {"budgets": ["total:5"], "noise": ["drop:0.2"]}
    arguments |= {"stages": ["census", "explain", "attack", "jitter", "replay"]}
    expected = ssc_geometry.audit(**arguments, out=tmp_path / "cpu")
    assert not launches
    found = ssc_geometry.audit(**arguments, out=tmp_path / "gpu", device="cuda")
    assert found.record_hashes() == expected.record_hashes()
    assert found.record_hashes().items() >= stored_hashes(name).items()
    for table in set(expected.manifest.tables) - {"replay-exact-cpu"}:
        assert found.arrow(table).equals(expected.arrow(table)), table
    assert launches and found.has("replay-exact-cuda")
    assert found.manifest.details["census_device"] == "cuda"
    assert all(not weight.is_cuda for weight in arguments["model"].parameters())


def test_several_cards_take_the_sources_in_turn(tmp_path, monkeypatch):
    backends = [Cuda(emulated_card()) for _ in range(2)]
    plug_in(monkeypatch, backends)
    opened, open_ = [], CardEngine.open
    monkeypatch.setattr(CardEngine, "open", lambda e, *a: opened.append(e.device) or open_(e, *a))
    found = ssc_geometry.audit(**pinned_audit("recurrent"), out=tmp_path, device="cuda", quiet=True)
    assert found.record_hashes() == stored_hashes("recurrent")
    assert opened.count("cuda:0") == opened.count("cuda:1") == 2  # Its guard, and its source.


@slow
@pytest.mark.parametrize(("start", "device"), [(0, "cuda"), (10, "cpu")])
def test_by_default_only_a_large_job_gets_the_card(start, device, tmp_path, monkeypatch):
    plug_in(monkeypatch, [card_or_emulator()])
    monkeypatch.setattr(placement, "_SECONDS_TO_START_A_CARD", start)
    found = by_default(tmp_path, monkeypatch)
    assert found.manifest.details["census_device"] == device
    assert found.record_hashes() == stored_hashes("recurrent")


@slow
@pytest.mark.parametrize(
    ("broken", "error", "cause"),
    [(miscounting, CheckError, "the CPU"), (without_a_compiler, InputError, "no such card")],
)
def test_a_card_that_fails_gives_way_unless_it_was_asked_for(
    broken, error, cause, tmp_path, monkeypatch, caplog
):
    plug_in(monkeypatch, [broken()])
    monkeypatch.setattr(placement, "_SECONDS_TO_START_A_CARD", 0)
    with pytest.raises(error, match=f"{cause}.*--device cpu"):
        ssc_geometry.audit(**pinned_audit("recurrent"), out=tmp_path / "asked", device="cuda")
    assert not (tmp_path / "asked").exists()
    found = by_default(tmp_path / "default", monkeypatch)
    assert found.manifest.details["census_device"] == "cpu"
    assert found.record_hashes() == stored_hashes("recurrent")
    (line,) = caplog.messages
    assert "runs on the CPU" in line and cause in line and "\n" not in line


@slow
def test_a_card_that_errs_after_its_guard_is_caught(monkeypatch):
    plug_in(monkeypatch, [miscounting()])
    counts = sparse_counts(12, 40, 0)
    probe = CardEngine({12: every_kind_of_kernel()}, "cuda", False, False).open(counts)
    moves = ADJACENT.moves(counts)[:5]
    with pytest.raises(CheckError, match="other scores than the CPU"):
        probe.evaluate(moves)
    with pytest.raises(CheckError, match="other scores than the CPU"):
        probe.edited(moves.edits(), len(moves))


def test_little_free_memory_means_fewer_sources_at_once(monkeypatch):
    plug_in(monkeypatch, [Cuda(emulated_card(free_bytes=size)) for size in (2**32, 2**20)])
    graphs = {12: every_kind_of_kernel()}
    roomy, tight = (CardEngine(graphs, f"cuda:{i}", False, True).threads(4) for i in range(2))
    assert roomy == 32 and 2 <= tight < 8


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_model_on_the_gpu_has_the_cpus_graph(tmp_path):
    arguments = pinned_audit("recurrent")
    arguments["model"].cuda()
    found = ssc_geometry.audit(**arguments, out=tmp_path, device="cuda", quiet=True)
    assert found.record_hashes() == stored_hashes("recurrent")
    assert all(weight.is_cuda for weight in arguments["model"].parameters())
