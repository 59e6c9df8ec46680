"""Networks that look across time, run in whole numbers, or take values out of torch."""

import math

import numpy as np
import pytest
import torch
from graph_checks import graph_of, hold_to_the_card, hold_to_the_model, sparse_counts
from torch import nn

import ssc_geometry
from benchmarks import kinds
from ssc_geometry.compiler.plan import plan
from ssc_geometry.errors import CheckError
from ssc_geometry.graph.capture import capture
from ssc_geometry.graph.definition import Definition
from ssc_geometry.graph.nodes import CaptureError, FloatSum
from ssc_geometry.graph.rounding import rounding_decides
from ssc_geometry.models.adapter import Adapter
from ssc_geometry.models.spikes import default_boundaries

STEPS, FEATURES = 14, 128
QUICK = ("bidirectional", "masked reset")
slow = pytest.mark.slow


def small(kind, steps=STEPS):
    return Adapter(kinds.network(kind, steps, FEATURES, 16))


@pytest.mark.parametrize(
    "kind", [pytest.param(k, marks=() if k in QUICK else slow) for k in kinds.KINDS]
)
def test_a_kind_follows_its_model_on_the_cpu_and_the_card(kind):
    adapter = small(kind)
    layers = default_boundaries(adapter, sparse_counts(STEPS, FEATURES, 0))
    assert len(layers) >= 2
    hold_to_the_card(hold_to_the_model(adapter, STEPS, FEATURES, layers[::2]))


@slow
@pytest.mark.parametrize("kind", ["attention over time", "fixed point", "long convolution"])
def test_every_stage_takes_it(kind, tmp_path):
    model = small(kind).model
    inputs = np.stack([sparse_counts(STEPS, FEATURES, seed, 0.1) for seed in range(3)])
    labels = model(torch.tensor(inputs).float()).argmax(1)
    options = {"stages": ["explain", "search"], "budgets": ["flipped:200"], "engine": "exact"}
    study = ssc_geometry.audit(model, inputs, labels, tmp_path, quiet=True, **options)
    assert study.table("budgets")["broken"].all() and len(study.table("traces"))
    assert all(gradient.any() for gradient in study.table("gradients")["runner_up_gradient"])


@pytest.mark.parametrize("kind", ["bidirectional", pytest.param("attention over time", marks=slow)])
def test_a_graph_does_not_grow_with_the_horizon(kind):
    short, long = (graph_of(small(kind, n), sparse_counts(n, FEATURES, 0)) for n in (16, 40))
    assert len(plan(short).groups) == len(plan(long).groups) and long.steps > 40


def test_a_product_of_spectra_is_one_causal_filter():
    graph = graph_of(small("long convolution"), sparse_counts(STEPS, FEATURES, 0))
    filters = [node.weight.shape for node in graph.nodes if isinstance(node, FloatSum)]
    assert filters == [(16, STEPS, 1)] * 2


def digits(x):
    """All of a whole number, in pieces that float32 holds."""
    return torch.cat([(x >> bits & 1023).float() for bits in range(0, 31, 10)] + [x.float()], 1)


WHOLE = {
    "product": lambda a, b: a * b - 12_345_678_901,
    "decay": lambda a, b: (a * 4093).sign() * ((a * 4093).abs() >> 12),
    "division": lambda a, b: (a * b) // 1000 + torch.div(a * b, -77, rounding_mode="trunc"),
    "rest": lambda a, b: (a * b) % 4097 + torch.fmod(a * b, 13) + (a * b) // (b.abs() % 50 + 1),
    "masks": lambda a, b: ((a << 9) & ~0x3F0) + (a * b | 0x1234) + (~b ^ 0x55) + (a & 0xFF00FF),
    "clamp": lambda a, b: (a * b).clamp(-(2**35) + 1, 2**33 - 1) + torch.maximum(a * a, b * b),
    "choice": lambda a, b: torch.where(a * a + 1 > a * a + (b & 3), a * b, -b) + (a * b == 0),
    "constants": lambda a, b: (a + (2**24 + 1) - 2**24) + (a + torch.tensor(2**24 + 1) > 2**24),
    "int32": lambda a, b: (a.int() * 1001 + b.int()).long() + (a.float() * 333.3).long(),
}


