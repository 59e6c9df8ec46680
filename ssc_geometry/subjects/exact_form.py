"""Give a user's model the exact engine, if its graph can be captured and proven."""

import hashlib
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from textwrap import shorten

import numpy as np

from ssc_geometry.engines.general import GeneralEngine
from ssc_geometry.engines.graph.engine import GraphEngine, is_quicker_dense
from ssc_geometry.engines.graph.on_card import CardEngine
from ssc_geometry.errors import CheckError, InputError
from ssc_geometry.graph.capture.proof import scores_agree
from ssc_geometry.graph.nodes import CaptureError, Graph
from ssc_geometry.graph.storage import (
    Graphs,
    graphs_from_bytes,
    graphs_sha256,
    graphs_to_bytes,
)
from ssc_geometry.models.adapter import Adapter, ModelError
from ssc_geometry.perturbations.neighborhoods import ADJACENT, as_neighborhood
from ssc_geometry.records.study import Study
from ssc_geometry.subjects.captures import Captures
from ssc_geometry.subjects.check.runs import Cost
from ssc_geometry.subjects.protocol import Preparation
from ssc_geometry.subjects.start_cost import SlowStart, Start, general_seconds
from ssc_geometry.support.caching import cached
from ssc_geometry.support.progress import duration

GRAPH_FILE = "graph.npz"
_SOURCES_COMPARED, _NEIGHBORS_COMPARED = 3, 15
_SECONDS_UNANNOUNCED = 5


@dataclass(frozen=True)
class ExactForm:
    """A model's graphs, one for each horizon of its sources."""

    graphs: Graphs
    dense: bool
    insist: bool = False  # On a card that fails, in place of going on with the CPU.
    _engines: dict[str, GraphEngine] = field(default_factory=dict, init=False, compare=False)

    def engine(self, device: str) -> GraphEngine:
        """The stages share it, so that it compiles and meets its guard once."""
        if device not in self._engines:
            self._engines[device] = (
                CardEngine(self.graphs, device, self.dense, self.insist)
                if device.startswith("cuda")
                else GraphEngine(self.graphs, device, self.dense)
            )
        return self._engines[device]

    def __reduce__(self) -> tuple[type, tuple[Graphs, bool, bool]]:
        """Machine code does not travel to a worker."""
        return ExactForm, (self.graphs, self.dense, self.insist)


def stored_form(study: Study, dense: bool) -> ExactForm | None:
    content = study.attachment(GRAPH_FILE)
    return None if content is None else ExactForm(graphs_from_bytes(content), dense)


def choose_form(
    adapter: Adapter,
    boundaries: Sequence[str],
    batch_size: int,
    cost: Cost,
    preparation: Preparation,
    stored: Study | None,
) -> ExactForm | None:
    """None stands for the general engine. A study that exists keeps the engine that it has."""
    request = preparation.request
    if stored is not None and (form := stored_form(stored, request.dense)):
        return form
    if stored is not None and stored.manifest.contract == GeneralEngine.name:
        if request.engine == "exact":
            raise InputError(
                f"{stored.folder} was begun on the general engine. Leave out the option engine, "
                "or choose another folder."
            )
        return None
    if preparation.sources is None and request.engine == "auto":
        return None  # Without a census there is nothing to speed up.
    try:
        return _proven_form(adapter, boundaries, batch_size, cost, preparation)
    except SlowStart as error:
        preparation.facts["no_graph"] = str(error)
        preparation.progress.note(f'{error} So that runs, unless you say engine="exact".')
        return None
    except CaptureError as error:
        reason = f"The model has no exact form: it {error}."
    except CheckError:  # From the run on silence, which every other run is an update of.
        reason = "The model has no exact form: it gives a layer NaN or vast values on some input."
    except ModelError as error:  # It has passed the check, so it does run when left alone.
        reason = (
            "The model has no exact form: it cannot be recorded, on its own inputs or on a far "
            f"busier one. {shorten(str(error), 300)}"
        )
    if request.engine == "exact":
        raise InputError(f'{reason} Change that, or use engine="general".')
    preparation.facts["no_graph"] = reason
    preparation.progress.note(f"{reason} It runs on the general engine, which is far slower.")
    return None


