"""Run a model on made-up inputs and watch it, leaving no trace in it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.jit import ScriptModule

from ssc_geometry.models.adapter import Adapter, ModelError
from ssc_geometry.models.draws import seeded
from ssc_geometry.models.parts import borrowed
from ssc_geometry.models.state import arrays_in, slots

PROBE_STEPS = 11  # Short, and a prime, which few other axes will equal.
_LARGEST_WATCHED = 2**25  # Values. Outputs past this are not kept, so that memory stays bounded.


def busy(shape: tuple[int, ...], seed: int = 0, largest: int = 8) -> np.ndarray:
    """Counts [...,T,F] whose steps range from sparse to strong, and which end in activity.

    Real inputs will not do: silence hides state, and weak input may make no neuron fire.
    """
    random = np.random.default_rng(seed)
    rates = random.permutation(np.geomspace(0.05, largest / 2, shape[-2]))
    rates[-2:] = largest / 4
    return np.minimum(random.poisson(rates[:, None], shape), largest).astype(np.uint16)


@contextmanager
def trial(adapter: Adapter) -> Iterator[None]:
    """Whatever happens to the model in here is undone."""
    with ExitStack() as stack, torch.no_grad(), seeded(0):
        for part in adapter.parts:
            stack.enter_context(borrowed(part, everything=True))
        yield


def scores_of(adapter: Adapter, batch: np.ndarray) -> np.ndarray | None:
    """None if the model gives none."""
    with trial(adapter), suppress(ModelError):
        return adapter(adapter.tensor(batch))
    return None


def output_of(adapter: Adapter, batch: np.ndarray) -> Any:
    """What the model returns from rest, before any readout. It belongs inside a `trial`."""
    if adapter.fixed_batch:
        batch = np.resize(batch, (adapter.fixed_batch, *batch.shape[1:]))
    with adapter.draw.held() if adapter.draw else nullcontext():
        adapter.rest()
        return adapter.output(adapter.tensor(batch))


@dataclass(frozen=True)
class Seen:
    """The tensors of one run, by name. A module that ran several times has its outputs stacked."""

    outputs: dict[str, Tensor]
    state: dict[str, Tensor]


def watch(adapter: Adapter, counts: np.ndarray) -> Seen:
    """Run one input, inside a `trial`."""
    calls: dict[str, list[Tensor]] = {}
    room = _LARGEST_WATCHED

    def keep(path: str, _module: Any, _inputs: Any, output: Any) -> None:
        nonlocal room
        for index, tensor in enumerate(_tensors(output)):
            room -= tensor.numel()
            if room >= 0:
                calls.setdefault(f"{path} {index}", []).append(tensor)

    with ExitStack() as hooks:
        for path, module in adapter.holders.items():
            if isinstance(module, nn.Module) and not isinstance(module, ScriptModule):
                hooks.enter_context(module.register_forward_hook(partial(keep, path)))
        returned = output_of(adapter, counts[None])
    outputs = {f"returned {index}": tensor for index, tensor in enumerate(_tensors(returned))}
    for name, tensors in calls.items():
        if len({tensor.shape for tensor in tensors}) == 1:
            outputs[name] = torch.stack(tensors) if len(tensors) > 1 else tensors[0]
    state = {
        f"{slot.path} {index}": tensor
        for item in adapter.holders.items()
        for slot in slots(*item)
        if slot.path in adapter.state_paths
        for index, tensor in enumerate(_tensors(slot.get()))
    }
    return Seen(outputs, state)


def _tensors(value: Any) -> list[Tensor]:
    numeric = (a for a in arrays_in(value) if isinstance(a, Tensor) or a.dtype.kind in "biuf")
    tensors = (torch.as_tensor(array).detach().to_dense() for array in numeric)
    real = (torch.view_as_real(t.resolve_conj()) if t.is_complex() else t for t in tensors)
    return [tensor.to("cpu", torch.float32, copy=True).nan_to_num() for tensor in real]


def differing(a: dict[str, Tensor], b: dict[str, Tensor]) -> list[str]:
    """The names under which two runs differ in any bit."""
    return [name for name in a if name in b and not torch.equal(a[name], b[name])]