@pytest.mark.parametrize("name", WHOLE)
def test_whole_numbers_are_torchs(name):
    def network(x):
        return digits(WHOLE[name](*(x[:, 0] - 2**20).long().chunk(2, 1)))

    inputs = np.random.default_rng(0).integers(2**21, size=(30, 1, 32)).astype(np.float32)
    inputs[-10:] = 2**20 + inputs[-10:] % 7 - 3
    graph = capture(network, torch.tensor(inputs[:1]))
    assert np.array_equal(Definition(graph).scores(inputs), network(torch.tensor(inputs)))


SHORT = {
    "sums": lambda a, b: (a + b, a - 100, 7 - a, -a, a.abs(), a.cumsum(1, dtype=a.dtype)),
    "products": lambda a, b: (a * 100, a.clone().add_(b.int() * 3), (a.int() * 99).to(a.dtype)),
    "division": lambda a, b: (a // 3, a % 7, a.fmod(5), a // (b | 1), a / 1000),
    "bits": lambda a, b: (a >> 2, a << 5, ~a, a & 0x35, a ^ 0x11),
    "choices": lambda a, b: (a.clamp(3, 90), torch.where(a > b, a, b.flip(1)), a.max(1, True)[0]),
    "types": lambda a, b: (a.to(torch.int8), a.byte() + b.char(), (a.float() / 2).to(a.dtype)),
}


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int16])
@pytest.mark.parametrize("name", SHORT)
def test_short_numbers_wrap_around_as_torchs_do(name, dtype):
    def network(x):
        return torch.cat([y.float() for y in SHORT[name](*x[:, 0].int().to(dtype).chunk(2, 1))], 1)

    rng = np.random.default_rng(0)
    edges = rng.choice([0, 1, 127, 128, 255, 2**15 - 1, 2**15, 2**16 - 1], (30, 1, 32))
    inputs = np.concatenate([rng.integers(2**16, size=edges.shape), edges]).astype(np.float32)
    graph = capture(network, torch.tensor(inputs[:1]))
    assert np.array_equal(Definition(graph).scores(inputs), network(torch.tensor(inputs)))


def test_a_real_number_that_a_short_type_cannot_hold_stops_the_run():
    graph = capture(lambda x: x[:, 0].to(torch.int8).float(), torch.ones(1, 1, 2))
    assert Definition(graph).scores(np.array([[[127, 0]]])).tolist() == [[127, 0]]
    with pytest.raises(CheckError, match="general"):
        Definition(graph).scores(np.array([[[128, 0]]]))


def test_a_limit_that_only_the_probe_for_rounding_meets_stops_nothing():
    weights = torch.arange(-36, 36, dtype=torch.int32).view(6, 12) // 3

    def network(x):
        v, total = torch.zeros(len(x), 12, dtype=torch.int8), 0
        for step in x.unbind(1):
            v = v - (v >> 2) + (step.int() @ weights).to(torch.int8)
            v, total = v * (v <= 8), total + (v > 8).float()
        return total

    assert not rounding_decides(
        capture(network, torch.tensor(sparse_counts(8, 6, 0)[None]).float())
    )


def test_where_int32_would_wrap_around_the_run_stops():
    graph = capture(lambda x: (x[:, 0].int() * 2**26 >> 20).float(), torch.ones(1, 1, 2))
    assert Definition(graph).scores(np.array([[[31, 0]]])).tolist() == [[31 * 64, 0]]
    with pytest.raises(CheckError, match="general"):
        Definition(graph).scores(np.array([[[32, 0]]]))


TABLE = torch.linspace(-2, 3, 60).view(6, 10) ** 3
TURN = torch.polar(torch.linspace(0.5, 1, 6), torch.linspace(0, 3, 6))
F = nn.functional


def flat(z):
    return torch.view_as_real(z.resolve_conj())


def transposed(x, **options):
    kernel = TABLE.view(-1)[:36].view(4, 1, 3, 3) / 9
    return F.conv_transpose2d(x, kernel, **options)


