import itertools

import numpy as np
import pytest
import torch
from small_networks import Coincidence, Leaky, labelled_inputs, margins_of, scores_of

import ssc_geometry
from ssc_geometry.errors import InputError
from ssc_geometry.perturbations import checker
from ssc_geometry.perturbations.budgets import KINDS, budget_named
from ssc_geometry.stages.attack.squeezes import adjacent_moves

RULES = [{}, {"whole_cells": True}, {"saturate": True}]


def attack(model, inputs, labels, out, budgets, **options):
    options = {"stages": ["budgets"], "quiet": True, "workers": 1} | options
    return ssc_geometry.audit(model, inputs, labels, out, budgets=budgets, **options)


def allowed(counts, kind, limit, whole_cells=False, saturate=False):
    """Every input within a budget with the least that it uses, by trying each event in each bin."""
    found, counts = {}, counts.astype(int)

    def keep(after, used):
        if used <= limit and after.min() >= 0 and not (saturate and after.max() > 1):
            found[after.tobytes()] = after, min(used, found.get(after.tobytes(), (0, used))[1])

    if kind == "flipped":
        flips = list(itertools.product(range(counts.size), (-1, 1)))
        for size in range(limit + 1):
            for chosen in itertools.combinations_with_replacement(flips, size):
                after = counts.copy()
                for cell, amount in chosen:
                    after.flat[cell] += amount
                keep(after, size)
        return found
    whole = whole_cells or saturate
    cells = [(t, f, counts[t, f]) for t, f in zip(*np.nonzero(counts), strict=True)]
    events = cells if whole else [(t, f, 1) for t, f, held in cells for _ in range(held)]
    for ends in itertools.product(range(len(counts)), repeat=len(events)):
        after, shifts = np.zeros_like(counts), [0]
        for (start, feature, held), end in zip(events, ends, strict=True):
            after[end, feature] += held
            shifts.append(abs(end - start))
        if not whole or np.count_nonzero(after) == len(events):
            keep(after, {"radius": max, "total": sum, "retimed": np.count_nonzero}[kind](shifts))
    return found


def tiny_inputs(seed, count, saturate=False):
    rng = np.random.default_rng(seed)
    inputs = rng.multinomial(4, np.full(12, 1 / 12), count).reshape(count, 4, 3)
    return np.minimum(inputs, 1) if saturate else inputs


@pytest.mark.parametrize("rules", RULES, ids=str)
def test_each_verdict_is_that_of_brute_force(rules, tmp_path):
    model, inputs = Leaky(3), tiny_inputs(0, 8, "saturate" in rules)
    labels = scores_of(model, inputs).argmax(1)
    names = [f"{kind}:{limit}" for kind in KINDS for limit in (0, 1, 2)]
    study = attack(model, inputs, labels, tmp_path, names, **rules)
    rows = study.table("budgets")
    assert len(rows) == 8 * 12 and 0.1 < rows["broken"].mean() < 0.85
    for row in rows.itertuples():
        kind, limit = row.budget.split(":")
        every = allowed(inputs[row.source_index], kind, int(limit), **rules)
        margins = margins_of(model, [after for after, _ in every.values()], row.label)
        assert row.broken == (margins.min() < 0) != row.exhaustive
        if row.broken:
            witness = study.attacked(row.source_index, budget=row.budget).astype(int)
            assert every[witness.tobytes()][1] == row.used
            assert margins_of(model, [witness], row.label) < 0


