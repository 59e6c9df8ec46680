import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from small_replicas import SMALL

from ssc_geometry.cli import main
from ssc_geometry.data.binning import PAPER_BINNING
from ssc_geometry.data.event_writer import write_events
from ssc_geometry.data.events import open_events
from ssc_geometry.errors import CheckError, InputError
from ssc_geometry.models.checkpoint import read_checkpoint
from ssc_geometry.networks.replicas.model import load_count_readout
from ssc_geometry.networks.spikescr.checkpoint import load_spikescr
from ssc_geometry.networks.spikescr.model import Shape
from ssc_geometry.support.files import sha256_file
from ssc_geometry.training import augment, loop
from ssc_geometry.training.loop import train
from ssc_geometry.training.recipes import PaperRecipe, QuickRecipe
from ssc_geometry.training.replica import ReplicaRecipe

TINY = Shape(width=16, hidden=16, depth=1, kernel=5)
PAPER = PaperRecipe(epochs=2, batch_size=4, shape=TINY)
RECIPES = {
    "paper": replace(PAPER, epochs=3),
    "quick": QuickRecipe(epochs=3, batch_size=4, shape=TINY),
    "replica": ReplicaRecipe(epochs=3, batch_size=4, shape=SMALL),
}


@pytest.fixture(scope="module")
def splits(tmp_path_factory):
    """Three words, each in its own band of units. Nine utterances leave a last batch of one."""
    folder, rng = tmp_path_factory.mktemp("splits"), np.random.default_rng(0)
    labels = [0, 1, 2] * 3
    for name in ("train.h5", "valid.h5"):
        events = [
            (rng.random(400) * rng.uniform(0.1, 0.12), rng.integers(150, size=400) + 250 * label)
            for label in labels
        ]
        write_events(folder / name, events, labels, ["a", "b", "c"])
    with open_events(folder / "train.h5") as a, open_events(folder / "valid.h5") as b:
        yield a, b


def test_paper_recipe_has_the_papers_settings():
    recipe = PaperRecipe()
    (schedule,) = recipe.schedulers(PAPER.model(3), batches=10)
    group = schedule.optimizer.param_groups[0]
    assert (recipe.epochs, recipe.batch_size, recipe.seed, schedule.T_max) == (300, 256, 312, 40)
    assert type(schedule.optimizer) is torch.optim.AdamW
    assert (group["lr"], group["weight_decay"]) == (5e-3, 1e-2)
    assert sum(p.numel() for p in recipe.model(35).parameters()) == 3_302_416


def test_paper_loss_takes_the_summed_softmax_as_logits():
    model, counts, labels = PAPER.model(3).eval(), torch.rand(2, 9, 140) * 9, torch.tensor([2, 0])
    summed = model.logits(counts).softmax(-1).sum(0)
    expected = (summed.logsumexp(1) - summed[[0, 1], labels]).mean()
    torch.testing.assert_close(PAPER.loss(model, counts, None, labels), expected)


def test_paper_recipe_runs_two_epochs(splits, tmp_path, monkeypatch):
    masked = []
    monkeypatch.setattr(augment, "mask", lambda x, r, f=augment.mask: masked.append(x) or f(x, r))
    train(PAPER, *splits, tmp_path)
    log = pd.read_csv(tmp_path / "epochs.csv")
    assert log.learning_rate.tolist() == pytest.approx(
        [5e-3, 2.5e-3 * (1 + math.cos(math.pi / 40))]
    )
    assert len(masked) == 2 * len(splits[0])  # Every training example, and no validation one.
    model, facts = (
        load_spikescr(tmp_path / "checkpoint.pt"),
        read_checkpoint(tmp_path / "checkpoint.pt")[1],
    )
    assert model.shape == replace(TINY, classes=3)
    assert facts["provenance"]["training_sha256"] == sha256_file(splits[0].path)
    assert facts["provenance"]["recipe"]["seed"] == 312
    torch.manual_seed(PAPER.seed)
    assert not torch.equal(model.head.weight, PAPER.model(3).head.weight)


def test_masking_blanks_a_stretch_and_a_band_each_half_the_time():
    rng, ones, found = np.random.default_rng(0), np.ones((57, 140), np.uint16), []
    for _ in range(2000):
        blank = augment.mask(ones, rng) == 0
        steps, features = np.flatnonzero(blank.all(1)), np.flatnonzero(blank.all(0))
        assert blank.sum() == 140 * len(steps) + (57 - len(steps)) * len(features)
        assert (np.diff(steps) == 1).all() and (np.diff(features) == 1).all()
        found.append((len(steps), len(features)))
    stretch, band = np.array(found).T
    assert ones.all() and set(stretch) == {0, 5} and set(band) == set(range(10))
    shares = [np.mean(x > 0) for x in (stretch, band, stretch * band)]
    assert shares == pytest.approx([0.5, 0.45, 0.225], abs=0.04)


def test_the_earliest_best_epoch_is_selected(splits, tmp_path, monkeypatch):
    monkeypatch.setattr(loop._Run, "accuracy", lambda _run, _data, e: [0.2, 0.6, 0.6, 0.4][e])
    log = train(replace(RECIPES["replica"], epochs=4), *splits, tmp_path)
    assert [row.selected for row in log] == [True, True, False, False]
    assert read_checkpoint(tmp_path / "checkpoint.pt")[1]["epoch"] == 1


