import copy
import threading

import numpy as np
import pandas as pd
import pytest
import snntorch
import torch
from conftest import FIXTURES
from snntorch import utils
from torch import nn

import ssc_geometry
from examples import snntorch_model, spikingjelly_model, toy_task
from ssc_geometry import InputError
from ssc_geometry.models.adapter import Adapter
from ssc_geometry.models.checkpoint import read_checkpoint, state_sha256
from ssc_geometry.models.weights import load_weights
from ssc_geometry.networks.spikescr.checkpoint import load_spikescr
from ssc_geometry.training.fine_tuning import FineTuning
from ssc_geometry.training.learner import Learner
from ssc_geometry.training.methods import METHODS
from ssc_geometry.training.spikescr_learner import learner_of

TRAIN = list(zip(*toy_task.sweeps(16, seed=0), strict=True))
VALID = list(zip(*toy_task.sweeps(6, seed=1), strict=True))


class HandWritten(nn.Module):
    def __init__(self, surrogate=True):
        super().__init__()
        torch.manual_seed(0)
        self.feed, self.back = nn.Linear(toy_task.FEATURES, 12), nn.Linear(12, 12)
        self.head, self.surrogate = nn.Linear(12, 2), surrogate

    def forward(self, counts):
        membrane = spikes = torch.zeros(len(counts), 12)
        for step in counts.unbind(1):
            # Dropout in this form follows the mode, so a resume must restore torch's generator.
            current = nn.functional.dropout(self.feed(step), 0.1, self.training)
            membrane = 0.8 * membrane * (1 - spikes) + current + self.back(spikes)
            soft = torch.sigmoid(4 * (membrane - 0.3)) * self.surrogate
            spikes = (membrane > 0.3).float()
            spikes = spikes + (soft - soft.detach()) if self.surrogate else spikes
        return self.head(membrane if self.surrogate else spikes)


NETWORKS = {
    "snntorch": (snntorch_model.build, snntorch_model.OPTIONS),
    "spikingjelly": (spikingjelly_model.build, spikingjelly_model.OPTIONS),
    "hand-written": (HandWritten, {}),
}


def harden(model, out, train=TRAIN, valid=VALID, **options):
    usual = {"epochs": 2, "batch_size": 8, "moves": 3, "workers": 1, "quiet": True}
    return ssc_geometry.harden(model, train, valid, out=out, **usual | options)


def weights(model):
    return torch.cat([parameter.detach().flatten() for parameter in model.parameters()])


def last_weights(out):
    return torch.load(out / "state.pt")["model"]


@pytest.mark.slow
@pytest.mark.parametrize("network", NETWORKS)
def test_every_method_has_weights_of_its_own_and_resumes_to_them(network, tmp_path, monkeypatch):
    build, options = NETWORKS[network]
    model, learn = build(), FineTuning.learn
    found = [weights(model)]

    def interrupted(run, epoch, advance):
        loss = learn(run, epoch, advance)
        if epoch == 1:
            raise KeyboardInterrupt
        return loss

    for method in METHODS:
        whole, broken = tmp_path / method, tmp_path / f"{method}-broken"
        hardened = harden(model, whole, method=method, **options)
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(FineTuning, "learn", interrupted)
            harden(model, broken, method=method, **options)
        assert len(pd.read_csv(broken / "epochs.csv")) == 1
        resumed = harden(model, broken, method=method, **options)
        assert torch.equal(weights(resumed), weights(hardened))
        torch.testing.assert_close(last_weights(broken), last_weights(whole), rtol=0, atol=0)
        assert not any(torch.equal(weights(hardened), other) for other in found)
        # The first layer lies behind the spikes, so it learns only if their surrogate is used.
        assert not torch.equal(next(hardened.parameters()), next(model.parameters()))
        found.append(weights(hardened))
    assert torch.equal(weights(model), found[0])


def test_it_learns_selects_by_validation_and_can_be_audited(tmp_path):
    train = list(zip(*toy_task.sweeps(64, seed=0), strict=True))
    valid = list(zip(*toy_task.sweeps(16, seed=1), strict=True))
    model = harden(
        HandWritten(), tmp_path / "h", train, valid, method="none", epochs=5, learning_rate=0.03
    )
    log = pd.read_csv(tmp_path / "h/epochs.csv")
    best = log[log.selected].iloc[-1]
    assert best.attacked_accuracy == log.attacked_accuracy.max()
    assert read_checkpoint(tmp_path / "h/checkpoint.pt")[1]["epoch"] == best.epoch
    study = ssc_geometry.audit(
        model, valid, out=tmp_path / "a", stages="census", engine="general", workers=1, quiet=True
    )
    sources = study.table("sources")
    assert sources.clean_correct.mean() == best.validation_accuracy > 0.8
    # The quick attack can only miss what the complete audit finds.
    robust = (sources.clean_correct & (sources.adverse_unique == 0)).mean()
    assert robust <= best.attacked_accuracy
    assert (log.attacked_accuracy < log.validation_accuracy).any()


