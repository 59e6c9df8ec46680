"""Checkpoints as people save them."""

import copy
import os
from collections import OrderedDict

import numpy as np
import pytest
import sinabs.layers
import snntorch
import torch
from torch import nn

from ssc_geometry.errors import InputError
from ssc_geometry.models.weights import load_weights


def build():
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 4), nn.Linear(4, 4))


def inside(name):
    return lambda net: nn.Sequential(OrderedDict({name: net}))


def with_a_wrapped_layer(net):
    return nn.Sequential(nn.DataParallel(net[0]), *net[1:])


WRAPPERS = [
    lambda net: net,
    nn.DataParallel,
    lambda net: inside("model")(inside("_orig_mod")(nn.DataParallel(net))),
    inside("backbone"),
    with_a_wrapped_layer,
]


@pytest.fixture
def load(tmp_path):
    def save_and_load(content, model, **options):
        torch.save(content, tmp_path / "a.pt", **options)
        load_weights(model, tmp_path / "a.pt")
        return model

    return save_and_load


def assert_same(model, other):
    torch.testing.assert_close(model.state_dict(), other.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("saved_in", WRAPPERS)
@pytest.mark.parametrize("loaded_in", WRAPPERS)
def test_any_prefixes_on_either_side(load, saved_in, loaded_in):
    trained, fresh = build(), build()
    load(saved_in(trained).state_dict(), loaded_in(fresh))
    assert_same(fresh, trained)


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize(
    "pack",
    [
        lambda state, rest: {"net": state, **rest},
        lambda state, rest: {"run": {"best": state}, **rest},
        lambda state, rest: [state, rest],
        lambda state, _: {**state, "epoch": 3},
        lambda state, _: {"best": state, "last": copy.deepcopy(state)},
        lambda state, _: {"state_dict": state, "averaged": build().state_dict()},
        lambda state, _: {f"model.{k}": state[k] for k in state} | {"loss.weight": torch.ones(4)},
    ],
)
def test_whatever_is_saved_beside_the_weights(load, pack, zipped):
    trained = build()
    optimiser = torch.optim.Adam(trained.parameters())
    trained(torch.rand(5, 3)).sum().backward()
    optimiser.step()
    rest = {
        "optimiser": optimiser.state_dict(),
        "accuracy": np.float64(0.9),
        "history": np.arange(3),
        "torch": torch.__version__,
        "random": torch.get_rng_state(),
    }
    content = pack(trained.state_dict(), rest)
    assert_same(load(content, build(), _use_new_zipfile_serialization=zipped), trained)


def test_averaged_weights(load):
    averaged = torch.optim.swa_utils.AveragedModel(build())
    assert_same(load(averaged.state_dict(), build()), averaged.module)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "error::UserWarning")
def test_intact_files_that_cannot_be_read_are_not_called_damaged(load, tmp_path):
    torch.jit.script(build()).save(tmp_path / "script.pt")
    with pytest.raises(InputError, match="TorchScript archive"):
        load_weights(build(), tmp_path / "script.pt")
    with pytest.raises(InputError, match="default pickle protocol"):
        load(build().state_dict(), build(), pickle_protocol=4)


def test_an_infinite_mask(load):
    trained, fresh = build(), build()
    trained.register_buffer("mask", torch.full((2, 2), -torch.inf).triu(1))
    fresh.register_buffer("mask", torch.zeros(2, 2))
    assert_same(load(trained.state_dict(), fresh), trained)


def test_membranes_stay_at_rest(load):
    def spiking():
        return nn.Sequential(nn.Linear(3, 4), sinabs.layers.LIF(5.0, 2.0), snntorch.Leaky(0.5))

    trained = spiking()
    trained(torch.ones(2, 6, 3))
    state = {**trained.state_dict(), "2.mem": torch.ones(2, 4)}  # As older snnTorch saved it.
    fresh = load(state, spiking())
    assert torch.equal(fresh[0].weight, trained[0].weight)
    assert state["1.v_mem"].any() and not fresh[1].v_mem.any() and not fresh[2].mem.any()


def test_lazy_modules_and_buffers_take_the_saved_shape(load):
    trained, fresh = nn.Linear(3, 4), nn.LazyLinear(4)
    trained.register_buffer("pruned", torch.rand(4, 3))
    fresh.register_buffer("pruned", None)
    assert_same(load(trained.state_dict(), fresh), trained)


@pytest.mark.filterwarnings("ignore:.*weight_norm")
def test_a_module_that_converts_older_names(load):
    trained = nn.utils.weight_norm(nn.Linear(3, 4))
    fresh = load(trained.state_dict(), nn.utils.parametrizations.weight_norm(nn.Linear(3, 4)))
    torch.testing.assert_close(fresh.weight, trained.weight)


@pytest.mark.parametrize(
    ("pack", "cause"),
    [
        (lambda state: {"net": state, "ema": build().state_dict()}, r"\['net'\].*\['ema'\]"),
        (lambda state: {**state, "0.weight": torch.ones(4, 5)}, r"0.weight.*\[4, 5\].*\[4, 3\]"),
        (lambda state: {**state, "0.bias": torch.full((4,), torch.inf)}, "0.bias holds NaN or inf"),
        (lambda state: {**state, "1.running_var": -torch.ones(4)}, "negative variance"),
        (lambda state: {**state, "4.weight": torch.ones(4)}, "has no 4.weight"),
        (lambda state: {k: state[k] for k in state if k != "3.bias"}, "lacks 3.bias"),
        (lambda state: {f"a.{k}": state[k] for k in state} | {"b": torch.ones(1)}, "has no b"),
        (lambda state: {"epoch": 3}, "no state dict"),
        (lambda state: build(), "holds torch.nn.*save only the weights"),
    ],
)
def test_a_refusal_names_the_cause_and_leaves_the_model(load, pack, cause):
    model = build()
    before = copy.deepcopy(model)
    with pytest.raises(InputError, match=cause):
        load(pack(build().state_dict()), model)
    assert_same(model, before)


def test_nothing_is_executed(load, tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(InputError, match="could run code"):
        load({"net": build().state_dict(), "notes": np.array([Maker()])}, build())
    assert not (tmp_path / "made").exists()
