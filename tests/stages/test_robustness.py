"""Robust accuracy, ties and verdicts, against a plain loop over every neighbor."""

import io
import json
import re

import numpy as np
import pytest
import torch
from conftest import FIXTURES, TINY
from rich.console import Console

import ssc_geometry
from ssc_geometry.analysis.findings import Findings
from ssc_geometry.perturbations.neighborhoods import ADJACENT
from ssc_geometry.records.writer import write_study
from ssc_geometry.report.summary import print_summary
from ssc_geometry.stages.census import ordering

COUNTED = ["sources", "correct", "robust", "vulnerable", "vulnerable_strictly", "tied"]
COUNTED += ["tied_by_a_move", "robust_accuracy", "constant"]


def audit(model, inputs, labels, out, **options):
    options = {"stages": ["census"], "quiet": True, "engine": "general"} | options
    return ssc_geometry.audit(model, inputs, labels, out, **options)


def counting_network(seed):
    """Whole-numbered scores, which tie often. Most labels are among the top classes."""
    rng = np.random.default_rng(seed)
    by_time = rng.random((5, 3, 3)) < 0.4
    weights = torch.tensor((by_time + np.eye(3)).reshape(15, 3), dtype=torch.float32)
    inputs = (rng.random((40, 5, 3)) < 0.35).astype(int)
    scores = inputs.reshape(40, -1) @ weights.numpy()
    labels = (scores + rng.random(scores.shape) / 2).argmax(1)
    labels[:3] = scores[:3].argmin(1)
    return lambda x: x.flatten(1) @ weights, list(inputs), labels


def by_a_plain_loop(model, counts, label):
    """The standing; whether it is vulnerable; and the neighbors in which it loses and ties."""
    inputs = [counts]
    for step, feature in np.argwhere(counts):
        for to in {step - 1, step + 1} & set(range(len(counts))):
            inputs.append(counts.copy())
            inputs[-1][step, feature] -= 1
            inputs[-1][to, feature] += 1
    scores = model(torch.tensor(np.array(inputs), dtype=torch.float32)).tolist()
    clean, *leads = (s[label] - max(s[:label] + s[label + 1 :]) for s in scores)
    right = [s.index(max(s)) == label for s in scores]
    losing, tied = sum(lead < 0 for lead in leads), leads.count(0)
    standing = "broken" if losing else "tied_by_a_move" if tied else "robust"
    standing = standing if clean > 0 else "tied" if clean == 0 else "wrong"
    return standing, right[0] and not all(right), losing, tied


@pytest.mark.parametrize(("seed", "outcomes_only"), [(0, False), (1, True)])
def test_census_and_verdicts_equal_a_plain_loop(tmp_path, seed, outcomes_only):
    model, inputs, labels = counting_network(seed)
    loop = [by_a_plain_loop(model, *pair) for pair in zip(inputs, labels, strict=True)]
    standings, vulnerable, losing, tied = map(list, zip(*loop, strict=True))
    assert len(set(standings)) == 5
    census = audit(model, inputs, labels, tmp_path / "census", outcomes_only=outcomes_only)
    verdicts = audit(model, inputs, labels, tmp_path / "verdicts", verdict_only=True, batch_size=2)
    for study in (census, verdicts):
        rows, summary = Findings(study).standings, study.summary()
        assert (rows["standing"].tolist(), rows["vulnerable"].tolist()) == (standings, vulnerable)
        assert summary["robust_accuracy"] == standings.count("robust") / 40
        assert summary["vulnerable_strictly"] == standings.count("broken")
        assert summary["vulnerable"] == summary["confirmed"] == sum(vulnerable)
    ties = census.table("ties")
    assert (ties["losing_unique"].tolist(), ties["tied_unique"].tolist()) == (losing, tied)

    rows = Findings(verdicts).standings
    searched = rows.groupby("standing")[["tried", "unique_candidates"]].sum()
    assert searched.loc["wrong", "tried"] == 0
    assert searched.loc["robust", "tried"] == searched.loc["robust", "unique_candidates"]
    assert searched.loc["broken", "tried"] < searched.loc["broken", "unique_candidates"]

    before = census.summary()
    with write_study(census.folder) as writer:  # As release 1.0 stored it.
        writer.discard("ties")
    stored = ssc_geometry.load(census.folder)
    assert stored.summary() == before
    derived = Findings(stored).ties
    assert derived is None if outcomes_only else derived["tied_unique"].tolist() == tied


