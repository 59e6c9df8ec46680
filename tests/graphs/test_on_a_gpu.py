"""A user's network on a GPU, against the CPU. Without a GPU these are slow tests of the CPU."""

from functools import partial

import numpy as np
import pytest
import torch
from graph_checks import graph_of, sparse_counts
from random_networks import all_bits, random_moves
from spiking_parts import FEATURES, Neurons, random_spiking_network

import ssc_geometry
from ssc_geometry.engines.graph.engine import GraphEngine
from ssc_geometry.models.adapter import Adapter

STEPS = 12
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
pytestmark = [pytest.mark.slow] if DEVICE == "cpu" else []


def network_and_pairs():
    """A network on the device, and inputs that it gets right."""
    model = random_spiking_network(2)
    inputs = np.stack([sparse_counts(STEPS, FEATURES, seed) for seed in range(6)])
    labels = model(torch.from_numpy(inputs.astype(np.float32))).argmax(1).tolist()
    return model.to(DEVICE), list(zip(inputs, labels, strict=True))


@pytest.mark.parametrize("seed", range(8 if DEVICE == "cuda" else 1))
def test_the_definition_on_the_device_equals_the_kernels(seed):
    model, counts = random_spiking_network(seed), sparse_counts(STEPS, FEATURES, seed)
    spiking = [name for name, module in model.named_modules() if isinstance(module, Neurons)]
    graphs = {STEPS: graph_of(Adapter(model), counts, spiking[:1])}
    kernels, dense = GraphEngine(graphs), GraphEngine(graphs, DEVICE, dense=True)
    moves = random_moves(counts, 12, seed)
    assert all_bits(dense.open(counts), moves, 4) == all_bits(kernels.open(counts), moves, 4)


@pytest.mark.parametrize("how", [{"dense": True}, {"device": DEVICE}], ids=["dense", "kernels"])
def test_a_study_with_an_attack_has_the_cpus_records(tmp_path, how):
    model, pairs = network_and_pairs()
    options = {"stages": ["attack"], "sources": 2, "max_moves": 2, "attack_budget": 300}
    audit = partial(ssc_geometry.audit, inputs=pairs, engine="exact", quiet=True, **options)
    found = audit(model, out=tmp_path / "device", **how)
    assert {weight.device.type for weight in model.parameters()} == {DEVICE}
    expected = audit(model.cpu(), out=tmp_path / "cpu")
    assert len(found.table("attacks")) == 2
    for table in ("candidates", "attacks"):
        assert found.arrow(table).equals(expected.arrow(table))


def test_hardening_trains_on_the_device(tmp_path):
    model, pairs = network_and_pairs()
    options = {"epochs": 1, "batch_size": 2, "device": DEVICE, "quiet": True}
    hardened = ssc_geometry.harden(model, pairs[:4], pairs[4:], out=tmp_path, **options)
    assert {weight.device.type for weight in hardened.parameters()} == {DEVICE}
    assert len((tmp_path / "epochs.csv").read_text().splitlines()) > 1