@pytest.mark.parametrize("rules", RULES, ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_a_projection_is_allowed_and_the_checker_measures_it(kind, rules):
    rng = np.random.default_rng(1)
    budget = budget_named(f"{kind}:2", **rules)
    for counts in tiny_inputs(1, 4, "saturate" in rules):
        every = allowed(counts, kind, 2, **rules)
        for after, used in every.values():
            assert checker.used(kind, counts, after, budget.whole_cells, budget.saturate) == used
        for slope in rng.normal(size=(10, *counts.shape)).astype(np.float32):
            after = budget.project(counts, slope)
            assert after.tobytes() in every and (after * slope).sum() <= (counts * slope).sum()
        if kind != "flipped":
            assert checker.used(kind, counts, counts * 0, True, False) == np.inf


@pytest.mark.parametrize("engine", ["exact", "general"])
def test_the_search_crosses_a_plateau_and_success_never_falls(engine, tmp_path):
    counts = np.zeros((1, 12, 6), int)
    counts[0, [0, 2, 4, 7, 9, 11], range(6)] = 1
    names = ["total:40", "retimed:6", "total:30", "radius:6", "total:3", "retimed:1"]
    options = {"engine": engine, "attack_budget": 12_000, "saturate": True}
    study = attack(Coincidence(5), counts, [0], tmp_path, names, **options)
    rows = study.table("budgets").set_index("budget")
    assert rows["broken"].tolist() == [True] * 4 + [False] * 2
    assert rows.loc["total:40", "used"] == rows.loc["total:30", "used"] <= 30
    assert (study.attacked(0, "radius:6").sum(0) == 1).all()
    with pytest.raises(InputError, match="no witness within total:3"):
        study.attacked(0, budget="total:3")


def test_a_target_must_win(tmp_path):
    model = Leaky(0)
    inputs, labels = labelled_inputs(model, 0, count=6)
    for target in (labels[0], "random"):
        options = {"target": target, "attack_budget": 500}
        study = attack(model, inputs, labels, tmp_path / str(target), ["flipped:4"], **options)
        rows = study.table("budgets")
        assert (rows["target"] != labels if target == "random" else rows["target"] == target).all()
        assert rows["broken"].any() and not rows.query("target == label")["broken"].any()
        for row in rows[rows["broken"]].itertuples():
            witness = study.attacked(row.source_index, "flipped:4")
            assert margins_of(model, [witness], int(row.target)) > 0


def test_a_witness_that_only_the_engine_believes_does_not_count(tmp_path, monkeypatch):
    from ssc_geometry.stages.model_at_hand import ModelAtHand

    monkeypatch.setattr(ModelAtHand, "scores", lambda *_: np.array([1.0, 0.0]))
    counts = np.eye(3, dtype=int)[None]
    (row,) = (
        attack(Coincidence(3), counts, [0], tmp_path, ["total:2"]).table("budgets").itertuples()
    )
    assert row.refuted and not row.broken and not row.exhaustive


def test_a_radius_in_time_allows_whole_bins():
    assert [budget_named("radius:0.3ms", bin_ms=ms).limit for ms in (0.1, 0.2, 1)] == [3, 1, 0]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"budgets": ["total:-1"]}, "not a budget"),
        ({"budgets": ["radius:5ms"]}, "Give bin_ms"),
        ({"budgets": ["total:1"], "target": 7}, "classes are 0 to 2"),
        ({"target": 1}, "Give budgets too"),
        ({"noise": ["drop:2"]}, "not a noise"),
        ({"noise": ["hot:4"]}, "more features"),
        ({"noise": ["background:2Hz"]}, "Give bin_ms"),
    ],
)
def test_bad_options_are_refused_before_any_work(options, words, tmp_path):
    with pytest.raises(InputError, match=words):
        ssc_geometry.audit(Leaky(0), np.ones((1, 3, 3)), [0], tmp_path / "a", **options)
    assert not (tmp_path / "a").exists()


@pytest.mark.parametrize("saturate", [False, True])
def test_a_retiming_becomes_the_fewest_adjacent_moves(saturate):
    rng = np.random.default_rng(2)
    before = rng.poisson(0.8, (9, 4)).clip(max=1 if saturate else None)
    after, counts = rng.permuted(before, axis=0), before.copy()
    path = adjacent_moves(before, after, saturate)
    for origin, end in path:
        assert (
            abs(origin - end) == 4 and counts.flat[origin] and not (saturate and counts.flat[end])
        )
        counts.flat[origin] -= 1
        counts.flat[end] += 1
    assert (counts == after).all() and len(path) == np.abs((after - before).cumsum(0)).sum()


class FirstHalf(torch.nn.Module):
    """Class 0 wins while most events come early."""

    def forward(self, x):
        early, late = (half.flatten(1).sum(1) for half in x.chunk(2, 1))
        return torch.stack([early, late + 0.5], 1)


@pytest.mark.slow
def test_models_whose_bins_differ_are_compared_in_time_only(tmp_path):
    times = [[0, 3, 5, 7, 8, 18], [0, 1, 1, 2, 2, 3], [0, 1, 2, 2, 3, 9]]
    events = [{"t": np.array(t), "x": np.arange(6)} for t in times]
    options = {"sensor_size": (6, 1, 1), "time_unit": "ms", "quiet": True, "jitter_draws": 4}
    options |= {"budgets": ["radius:4ms", "total:2"], "noise": ["drop:0.5"], "jitter_ms": [2]}

    def audit(name, bin_ms, inputs=events, **more):
        more |= {"bin_ms": bin_ms, "steps": 20 // bin_ms}
        return ssc_geometry.audit(FirstHalf(), inputs, [0] * 3, tmp_path / name, **options | more)

    fine, coarse = audit("fine", 1), audit("coarse", 2)
    page = (fine.folder / "report.html").read_text()
    assert "radius:4ms (4 bins)" in page and "A failure proves nothing" in page
    assert "1 of 3" in (fine.folder / "report/budgets.tex").read_text()
    found = ssc_geometry.compare({"fine": fine, "coarse": coarse}, tmp_path)
    means = found.table.set_index(["measure", "model"])["mean"].unstack()
    assert set(means.index) == {
        "clean_accuracy",
        "jitter_ms_2",
        "noise_drop:0.5",
        "unbroken_radius:4ms",
    }
    assert means.loc["unbroken_radius:4ms"].tolist() == pytest.approx([2 / 3] * 2)
    assert means.loc["noise_drop:0.5"].nunique() == 1  # Both lose the very same events.
    assert "33.3" in (tmp_path / "compare/budget_success.tex").read_text()

    with pytest.raises(InputError, match="attack_budget is 20000 in one and 9 in the other"):
        ssc_geometry.compare({"a": fine, "b": audit("weak", 2, attack_budget=9)}, tmp_path)
    with pytest.raises(InputError, match="different inputs"):
        ssc_geometry.compare({"a": fine, "b": audit("other", 2, events[::-1])}, tmp_path)
