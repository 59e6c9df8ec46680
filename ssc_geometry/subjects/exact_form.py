"""Give a user's model the exact engine, if its graph can be captured and proven."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from textwrap import shorten

import numpy as np

from ssc_geometry.caching import cached
from ssc_geometry.data.neighborhoods import ADJACENT
from ssc_geometry.engines.general import GeneralEngine
from ssc_geometry.engines.graph.engine import GraphEngine, is_quicker_dense
from ssc_geometry.engines.graph.kernels.planning import plan
from ssc_geometry.errors import CheckError, InputError
from ssc_geometry.graph.capture import capture
from ssc_geometry.graph.capture.fingerprint import fingerprint
from ssc_geometry.graph.capture.proof import prove_on_more, scores_agree
from ssc_geometry.graph.nodes import CaptureError, Graph
from ssc_geometry.graph.storage import (
    Graphs,
    graphs_from_bytes,
    graphs_sha256,
    graphs_to_bytes,
    sharing_arrays,
)
from ssc_geometry.models.adapter import Adapter, ModelError
from ssc_geometry.progress import Progress
from ssc_geometry.records.manifest import code_sha256
from ssc_geometry.records.study import Study
from ssc_geometry.subjects.protocol import Preparation

GRAPH_FILE = "graph.npz"
_SOURCES_COMPARED, _NEIGHBORS_COMPARED = 3, 15
_BUSIER = 8


@dataclass(frozen=True)
class ExactForm:
    """A model's graphs, one for each horizon of its sources."""

    graphs: Graphs
    dense: bool

    def engine(self, device: str) -> GraphEngine:
        return GraphEngine(self.graphs, device, self.dense)


def stored_form(study: Study, dense: bool) -> ExactForm | None:
    content = study.attachment(GRAPH_FILE)
    return None if content is None else ExactForm(graphs_from_bytes(content), dense)


def choose_form(
    adapter: Adapter,
    boundaries: Sequence[str],
    batch_size: int,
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
        return _proven_form(adapter, boundaries, batch_size, preparation)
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
    adapter: Adapter, boundaries: Sequence[str], batch_size: int, preparation: Preparation
) -> ExactForm:
    def graph_on(counts: np.ndarray, prove: bool) -> Graph:
        batch = adapter.tensor(counts[None])
        return capture(adapter.forward, batch, adapter.module, boundaries, prove)

    def fingerprint_on(counts: np.ndarray) -> str:
        return fingerprint(
            adapter.forward, adapter.tensor(counts[None]), adapter.module, boundaries
        )

    sources = preparation.sources() if preparation.sources else preparation.samples
    examples, compared, neighbors = _survey(sources)
    # What the recorder cannot see becomes a constant, which an unlike input would change. It is
    # busier than any neighbor, so that it also takes a branch that only a rare count would.
    unlike = np.roll(compared[0][::-1], 1, axis=1) + (1 + float(compared[0].max())) * _BUSIER
    key, progress = [code_sha256()], preparation.progress
    with progress.task("Model's runs", len(examples) + 1) as advance:
        for counts in [*examples, unlike]:
            key.append(fingerprint_on(counts))
            advance(1)
    content = cached("graphs", key, lambda: _capture_all(graph_on, examples, unlike, progress))
    graphs = graphs_from_bytes(content)
    busiest = max(compared, key=np.count_nonzero)
    prove_on_more(graphs[len(busiest)], busiest, partial(_own_scores, adapter, batch_size))
    form = ExactForm(graphs, preparation.request.dense or is_quicker_dense(graphs, neighbors))
    inputs, found, expected = _compare(form, adapter, batch_size, compared)
    agree = scores_agree(found, expected)
    if not agree.all():  # A capture proves its graph on its own input: it tells rounding apart.
        _demand_same(graph_on(inputs[agree.argmin()], True), graphs)
    facts = preparation.facts["graph"] = {
        "sha256": graphs_sha256(graphs),
        "nodes": len(graphs[max(graphs)].nodes),
        "horizons": len(graphs),
        "compared": len(inputs),
        "equal_labels": int((found.argmax(1) == expected.argmax(1)).sum()),
        "equal_scores": int(agree.sum()),
    }
    preparation.files[GRAPH_FILE] = content
    preparation.progress.note(
        f"Exact engine: the model is a graph of {facts['nodes']} nodes. Of {len(inputs)} inputs "
        f"and neighbors, {facts['equal_labels']} get the model's own label, and "
        f"{facts['equal_scores']} its scores within rounding."
    )
    return form


def _capture_all(
    graph_on: Callable[[np.ndarray, bool], Graph],
    examples: list[np.ndarray],
    unlike: np.ndarray,
    progress: Progress,
) -> bytes:
    """Each horizon is captured on its own, since a model may do anything with its length."""
    graphs: dict[int, Graph] = {}
    arrays: dict[str, np.ndarray] = {}
    with progress.task("Capture", len(examples) + 1) as advance:
        for counts in examples:
            graphs[len(counts)] = sharing_arrays(graph_on(counts, True), arrays)
            if len(graphs) == 1:
                plan(graphs[len(counts)])  # Refuses a run that is too large to keep.
            advance(1)
        _demand_same(graph_on(unlike, False), graphs)  # A graph that is the same is proven.
        advance(1)
    return graphs_to_bytes(graphs)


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


def _compare(
    form: ExactForm, adapter: Adapter, batch_size: int, sources: list[np.ndarray]
) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """Sources and some of their neighbors, with the engine's scores and the model's own."""
    engine = form.engine("cpu")
    inputs: list[np.ndarray] = []
    found, expected = [], []
    for counts in sources:
        moves, probe = ADJACENT.moves(counts), engine.open(counts)
        moves = moves[:: len(moves) // _NEIGHBORS_COMPARED + 1]
        own = [
            counts,
            *(moves[[row]].apply(counts)[0].astype(np.uint16) for row in range(len(moves))),
        ]
        found.append(probe.clean_scores[None])
        if len(moves):
            found.append(probe.evaluate(moves).scores)
        expected.append(_own_scores(adapter, batch_size, np.stack(own)))
        inputs += own
    return inputs, np.concatenate(found), np.concatenate(expected)


def _own_scores(adapter: Adapter, batch_size: int, inputs: np.ndarray) -> np.ndarray:
    batches = (inputs[first : first + batch_size] for first in range(0, len(inputs), batch_size))
    return np.concatenate([adapter(adapter.tensor(batch)) for batch in batches])
