"""A model gets the exact engine only if its graph is certain; a study keeps what it began with."""

import copy
import ctypes
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from conftest import ROOT
from graph_checks import sparse_counts
from spiking_parts import Adaptive, Apply, strong
from torch import nn

import ssc_geometry
from ssc_geometry import CheckError, InputError
from ssc_geometry.analysis.findings import Findings
from ssc_geometry.compiler import layout
from ssc_geometry.compiler.program import CleanRun
from ssc_geometry.engines.graph import engine as graph_engine
from ssc_geometry.records.writer import TableWriter
from ssc_geometry.subjects import captures, exact_form

INPUTS = [sparse_counts(steps, 10, steps) for steps in (12, 9, 12)]


def network(middle=lambda x: x):
    torch.manual_seed(0)
    layers = strong(nn.Linear(10, 20)), Adaptive((20,), True), Apply(middle), nn.Linear(20, 3)
    with torch.no_grad():  # The first input lies near a decision, so that some moves change it.
        first = layers[1](layers[0](torch.tensor(INPUTS[0][None]).float()))
        layers[3].bias -= 0.99 * layers[3](first)[0].mean(0)
    return nn.Sequential(*layers).eval()


def census(out, model=None, **options):
    options = {"readout": "sum", "stages": ["census"], "workers": 1, "quiet": True} | options
    model = network() if model is None else model
    return ssc_geometry.audit(model, INPUTS, [0, 1, 2], out, **options)


