"""Audit a spikingjelly network. Run `python -m examples.spikingjelly_model`."""

import torch
from spikingjelly.activation_based import functional, layer, neuron
from torch import Tensor, nn

import ssc_geometry
from examples import toy_task

# The network takes [T,B,F] and has an output at every step. The audit resets its neurons.
OPTIONS = {"layout": "TBF", "readout": "last"}


def build() -> nn.Module:
    torch.manual_seed(0)
    model = nn.Sequential(
        layer.Linear(toy_task.FEATURES, 32),
        neuron.LIFNode(decay_input=False, v_threshold=0.5),
        layer.SynapseFilter(tau=3.0),
        layer.Linear(32, 2),
    )
    functional.set_step_mode(model, "m")
    return model


if __name__ == "__main__":
    model = build()

    def scores(counts: Tensor) -> Tensor:
        functional.reset_net(model)
        return model(counts.transpose(0, 1))[-1]

    toy_task.fit(model, scores)
    inputs, labels = toy_task.sweeps(4, seed=1)
    ssc_geometry.audit(
        model.eval(),
        inputs,
        labels,
        out="out/spikingjelly_model",
        boundaries=["1"],
        class_names=toy_task.NAMES,
        **OPTIONS,
    )
