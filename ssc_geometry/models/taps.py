"""Read or exchange what named modules output during a forward pass.

A module may run many times in a pass, once a step for instance; each call is kept. Of a tuple,
such as snnTorch's spikes and membrane, the first tensor counts.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from difflib import get_close_matches
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.jit import ScriptModule

from ssc_geometry.errors import InputError

Calls = dict[str, list[Tensor]]


@contextmanager
def tapped(
    model: nn.Module, names: Iterable[str], tap: Callable[[str, Tensor], Tensor | None]
) -> Iterator[None]:
    """Show each output to `tap`. If that returns a tensor, it takes the output's place."""

    def hook(name: str, _module: nn.Module, _inputs: Any, output: Any) -> Any:
        several = isinstance(output, tuple | list) and len(output) > 0
        first = output[0] if several else output
        other = tap(name, first) if isinstance(first, Tensor) else None
        return (other, *output[1:]) if several and other is not None else other

    modules = dict(model.named_modules())
    with ExitStack() as hooks:
        for name in names:
            if name not in modules:
                near = ", ".join(get_close_matches(name, filter(None, modules), 5, 0)) or "none"
                raise InputError(f"The model has no module {name!r}. The nearest are: {near}.")
            if isinstance(modules[name], ScriptModule):
                raise InputError(f"{name} is TorchScript, which cannot be looked into.")
            hooks.enter_context(modules[name].register_forward_hook(partial(hook, name)))
        yield


@contextmanager
def recorded(model: nn.Module, names: Iterable[str]) -> Iterator[Calls]:
    """Copies of the outputs, with the modules in the order in which they first finish."""
    calls: Calls = {}
    with tapped(model, names, lambda name, out: calls.setdefault(name, []).append(out.clone())):
        yield calls


def batch_axes(alone: Calls, together: Calls, batch: int) -> dict[str, int]:
    """For the modules where it shows: the axis that grew from 1 to `batch`."""
    axes = {}
    for name, calls in alone.items():
        shapes = [[list(out.shape) for out in run] for run in (calls, together.get(name, []))]
        for axis in range(calls[0].ndim):
            grown = [[*shape[:axis], batch, *shape[axis + 1 :]] for shape in shapes[0]]
            if grown == shapes[1] and calls[0].shape[axis] == 1:
                axes[name] = axis
    return axes