def on_kernels(out, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(graph_engine, "_DENSE_OPERATIONS", 0)
        return census(out, boundaries=["1", "3"], **options)


@pytest.fixture(scope="module")
def exact(tmp_path_factory):
    return on_kernels(tmp_path_factory.mktemp("exact"))


def swallowing(x):
    try:
        return x * (float(x.max()) < 99)
    except Exception:
        return x


def unless_watched(x):
    if torch._C._len_torch_function_stack():
        raise NotImplementedError("No rule for this mode.")
    return x


def by_address(x):
    """Reads the tensor as a C extension would, unseen by torch."""
    with torch._C.DisableTorchFunction():
        x = x.contiguous()
        memory = (ctypes.c_float * x.numel()).from_address(x.data_ptr())
    return torch.tensor(list(memory)).view(x.shape)


@pytest.mark.parametrize(
    ("middle", "cause"),
    [
        (lambda x: x if x.sum() < 1e9 else -x, r"`__bool__` \(test_choice_of_engine.py, line \d+"),
        (lambda x: x * (x.max().item() < 99), "`item`"),
        (lambda x: torch.from_numpy(x.numpy().copy()), "`numpy`"),
        (lambda x: torch.tensor(x.tolist()), "`tolist`"),
        (lambda x: x + torch.tensor([x[0, 0, 0]]) * (len(x) < 0), "`tensor`"),
        (lambda x: x + 0 * len(x.nonzero()), "a shape, by `nonzero`"),
        (lambda x: x + 0 * x[x > 0].sum(), "`index`"),
        (lambda x: -x if torch.equal(x, x + 1) else x, "`equal`"),
        (lambda x: x.sort(2).values, "uses `sort`"),
        (lambda x: x * (x.cummax(2).indices < 99), "more than its first result"),
        (lambda x: x.double().float(), "float64"),
        (lambda x: x * (copy.copy(x).max().item() < 98), "`item`"),
        (lambda x: x.tensor_split(x[0, 0, :1].long() + 99, 1)[0], "`tensor_split`"),
        (lambda x: x.to_sparse().to_dense(), "makes a sparse tensor"),
        (unless_watched, "cannot be recorded"),
        (swallowing, "`__float__`"),
        (by_address, "another graph on another run"),
    ],
)
def test_what_could_go_another_way_is_left_to_the_general_engine(tmp_path, middle, cause):
    with pytest.raises(InputError, match=cause):
        census(tmp_path / "refused", network(middle), engine="exact")
    assert not (tmp_path / "refused").exists()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("parts", [8, 10, 15])
def test_quantised_weights_are_exact_and_get_the_models_own_verdicts(tmp_path, parts, seed):
    """Without a leak, sums of such weights often equal the threshold, but for rounding."""
    torch.manual_seed(seed)
    first, last = (0.5 * parts * torch.randn(10, 12)).round() / parts, torch.randn(12, 3)

    def model(x):
        v = total = 0
        for step in x.unbind(1):
            v = v + step @ first
            spikes = (v > 1).float()
            v, total = v - spikes, total + spikes
        return total @ last

    inputs = np.stack([sparse_counts(12, 10, 10 * seed + n) for n in range(10)])
    labels = model(torch.tensor(inputs).float()).argmax(1)
    options = {"stages": ["census"], "workers": 1, "quiet": True}
    chosen, own = (
        ssc_geometry.audit(model, inputs, labels, tmp_path / name, engine=name, **options)
        for name in ("auto", "general")
    )
    assert chosen.manifest.contract == "exact"
    assert Findings(chosen).standings["standing"].equals(Findings(own).standings["standing"])
    if parts == 8:  # Such sums are not rounded.
        scores = (np.stack(study.candidates["scores"]) for study in (chosen, own))
        np.testing.assert_allclose(*scores, atol=1e-4)


def test_a_sparse_buffer_of_weights(tmp_path, exact):
    class Sparse(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("weight", torch.eye(20).to_sparse())

        def forward(self, x):
            return torch.sparse.mm(self.weight, x.flatten(0, 1).T).T.reshape(x.shape)

    model = network()
    model[2] = Sparse()
    predictions = census(tmp_path, model).candidates["candidate_prediction"]
    assert predictions.equals(exact.candidates["candidate_prediction"])


def test_a_rare_branch_that_the_recorder_cannot_see_is_found(tmp_path):
    layers, most = network(), max(int(counts.max()) for counts in INPUTS)

    def model(x):
        with ThreadPoolExecutor(1) as pool:  # torch's modes hold for one thread.
            has_burst = pool.submit(lambda: x.max().item() > most).result()
        return -layers(x) if has_burst else layers(x)

    with pytest.raises(InputError, match="another graph on another run"):
        census(tmp_path, model, engine="exact")


def test_auto_falls_back_and_says_why(tmp_path):
    manifest = census(tmp_path, network(lambda x: x.sort(2).values)).manifest
    assert manifest.contract == "general"
    assert "`sort`" in manifest.details["no_graph"]


def test_a_run_too_large_to_keep_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "LARGEST_CLEAN_RUN", 1000)
    with pytest.raises(InputError, match="MB of states in one run"):
        census(tmp_path, network(lambda x: x * 1.375), engine="exact")


def test_what_is_only_logged_does_no_harm(tmp_path):
    log = []
    model = network(lambda x: log.append(x.sort(2)) or x)
    assert census(tmp_path, model).manifest.contract == "exact"


def test_noise_that_is_switched_off_does_no_harm(tmp_path):
    model = network(lambda x: copy.copy(x) + 0 * torch.randn_like(x))
    assert census(tmp_path, model).manifest.contract == "exact"


@pytest.mark.parametrize(
    "wrapped",
    [
        lambda model: torch.compile(model, backend="eager", fullgraph=True),
        lambda model: torch.jit.freeze(torch.jit.script(model)),
    ],
)
def test_a_compiled_model_gets_the_graph_of_its_source(tmp_path, wrapped):
    model = nn.Linear(10, 3).eval()
    plain = census(tmp_path / "plain", model)
    compiled = census(tmp_path / "compiled", wrapped(model), engine="exact")
    assert compiled.candidates.equals(plain.candidates)


def test_the_exact_engine_gives_the_general_ones_study(exact, tmp_path):
    general = census(tmp_path, engine="general", boundaries=["1", "3"])
    assert exact.manifest.contract == "exact"
    facts = exact.manifest.details["graph"]
    assert facts["horizons"] == 2 and facts["equal_scores"] == facts["compared"] > 30
    assert exact.sources["class_changed_unique"].sum() > 0
    for table, column in [
        ("candidates", "scores"),
        ("traces", "rms_change"),
        ("replacements", "scores"),
    ]:
        ours, theirs = (np.stack(study.table(table)[column]) for study in (exact, general))
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize("options", [{"workers": 2}, {"dense": True}])
def test_workers_and_the_definition_give_the_same_records(exact, tmp_path, options):
    assert on_kernels(tmp_path, **options).record_hashes() == exact.record_hashes()


def test_a_study_resumes_with_its_own_graph(exact, tmp_path, monkeypatch):
    write = TableWriter.write

    def interrupted(self, part, *arguments):
        if part == 1:
            raise KeyboardInterrupt
        write(self, part, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TableWriter, "write", interrupted)
        on_kernels(tmp_path)
    monkeypatch.delattr(captures, "record")
    assert on_kernels(tmp_path).record_hashes() == exact.record_hashes()


def test_a_study_of_the_general_engine_stays_one(tmp_path):
    census(tmp_path, engine="general")
    assert census(tmp_path).manifest.contract == "general"
    with pytest.raises(InputError, match="begun on the general engine"):
        census(tmp_path, engine="exact")


def test_a_study_replays_without_its_model(exact, cli, tmp_path):
    code, printed = cli("replay", exact.folder, "--out", tmp_path)
    assert code == 0 and "Bit-exact" in printed
    graph = tmp_path / exact_form.GRAPH_FILE
    graph.write_bytes(graph.read_bytes()[:-1])
    assert cli("replay", tmp_path)[0] == 1


def test_the_cache_serves_the_same_model_only(tmp_path, monkeypatch):
    gain, made, capture = [1.5], [], captures.whole_capture
    monkeypatch.setattr(captures, "whole_capture", lambda *given: made.append(1) or capture(*given))

    def graph_hash(name):
        made.clear()
        study = census(tmp_path / name, network(lambda x: x.clamp(max=gain[0])))
        return study.manifest.details["graph"]["sha256"]

    first = graph_hash("first")
    assert made
    assert graph_hash("second") == first and not made
    gain[0] = 2.5  # No score shows this.
    assert graph_hash("third") != first


def test_faulty_kernels_write_nothing(tmp_path, monkeypatch):
    evaluate = CleanRun.evaluate
    monkeypatch.setattr(CleanRun, "evaluate", lambda run, edits, n, _=None: evaluate(run, edits, n))
    with pytest.raises(CheckError, match="differs from its dense definition"):
        on_kernels(tmp_path)
    assert not list(tmp_path.glob("candidates/*"))


@pytest.mark.slow
def test_a_processor_without_vector_extensions_gives_the_same_records(exact, tmp_path):
    plain = {"NUMBA_CPU_NAME": "generic", "ATEN_CPU_CAPABILITY": "default"}
    command = [sys.executable, "-m", "ssc_geometry", "replay", exact.folder, "--out", tmp_path]
    for extra in ([], ["--dense"]):
        run = subprocess.run(
            [*command, *extra], env=os.environ | plain, cwd=ROOT, capture_output=True, check=False
        )
        assert b"Bit-exact" in run.stdout, run.stderr


@pytest.mark.slow
def test_a_cluster_gives_the_same_records(exact, tmp_path):
    from distributed import LocalCluster

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=2, **loopback) as cluster:
        spread = on_kernels(tmp_path, scheduler=cluster.scheduler_address)
    assert spread.record_hashes() == exact.record_hashes()
