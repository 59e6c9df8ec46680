import numpy as np
import pandas as pd
import pytest
import torch
from conftest import TINY
from distributed import LocalCluster
from small_networks import Coincidence, Leaky, distances, labelled_inputs, margins_of, neighbors

import ssc_geometry
from ssc_geometry.data.corpus import Source
from ssc_geometry.engines.general import GeneralEngine
from ssc_geometry.errors import InputError
from ssc_geometry.models.adapter import Adapter
from ssc_geometry.perturbations.neighborhoods import ADJACENT
from ssc_geometry.stages.attack import paths
from ssc_geometry.stages.attack.bracket import bracket
from ssc_geometry.stages.attack.trades import prune
from ssc_geometry.stages.attack.trial import Trial
from ssc_geometry.stages.effort import Effort


def attack(model, inputs, labels, out, **options):
    options |= {"stages": ["attack"], "quiet": True, "workers": 1}
    return ssc_geometry.audit(model, inputs, labels, out, **options)


def moves_of(study, source):
    moves = study.table("attack_moves").query(f"source_index == {source}")
    return moves[["from_bin", "feature", "to_bin", "to_feature"]].to_numpy(float)


def played(counts, moves):
    counts = counts.astype(int)
    for move in moves:
        for (t, f), amount in zip(move.reshape(2, 2), (-1, 1), strict=True):
            if not np.isnan(t):
                counts[int(t), int(f)] += amount
    return counts


def check_witness(study, model, counts, row, **kind):
    """It is a path of the neighborhood, it breaks the model, and it has no move to spare."""
    moves = moves_of(study, row.source_index)
    assert len(moves) == row.upper
    for step in range(len(moves)):
        here, there = played(counts, moves[:step]), played(counts, moves[: step + 1])
        assert any(np.array_equal(there, neighbor) for neighbor in neighbors(here, **kind))
    attacked = study.attacked(row.source_index)
    assert np.array_equal(attacked, played(counts, moves))
    assert margins_of(model, [attacked], row.label)[0] == row.margin < 0
    for dropped in range(len(moves) if not kind.get("saturate") else 0):
        rest = played(counts, np.delete(moves, dropped, 0))
        assert rest.min() < 0 or margins_of(model, [rest], row.label)[0] >= 0
        assert not (moves == np.roll(moves[dropped], 2)).all(1).any()


@pytest.mark.parametrize(
    ("seed", "engine", "kind"),
    [
        (0, "exact", {}),
        (1, "general", {}),
        (2, "general", {"saturate": True}),
        pytest.param(3, "general", {"neighborhood": "delete"}, marks=pytest.mark.slow),
        pytest.param(4, "general", {"neighborhood": "insert"}, marks=pytest.mark.slow),
    ],
)
def test_the_bounds_hold_the_truth_and_meet_where_the_budget_allows(tmp_path, seed, engine, kind):
    model = Leaky(seed, counts_spikes=seed % 2 == 1)
    inputs, labels = labelled_inputs(model, seed, count=8, density=0.45)
    truths = [distances(model, x, y, 3, **kind) for x, y in zip(inputs, labels, strict=True)]
    assert any(strict > 1 for _, strict in truths)
    for budget in (20, 9000):
        options = {"max_moves": 3, "attack_budget": budget, "engine": engine, **kind}
        study = attack(model, inputs, labels, tmp_path / str(budget), **options)
        rows = study.table("attacks")
        assert rows["source_index"].tolist() == list(range(8))
        for row, (tie, strict) in zip(rows.itertuples(), truths, strict=True):
            upper = np.inf if pd.isna(row.upper) else row.upper
            assert row.lower <= tie <= strict <= upper
            assert min(tie, 2) <= row.lower <= row.lower_strict <= strict
            if budget == 9000:
                assert (row.lower, row.lower_strict, upper) == (min(tie, 4), min(strict, 4), strict)
            if upper < np.inf:
                check_witness(study, model, inputs[row.source_index], row, **kind)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["exact", "general"])
def test_it_crosses_a_plateau_on_which_no_single_move_changes_a_score(tmp_path, engine):
    model, counts = Coincidence(6), np.zeros((24, 6), np.uint16)
    counts[[4, 7, 10, 13, 16, 19], range(6)] = 1
    study = attack(model, [counts], [0], tmp_path, max_moves=40, attack_budget=6000, engine=engine)
    assert not study.candidates["score_l2_change"].any()
    (row,) = study.table("attacks").itertuples()
    # Gathering all six at the middle takes 27. The general engine has no gradient to lead it.
    assert row.upper <= (27 if engine == "exact" else 40)
    check_witness(study, model, counts, row)


