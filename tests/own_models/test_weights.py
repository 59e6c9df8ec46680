"""Checkpoints as people save them."""

import argparse
import copy
import datetime
import enum
import functools
import os
import sys
from collections import OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import numpy as np
import pytest
import sinabs.layers
import snntorch
import torch
from torch import nn

from ssc_geometry.errors import InputError
from ssc_geometry.models.weight_sets import UNRECORDED
from ssc_geometry.models.weights import load_weights


def build():
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 4), nn.Linear(4, 4))


class Config(dict):
    """As EasyDict or OmegaConf: a mapping with attributes, which refers to its parent."""

    class Nested:
        pass


class Mode(enum.Enum):
    FAST = 1


@dataclass(slots=True)
class Slotted:
    rate: float


Pair = namedtuple("Pair", "first second")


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
    def save_and_load(content, model, key=None, **options):
        torch.save(content, tmp_path / "a.pt", **options)
        load_weights(model, tmp_path / "a.pt", key)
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
        lambda state, _: {f"{a}.{k}": state[k].clone() for k in state for a in ("net", "ema")},
        lambda state, _: argparse.Namespace(weights=state),
        lambda state, _: Config(weights=Config(state)),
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
def test_torchscript_is_not_called_damaged(tmp_path):
    torch.jit.script(build()).save(tmp_path / "script.pt")
    with pytest.raises(InputError, match="TorchScript archive"):
        load_weights(build(), tmp_path / "script.pt")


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
        (lambda state: {"net": state, "ema": build().state_dict()}, "'net', 'ema'"),
        (lambda state: {**state, "0.weight": torch.ones(4, 5)}, r"0.weight.*\[4, 5\].*\[4, 3\]"),
        (lambda state: {**state, "0.bias": torch.full((4,), torch.inf)}, "0.bias holds NaN or inf"),
        (lambda state: {**state, "1.running_var": -torch.ones(4)}, "negative variance"),
        (lambda state: {**state, "4.weight": torch.ones(4)}, "has no 4.weight"),
        (lambda state: {k: state[k] for k in state if k != "3.bias"}, "lacks 3.bias"),
        (lambda state: {f"a.{k}": state[k] for k in state} | {"b": torch.ones(1)}, "has no b"),
        (lambda state: {"epoch": 3}, "no state dict"),
        (lambda state: build(), "holds torch.nn.*save only the weights"),
        (lambda state: {"model": build(), "epoch": 3}, "whole model.*save only the weights"),
        (lambda state: {"state_dict": state, "ema": build()}, "'state_dict', 'ema'"),
    ],
)
def test_a_refusal_names_the_cause_and_leaves_the_model(load, pack, cause):
    model = build()
    before = copy.deepcopy(model)
    with pytest.raises(InputError, match=cause):
        load(pack(build().state_dict()), model)
    assert_same(model, before)


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("protocol", [2, 4])
def test_objects_of_any_kind_beside_the_weights(load, zipped, protocol):
    trained, fresh = build(), build()
    for model, fill in ((trained, 3), (fresh, 0)):
        model.register_buffer("half_", torch.full((2,), fill, dtype=torch.bfloat16))
        model.register_buffer("unsigned", torch.full((2,), fill, dtype=torch.uint16))
    if not zipped:  # torch cannot read its own legacy files of this type.
        del trained.unsigned, fresh.unsigned
    optimiser = torch.optim.Adam(trained.parameters())
    trained(torch.rand(5, 3)).sum().backward()
    optimiser.step()
    config = Config(a=1, child=Config(b=[2]))
    config["child"].parent = config
    objects = [
        argparse.Namespace(
            out=Path("runs"), data=PureWindowsPath("C:/x"), device=torch.device("cpu")
        ),
        {Mode.FAST: Slotted(0.1), "nested": Config.Nested(), "pair": Pair(1, b"\xff")},
        [datetime.datetime.now(datetime.UTC), datetime.timedelta(1), range(3), slice(2), 1j],
        [build, functools.partial(max, 1), nn.ReLU, torch.relu, os.getcwd, torch.float16],
        [defaultdict(list, a=[1]), deque([1], 3), {1}, frozenset({2}), bytearray(b"a")],
        [np.random.default_rng(0), np.random.get_state(), torch.eye(2).to_sparse()],
        [config, optimiser, torch.optim.lr_scheduler.StepLR(optimiser, 2)],
        [nn.CrossEntropyLoss(torch.ones(4)), trained],
    ]
    content = {"objects": objects, "net": trained.state_dict()}
    load(content, fresh, _use_new_zipfile_serialization=zipped, pickle_protocol=protocol)
    assert_same(fresh, trained)


