"""The modules that a census traces unless it is told others."""

from math import prod
from typing import Any

import numpy as np

from ssc_geometry.models.adapter import Adapter, ModelError
from ssc_geometry.models.spikes.lines import LineWatcher, operation_name
from ssc_geometry.models.spikes.roles import effective_lines, spiking_modules
from ssc_geometry.models.spikes.watcher import Watcher

_MOST_BOUNDARIES = 12
_PLAIN_OPERATIONS = {"gt", "ge", "lt", "le", "floor", "trunc", "floor_divide"}


def default_boundaries(adapter: Adapter, counts: np.ndarray) -> tuple[str, ...]:
    """The modules that are spiking layers. Of a deep network, some, spread evenly."""
    try:
        names = _plain_layers(adapter, counts) or _any_layers(adapter, counts)
    except ModelError:  # It cannot be watched, and the capture will say so.
        return ()
    chosen = np.linspace(0, len(names) - 1, min(len(names), _MOST_BOUNDARIES)).round()
    return tuple(names[int(position)] for position in chosen)


def _plain_layers(adapter: Adapter, counts: np.ndarray) -> list[str]:
    """The modules that compare or round down a float at every step, as most neurons do.

    Where a network has such, they alone are its boundaries. Stored studies are identified by them,
    and to find them no tensor has to be followed, which would double the cost.
    """
    run = _PlainWatcher()
    run.scores(adapter, adapter.tensor(counts[None]))
    names = []
    for name, lines in run.lines_of.items():
        first = next((line for line in lines.values() if line.calls > 1 or len(counts) == 1), None)
        output = run.outputs[name]
        if name and first and output.is_whole and output.size == first.calls * prod(first.shape):
            names.append(name)
    return names


def _any_layers(adapter: Adapter, counts: np.ndarray) -> list[str]:
    run = Watcher()
    run.watch(adapter, counts)
    return list(spiking_modules(run, effective_lines(run)))


class _PlainWatcher(LineWatcher):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = operation_name(func), kwargs or {}
        result = func(*args, **kwargs)
        decides = name in _PLAIN_OPERATIONS or kwargs.get("rounding_mode")
        if name and decides and args[0].is_floating_point():
            self.count_call(name, result)
        return result
