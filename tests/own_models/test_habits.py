"""Each habit of a model is audited as a plain loop runs it, or refused with its remedy."""

import random
import subprocess
import sys
from argparse import Namespace
from functools import partial

import numpy as np
import pytest
import torch
from habit_networks import (
    BuiltForThree,
    FixedLength,
    Keeps,
    Leaks,
    Loops,
    LoopsTimeFirst,
    Weights,
    assert_as_judged,
    inputs_of,
    plain_loop,
)
from torch import nn

import ssc_geometry
from ssc_geometry import CheckError, InputError

INPUTS = inputs_of(6)


@pytest.fixture
def audit(tmp_path):
    def run(model, inputs=INPUTS, out="out", **options):
        options = {"readout": "sum", "engine": "general", "workers": 1, "quiet": True} | options
        return ssc_geometry.audit(
            model, inputs, [0, 1], tmp_path / out, stages=["census"], **options
        )

    return run


def snntorch_steps():
    import snntorch

    return [snntorch.Leaky(0.5, init_hidden=True)], nn.Sequential, "BF"


def spikingjelly_steps():
    from spikingjelly.activation_based import neuron

    return [neuron.LIFNode()], nn.Sequential, "BF"


def norse_steps():
    import norse.torch as norse

    cell = norse.LIFBoxCell(norse.LIFBoxParameters(v_th=torch.tensor(0.1)))
    return [cell], norse.SequentialState, "BF"


def sinabs_sequences():
    import sinabs.layers

    return [sinabs.layers.IAF()], nn.Sequential, "BTF"


@pytest.mark.parametrize(
    "library", [snntorch_steps, spikingjelly_steps, norse_steps, sinabs_sequences]
)
def test_a_librarys_network_needs_no_options(audit, library):
    def build():
        (cells, container, _), weights = library(), Weights()
        return container(weights.first, *cells, weights.last)

    @torch.no_grad()
    def judge(counts):
        network, steps, state, total = build(), torch.tensor(counts).float(), None, 0
        if library is sinabs_sequences:
            return network(steps[None]).sum(1)[0]
        for step in steps[:, None]:
            output, state = (
                network(step, state) if library is norse_steps else (network(step), None)
            )
            total = total + output[0]
        return total

    study = audit(build())
    assert study.manifest.options["layout"] == library()[2]
    assert_as_judged(study, INPUTS, judge)


@pytest.mark.filterwarnings("ignore")
def test_rockpool_is_reset_and_its_idle_noise_is_no_fault(audit):
    from rockpool.nn.combinators import Sequential
    from rockpool.nn.modules import LIFTorch, LinearTorch

    def build():
        torch.manual_seed(0)
        return Sequential(LinearTorch((4, 7)), LIFTorch(7), LinearTorch((7, 3)))

    study = audit(build())
    assert study.manifest.options["batch_size"] > 1
    assert_as_judged(
        study, INPUTS, lambda x: build()(torch.tensor(x[None]).float())[0].sum(1)[0].detach()
    )


@pytest.mark.parametrize("axis", [0, 1])
def test_a_readout_function_gets_time_where_it_expects_it(audit, axis):
    study = audit(Keeps(), layout="BF", readout=lambda steps: steps.sum(axis))
    assert_as_judged(study, INPUTS, plain_loop)


@pytest.mark.parametrize("layout", ["BTF", "TBF"])
@pytest.mark.parametrize("kind", [Loops, LoopsTimeFirst])
def test_an_output_with_batch_and_time_the_other_way_round(audit, kind, layout):
    network = kind()
    study = audit(lambda x: network(x).transpose(0, 1), layout=layout, batch_size=len(INPUTS[0]))
    assert_as_judged(study, INPUTS, plain_loop)


class FixedSteps(Loops):
    def forward(self, x):
        return super().forward(x[:, : len(INPUTS[0])])