@pytest.mark.parametrize("label", [0, 1])
def test_a_tie_is_shown_apart_whichever_class_comes_first(tmp_path, label):
    def halves(x):
        early, late = x[:, :2].sum((1, 2)), x[:, 2:].sum((1, 2))
        return torch.stack([early, late] if label else [late, early], 1)

    study = audit(halves, [np.array([[0], [1], [2], [1]])], [label], tmp_path)
    summary, console = study.summary(), Console(file=io.StringIO(), width=200)
    assert (summary["vulnerable"], summary["vulnerable_strictly"]) == (label, 0)
    assert (summary["tied_by_a_move"], summary["robust_accuracy"]) == (1, 0)
    print_summary(study, console)
    assert "It only ties: after a move in 1" in console.file.getvalue()


@pytest.mark.parametrize("verdict_only", [False, True])
@pytest.mark.parametrize("bias", [0.0, 1.0])
def test_a_network_whose_scores_never_vary_is_called_constant(cli, tmp_path, bias, verdict_only):
    def dead(x):
        return torch.tensor([bias, 0, 0]).repeat(len(x), 1)

    inputs = counting_network(0)[1][:3]
    study = audit(dead, inputs, [0, 0, 0], tmp_path, verdict_only=verdict_only)
    assert study.summary()["constant"]
    code, printed = cli("report", tmp_path, "--min-robust-accuracy", 0.5)
    assert code == 1 and "The network is constant" in printed
    assert "Robust accuracy" not in (tmp_path / "report.html").read_text()


def test_a_network_that_ignores_time_is_robust_and_not_constant(tmp_path):
    inputs = [np.array([[2, 0], [1, 1]]), np.array([[0, 2], [0, 1]])]
    summary = audit(lambda x: x.sum(1), inputs, [0, 1], tmp_path).summary()
    assert (summary["robust_accuracy"], summary["constant"]) == (1, False)
    assert summary["robust_accuracy_interval"] == pytest.approx([0.025**0.5, 1])


def test_verdicts_on_spikescr_are_the_censuss_and_give_no_rates(cli, tmp_path, tiny_audit):
    for workers in (1, 3):
        out = tmp_path / str(workers)
        code, printed = cli("audit", *TINY, "--verdict-only", "--workers", workers, "--out", out)
        assert code == 0 and "no census" in printed
    one, three, census = map(ssc_geometry.load, [tmp_path / "1", out, tiny_audit.folder])
    assert one.table("verdicts").equals(three.table("verdicts"))
    assert Findings(one).standings["standing"].equals(Findings(census).standings["standing"])
    assert all(one.summary()[key] == census.summary()[key] for key in COUNTED)
    assert set(one.manifest.tables) == {
        "inputs",
        "verdicts",
        "confirmations",
        "closest_calls",
        "rechecks",
    }
    assert not re.search(r"(?i)adverse rate|Outcome of every", (out / "report.html").read_text())
    with pytest.raises(ssc_geometry.InputError, match="no census"):
        one.table("sources")
    assert "another study" in cli("census", *TINY, "--out", out)[1]
    assert cli("search", *TINY, "--verdict-only", "--out", tmp_path / "search")[0] == 2


@pytest.mark.parametrize("chunk", [1, 8, 512])
def test_the_order_gives_every_move_once_and_finds_a_weak_feature_early(chunk):
    rng = np.random.default_rng(0)
    moves = ADJACENT.moves((rng.random((600, 20)) < 0.5).astype(np.uint16))
    truth = 1 + rng.random(len(moves)) - 5 * (moves.feature == 7)
    margins, order = np.full(len(moves), np.inf), []
    for rows in ordering.likeliest(moves, margins, chunk):
        margins[rows] = truth[rows]
        order += rows.tolist()
    assert (moves.feature[order] == 7).mean() > 4 * (moves.feature == 7).mean()
    assert len(order) < len(moves) / 25
    order += np.concatenate(ordering.remaining(margins, chunk)).tolist()
    assert sorted(order) == list(range(len(moves)))


def test_json_is_alone_on_stdout_and_the_gate_fails_below_its_bar(tmp_path, capsys, monkeypatch):
    (tmp_path / "talkative.py").write_text(
        "import torch\n"
        "def build():\n"
        "    print('building')\n"
        "    return lambda x: x.sum(1)[:, :35] + 1e6 * torch.eye(35)[LABEL]\n"
        f"LABEL = {int(ssc_geometry.load(FIXTURES / 'study_format_1').sources['label'][0])}\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    command = ["census", "--model", "talkative:build", *TINY[2:], "--engine", "general", "--json"]
    command += ["--source-ids", "0,1", "--out", str(tmp_path / "study")]
    main = ssc_geometry.cli.main
    for bar, code in [("0.5", 0), ("0.51", 1)]:
        assert main([*command, "--min-robust-accuracy", bar]) == code
        printed = capsys.readouterr()
        assert json.loads(printed.out) == ssc_geometry.load(tmp_path / "study").summary()
        assert "building" in printed.err and "robust accuracy is 50.0%" in printed.err
    with pytest.raises(SystemExit, match="2"):
        main([*command, "--min-robust-accuracy", "80"])