def _proven_form(
    adapter: Adapter,
    boundaries: Sequence[str],
    batch_size: int,
    cost: Cost,
    preparation: Preparation,
) -> ExactForm:
    def is_dense(graphs: Graphs) -> bool:
        return request.dense or is_quicker_dense(graphs, [moves for _, moves in sizes])

    def admit(graph: Graph) -> None:
        if not is_dense({graph.horizon: graph}):
            start.will_compile(graph)

    def captured() -> bytes:
        return graphs_to_bytes(captures.graphs(admit))

    def agreement() -> bytes:
        moves = min(max(2, cost.batch // 16), _NEIGHBORS_COMPARED)
        inputs, found = _sampled(form, compared, moves)
        expected = _own_scores(adapter, batch_size, inputs)
        agree = scores_agree(found, expected)
        if not agree.all():  # A capture proves its graph on its own input: it tells rounding apart.
            captures.demand_same(inputs[agree.argmin()], graphs)
        counted = {
            "compared": len(inputs),
            "equal_labels": int((found.argmax(1) == expected.argmax(1)).sum()),
            "equal_scores": int(agree.sum()),
        }
        return json.dumps(counted).encode()

    request, progress = preparation.request, preparation.progress
    examples, compared, sizes = _survey(adapter, preparation)
    captures = Captures(adapter, boundaries, compared[0], progress)
    has_choice = request.engine == "auto" and not request.dense
    general = general_seconds(captures.work, sizes, batch_size) if has_choice else math.inf
    start = Start(captures.work, examples, general)
    start.will_capture(captures.trace_each(examples))
    content = cached("graphs", captures.key, captured) if captures.is_recognisable else captured()
    graphs = graphs_from_bytes(content)
    form = ExactForm(graphs, is_dense(graphs))
    if not form.dense:
        for graph in graphs.values():  # Once more, so that the cache decides nothing.
            start.will_compile(graph)
    if start.longest_compilation > _SECONDS_UNANNOUNCED:
        progress.note(
            f"Compiling the kernels takes about {duration(start.longest_compilation)}, unless they "
            "are in the cache."
        )
    key = [*captures.key, *(hashlib.sha256(counts.tobytes()).hexdigest() for counts in compared)]
    with progress.task("Compilation", 1) as advance:
        agreed = json.loads(cached("agreements", key, agreement))
        advance(1)
    facts = preparation.facts["graph"] = {
        "sha256": graphs_sha256(graphs),
        "nodes": len(graphs[max(graphs)].nodes),
        "horizons": len(graphs),
        **agreed,
    }
    preparation.files[GRAPH_FILE] = content
    progress.note(
        f"Exact engine: the model is a graph of {facts['nodes']} nodes. Of {facts['compared']} "
        f"inputs and neighbors, {facts['equal_labels']} get the model's own label, and "
        f"{facts['equal_scores']} its scores within rounding."
    )
    return form


def _survey(
    adapter: Adapter, preparation: Preparation
) -> tuple[dict[int, np.ndarray], list[np.ndarray], list[tuple[int, int]]]:
    """An input of each horizon; a few to compare on; and each one's horizon and neighbors."""
    neighborhood = as_neighborhood(preparation.request.neighborhood, adapter.convention.frame_shape)
    examples: dict[int, np.ndarray] = {}
    compared: list[np.ndarray] = []
    sizes = []
    for counts in preparation.sources() if preparation.sources else preparation.samples:
        examples.setdefault(len(counts), counts)
        sizes.append((len(counts), neighborhood.count(counts)))
        if counts.any() and len(compared) < _SOURCES_COMPARED:
            compared.append(counts)
    return examples, compared or [examples[max(examples)]], sizes


def _sampled(
    form: ExactForm, sources: list[np.ndarray], most_moves: int
) -> tuple[list[np.ndarray], np.ndarray]:
    """Sources and some of their neighbors, with the engine's scores."""
    engine, inputs, found = form.engine("cpu"), [], []
    for counts in sources:
        moves, probe = ADJACENT.moves(counts), engine.open(counts)
        moves = moves[:: len(moves) // most_moves + 1]
        inputs += [counts, *moves.apply(counts)]
        found.append(probe.clean_scores[None])
        if len(moves):
            found.append(probe.evaluate(moves).scores)
    return inputs, np.concatenate(found)


def _own_scores(adapter: Adapter, batch_size: int, inputs: list[np.ndarray]) -> np.ndarray:
    scores = []
    for _, of_one_length in groupby(inputs, len):
        alike = np.stack(list(of_one_length))
        for first in range(0, len(alike), batch_size):
            scores.append(adapter(adapter.tensor(alike[first : first + batch_size])))
    return np.concatenate(scores)