@pytest.mark.parametrize("epochs", [1, 2, 9, 32])
def test_quick_recipe_selects_only_at_the_papers_bins(epochs):
    recipe = QuickRecipe(epochs=epochs)
    assert recipe.selectable(epochs - 1) and recipe.binning(epochs - 1) == PAPER_BINNING
    assert recipe.selectable(0) == (epochs == 1)


@pytest.mark.parametrize("name", RECIPES)
def test_interrupted_equals_uninterrupted(splits, tmp_path, monkeypatch, name):
    recipe = RECIPES[name]
    whole = train(recipe, *splits, tmp_path / "whole")

    def accuracy(run, data, epoch, real=loop._Run.accuracy):
        if epoch == 1:  # Its learning is done and not saved.
            raise KeyboardInterrupt
        return real(run, data, epoch)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop._Run, "accuracy", accuracy)
        train(recipe, *splits, tmp_path / "parts")
    first = pd.read_csv(tmp_path / "parts" / "epochs.csv")
    parts = train(recipe, *splits, tmp_path / "parts")
    assert len(first) == 1
    assert [replace(row, seconds=0) for row in parts] == [replace(row, seconds=0) for row in whole]
    states = [torch.load(tmp_path / run / "state.pt")["model"] for run in ("whole", "parts")]
    torch.testing.assert_close(*states, rtol=0, atol=0)
    assert len({sha256_file(tmp_path / run / "checkpoint.pt") for run in ("whole", "parts")}) == 1


def test_a_folder_of_other_work_is_left_alone(splits, tmp_path):
    recipe = replace(RECIPES["replica"], epochs=1, seed=1)
    train(recipe, *splits, tmp_path)
    before = sha256_file(tmp_path / "checkpoint.pt")
    with pytest.raises(InputError, match="seed was 1, and is now 2"):
        train(replace(recipe, seed=2), *splits, tmp_path)
    with pytest.raises(InputError, match="training_sha256"):
        train(recipe, *splits[::-1], tmp_path)
    (tmp_path / "state.pt").write_bytes(b"cut short")
    with pytest.raises(InputError, match="damaged"):
        train(recipe, *splits, tmp_path)
    (tmp_path / "state.pt").unlink()
    with pytest.raises(InputError, match="holds a checkpoint"):
        train(recipe, *splits, tmp_path)
    assert sha256_file(tmp_path / "checkpoint.pt") == before


def test_a_run_that_failed_at_once_does_not_block_its_folder(splits, tmp_path):
    with pytest.raises(CheckError, match="loss became"):
        train(replace(RECIPES["replica"], rate_penalty=math.nan), *splits, tmp_path)
    assert len(train(RECIPES["replica"], *splits, tmp_path)) == 3


def command(splits, out, options):
    files = ["--train", splits[0].path, "--valid", splits[1].path, "--out", out]
    return main(["train", *map(str, files), "--workers", "1", *options.split()])


def test_command_trains_a_replica_that_learns(splits, tmp_path, capsys):
    options = "--recipe replica --branch 8 --recurrent 16 --epochs 12 --seed 5 --batch-size 3"
    assert command(splits, tmp_path, options) == 0
    model, seed = load_count_readout(tmp_path / "checkpoint.pt")
    inputs = np.array([model.shape.counts(*splits[1].events(i)) for i in range(9)], np.float32)
    assert (model.shape.branch, model.shape.recurrent, seed) == (8, 16, 5)
    assert model(torch.tensor(inputs)).argmax(1).tolist() == splits[1].labels.tolist()
    assert "validation accuracy 100.00%" in capsys.readouterr().out.splitlines()[-1]


def test_command_records_the_corrected_layout(splits, tmp_path):
    options = "--recipe paper --width 32 --hidden 8 --depth 1 --epochs 1 --qk-layout corrected"
    assert command(splits, tmp_path, options + " --bfloat16") == 0
    model = load_spikescr(tmp_path / "checkpoint.pt")
    assert model.layout == ("corrected", "corrected") and model.shape.hidden == 8


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--recipe replica --qk-layout public", "--qk-layout does not apply"),
        ("--recipe quick --recurrent 8", "--recurrent does not apply"),
        ("--recipe paper --width 20", "multiple of the head size"),
        ("--recipe paper --width 16 --bfloat16", "width above 16"),
        ("--recipe paper --device cuda", "--device cpu"),
        (f"--recipe paper --seed {2**64}", "seed"),
    ],
)
def test_command_refuses_bad_options(splits, tmp_path, capsys, monkeypatch, options, cause):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert command(splits, tmp_path / "out", options) == 2
    assert cause in capsys.readouterr().err and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "words", "cause"),
    [("x_valid.h5", "acb", "Label 1 is 'b' in .* but 'c'"), ("x_test.h5", "abc", "test split")],
)
def test_an_unfit_validation_file_is_refused(splits, tmp_path, name, words, cause):
    write_events(tmp_path / name, [splits[1].events(0)], [0], list(words))
    with open_events(tmp_path / name) as validation, pytest.raises(InputError, match=cause):
        train(PAPER, splits[0], validation, tmp_path / "out")
