"""Record one run of an unchanged model into a graph, and prove the graph on that run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ssc_geometry.errors import CheckError, InputError
from ssc_geometry.graph.capture.names import constant_values, entries_among
from ssc_geometry.graph.capture.pairs import Pairs
from ssc_geometry.graph.capture.proof import prove_on_run
from ssc_geometry.graph.capture.recorder import Recorder
from ssc_geometry.graph.capture.rolling import OutOfOrder, Rolled
from ssc_geometry.graph.capture.tape import Tape
from ssc_geometry.graph.finishing import finished
from ssc_geometry.graph.nodes import Boundary, CaptureError, Graph
from ssc_geometry.models.taps import tapped
from ssc_geometry.support.progress import Advance, ignore


@dataclass(eq=False)
class _Tap:
    """What a boundary's module has put out so far."""

    position: int
    size: int = 0
    constant_energy: float = 0.0
    entries: set[int] = field(default_factory=set)


class Capture(NamedTuple):
    graph: Graph
    recorded: Graph  # It and the `limits` are what `graph` was `finished` from.
    limits: dict[int, float]


def capture(
    scores_of: Callable[[Tensor], Tensor],
    batch: Tensor,
    module: nn.Module | None = None,
    boundaries: Sequence[str] = (),
    prove: bool = True,
) -> Graph:
    """The graph of `scores_of`, for inputs of the shape of `batch`, which is [1, horizon, ...].

    `boundaries` are named parts of `module`. Raises CaptureError if there is no graph to trust.
    """
    return whole_capture(scores_of, batch, module, boundaries, prove).graph


def whole_capture(
    scores_of: Callable[[Tensor], Tensor],
    batch: Tensor,
    module: nn.Module | None,
    boundaries: Sequence[str],
    prove: bool = True,
    advance: Advance = ignore,
) -> Capture:
    """Its progress is in operations."""
    if batch.dtype != torch.float32:
        raise CaptureError(f"computes in {str(batch.dtype).removeprefix('torch.')}, not float32")
    counts = batch.flatten(2).cpu().numpy().copy()
    in_passes, pairs = False, Pairs()
    while True:  # A run that fails may show that the model needs passes, or pairs.
        tape = Tape(counts.shape[1], counts.shape[2], in_passes)
        recorder = Recorder(tape, pairs, advance)
        taps = {name: _Tap(position) for position, name in enumerate(boundaries)}
        with tapped(
            nn.Module() if module is None else module, taps, partial(_mark, recorder, taps)
        ):
            scores = recorder.run(scores_of, batch.clone())
        try:
            rolled = _rolled(recorder, taps, scores)
            break
        except CaptureError as error:
            needs_passes = tape.passes.are_needed or isinstance(error, OutOfOrder)
            if (in_passes or not needs_passes) and pairs.large <= pairs.sites:
                raise
            in_passes, pairs = in_passes or needs_passes, Pairs(pairs.sites | pairs.large)
    described = (Boundary(name, tap.size, tap.constant_energy) for name, tap in taps.items())
    try:
        recorded = Graph(tuple(rolled.nodes), tape.horizon, tuple(described))
        by_node = recorder.context.limits.by_node(rolled.node_of_entry)
        graph, numbering = finished(recorded, by_node)
        decisions = {
            (numbering[rolled.node_of_entry[entry]], tape.entries[entry].step): decided
            for entry, decided in tape.decisions.items()
            if rolled.node_of_entry.get(entry) in numbering
        }
        if prove:
            prove_on_run(graph, counts, decisions, scores.detach().cpu().numpy().reshape(1, -1))
    except (InputError, CheckError) as error:
        raise CaptureError("has values that are too large for exact sums") from error
    return Capture(graph, recorded, by_node)


def _rolled(recorder: Recorder, taps: dict[str, _Tap], scores: Tensor) -> Rolled:
    if silent := [name for name, tap in taps.items() if not tap.size and not recorder.refusal]:
        raise InputError(f"The module {silent[0]} outputs no tensor during a forward pass.")
    names, tape = recorder.shadows.names(scores).ravel(), recorder.tape
    recorder.shadows.forget()  # The model may keep its last tensors.
    if reason := recorder.refusal or recorder.opaque_reason(names):
        raise CaptureError(reason)
    kept = [entry for tap in taps.values() for entry in tap.entries]
    return Rolled(tape, tape.operand(names, names.size), [*kept, *recorder.context.limits.finite])


def _mark(recorder: Recorder, taps: dict[str, _Tap], name: str, output: Tensor) -> Tensor | None:
    """A copy of a module's output, so that replacing it leaves the module's own state alone."""
    copy, tap = output.clone(), taps[name]
    if recorder.refusal:
        return None
    with recorder.working():
        names = recorder.shadows.names(output)
        if reason := recorder.opaque_reason(names):
            recorder.refusal = reason
            return None
        marked = recorder.tape.elementwise("copy", names, details=tap)
        recorder.shadows.assign(copy, marked)
        constants = constant_values(marked[marked < 0]).astype(np.float64)
        tap.size += marked.size
        tap.constant_energy += float(np.square(constants).sum())
        tap.entries.update(entries_among(marked))
    return copy
