"""Where a user's model runs, and where its exact engine does.

A GPU rounds a model's constants, such as exp(−1/τ), otherwise than a CPU. So a model is captured
on the CPU if it can run there, and then has the same graph and the same records on every device.
"""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from ssc_geometry.engines.protocol import Engine
from ssc_geometry.models.adapter import Adapter, ModelError
from ssc_geometry.perturbations.neighborhoods import ADJACENT
from ssc_geometry.records.study import Study
from ssc_geometry.subjects.exact_form import ExactForm
from ssc_geometry.subjects.protocol import Preparation

_SECONDS_TO_START_A_CARD = 10  # Most of it is compiling.
_TIMED_MOVES = 16


@contextmanager
def on_the_cpu(adapter: Adapter, counts: np.ndarray) -> Iterator[Adapter]:
    """The model on the CPU for a while, or where it is if it fails there."""
    if adapter.device == "cpu":
        yield adapter
        return
    try:
        moved = replace(adapter, device="cpu")
        try:
            moved(moved.tensor(counts[None]))
        except ModelError:
            moved = replace(adapter)
        yield moved
    finally:
        replace(adapter)  # Making an adapter puts the model on its device.


def placed(form: ExactForm, device: str, preparation: Preparation) -> tuple[ExactForm, str]:
    """The form and its device: a card that has passed its guard, or else the CPU."""
    request = preparation.request
    is_asked_for = request.device not in (None, "cpu")
    if is_asked_for:
        form = ExactForm(form.graphs, request.dense, insist=True)
    if device == "cpu" or request.scheduler:
        return form, device
    first, neighbors = preparation.samples[0], 0
    for counts in _sources(preparation):
        first = first if neighbors else counts  # The first that has any.
        neighbors += 2 * int(np.count_nonzero(counts))
    if not (is_asked_for or request.dense):
        each = 0 if form.dense else _seconds_a_neighbor(form.engine("cpu"), first)
        if each * neighbors / request.cores < _SECONDS_TO_START_A_CARD:
            return form, "cpu"
    engine = form.engine(device)
    engine.guard(first, ADJACENT.moves(first))
    return form, engine.device


def _sources(preparation: Preparation) -> Iterable[np.ndarray]:
    if preparation.sources:
        return preparation.sources()
    if (folder := preparation.request.study) and Study(folder).has("inputs"):
        return (counts for _, _, counts in Study(folder).inputs())
    return preparation.samples


def _seconds_a_neighbor(engine: Engine, counts: np.ndarray) -> float:
    probe, moves = engine.open(counts), ADJACENT.moves(counts)
    moves = moves[:: len(moves) // _TIMED_MOVES + 1]
    started = time.thread_time()
    probe.evaluate(moves)
    return (time.thread_time() - started) / max(1, len(moves))
