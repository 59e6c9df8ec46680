"""The spiking layers of one run, each with its spikes step by step."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from ssc_geometry.models.adapter import Adapter
from ssc_geometry.models.spikes.lines import Line
from ssc_geometry.models.spikes.recorder import Call, Recorder
from ssc_geometry.models.spikes.roles import effective_lines, serves_another, spiking_modules
from ssc_geometry.models.spikes.time_axes import TimeAxis
from ssc_geometry.models.spikes.watcher import ROUNDINGS


@dataclass(frozen=True)
class Decisions:
    """What one line decided for one layer."""

    rounds_from: float | None  # How far below a whole number it gives that. None if it compares.
    shape: tuple[int, ...]
    results: np.ndarray  # [step, neuron]
    levels: np.ndarray  # Likewise. Less the threshold, if it compares.


@dataclass(frozen=True)
class Layer:
    name: str
    shape: tuple[int, ...]  # Of its neurons.
    spikes: np.ndarray  # [step, neuron]. One row, if it decides once for the whole input.
    decisions: list[Decisions]


def spiking_layers(adapter: Adapter, counts: np.ndarray) -> list[Layer]:
    """In the order in which they first decide."""
    run = Recorder()
    run.watch(adapter, counts)
    lines = effective_lines(run)
    parts = {line: _by_layer(run.calls[line], len(counts)) for line in lines}
    modules = {
        name: own
        for name, own in spiking_modules(run, lines).items()
        if all(len(parts[line]) == 1 for line in own)  # Or several layers share the module.
    }
    found: list[tuple[int, Layer]] = []
    for line in lines:
        own = modules.get(line.module, [])
        if own and line is own[0]:
            found.append((parts[line][0][0].rank, _module_as_layer(run, own)))
        elif not (_belongs_to(line, own) or serves_another(line, lines, run.used)):
            for number, calls in enumerate(parts[line], start=1):
                which = f"layer {number}" if len(parts[line]) > 1 else ""
                name = ", ".join(filter(None, [line.module, line.place, which])) or "the model"
                made = _decisions(line, calls)
                found.append((calls[0].rank, Layer(name, made.shape, made.results, [made])))
    return _with_unique_names([layer for _, layer in sorted(found, key=lambda pair: pair[0])])


def _belongs_to(line: Line, own: list[Line]) -> bool:
    """Within a spiking module, only a line behind other weights can be another layer."""
    return any(not line.operand.drives & ~other.operand.drives for other in own)


def _by_layer(calls: list[Call], horizon: int) -> list[list[Call]]:
    """A line in a loop over layers runs once for each, or is told apart by their weights."""
    steps = [call.time.steps if call.time else 1 for call in calls]
    feeds = list(dict.fromkeys(call.weights for call in calls))
    if min(steps) > 1 and (min(steps) >= horizon or len(feeds) == len(calls)):
        return [[call] for call in calls]
    if len(feeds) * horizon > sum(steps):
        return [calls]
    return [[call for call in calls if call.weights == feed] for feed in feeds]


def _decisions(line: Line, calls: list[Call]) -> Decisions:
    results = _in_steps([(call.spikes, call.time) for call in calls])
    levels = _in_steps([(np.broadcast_to(c.level, c.spikes.shape), c.time) for c in calls])
    rounds_from, steps = ROUNDINGS.get(line.operation), len(results)
    return Decisions(
        rounds_from, results.shape[1:], results.reshape(steps, -1), levels.reshape(steps, -1)
    )


def _in_steps(calls: list[tuple[np.ndarray, TimeAxis | None]]) -> np.ndarray:
    """[step, ...], whether each call had one step or many."""
    if all(time for _, time in calls):
        return np.concatenate([time.by_step(values) for values, time in calls if time])
    return np.stack([values.squeeze() for values, _ in calls])


def _module_as_layer(run: Recorder, lines: list[Line]) -> Layer:
    lines = sorted(lines, key=lambda line: not line.operand.drives)  # A membrane before a counter.
    decisions = [_decisions(line, run.calls[line]) for line in lines]
    first, name = decisions[0], lines[0].module
    alike = [made for made in decisions if made.results.shape == first.results.shape]
    spikes = _as_put_out(run.values[name], first)
    return Layer(name, spikes.shape[1:], spikes.reshape(len(spikes), -1), alike)


def _as_put_out(outputs: list[tuple[np.ndarray, TimeAxis | None]], made: Decisions) -> np.ndarray:
    """[step, ...]. Where it is not known which of their axes is time, the decisions stand in."""
    steps = len(made.results)
    if sum(time.steps if time else 1 for _, time in outputs) != steps:
        return made.results.reshape(steps, *made.shape)
    by_step = [time.by_step(values) if time else values[None] for values, time in outputs]
    spikes = np.concatenate([values.reshape(len(values), -1) for values in by_step])
    return spikes.reshape(steps, *(length for length in by_step[0].shape[1:] if length != 1))


def _with_unique_names(layers: list[Layer]) -> list[Layer]:
    """One line may serve layers of different shapes."""
    total, seen = Counter(layer.name for layer in layers), Counter[str]()
    named = []
    for layer in layers:
        seen[layer.name] += 1
        suffix = f" ({seen[layer.name]})" if total[layer.name] > 1 else ""
        named.append(replace(layer, name=layer.name + suffix))
    return named
