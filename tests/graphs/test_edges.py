"""Every translated operation against torch, at its edges and with each of its arguments.

A count of 1 swaps an ordinary operand for an odd one. The graph is captured on ordinary ones only.
"""

from math import inf, nan

import numpy as np
import operation_cases as cases
import pytest
import torch
from torch.nn import functional as F

from ssc_geometry.engines.graph.engine import GraphEngine
from ssc_geometry.errors import CheckError
from ssc_geometry.graph.capture import capture, lowering
from ssc_geometry.graph.capture.formulas import ELEMENTWISE
from ssc_geometry.graph.capture.layers import LAYERS
from ssc_geometry.graph.definition import Definition
from ssc_geometry.graph.nodes import CaptureError

STEPS = 4
PLAIN = [1, -1, 0.1, -0.1, 0.5, -0.5, 0.7, -2.1, 1.5, 2.5, -2.5, 3, 8, 0.3, 15, -25, 250, 0.01]
TINY = [0, -0.0, 1e-45, -1e-45, 1e-30, -1e-8]
HUGE = [88, -100, 2**24, -(2**24) - 2, 3e9, 1e30, -3.4e38, 3.4e38]
UNDEFINED = [nan, inf, -inf]
SMALL_WHOLE = [0, 1, -1, 2, -3, 7, -7, 21, -100, 255]
LARGE_WHOLE = [4097, -4099, 46341, 2**23 + 1, 1 - 2**24, 2**24 - 1]


class Trial:
    """Two operands [1,STEPS,n], each of whose elements is ordinary or else as in `odd`."""

    def __init__(self, function, odd):
        self.function, self.odd = function, odd
        usual = torch.tensor(np.random.default_rng(0).normal(0, 2, odd.shape))
        self.usual = usual.to(odd.dtype)
        self.graph = capture(self.scores, torch.zeros(1, STEPS, odd.shape[-1]))

    def scores(self, counts):
        operands = torch.where(counts > 0, self.odd, self.usual).chunk(2, -1)
        return self.function(*(x.contiguous() for x in operands)).reshape(1, -1).float()

    def hold(self, masks, rtol=0, atol=0):
        masks = np.asarray(masks, np.float32).reshape(-1, STEPS, self.odd.shape[-1])
        found = Definition(self.graph).scores(masks)
        expected = torch.cat([self.scores(torch.tensor(mask[None])) for mask in masks])
        np.testing.assert_allclose(found, expected, rtol, atol)

    def hold_unless_it_stops(self, mask):
        try:
            self.hold(mask)
        except CheckError as error:
            assert 'engine="general"' in str(error)


def all_pairs(values):
    pairs = torch.cartesian_prod(*[torch.tensor(values, dtype=torch.float32)] * 2)
    pairs = F.pad(pairs, (0, 0, 0, -len(pairs) % STEPS), value=1)
    return torch.cat([side.reshape(1, STEPS, -1) for side in pairs.T], -1)


def drawn(values, dtype=torch.float32):
    return torch.tensor(np.random.default_rng(1).choice(values, (1, STEPS, 48))).to(dtype)


def sparse_masks(rows):
    shares = np.geomspace(0.01, 1, rows)[:, None, None]
    return np.random.default_rng(2).random((rows, STEPS, 48)) < shares


@pytest.fixture
def trials(monkeypatch):
    """A trial for each case of an operation, once that is seen to have been translated."""
    seen, translate = set(), lowering.result_names

    def noting(context, spectra, call, results):
        seen.add(call.name.replace("bitwise", "logical"))
        return translate(context, spectra, call, results)

    def each(table, name, odd):
        for function in table[name]:
            seen.clear()
            trial = Trial(function, odd)
            assert name in seen
            yield trial

    monkeypatch.setattr(lowering, "result_names", noting)
    return each


def test_every_translated_operation_has_a_case():
    tables = (cases.EXACT, cases.EXACT_OR_STOPPING, cases.CLOSE, cases.SUMMING, cases.CHOOSING)
    tables += (cases.FINITE,)
    translated = {*ELEMENTWISE, *LAYERS, *lowering.MOVING, *lowering.ADDING_AT}
    assert LAYERS["cudnn_batch_norm"] is LAYERS["native_batch_norm"]  # It needs a GPU.
    assert set().union(*tables, ["cudnn_batch_norm"]) == translated | lowering._COPYING.keys()


@pytest.mark.parametrize("name", cases.EXACT)
def test_it_gives_torchs_bits(name, trials):
    odd = all_pairs(PLAIN + TINY + HUGE + UNDEFINED)
    for trial in trials(cases.EXACT, name, odd):
        trial.hold(np.ones(odd.shape))


@pytest.mark.parametrize("name", cases.CLOSE)
def test_it_is_within_rounding(name, trials):
    spread = (np.random.default_rng(0).normal(size=80) * np.geomspace(1e-3, 30, 80)).tolist()
    odd = torch.tensor(PLAIN + TINY + HUGE + UNDEFINED + spread).repeat(1, STEPS, 2)
    for trial in trials(cases.CLOSE, name, odd):
        trial.hold(np.ones(odd.shape), 1e-5, 1e-35)


