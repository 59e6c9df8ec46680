"""What every subject and every engine must keep. A new one is a new line in `REQUESTS`."""

import pickle

import cloudpickle
import numpy as np
import pytest
import torch
from conftest import FIXTURES
from torch import nn

from ssc_geometry.models.devices import canonical_torch
from ssc_geometry.perturbations.neighborhoods import ADJACENT
from ssc_geometry.pipeline import running
from ssc_geometry.records.manifest import OWN_MODEL, SPIKESCR, Manifest
from ssc_geometry.records.schemas import TRACE_METRICS
from ssc_geometry.request import Request
from ssc_geometry.subjects.kinds import load_subject
from ssc_geometry.subjects.protocol import Preparation
from ssc_geometry.support.progress import SILENT
from ssc_geometry.support.threads import map_threads


def own_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(140, 8), nn.Tanh(), nn.Linear(8, 35)).eval()


REQUESTS = {
    "SpikeSCR, kernels": lambda: Request(FIXTURES / "tiny.pt", device="cpu"),
    "SpikeSCR, definition": lambda: Request(FIXTURES / "tiny.pt", device="cpu", dense=True),
    "SpikeSCR, reference": lambda: Request(FIXTURES / "tiny.pt", device="cpu", engine="reference"),
    "own model, general": lambda: Request(
        own_model(), engine="general", readout="last", boundaries=["1"], batch_size=4
    ),
    "own model, exact": lambda: Request(
        own_model(), engine="exact", readout="last", boundaries=["1"], batch_size=4
    ),
}


@pytest.fixture(scope="module")
def counts(tiny_inputs):
    return tiny_inputs[0][:8]


@pytest.fixture(scope="module")
def moves(counts):
    every = ADJACENT.moves(counts)
    return every[np.linspace(0, len(every) - 1, 5).astype(int)]


@pytest.fixture(scope="module", params=REQUESTS)
def subject(request, counts):
    asked = REQUESTS[request.param]()
    with canonical_torch():
        preparation = Preparation(asked, [counts], SILENT, stored=lambda _: None)
        prepared = load_subject(asked).prepare(preparation)
        assert preparation.facts["checks"]
        yield prepared


@pytest.fixture(params=["engine", "judge"])
def engine(request, subject):
    return getattr(subject, request.param)(subject.device)


def scores_alone(subject, inputs):
    adapter = subject.adapter
    return np.concatenate([adapter(adapter.tensor(counts[None])) for counts in inputs])


def test_a_subject_describes_what_its_engine_does(subject, counts):
    manifest, engine = Manifest("undecided"), subject.engine(subject.device)
    subject.describe(manifest)
    assert manifest.contract == engine.name
    assert manifest.boundaries == list(engine.boundaries)
    assert manifest.control_boundaries == list(engine.control_boundaries)
    assert manifest.details["subject"] in (SPIKESCR, OWN_MODEL)
    assert len(manifest.checkpoint.sha256) == 64
    assert subject.sizes(counts) == (140, 35)
    assert subject.census_devices() == ["cpu"]
    assert engine.name in [replaying.name for replaying in subject.replay_engines()]


def test_a_subject_can_do_what_it_supports(subject, counts):
    unsupported = subject.traits.unsupported
    assert set(unsupported) <= {stage.name for stage in running.STAGES}
    assert all(unsupported.values())
    if "search" not in unsupported and subject.with_gradients("cpu") is None:
        probe = subject.engine("cpu").open(counts)
        assert probe.gradients(np.eye(1, len(probe.clean_scores))).any()
    elif "search" not in unsupported:
        x = torch.tensor(counts[None], dtype=torch.float32, requires_grad=True)
        scores = subject.with_gradients("cpu")(x)
        assert np.array_equal(scores.detach(), scores_alone(subject, [counts]))
        assert torch.autograd.grad(scores[0, 0], x)[0].any()
    if "controls" in unsupported:
        assert "batch" not in subject.traits.benchmark_contracts
    else:
        assert subject.adapter.model.shape.classes == 35


def test_a_subject_travels_to_a_worker(subject, counts):
    travelled = pickle.loads(cloudpickle.dumps(subject))
    here, there = (each.engine("cpu").open(counts).clean_scores for each in (subject, travelled))
    assert np.array_equal(here, there)


def test_an_engine_gives_the_models_scores(subject, engine, counts, moves):
    engine.guard(counts, moves)
    probe = engine.open(counts)
    scores = np.vstack([probe.clean_scores, probe.evaluate(moves).scores])
    assert scores.dtype == np.float32
    assert np.ptp(scores, axis=0).max() > 1e-3, "the moves should change something"
    expected = scores_alone(subject, [counts, *moves.apply(counts)])
    np.testing.assert_allclose(scores, expected, atol=1e-4)


def test_an_engine_gives_the_same_on_its_threads_and_in_any_chunks(engine, counts, moves):
    probe = engine.open(counts)
    singles = [moves[[row]] for row in range(len(moves))]
    assert engine.chunk() >= 1
    parts = map_threads(lambda move: probe.evaluate(move).scores, singles, engine.threads(3))
    apart, together = np.concatenate(list(parts)), probe.evaluate(moves).scores
    np.testing.assert_allclose(apart, together, rtol=0, atol=0 if engine.bit_exact else 1e-5)


def test_an_engine_traces_and_replaces_each_boundary(subject, counts, moves):
    engine = subject.engine(subject.device)
    probe, boundaries = engine.open(counts), list(engine.boundaries)
    traces = probe.evaluate(moves, traces=True).traces
    assert traces.shape == (len(moves), len(boundaries), len(TRACE_METRICS))
    replaced = probe.replace(moves)
    assert replaced.shape == (len(moves), len(boundaries), 35)
    for name in engine.control_boundaries:
        assert (replaced[:, boundaries.index(name)] == probe.clean_scores).all()


def test_many_edits_at_once_give_the_scores_of_the_edited_input(subject, counts):
    engine, rng = subject.engine("cpu"), np.random.default_rng(0)
    others = [counts, np.roll(counts, 1, axis=0), rng.permutation(counts)]
    changes = np.stack(others).astype(int) - counts
    edits = np.stack([*changes.nonzero(), changes[changes != 0]])
    probe = engine.open(counts)
    expected = [engine.open(other, near=probe).clean_scores for other in others]
    tolerance = 0 if engine.bit_exact else 1e-4
    assert np.allclose(probe.edited(edits[:, ::-1], 3), expected, rtol=0, atol=tolerance)