def test_a_model_fresh_from_training_is_left_as_it_was(tmp_path):
    model = snntorch_model.build()
    model(torch.ones(5, 3, toy_task.FEATURES))[1].sum().backward()
    membrane, gradient = model.lif1.mem, model.fc1.weight.grad.clone()
    model.fc2.requires_grad_(False)
    generator = torch.get_rng_state()
    hardened = harden(model, tmp_path, **snntorch_model.OPTIONS)
    assert model.training and not hardened.training
    assert model.lif1.mem is membrane and torch.equal(model.fc1.weight.grad, gradient)
    assert torch.equal(torch.get_rng_state(), generator)
    assert torch.equal(hardened.fc2.weight, model.fc2.weight)


def test_snntorchs_own_reset_reaches_the_copy(tmp_path):
    torch.manual_seed(0)
    layers = nn.Sequential(nn.Linear(8, 2), snntorch.Leaky(0.9, init_hidden=True, output=True))

    def forward(counts):
        utils.reset(layers)
        return [layers(step)[1] for step in counts.unbind(1)][-1]

    before = weights(layers)
    hardened = harden(forward, tmp_path)
    assert torch.equal(weights(layers), before) and not torch.equal(weights(hardened), before)
    hardened(torch.ones(1, 8))
    utils.reset(hardened)
    assert not hardened[1].mem.any()


def test_closures_and_clamped_weights_are_trained_in_the_copy(tmp_path):
    class Habits(HandWritten):
        def __init__(self):
            super().__init__()
            self.gain = nn.Parameter(torch.full((toy_task.FEATURES,), 0.8))
            self.encoders = [lambda counts: counts * self.gain.clone()]

        def forward(self, counts):
            with torch.no_grad():
                self.gain.clamp_(0, 1)
            return super().forward(self.encoders[0](counts))

    model = Habits()
    hardened = harden(model, tmp_path, epochs=1)
    assert isinstance(hardened.gain, nn.Parameter) and not torch.equal(hardened.gain, model.gain)
    assert model.gain.grad is None and (model.gain == 0.8).all()


@pytest.mark.filterwarnings("ignore")
def test_rockpool_is_hardened_and_its_checkpoint_loads(tmp_path):
    from rockpool.nn.combinators import Sequential
    from rockpool.nn.modules import LIFTorch, LinearTorch

    def build():
        torch.manual_seed(0)
        return Sequential(LinearTorch((toy_task.FEATURES, 12)), LIFTorch(12), LinearTorch((12, 2)))

    hardened, loaded = harden(build(), tmp_path, epochs=1, readout="sum"), build()
    load_weights(loaded, tmp_path / "checkpoint.pt")
    assert torch.equal(loaded[0].weight, hardened[0].weight)
    assert not torch.equal(loaded[0].weight, build()[0].weight)


def test_a_function_that_hides_its_module_is_refused(tmp_path):
    shelf = {"network": HandWritten()}
    before = weights(shelf["network"])
    with pytest.raises(InputError, match="module itself"):
        harden(lambda counts: shelf["network"](counts / 2), tmp_path)
    assert torch.equal(weights(shelf["network"]), before)


def test_normalisation_keeps_its_statistics_and_a_frozen_model_learns(tmp_path):
    model = nn.Sequential(nn.Flatten(), nn.BatchNorm1d(80), nn.Linear(80, 2)).requires_grad_(False)
    hardened = harden(model, tmp_path, method="neighbors")
    assert not hardened[1].running_mean.any()
    assert not torch.equal(hardened[2].weight, model[2].weight)


class LearnsInTrainingMode(HandWritten):
    def train(self, mode=True):
        return super().train(mode).requires_grad_(mode)


def test_a_frozen_layer_stays_frozen_though_the_mode_switches_gradients(tmp_path):
    model = LearnsInTrainingMode()
    model.feed.requires_grad_(False)
    before = [parameter.requires_grad for parameter in model.parameters()]
    ssc_geometry.check(model, TRAIN)
    assert [parameter.requires_grad for parameter in model.parameters()] == before

    hardened = harden(model, tmp_path, method="neighbors")
    assert torch.equal(hardened.feed.weight, model.feed.weight)
    assert not torch.equal(hardened.head.weight, model.head.weight)


