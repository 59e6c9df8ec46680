"""Random networks in random habits: an audit equals a plain loop or is refused, never differs."""

import random
from functools import partial

import pytest
import torch
from habit_networks import LAYOUT_OF, BuiltForThree, assert_as_judged, inputs_of, plain_loop
from torch import nn

import ssc_geometry
from ssc_geometry import CheckError, InputError

CASES = 40


class Holder:
    def __init__(self, network):
        self.network = network

    def __call__(self, *arguments):
        return self.network.forward(*arguments)


class Unregistered(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.networks = [network]

    def forward(self, *arguments):
        return self.networks[0](*arguments)


WRAPPERS = [
    lambda network: network,
    lambda network: network.forward,
    lambda network: lambda x, *state: network(x, *state),  # noqa: PLW0108
    lambda network: partial(lambda net, *arguments: net(*arguments), network),
    Holder,
    Unregistered,
]


def is_refused(seed, folder):
    choose = random.Random(seed).choice
    kind = choose(list(LAYOUT_OF))
    start = None if kind is BuiltForThree else choose([None, None, "torch", "numpy"])
    network = kind(seed, start).train(choose([True, False]))
    if choose([True, False, False]):  # It has been used, and holds what that left.
        network(torch.ones(3, 4) if LAYOUT_OF[kind] == "BF" else torch.ones(3, 3, 4))
    modes = [module.training for module in network.modules()]
    inputs = inputs_of(choose([3, 4, 6, 7, 11]), seed)
    layout = choose([LAYOUT_OF[kind], "BTF", choose(["TBF", "BF"])])
    options = {
        "layout": layout,
        "readout": "sum",
        "engine": choose(["auto", *["general"] * 5]),
    }
    print(seed, kind.__name__, start, options, inputs.shape)
    try:
        study = ssc_geometry.audit(
            choose(WRAPPERS)(network),
            inputs,
            [0, 1],
            folder,
            seed=seed,
            stages=["census"],
            workers=1,
            quiet=True,
            **options,
        )
    except (InputError, CheckError) as error:
        print("Refused:", error)
        assert layout != LAYOUT_OF[kind], "only a wrong layout may be a reason to refuse"
        return True
    assert_as_judged(study, inputs, partial(plain_loop, seed=seed, start=start, draw=seed))
    assert modes == [module.training for module in network.modules()]
    return False


@pytest.mark.slow
def test_an_audit_equals_a_plain_loop_or_is_refused(tmp_path):
    refused = sum(is_refused(seed, tmp_path / str(seed)) for seed in range(CASES))
    print(f"{refused} of {CASES} were refused.")
    assert refused <= CASES // 10
