"""Give a user's model the exact engine, if its graph can be captured and proven."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from textwrap import shorten

import numpy as np

from ssc_geometry.compiler.cpu.backend import CPU
from ssc_geometry.compiler.program import demand_room
from ssc_geometry.engines.general import GeneralEngine
from ssc_geometry.engines.graph.engine import GraphEngine, is_quicker_dense
from ssc_geometry.engines.graph.on_card import CardEngine
from ssc_geometry.graph.capture import capture
from ssc_geometry.graph.capture.proof import scores_agree
from ssc_geometry.graph.nodes import CaptureError, Graph
from ssc_geometry.graph.storage import (
    Graphs,
    graphs_from_bytes,
    graphs_sha256,
    graphs_to_bytes,
    sharing_arrays,
)
from ssc_geometry.graph.trace import record
from ssc_geometry.models.adapter import Adapter, ModelError
from ssc_geometry.models.draws import seeded
from ssc_geometry.models.taps import tapped
from ssc_geometry.perturbations.neighborhoods import ADJACENT
from ssc_geometry.records.manifest import code_sha256
from ssc_geometry.records.study import Study
from ssc_geometry.subjects.check.runs import Cost, excerpt
from ssc_geometry.subjects.protocol import Preparation
from ssc_geometry.support.caching import cached
from ssc_geometry.support.errors import CheckError, InputError

GRAPH_FILE = "graph.npz"
_SOURCES_COMPARED, _NEIGHBORS_COMPARED = 3, 15
_BUSIER = 8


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
    def graph_on(counts: np.ndarray, prove: bool = True) -> Graph:
        batch = adapter.tensor(counts[None])
        return capture(adapter.forward, batch, adapter.module, boundaries, prove)

    def digest_on(counts: np.ndarray) -> str:
        with seeded(0), tapped(adapter.module, boundaries, lambda _, output: output.clone()):
            return record(adapter.forward, adapter.tensor(counts[None])).digest

    def captured() -> bytes:
        """Each horizon is captured on its own, since a model may do anything with its length."""
        graphs: dict[int, Graph] = {}
        arrays: dict[str, np.ndarray] = {}
        with progress.task("Capture", len(examples)) as advance:
            for counts in examples:
                graphs[len(counts)] = sharing_arrays(graph_on(counts), arrays)
                if len(graphs) == 1:
                    demand_room(graphs[len(counts)], CPU)
                advance(1)
        if plain != busier:  # That may be only a counter, or a log.
            _demand_same(graph_on(_busier(compared[0]), prove=False), graphs)
        return graphs_to_bytes(graphs)

    def agreement() -> bytes:
        moves = min(max(2, cost.batch // 16), _NEIGHBORS_COMPARED)
        inputs, found = _sampled(form, compared, moves)
        expected = _own_scores(adapter, batch_size, inputs)
        agree = scores_agree(found, expected)
        if not agree.all():  # A capture proves its graph on its own input: it tells rounding apart.
            _demand_same(graph_on(inputs[agree.argmin()]), graphs)
        counted = {
            "compared": len(inputs),
            "equal_labels": int((found.argmax(1) == expected.argmax(1)).sum()),
            "equal_scores": int(agree.sum()),
        }
        return json.dumps(counted).encode()

    sources = preparation.sources() if preparation.sources else preparation.samples
    examples, compared, neighbors = _survey(sources)
    progress, short = preparation.progress, excerpt(adapter, compared[0])
    # What the recorder cannot see becomes a constant, which an unlike input would change.
    plain, busier = digest_on(short), digest_on(_busier(short))
    key = [code_sha256(), *boundaries, plain, busier]
    with progress.task("Model's runs", len(examples)) as advance:
        for counts in examples:
            key.append(plain if len(counts) == len(short) else digest_on(counts))
            advance(1)
    content = cached("graphs", key, captured)
    graphs = graphs_from_bytes(content)
    form = ExactForm(graphs, preparation.request.dense or is_quicker_dense(graphs, neighbors))
    key += [hashlib.sha256(counts.tobytes()).hexdigest() for counts in compared]
    facts = preparation.facts["graph"] = {
        "sha256": graphs_sha256(graphs),
        "nodes": len(graphs[max(graphs)].nodes),
        "horizons": len(graphs),
        **json.loads(cached("agreements", key, agreement)),
    }
    preparation.files[GRAPH_FILE] = content
    progress.note(
        f"Exact engine: the model is a graph of {facts['nodes']} nodes. Of {facts['compared']} "
        f"inputs and neighbors, {facts['equal_labels']} get the model's own label, and "
        f"{facts['equal_scores']} its scores within rounding."
    )
    return form


def _busier(counts: np.ndarray) -> np.ndarray:
    """Busier than any neighbor, so that it also takes a branch that only a rare count would."""
    return np.roll(counts[::-1], 1, axis=1) + (1 + float(counts.max())) * _BUSIER


def _demand_same(again: Graph, graphs: Graphs) -> None:
    if graphs_sha256({0: again}) != graphs_sha256({0: graphs[again.horizon]}):
        raise CaptureError(
            "gives another graph on another run, so something outside torch sees its input, or "
            "it keeps changing"
        )


def _survey(
    sources: Iterable[np.ndarray],
) -> tuple[list[np.ndarray], list[np.ndarray], list[int]]:
    """An input of each horizon, longest first; a few to compare on; and each one's rough size."""
    examples: dict[int, np.ndarray] = {}
    compared: list[np.ndarray] = []
    neighbors = []
    for counts in sources:
        examples.setdefault(len(counts), counts)
        neighbors.append(2 * int(np.count_nonzero(counts)))
        if neighbors[-1] and len(compared) < _SOURCES_COMPARED:
            compared.append(counts)
    by_length = sorted(examples.values(), key=len, reverse=True)
    return by_length, compared or by_length[:1], neighbors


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