def test_inputs_of_unequal_horizons_are_never_padded():
    model = HandWritten().eval()
    inputs = [counts[: 4 + row % 3].astype(np.float32) for row, (counts, _) in enumerate(TRAIN)]
    alone = torch.cat([model(torch.from_numpy(counts)[None]) for counts in inputs])
    torch.testing.assert_close(Learner(Adapter(model), (), True).scores(inputs), alone)


class Detached(HandWritten):
    def forward(self, counts):
        return super().forward(counts).detach()


class Rounded(HandWritten):
    def forward(self, counts):
        return (9 * super().forward(counts)).round()


@pytest.mark.parametrize("model", [lambda counts: counts.sum(1)[:, :2], Detached(), Rounded()])
def test_a_model_without_gradients_is_refused_before_anything_is_written(model, tmp_path):
    with pytest.raises(InputError, match="gradients"):
        harden(model, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_model_that_is_sure_of_every_training_input_has_gradients(tmp_path, capsys):
    layer = nn.Linear(toy_task.FEATURES, 2)
    with torch.no_grad():
        layer.weight.copy_(1000 * torch.eye(2, toy_task.FEATURES))
    pairs = []
    for label in (0, 1, 0, 1):
        counts = np.zeros((4, toy_task.FEATURES), np.int64)
        counts[:, label] = 1
        pairs.append((counts, label))
    hardened = harden(layer, tmp_path, pairs, pairs, readout="sum", quiet=False)
    assert not torch.equal(hardened.weight, layer.weight)
    assert "no gradient" not in "".join(capsys.readouterr())


def test_weights_behind_hard_spikes_are_named(tmp_path, capsys):
    harden(HandWritten(surrogate=False), tmp_path, method="adverse", quiet=False)
    printed = capsys.readouterr()
    assert "feed.weight" in printed.out + printed.err


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"seed": 1}, "seed"),
        ({"method": "jitter"}, "method"),
        ({"neighborhood": "delete"}, "neighborhood"),
        ({"train": TRAIN[1:]}, "training"),
    ],
)
def test_a_folder_of_another_training_is_refused(change, cause, tmp_path):
    harden(HandWritten(), tmp_path, method="none", epochs=1)
    with pytest.raises(InputError, match=f"other settings: {cause}"):
        harden(HandWritten(), tmp_path, **{"method": "none", "epochs": 1} | change)


def test_a_folder_of_other_starting_weights_is_refused(tmp_path):
    hardened = harden(HandWritten(), tmp_path, epochs=1)
    with pytest.raises(InputError, match="other settings: the model differs"):
        harden(hardened, tmp_path, epochs=1)


def test_bad_input_is_named(tmp_path):
    locked = HandWritten()
    locked.lock = threading.Lock()
    with pytest.raises(InputError, match="cannot be copied"):
        harden(locked, tmp_path)
    with pytest.raises(InputError, match="low_margin"):
        harden(HandWritten(), tmp_path, method="prayer")
    with pytest.raises(InputError, match="label 2"):
        harden(HandWritten(), tmp_path, valid=[(VALID[0][0], 2)])
    test = tmp_path / "words_test.h5"
    test.write_bytes((FIXTURES / "tiny.h5").read_bytes())
    with pytest.raises(InputError, match="test split"):
        harden(FIXTURES / "tiny.pt", tmp_path, FIXTURES / "tiny.h5", test)


def test_the_command_turns_a_spikescr_checkpoint_into_another(cli, tiny, tmp_path):
    data = FIXTURES / "tiny.h5"
    code, printed = cli(
        *("harden", "--checkpoint", FIXTURES / "tiny.pt", "--train", data, "--valid", data),
        *("--method", "consistency", "--epochs", 1, "--bin-ms", 20),
        *("--workers", 1, "--out", tmp_path),
    )
    assert code == 0, printed
    hardened = load_spikescr(tmp_path / "checkpoint.pt")
    assert hardened.layout == tiny.layout and state_sha256(hardened) != state_sha256(tiny)
    for after, before in zip(hardened.blocks, tiny.blocks, strict=True):
        assert torch.equal(after.attn.rotary_emb.freqs, before.attn.rotary_emb.freqs)


def test_a_spikescr_trains_on_the_function_that_is_audited(tiny, tiny_inputs):
    inputs = [counts[:8].astype(np.float32) for counts in tiny_inputs]
    alone = torch.cat([tiny(torch.from_numpy(counts)[None]) for counts in inputs])
    learner = learner_of(Adapter(copy.deepcopy(tiny)), (), False)
    with learner.training():
        torch.testing.assert_close(learner.scores(inputs), alone)