OPERATIONS = {
    "index of a minimum": lambda x: TABLE[0][x.min(-1)[1]] + TABLE[1, x.argmax(-2) - 6].sum(),
    "gather": lambda x: x.gather(2, x.max(2, keepdim=True).indices),
    "embedding": lambda x: F.embedding(x.argmin(3), TABLE),
    "index_select": lambda x: TABLE.index_select(1, x.argmax(1).flatten()),
    "one_hot": lambda x: F.one_hot(x.argmax(3), 7).float(),
    "topk": lambda x: (
        torch.zeros_like(x).scatter(3, *x.topk(3)[::-1]) + x.topk(2, 2, False)[0].sum()
    ),
    "transposed": lambda x: transposed(x, stride=2, padding=1, output_padding=1, groups=2),
    "cropped": lambda x: transposed(x, stride=(3, 1), padding=(3, 0), dilation=(1, 2)),
    "einsum": lambda x: torch.einsum("bchw,wk,c->bkh", x, TABLE, TABLE[0, :4]),
    "complex": lambda x: flat((torch.complex(x, x.flip(2)) * TURN + 0.5j - x).conj() / (2 + TURN)),
    "modulus": lambda x: (torch.stack([x * TURN, x + 0j]).sum(0) @ TURN.outer(TURN)).abs(),
    "fft": lambda x: flat(torch.fft.ifft(torch.fft.fft(x, dim=2) * 2, dim=1)),
    "spectrum": lambda x: torch.fft.rfft(x, 8, norm="ortho").abs(),
    "circular": lambda x: torch.fft.irfft(torch.fft.rfft(x) * TURN[:4], 6),
    "acausal": lambda x: torch.fft.irfft(TURN[:, None] * torch.fft.rfft(x, 11, 2), 11, 2),
    "mixed spectra": lambda x: torch.fft.irfft(torch.fft.rfft(x).flip(3) * TURN[:4]),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_follows_torch(name):
    def network(x):
        return OPERATIONS[name](x.view(1, 4, 5, 6)).reshape(1, -1)

    inputs = torch.randn(8, 1, 120, generator=torch.Generator().manual_seed(0))
    graph = capture(lambda x: network(x / 7), inputs[:1])
    expected = torch.cat([network(x / 7) for x in inputs])
    scale = float(expected.abs().max())
    np.testing.assert_allclose(Definition(graph).scores(inputs.numpy()), expected, 0, 1e-5 * scale)


def test_a_tie_among_winners_stops_only_a_run_that_uses_their_positions():
    distinct, tied = torch.tensor([[[1.0, 3, 2]]]), np.array([[[2, 2, 1]]])
    assert Definition(capture(lambda x: x[0].topk(1)[0], distinct)).scores(tied) == 2
    with pytest.raises(CheckError):
        Definition(capture(lambda x: x[0].topk(1)[1].float(), distinct)).scores(tied)


class Counting(nn.Module):
    def __init__(self, use):
        super().__init__()
        self.use, self.log, self.total = use, [], 0

    def forward(self, x):
        count = x.sum().item()
        self.log.append(-count / 2)
        self.total += count
        return self.use(x.sum(1), count)


def test_a_number_that_is_only_logged_does_no_harm_and_stays_a_number():
    model = Counting(lambda scores, count: scores)
    assert capture(model, torch.ones(1, 2, 3)).classes == 3
    assert [(type(x), x) for x in (*model.log, model.total)] == [(float, -3), (float, 6)]


@pytest.mark.parametrize(
    "use",
    [
        lambda x, n: x if n < 1e9 else -x,
        lambda x, n: -x if isinstance(n, float) and (n * 0 + 1) else x,
        lambda x, n: x * (n + 1),
        lambda x, n: n * x,
        lambda x, n: x.clamp(max=n),
        lambda x, n: x * math.sqrt(n),
        lambda x, n: x * np.exp(-np.array([n])).item(),
        lambda x, n: x + torch.tensor(n),
        lambda x, n: x * float(f"{n}"),
        lambda x, n: x * {6: 2}.get(n, 1),
        lambda x, n: (1 / n, x)[1],
        lambda x, n: x * len(x[x > 1]),
        lambda x, n: x + x[x > 1].numel(),
        lambda x, n: x + (x[x > 1] * 2).sum(),
    ],
)
def test_one_that_can_come_back_is_caught(use):
    with pytest.raises(CaptureError):
        capture(Counting(use), torch.ones(1, 2, 3))


def test_a_branch_that_is_added_later_is_not_hidden_by_the_cache(tmp_path):
    model, inputs = Counting(lambda x, n: x), np.ones((1, 2, 3), int)

    def engine(folder):
        study = ssc_geometry.audit(model, inputs, [0], tmp_path / folder, stages=["census"])
        return study.manifest.contract

    assert engine("a") == "exact"
    model.use = lambda x, n: -x if n == 123_456 else x
    assert engine("b") == "general"