@pytest.mark.parametrize("zipped", [True, False])
def test_nothing_is_executed_or_imported(tmp_path, monkeypatch, zipped):
    (tmp_path / "their_config.py").write_text("class Options:\n    pass\n")
    monkeypatch.syspath_prepend(tmp_path)

    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    trained, fresh = build(), build()
    options = __import__("their_config").Options()
    content = {"net": trained.state_dict(), "notes": np.array([Maker()]), "options": options}
    torch.save(content, tmp_path / "a.pt", _use_new_zipfile_serialization=zipped)
    del sys.modules["their_config"]
    load_weights(fresh, tmp_path / "a.pt")
    assert_same(fresh, trained)
    assert not (tmp_path / "made").exists() and "their_config" not in sys.modules


def test_an_object_that_the_model_needs_is_refused(load):
    class WithExtras(nn.Linear):
        def get_extra_state(self):
            return {"leak": np.float32(0.9)}

        def set_extra_state(self, state):
            self.leak = state["leak"]

    with pytest.raises(InputError, match="_extra_state holds a numpy"):
        load(WithExtras(2, 2).state_dict(), WithExtras(2, 2))


def prefixed(prefix, model):
    return {prefix + name: tensor for name, tensor in model.state_dict().items()}


def nested(value, depth):
    return {"a": nested(value, depth - 1)} if depth else value


COUNT = torch.tensor(7)
TWO_SETS = [  # How a plain and an averaged model are saved, and their keys.
    (lambda a, b: {"state_dict": prefixed("", a), "ema": prefixed("", b)}, "state_dict", "ema"),
    (lambda a, b: [prefixed("", a), prefixed("module.", b)], "0", "1"),
    (lambda a, b: prefixed("", a) | prefixed("ema.", b), ".", "ema"),
    (lambda a, b: prefixed("", a) | prefixed("module.", b), ".", "module"),
    (lambda a, b: prefixed("module.", a) | prefixed("ema.", b), "module", "ema"),
    (lambda a, b: prefixed("", a) | {"ema": prefixed("", b)}, ".", "ema"),
    (
        lambda a, b: {
            "state_dict": prefixed("net.", a)
            | prefixed("ema.module.", b)
            | {"ema.n_averaged": COUNT}
        },
        "state_dict.net",
        "state_dict.ema",
    ),
    (
        lambda a, b: prefixed("online_model.", a) | prefixed("ema_model.", b) | {"step": COUNT},
        "online_model",
        "ema_model",
    ),
    (
        lambda a, b: {"state_dict": prefixed("", a)} | nested(prefixed("", b), 7),
        "state_dict",
        "a.a.a.a.a.a.a",
    ),
    (
        lambda a, b: {"net": prefixed("", a), "ema": {"shadow_params": list(b.parameters())}},
        "net",
        "ema.shadow_params",
    ),
    (
        lambda a, b: {"net": prefixed("", a), "ema": Config(shadow=dict(b.named_parameters()))},
        "net",
        "ema.shadow",
    ),
]


@pytest.mark.parametrize(("pack", "plain_key", "averaged_key"), TWO_SETS)
def test_of_several_sets_the_named_one_loads(load, pack, plain_key, averaged_key):
    plain, averaged = build(), build()
    content = pack(plain, averaged)
    for key, cause in ((None, "several sets"), ("best", "'best' names no set")):
        with pytest.raises(InputError, match=cause) as refusal:
            load(content, build(), key)
        for named in ("checkpoint_key", repr(plain_key), repr(averaged_key)):
            assert named in str(refusal.value)
    assert_same(load(content, build(), plain_key), plain)
    assert_same(load(content, build(), averaged_key), averaged)
    assert_same(load(pack(plain, copy.deepcopy(plain)), build()), plain)


def test_a_key_may_be_part_of_a_name_or_single_out_a_part(load):
    plain, averaged = build(), build()
    content = {"state_dict": prefixed("net.", plain) | prefixed("ema.module.", averaged)}
    for key in ("ema", "ema.", "state_dict/ema", "state_dict.ema.module", "ema.module"):
        assert_same(load(content, build(), key), averaged)
    with pytest.raises(InputError, match="several"):
        load(content, build(), "state_dict")
    content = prefixed("net.", plain) | prefixed("decoder.", nn.Linear(2, 2))
    with pytest.raises(InputError, match="checkpoint_key='net'"):
        load(content, build())
    assert_same(load(content, build(), "net"), plain)


def test_a_study_that_records_no_key_has_the_usual_set(load):
    plain, other = build(), build()
    content = {"best": other.state_dict(), "state_dict": plain.state_dict()}
    assert_same(load(content, build(), UNRECORDED), plain)
