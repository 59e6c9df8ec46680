"""Graphs as one file, and their hash.

A graph's constants come from the user's own torch code, whose `exp` or `sigmoid` may round in
another way on another machine. So a study keeps its graphs, and a replay uses those.

The file is NumPy's `.npz`: `graphs` is JSON, in which each array is the name of another member.
Its `version` rises when an earlier release would misread it. A file without one has version 1.
"""

import hashlib
import io
import json
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from ssc_geometry.errors import InputError
from ssc_geometry.graph import nodes, windows
from ssc_geometry.graph.nodes import Graph

GRAPH_VERSION = 2
_KINDS = {
    kind.__name__: kind
    for kind in (
        *(nodes.Graph, nodes.Boundary, nodes.Part, nodes.Input, nodes.Constant, nodes.Gather),
        *(nodes.Elementwise, nodes.Reduce, nodes.FloatSum, nodes.IntegerSum),
        *(nodes.Product, nodes.IntegerProduct),
        *(windows.Window, windows.Sliding),
    )
}

Graphs = Mapping[int, Graph]  # By horizon.


def graphs_sha256(graphs: Graphs) -> str:
    return hashlib.sha256(_as_json(graphs, {}).encode()).hexdigest()


def sharing_arrays(graph: Graph, arrays: dict[str, np.ndarray]) -> Graph:
    """The same graph, on those of `arrays` that equal its own. So horizons share their weights."""
    return _rebuilt(_described(graph, arrays, {}), arrays)


def graphs_to_bytes(graphs: Graphs) -> bytes:
    arrays: dict[str, Any] = {}
    text, stream = _as_json(graphs, arrays), io.BytesIO()
    described = np.frombuffer(text.encode(), np.uint8)
    np.savez_compressed(stream, version=GRAPH_VERSION, graphs=described, **arrays)
    return stream.getvalue()


def graphs_from_bytes(content: bytes) -> Graphs:
    with np.load(io.BytesIO(content)) as members:
        arrays = dict(members)
    if (version := int(arrays.get("version", 1))) > GRAPH_VERSION:
        raise InputError(
            f"The study's graph has version {version}, and this release reads versions up to "
            f"{GRAPH_VERSION}. Upgrade ssc-geometry."
        )
    graphs = [_rebuilt(graph, arrays) for graph in json.loads(arrays["graphs"].tobytes())]
    return {graph.horizon: graph for graph in graphs}


def _as_json(graphs: Graphs, arrays: dict[str, np.ndarray]) -> str:
    names: dict[int, str] = {}
    return json.dumps([_described(graphs[horizon], arrays, names) for horizon in sorted(graphs)])


def _described(value: Any, arrays: dict[str, np.ndarray], names: dict[int, str]) -> Any:
    """An array is named by its hash. `names` spares hashing the same object twice."""
    if isinstance(value, np.ndarray):
        if id(value) not in names:
            header = f"{value.dtype.str}{value.shape}".encode()
            names[id(value)] = hashlib.sha256(header + value.tobytes()).hexdigest()[:32]
            arrays.setdefault(names[id(value)], value)
        return {"array": names[id(value)]}
    if isinstance(value, tuple):
        return [_described(member, arrays, names) for member in value]
    if is_dataclass(value):
        members = {f.name: _described(getattr(value, f.name), arrays, names) for f in fields(value)}
        return {"kind": type(value).__name__, **members}
    return value


def _rebuilt(value: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    if isinstance(value, list):
        return tuple(_rebuilt(member, arrays) for member in value)
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return arrays[value["array"]]
    members = {name: _rebuilt(member, arrays) for name, member in value.items() if name != "kind"}
    return _KINDS[value["kind"]](**members)