@pytest.mark.parametrize("kind", [FixedLength, FixedSteps])
def test_time_on_the_last_axis_is_not_taken_for_classes(audit, kind):
    network = kind()
    with pytest.raises(CheckError, match="classes on the output's last axis"):
        audit(lambda x: network(x).mT)
    with pytest.raises(CheckError, match="classes on the output's last axis"):
        audit(lambda x: network(x).repeat(1, 1, 2).mT)
    as_many_classes_as_steps = audit(lambda x: network(x).repeat(1, 1, 2))
    assert_as_judged(as_many_classes_as_steps, INPUTS, lambda x: np.tile(plain_loop(x), 2))


@pytest.mark.parametrize(("kind", "layout"), [(Keeps, "BF"), (LoopsTimeFirst, "TBF")])
def test_a_wrapper_that_hides_a_wrong_layout_is_refused(audit, kind, layout):
    network = kind()
    with pytest.raises(CheckError, match=f'layout="{layout}"'):
        audit(lambda x: network(x).sum(1), readout=None)


@pytest.mark.parametrize(
    ("kind", "layout"), [(Keeps, "BCHW"), (Loops, "BTCHW"), (LoopsTimeFirst, "TBCHW")]
)
def test_frames_are_handed_over_if_flat_input_fails(audit, kind, layout):
    network, frames = kind(), INPUTS.reshape(2, 6, 2, 1, 2)

    def model(x):
        if x.shape[-3:] != (2, 1, 2) or x.ndim != len(layout):
            raise ValueError("not frames")
        return network(x.flatten(-3))

    study = audit(model, frames)
    assert study.manifest.options["layout"] == layout
    assert_as_judged(study, INPUTS, plain_loop)


@pytest.mark.parametrize("steps", [6, 7])
def test_a_layer_built_for_one_batch_size_gets_it(audit, steps):
    study = audit(BuiltForThree(), inputs_of(steps))
    assert study.manifest.options["batch_size"] == 3
    assert_as_judged(study, inputs_of(steps), plain_loop)