def test_it_is_seeded_and_resumes(tmp_path):
    model = Leaky(5)
    inputs, labels = labelled_inputs(model, 5, shape=(20, 3))
    options = {"max_moves": 12, "attack_budget": 400, "engine": "general"}
    whole = attack(model, inputs, labels, tmp_path, **options)
    tables = {name: whole.table(name) for name in ("attacks", "attack_moves")}
    kept = whole.files("attacks")[0].stat().st_mtime_ns
    whole.files("attacks")[2].unlink()
    for name in tables:
        whole.manifest.tables[name].files, whole.manifest.tables[name].canonical_sha256 = {}, None
    whole.manifest.write(tmp_path)
    resumed = attack(model, inputs, labels, tmp_path, **options)
    assert resumed.files("attacks")[0].stat().st_mtime_ns == kept
    for name, rows in tables.items():
        pd.testing.assert_frame_equal(resumed.table(name), rows)
    with pytest.raises(InputError, match="another max moves"):
        attack(model, inputs, labels, tmp_path, **options | {"max_moves": 13})


def test_wrong_and_empty_sources_and_missing_options(tmp_path):
    model, empty = Coincidence(3), np.zeros((1, 5, 2), np.uint16)
    study = attack(model, empty, [0], tmp_path / "empty", max_moves=7)
    (row,) = study.table("attacks").itertuples()
    assert row.lower == 8 and pd.isna(row.upper)
    with pytest.raises(InputError, match="no witness for source 0"):
        study.attacked(0)
    assert attack(model, empty, [1], tmp_path / "wrong", max_moves=7).table("attacks").empty
    with pytest.raises(InputError, match="needs the option max_moves"):
        attack(model, empty, [0], tmp_path / "none")
    assert not (tmp_path / "none").exists()


@pytest.mark.slow
def test_the_commands_add_both_stages_to_a_study_of_spikescr(tiny, cli, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    flags = ["--max-moves", "30", "--attack-budget", "1500"]
    code, printed = cli("attack", *TINY, "--out", first, *flags)
    assert code == 0 and "the attack broke" in printed
    study = ssc_geometry.load(first)
    broken = study.table("attacks").dropna()
    assert set(broken["source_index"]) == {0, 3}
    for row in broken.itertuples():
        scores = Adapter(tiny)(torch.tensor(study.attacked(row.source_index)[None]).float())
        assert scores.argmax() == row.prediction != row.label

    flags = ["--jitter-ms", "0,5", "--jitter-draws", "6"]
    assert cli("jitter", first, "--out", second, *flags)[0] == 0
    study = ssc_geometry.load(second)
    assert study.manifest.tables["jitter"].attributes["true_times"]
    still = study.table("jitter").query("jitter_ms == 0").merge(study.sources, on="source_index")
    assert (still["prediction"] == still["clean_prediction"]).all()
    page = (second / "report.html").read_text()
    assert "How many moves it takes" in page and "predict failure under jitter" in page


def test_a_witness_that_the_model_itself_refutes_is_not_reported():
    model, counts = Coincidence(3), np.zeros((8, 3), np.uint16)
    counts[[1, 3, 5], range(3)] = 1
    engine, rng = GeneralEngine(Adapter(model), {}, 64), np.random.default_rng(0)
    trial = Trial(engine, ADJACENT, Source(0, 0, counts), 6, Effort(1000), rng)
    found = bracket(trial, None, confirms=lambda path: False)
    assert found.witness is None and found.refuted and found.proof.levels == 3


def test_pruning_leaves_no_move_to_spare():
    model, counts = Coincidence(2), np.zeros((8, 3), np.uint16)
    counts[[1, 3, 7], range(3)] = 1
    engine, rng = GeneralEngine(Adapter(model), {}, 8), np.random.default_rng(0)
    trial = Trial(engine, ADJACENT, Source(0, 0, counts), 9, Effort(np.inf), rng)
    wasteful = np.array([[23, 20], [3, 6], [20, 23], [10, 7], [23, 20], [20, 17]])
    assert sorted(prune(trial, paths.net(wasteful)).tolist()) == [[3, 6], [10, 7]]


@pytest.mark.slow
def test_a_cluster_gives_the_same_tables(tmp_path):
    model = Leaky(5)
    inputs, labels = labelled_inputs(model, 5, shape=(20, 3))
    options = {"max_moves": 8, "attack_budget": 300, "jitter_ms": [3], "engine": "general"}
    options |= {"budgets": ["total:9"], "noise": ["drop:0.2"], "bin_ms": 5}
    here = attack(model, inputs, labels, tmp_path / "here", **options)
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with LocalCluster(n_workers=1, threads_per_worker=2, processes=False, **local) as cluster:
        options["scheduler"] = cluster.scheduler_address
        there = attack(model, inputs, labels, tmp_path / "there", **options)
    for name in ("attacks", "attack_moves", "jitter", "budgets", "budget_edits", "noise"):
        pd.testing.assert_frame_equal(here.table(name), there.table(name))
