import argparse

import numpy as np
import pytest
import torch

from ssc_geometry.errors import InputError
from ssc_geometry.models.checkpoint import state_sha256
from ssc_geometry.networks.spikescr.checkpoint import load_spikescr
from ssc_geometry.networks.spikescr.model import Shape, SpikeSCR


def test_the_default_shape_is_the_authors():
    model = SpikeSCR(Shape())
    assert len(model.state_dict()) == 168
    assert sum(parameter.numel() for parameter in model.parameters()) == 3_302_416


@pytest.mark.parametrize("key", [None, "model_state_dict", "state_dict"])
@pytest.mark.parametrize("prefix", ["", "module."])
def test_usual_ways_of_saving(tiny, tmp_path, key, prefix):
    state = {prefix + name: tensor for name, tensor in tiny.state_dict().items()}
    torch.save({key: state, "epoch": 3} if key else state, tmp_path / "a.pt")
    assert state_sha256(load_spikescr(tmp_path / "a.pt")) == state_sha256(tiny)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"head.weight": torch.full((35, 32), torch.nan)}, "head.weight holds NaN"),
        ({"head.weight": torch.zeros(35, 31)}, "do not fit together.*--model"),
        ({"stray.weight": torch.zeros(1)}, "do not fit together"),
    ],
)
def test_refusals_give_the_way_out(tiny, tmp_path, change, cause):
    torch.save({**tiny.state_dict(), **change}, tmp_path / "a.pt")
    with pytest.raises(InputError, match=cause):
        load_spikescr(tmp_path / "a.pt")


def test_a_trainers_checkpoint_loads_and_leaves_the_random_stream_alone(tiny, tmp_path):
    state = {f"net._orig_mod.{name}": tensor for name, tensor in tiny.state_dict().items()}
    beside = {"accuracy": np.float32(0.5), "options": argparse.Namespace(out=tmp_path)}
    torch.save({"weights": state, **beside}, tmp_path / "a.pt")
    before = torch.get_rng_state()
    assert state_sha256(load_spikescr(tmp_path / "a.pt")) == state_sha256(tiny)
    assert torch.equal(before, torch.get_rng_state())


def test_of_two_spikescrs_in_one_file_the_named_one_loads(tiny, tmp_path):
    state = tiny.state_dict()
    for head in (state["head.weight"] + 1, state["head.weight"][:5]):
        torch.save({"state_dict": state, "b": {**state, "head.weight": head}}, tmp_path / "a.pt")
        with pytest.raises(InputError, match=r"several.*'state_dict', 'b'.*checkpoint_key"):
            load_spikescr(tmp_path / "a.pt")
        assert torch.equal(load_spikescr(tmp_path / "a.pt", "b").head.weight, head)
        assert state_sha256(load_spikescr(tmp_path / "a.pt", "state_dict")) == state_sha256(tiny)


def test_a_whole_spikescr_is_refused(tiny, tmp_path):
    torch.save(tiny, tmp_path / "a.pt")
    with pytest.raises(InputError, match=r"whole model.*save only the weights"):
        load_spikescr(tmp_path / "a.pt")