@pytest.mark.slow
@pytest.mark.parametrize("name", cases.EXACT_OR_STOPPING)
def test_it_gives_torchs_bits_or_stops(name, trials):
    values = PLAIN + TINY + HUGE + UNDEFINED
    odd = all_pairs(values)
    a, b = odd.chunk(2, -1)
    is_plain = torch.isin(b, torch.tensor(PLAIN))
    for trial in trials(cases.EXACT_OR_STOPPING, name, odd):
        trial.hold((is_plain & (a.abs() < 300)).repeat(1, 1, 2))
        for value in (nan, inf, 3e9, -3.4e38):
            is_it = odd.isclose(torch.tensor(value), 0, 0, equal_nan=True).chunk(2, -1)
            trial.hold_unless_it_stops((is_it[0] & is_plain).repeat(1, 1, 2))
            trial.hold_unless_it_stops((is_it[1] & (a.abs() < 300)).repeat(1, 1, 2))


@pytest.mark.parametrize("name", cases.WHOLE)
def test_whole_numbers_are_exact_or_stop(name, trials):
    odd = drawn(SMALL_WHOLE * 2 + LARGE_WHOLE, torch.int64)
    for trial in trials(cases.WHOLE, name, odd):
        trial.hold(sparse_masks(4) & (odd.abs() < 256).numpy())
        for size in sorted(map(abs, LARGE_WHOLE)):
            trial.hold_unless_it_stops(odd.abs() <= size)


@pytest.mark.parametrize("name", cases.SUMMING)
def test_a_sum_is_within_rounding(name, trials):
    for trial in trials(cases.SUMMING, name, drawn([0, -0.0, 1, -3, 0.01, *UNDEFINED])):
        trial.hold(sparse_masks(8), 1e-4, 2e-5)


@pytest.mark.parametrize("name", cases.FINITE)
def test_it_follows_torch_on_finite_numbers_and_may_stop_on_others(name, trials):
    odd = drawn(PLAIN[:14] * 3 + UNDEFINED)
    for trial in trials(cases.FINITE, name, odd):
        trial.hold(sparse_masks(8) & odd.isfinite().numpy(), 1e-4, 2e-5)
        for value in (nan, inf):
            trial.hold_unless_it_stops(odd.isclose(torch.tensor(value), 0, 0, equal_nan=True))


@pytest.mark.parametrize("name", cases.CHOOSING)
def test_a_choice_gives_torchs_bits(name, trials):
    for trial in trials(cases.CHOOSING, name, drawn([0, -0.0, 1, 1, 1e-45, 3e38, *UNDEFINED])):
        trial.hold(sparse_masks(8))


def test_whole_powers_and_logarithms_of_two_are_exact():
    odd = torch.arange(-48.0, 48).repeat(1, STEPS, 1) * 2
    for function in (lambda a, b: 2**a + b.exp2(), lambda a, b: torch.cat([a, b]).exp2().log2()):
        Trial(function, odd).hold(np.ones(odd.shape), 0, 0)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: a.long() * 2**46,
        lambda a, b: a.long() << b.long().abs(),
        lambda a, b: torch.cat([a.long(), torch.full(a.shape, 2**24 + 1)]) % 2,
        lambda a, b: a.to(torch.uint8) > -1,
        lambda a, b: (a > 0).short() // torch.tensor(2**16 + 2),
        lambda a, b: 3 ** a.long().abs(),
        lambda a, b: torch.add(a.long(), b.long(), out=torch.empty(0)),
        lambda a, b: a.long().masked_fill(b > 0, 2.5),
        lambda a, b: a > torch.full([24], 0.1, dtype=torch.float64),
        lambda a, b: a.sum(1, dtype=torch.float64),
        lambda a, b: a**b,
        lambda a, b: (-2) ** a,
        lambda a, b: a**inf,
        lambda a, b: a[0].addmm(b[0, :, :0], cases.MATRIX[:0]),
    ],
)
def test_what_the_graph_cannot_hold_is_not_captured(function):
    with pytest.raises(CaptureError, match="uses `"):
        Trial(function, drawn(PLAIN))


@pytest.mark.slow
def test_the_kernels_pass_nan_on_and_stop_where_the_definition_does():
    def function(a, b):
        extremes = torch.maximum(a, b).amax(1) + a.amin(2).sum()
        return extremes + (b.exp2().log2() // 0.1).sum(1).nan_to_num()

    odd = drawn(PLAIN[:12])
    odd[0, 1, 3], odd[0, 2, 30] = nan, inf
    trial, counts = Trial(function, odd), np.zeros((STEPS, 48), np.uint16)
    probe = GraphEngine({STEPS: trial.graph}).open(counts)
    for step, feature in ((0, 40), (1, 3)):
        found = probe.edited(np.array([[0], [step], [feature], [1]]), 1)
        changed = counts.copy()
        changed[step, feature] = 1
        np.testing.assert_array_equal(found, Definition(trial.graph).scores(changed[None]))
    assert np.isnan(found).all()
    with pytest.raises(CheckError, match='engine="general"'):
        probe.edited(np.array([[0], [2], [30], [1]]), 1)
