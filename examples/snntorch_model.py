"""Audit an snnTorch network. Run `python -m examples.snntorch_model`."""

import snntorch
import torch
from torch import Tensor, nn

import ssc_geometry
from examples import toy_task

# The network takes [T,B,F] and returns spikes and membranes. The audit resets its neurons.
OPTIONS = {"layout": "TBF", "readout": lambda output: output[1][-1]}


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.fc1, self.lif1 = nn.Linear(toy_task.FEATURES, 32), snntorch.Leaky(beta=0.7)
        self.fc2, self.lif2 = nn.Linear(32, 2), snntorch.Leaky(beta=0.7, reset_mechanism="none")

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        outputs = [self.lif2(self.fc2(self.lif1(self.fc1(step))[0])) for step in x]
        spikes, membranes = map(torch.stack, zip(*outputs, strict=True))
        return spikes, membranes


def build() -> Network:
    torch.manual_seed(0)
    return Network()


if __name__ == "__main__":
    model = build()

    def scores(counts: Tensor) -> Tensor:
        model.lif1.reset_mem(), model.lif2.reset_mem()
        return model(counts.transpose(0, 1))[1][-1]

    toy_task.fit(model, scores)
    inputs, labels = toy_task.sweeps(4, seed=1)
    ssc_geometry.audit(
        model.eval(),
        inputs,
        labels,
        out="out/snntorch_model",
        boundaries=["lif1"],
        class_names=toy_task.NAMES,
        **OPTIONS,
    )
