"""Every length gets the graph that its own capture gives, from three captures if steps repeat."""

import numpy as np
import pytest
import torch
from graph_checks import sparse_counts
from torch.nn import functional as F

import ssc_geometry
from ssc_geometry import InputError
from ssc_geometry.graph.capture.capturing import whole_capture
from ssc_geometry.graph.horizons.family import graphs_for, least_captures
from ssc_geometry.graph.horizons.outline import outline
from ssc_geometry.graph.storage import graphs_sha256
from ssc_geometry.graph.trace import record
from ssc_geometry.subjects import start_cost

# 12, 15 and 18 are captured first. A mean over 16 steps is dyadic, so what follows it is on a grid.
HORIZONS, ODD_ONE = (12, 14, 15, 16, 18), 14
torch.manual_seed(0)
FIRST, LAST, KERNEL = torch.randn(4, 6), torch.randn(6, 3), torch.randn(6, 6, 3)
TABLE = 1.0 + (torch.arange(40) == ODD_ONE)


def spikes(x, at_step=lambda v, step: v):
    v, fired = x.new_zeros(len(x), 6), []
    for step, current in enumerate((x @ FIRST).unbind(1)):
        v = at_step(0.9 * v + current, step)
        fired.append((v > 1).float())
    return torch.stack(fired, 1)


def steps(x):
    return x.shape[1]


def counted(x):
    count = torch.zeros(())
    for _ in range(steps(x)):
        count = count + 1
    return count


REPEATING = {
    "mean": lambda x: spikes(x).mean(1) @ LAST,
    "divided": lambda x: spikes(x).sum(1) / steps(x),
    "warm-up and end": lambda x: spikes(x)[:, 2:].amax(1) + spikes(x)[:, -3:].sum(1),
    "delays": lambda x: F.conv1d(spikes(x).mT, KERNEL, padding=1).sum(2),
}
# Most of these do the same at the three lengths that are captured first, and no score tells.
OTHERS = {
    "idle branch": lambda x: (x.clamp(max=99) if steps(x) == ODD_ONE else x).sum(1),
    "other number": lambda x: x.clamp(max=99 + (steps(x) == ODD_ONE)).sum(1),
    "other slice": lambda x: x[:, int(steps(x) == ODD_ONE) :].sum(1),
    "other wiring": lambda x: ([x + 1, x + 2][steps(x) == ODD_ONE]).sum(1),
    "table": lambda x: x.sum(1) * TABLE[steps(x)],
    "computed": lambda x: x.sum(1) * (torch.ones(steps(x)).sum() % 3),
    "counted": lambda x: x.sum(1) * (counted(x) % 3),
    "one step": lambda x: spikes(
        x, lambda v, t: v * (2 + (t + steps(x) == 22 < 2 * steps(x) < 29))
    ).sum(1),
    "every third": lambda x: x[:, ::3].sum(1),
    "later half": lambda x: x[:, steps(x) // 2 :].sum(1),
    "root": lambda x: x.sum(1) / steps(x) ** 0.5,
    "ramp": lambda x: (x * torch.linspace(0, 1, steps(x))[:, None]).sum(1),
    "first step": lambda x: x[:, 0] + x[:, -1],
    "from a length on": lambda x: x.sum(1) * (2 if steps(x) > 15 else 3),
}


def captures_needed(model, horizons):
    """Also holds each graph to a capture at its own length. Returns the foreseen ones too."""
    inputs = {n: torch.tensor(sparse_counts(n, 4, n, 0.5)[None]).float() for n in horizons}
    own = {n: whole_capture(model, x, None, (), prove=False) for n, x in inputs.items()}
    outlines, asked = [outline(record(model, x)) for x in inputs.values()], []
    found = list(graphs_for(outlines, lambda n: asked.append(n) or own[n]))
    assert sorted(graph.horizon for graph in found) == sorted(horizons)
    for graph in found:
        assert graphs_sha256({0: graph}) == graphs_sha256({0: own[graph.horizon].graph})
    return sorted(asked), sorted(least_captures(outlines))


@pytest.mark.parametrize("name", REPEATING)
def test_three_captures_serve_a_model_whose_steps_repeat(name):
    assert captures_needed(REPEATING[name], HORIZONS) == ([12, 15, 18], [12, 15, 18])


@pytest.mark.parametrize("name", OTHERS)
def test_a_length_at_which_the_model_is_another_is_captured(name):
    asked, foreseen = captures_needed(OTHERS[name], HORIZONS)
    assert len(asked) > 3 and set(foreseen) <= set(asked)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*REPEATING, *OTHERS])
def test_any_lengths(name):
    horizons = np.random.default_rng(len(name)).choice(np.arange(4, 32), 10, replace=False)
    captures_needed((REPEATING | OTHERS)[name], horizons.tolist())


def audit(out, model, horizons, **options):
    inputs = [sparse_counts(n, 4, n) for n in horizons]
    options |= {"layout": "BTF", "stages": ["census"], "workers": 1, "quiet": True}
    return ssc_geometry.audit(model, inputs, [0] * len(inputs), out, **options)


@pytest.mark.slow
def test_a_source_gets_the_same_records_among_other_lengths(tmp_path):
    among = audit(tmp_path / "among", REPEATING["mean"], HORIZONS).candidates
    alone = audit(tmp_path / "alone", REPEATING["mean"], [16]).candidates
    found = among[among["source_index"] == HORIZONS.index(16)]
    assert np.stack(found["scores"]).tobytes() == np.stack(alone["scores"]).tobytes()


@pytest.mark.slow
def test_a_start_that_outlasts_the_general_census_is_not_made(tmp_path, monkeypatch):
    monkeypatch.setattr(start_cost, "_PATIENCE_FURTHER", 0)
    model = REPEATING["divided"]
    manifest = audit(tmp_path / "auto", model, HORIZONS, batch_size=32).manifest
    assert manifest.contract == "general" and "5 lengths" in manifest.details["no_graph"]
    assert audit(tmp_path / "asked", model, HORIZONS, engine="exact").manifest.contract == "exact"
    more = audit(tmp_path / "more", model, HORIZONS, batch_size=2, neighborhood="insert")
    assert more.manifest.contract == "exact"


def test_a_graph_that_is_too_large_is_never_compiled(tmp_path, monkeypatch):
    def backwards(x):
        v = total = 0
        for step in x.flip(1).unbind(1):
            v = ((0.9 * v + step) @ FIRST[:, :4] > 1).float()
            total = total + v
        return total

    monkeypatch.setattr(start_cost, "MOST_KERNELS", 3)
    monkeypatch.setattr("ssc_geometry.subjects.exact_form.is_quicker_dense", lambda *_: False)
    assert (
        "too long to compile"
        in audit(tmp_path / "auto", backwards, [12]).manifest.details["no_graph"]
    )
    with pytest.raises(InputError, match=r"needs \d+ kernels"):
        audit(tmp_path / "exact", backwards, [12], engine="exact")
    assert audit(tmp_path / "dense", backwards, [12], dense=True).manifest.contract == "exact"
