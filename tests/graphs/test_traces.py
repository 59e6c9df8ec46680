"""What a trace says of a run is held to autograd, and to how the run was written."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from ssc_geometry.graph.dependence import Spread
from ssc_geometry.graph.facts import is_causal_along, loops_along, reads_state
from ssc_geometry.graph.trace import record

SHAPE = (3, 12, 5)
KERNEL = torch.linspace(0.1, 1, 15).view(5, 1, 3)


def loop(x):
    v, steps = 0, []
    for step in x.unbind(1):
        v = v / 2 + step
        steps.append(v)
    return torch.stack(steps, 1)


def written_in_place(x):
    y = torch.ones_like(x)
    y[1:, ::2] += x[:-1, 1::2]
    return y


def causal(x):
    return functional.conv1d(functional.pad(x.mT, (2, 0)), KERNEL, groups=5).mT


PARTS = [
    loop,
    written_in_place,
    causal,
    lambda x: x.roll(1, 0),
    lambda x: x.cumsum(1) / 9,
    lambda x: x.flip(2) * x,
    lambda x: x.transpose(0, 1).reshape(SHAPE),
    lambda x: x + x.mean(2, keepdim=True),
    lambda x: x[:, :, [0, 0, 3, 2, 1]],
    lambda x: x @ torch.ones(5, 5) / 5,
]


@pytest.mark.parametrize("seed", range(20))
def test_marks_reach_what_a_derivative_reaches(seed):
    random = np.random.default_rng(seed)
    parts = random.choice(PARTS, 3)

    def run(x):
        return parts[0](parts[1](parts[2](x)))

    marked, ones = random.random(SHAPE) < 0.02, torch.ones(SHAPE)
    _, slope = torch.autograd.functional.jvp(run, ones, torch.tensor(marked).float())
    spread = Spread.of_input(record(run, 0 * ones), marked)  # Silence hides nothing.
    assert np.array_equal(spread.outputs()[0], slope != 0) and spread.is_sure


@pytest.mark.parametrize(
    ("run", "loops", "is_causal"),
    [(loop, True, True), (causal, False, True), (lambda x: x.softmax(1), False, False)],
)
def test_time_is_the_axis_with_memory(run, loops, is_causal):
    trace = record(run, torch.ones(SHAPE))
    steps, features = np.indices(SHAPE[1:])
    assert (loops_along(trace, steps), is_causal_along(trace, steps)) == (loops, is_causal)
    assert not loops_along(trace, features) and not is_causal_along(trace, features)


@pytest.mark.parametrize("leak", [0, 1e-30])
def test_state_is_a_tensor_that_an_earlier_call_wrote_however_faint(leak):
    kept = [torch.zeros(SHAPE)]

    def run(x):
        kept[0] = leak * kept[0] + x
        return kept[0] > 1

    first = record(run, torch.ones(SHAPE))
    assert reads_state(record(run, torch.ones(SHAPE), first), first) == bool(leak)


def test_the_digest_is_of_the_graph_and_not_of_the_input():
    layer = nn.Linear(5, 2)

    def digest(threshold, value=1.0):
        return record(lambda x: layer(x) > threshold, torch.full(SHAPE, value)).digest

    before = digest(1)
    assert before == digest(1, 7.0) != digest(1.001)
    layer.weight.data[1, 3] += 1e-6
    assert digest(1) != before


def test_a_value_that_leaves_torch_leaves_a_gap():
    assert record(loop, torch.ones(SHAPE)).is_whole
    assert not record(lambda x: x * x.sum().item(), torch.ones(SHAPE)).is_whole
