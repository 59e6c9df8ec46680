"""Audit a NIR file that snnTorch wrote. Run `python -m examples.nir_model`."""

from pathlib import Path

import nir
import snntorch
import torch
from snntorch.export_nir import export_to_nir
from torch import Tensor, nn

import ssc_geometry
from examples import toy_task

# The file does not say how its neurons reset. By default, snnTorch subtracts a step late.
NIR_OPTIONS = {"library": "snntorch", "reset": "subtract_late"}


def neurons(number: int) -> snntorch.Leaky:
    """The exporter learns a layer's size from its parameters, so each neuron has its own."""
    return snntorch.Leaky(torch.full((number,), 0.7), torch.ones(number), init_hidden=True)


def write_network(path: Path) -> None:
    """Train a small network, and export it. From here on, snnTorch is not needed."""
    torch.manual_seed(0)
    hidden, output = neurons(32), neurons(2)
    model = nn.Sequential(nn.Linear(toy_task.FEATURES, 32), hidden, nn.Linear(32, 2), output)

    def spike_counts(counts: Tensor) -> Tensor:
        hidden.reset_mem(), output.reset_mem()
        return torch.stack([model(step) for step in counts.unbind(1)]).sum(0)

    toy_task.fit(model, spike_counts)
    path.parent.mkdir(exist_ok=True)
    nir.write(path, export_to_nir(model, torch.zeros(1, toy_task.FEATURES), ignore_dims=[0]))


if __name__ == "__main__":
    write_network(Path("out/sweeps.nir"))
    inputs, labels = toy_task.sweeps(4, seed=1)
    ssc_geometry.audit(
        "out/sweeps.nir",
        inputs,
        labels,
        out="out/nir_model",
        nir_options=NIR_OPTIONS,
        boundaries=["1"],  # The hidden neurons' name in the file.
        class_names=toy_task.NAMES,
    )