def test_frames_of_the_wrong_size_are_not_taken_for_sequences(audit):
    """One frame of two polarities would pass for two steps of one."""

    class OnePolarity(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(12, 3)

        def forward(self, x):
            v = 0
            for step in x.flatten(2).unbind(1):
                v = 0.5 * v + self.layer(step)
            return v

    frames = np.random.default_rng(0).poisson(0.5, (2, 5, 2, 3, 4))
    with pytest.raises(InputError, match="1x24 and 12x3") as refusal:
        audit(OnePolarity(), frames, layout="BTCHW", readout=None)
    assert "BCHW" not in str(refusal.value)


def test_squeezed_scores(audit):
    network = Loops()
    assert_as_judged(audit(lambda x: network(x).sum(1).squeeze(), readout=None), INPUTS, plain_loop)


def test_state_out_of_reach_is_refused_also_behind_silence(audit):
    network, kept = Weights().eval(), [None]

    def model(x):
        outputs = []
        for step in x.unbind(1):
            output, kept[0] = network.step(step, kept[0])
            outputs.append(output)
        return torch.stack(outputs, 1)

    with pytest.raises(CheckError, match="`reset`"):
        audit(model, np.pad(INPUTS, [(0, 0), (0, 40), (0, 0)]))


def test_a_random_start_is_one_draw_on_the_exact_engine_too(audit):
    study = audit(Loops(0, "torch"), seed=5, engine="exact")
    assert study.manifest.options["draw_seed"] == 5
    assert_as_judged(study, INPUTS, lambda counts: plain_loop(counts, 0, "torch", 5))


def test_streams_and_settings_are_as_they_were(audit, request):
    matmul = torch.backends.cuda.matmul
    request.addfinalizer(partial(setattr, matmul, "fp32_precision", matmul.fp32_precision))
    matmul.fp32_precision = "tf32"

    def everything():
        streams = (
            random.getstate(),
            np.random.get_state()[1].tolist(),
            torch.get_rng_state().tolist(),
        )
        backends = torch.backends
        return streams, backends.cuda.matmul.fp32_precision, backends.mkldnn.matmul.fp32_precision

    network = Loops(0, "numpy")
    before = everything()
    audit(network)
    assert everything() == before


def test_a_resume_minds_settings_but_not_leftover_state(audit):
    network = Leaks()
    first = audit(network, readout=lambda steps: steps.sum(1))
    assert network.v is None
    network(torch.ones(5, 2, 4) / 4)
    assert audit(network, readout=lambda steps: steps.sum(1)).candidates.equals(first.candidates)
    with pytest.raises(InputError, match="differs in its operations"):
        audit(network, readout=lambda steps: steps.amax(1))
    network.threshold = 1.000001  # Too little to change a score.
    with pytest.raises(InputError, match="differs in the attribute threshold"):
        audit(network, readout=lambda steps: steps.sum(1))


def test_a_resume_minds_a_flag_that_changes_no_score(audit):
    network, flags = Loops(), {"bounded": False}

    def model(x):
        return network(x.clamp(max=50) if flags["bounded"] else x)

    audit(model)
    flags["bounded"] = True
    with pytest.raises(InputError, match="differs in its operations"):
        audit(model)


def test_state_in_a_closure_is_named_and_then_reset(audit):
    weight, kept = torch.arange(12.0).view(4, 3), {"v": 0}

    def step(x):
        kept["v"] = kept["v"] / 2 + x @ weight
        return kept["v"]

    def alone(counts):
        ages = torch.arange(len(counts), 0, -1)
        return (2 - 2 * 0.5**ages) @ torch.as_tensor(counts).float() @ weight

    with pytest.raises(InputError, match=r"changes the variable kept.*`reset`"):
        audit(step, layout="BF")
    assert_as_judged(audit(step, layout="BF", reset=lambda: kept.update(v=0)), INPUTS, alone)


def test_state_in_a_closure_is_found_before_a_trial_spoils_it(audit):
    v = torch.zeros(4)

    def model(x):
        nonlocal v
        spikes = []
        for step in x.unbind(1):
            v = 0.8 * v + step
            spikes.append((v > 1).float())
            v = v - spikes[-1]
        v = v[0]
        return torch.stack(spikes, 1)

    with pytest.raises(CheckError, match=r"state in a closure(.|\n)*`reset`"):
        audit(model, [np.pad(counts, ((0, 40), (0, 0))) for counts in INPUTS])
    assert v.isfinite().all()


DEPTH = 0.5


def test_a_resume_minds_the_variables_that_the_model_reads(audit, monkeypatch):
    network, args, calls = Loops(), Namespace(ceiling=50, epochs=1), [0]

    def bounded(x):
        calls[0] += 1
        return x.clamp(-DEPTH, args.ceiling)  # No score shows either number.

    def model(x):
        return network(bounded(x))

    first = audit(model)
    args.epochs = 2
    assert audit(model).candidates.equals(first.candidates)
    args.ceiling = 60
    with pytest.raises(InputError, match=r"differs in the variable args\.ceiling that"):
        audit(model)
    args.ceiling = 50
    monkeypatch.setitem(globals(), "DEPTH", 0.25)
    with pytest.raises(InputError, match="differs in the variable DEPTH that"):
        audit(model)


@pytest.mark.slow
def test_a_worker_gives_the_same_records_or_refuses(audit):
    import os

    from distributed import LocalCluster

    network, here = Keeps(), os.getpid()

    def model(x):
        return sum(network(step) for step in x.unbind(1))

    def reset_only_here():
        network.v = torch.full((7,), 0.5) if os.getpid() == here else None

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=2, **loopback) as cluster:
        options = {"readout": None, "scheduler": cluster.scheduler_address}
        assert_as_judged(audit(model, **options), INPUTS, plain_loop)
        with pytest.raises(CheckError, match="On a worker"):
            audit(model, out="other", reset=reset_only_here, **options)


def test_dropout_is_no_random_start_in_inference_mode(audit):
    class DropsOnce(Loops):
        def forward(self, x):
            return super().forward(self.drop(x[:, :1]).expand_as(x) + x)

    with torch.inference_mode():
        study = audit(DropsOnce())
    assert_as_judged(study, INPUTS, lambda x: plain_loop(x + x[:1]))


def test_the_first_use_leaves_pythons_stream_alone():
    code = (
        "import random, ssc_geometry; before = random.getstate(); ssc_geometry.compare; "
        "assert random.getstate() == before"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
