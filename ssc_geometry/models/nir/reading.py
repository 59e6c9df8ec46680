"""Read a NIR file or graph into one flat set of nodes and edges.

`nir.read` is stricter than the files in use: it checks the shapes of nested graphs, which older
exporters got wrong, and it does not say which node it stumbled over. So we take the file's fields
from `nir` and check them ourselves.
"""

from collections.abc import Collection
from dataclasses import dataclass
from difflib import get_close_matches
from os import PathLike
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch

from ssc_geometry.errors import InputError
from ssc_geometry.support.files import check_readable

Edge = tuple[str, str]


@dataclass(frozen=True)
class Node:
    """A node of a nested graph is named by its path, such as `layer1.lif`."""

    name: str
    kind: str
    fields: dict[str, Any]

    def __str__(self) -> str:
        return f"NIR node {self.name!r} ({self.kind})"

    def array(self, key: str, default: float | None = None, finite: bool = True) -> np.ndarray:
        """A field in float64. Exporters give arrays, tensors, tuples and plain numbers."""
        value = self.fields.get(key, default)
        if value is None:
            raise InputError(f"{self} lacks its {key}. Export the network again.")
        if isinstance(value, torch.Tensor):
            value = value.detach().cpu().double().numpy()
        array = np.asarray(value, np.float64)
        if np.isnan(array).any() or (finite and np.isinf(array).any()):
            raise InputError(f"{self} has NaN or infinity in its {key}. Export a sound network.")
        return array

    def arrays(self, *keys: str, default: float | None = None) -> tuple[np.ndarray, ...]:
        """Several fields of one shape, which may hold infinities. `default` is the last one's."""
        arrays = [self.array(key, finite=False) for key in keys[:-1]]
        arrays.append(self.array(keys[-1], default, finite=False))
        try:
            return tuple(np.broadcast_arrays(*arrays))
        except ValueError:
            raise InputError(
                f"{self} has {' and '.join(keys)} of shapes that do not fit. Check the export."
            ) from None

    def is_double(self, key: str) -> bool:
        """Whether a field was written in float64, as NumPy does and torch does not."""
        return str(getattr(self.fields.get(key), "dtype", "float64")).endswith("float64")

    def integers(self, key: str) -> tuple[int, ...]:
        return tuple(int(value) for value in self.array(key).ravel())


@dataclass(frozen=True)
class Graph:
    nodes: dict[str, Node]
    edges: list[Edge]
    inputs: list[str]
    outputs: list[str]


def is_nir(model: Any) -> bool:
    """Whether a model, as a user names it, is a NIR graph or the path of one."""
    if not isinstance(model, str | PathLike):
        return any(kind.__name__ == "NIRGraph" for kind in type(model).__mro__)
    path = Path(model)
    if path.suffix.lower() == ".nir":
        return True
    try:
        with h5py.File(path, "r") as file:
            return "node/nodes" in file
    except OSError:
        return False


def read_graph(source: Any) -> Graph:
    fields = _read_file(Path(source)) if isinstance(source, str | PathLike) else _fields_of(source)
    if fields.get("type") != "NIRGraph":
        raise InputError(
            f"This is a lone {fields.get('type')}, not a NIR graph. Make one with "
            "nir.NIRGraph.from_list."
        )
    return _flattened(fields, "")


def check_named(name: str, names: Collection[str], by: str) -> None:
    if name not in names:
        near = ", ".join(get_close_matches(name, names, 5, 0))
        raise InputError(f"{by} names {name!r}, which is no node here. The nearest are: {near}.")


def _read_file(path: Path) -> dict[str, Any]:
    check_readable(path)
    try:
        from nir.serialization import hdf2dict
    except ModuleNotFoundError as error:
        raise InputError(
            'Reading a NIR file needs the package nir. In a clone, run: pip install ".[nir]"'
        ) from error
    try:
        with h5py.File(path, "r") as file:
            return hdf2dict(file["node"])
    except (OSError, KeyError, AttributeError, RuntimeError, ValueError) as error:
        raise InputError(
            f"{path} is cut short or is not a NIR file. Write it with nir.write(path, graph)."
        ) from error


def _fields_of(node: Any) -> dict[str, Any]:
    """A node in memory, as a file would hold it."""
    fields = {**vars(node), "type": type(node).__name__}
    if is_nir(node):
        fields["type"] = "NIRGraph"
        if empty := [name for name, inner in node.nodes.items() if inner is None]:
            raise InputError(
                f"The NIR node {empty[0]!r} is None: its library could not export that module. "
                "Audit the network itself, or export it with a module that the library knows."
            )
        fields["nodes"] = {name: _fields_of(inner) for name, inner in node.nodes.items()}
    elif fields["type"] == "Input":
        fields["shape"] = next(iter(node.input_type.values()))
    return fields


def _flattened(graph: dict[str, Any], prefix: str) -> Graph:
    nodes: dict[str, Node] = {}
    edges: list[Edge] = []
    ports: dict[str, list[str]] = {"Input": [], "Output": []}
    nested: dict[str, Graph] = {}
    for key, fields in sorted(graph.get("nodes", {}).items()):
        name, kind = f"{prefix}{key}", fields.get("type", "no type")
        found = {name: Node(name, kind, fields)}
        if kind == "NIRGraph":
            nested[name] = _flattened(fields, f"{name}.")
            found = nested[name].nodes
            edges += nested[name].edges
        elif kind in ports:
            ports[kind].append(name)
        if twice := nodes.keys() & found.keys():
            raise InputError(f"Two NIR nodes are both called {min(twice)!r}. Rename one.")
        nodes |= found

    def end(key: str | bytes, side: str) -> str:
        name = prefix + (key.decode() if isinstance(key, bytes) else key)
        if name not in nested:
            check_named(name, nodes, "An edge of the NIR graph")
            return name
        candidates = getattr(nested[name], side)
        if len(candidates) != 1:
            raise InputError(
                f"The nested NIR graph {name!r} has {len(candidates)} {side}. An edge must name "
                f"the one that it means, as in '{name}.NODE'."
            )
        return candidates[0]

    edges += [(end(start, "outputs"), end(to, "inputs")) for start, to in graph.get("edges", [])]
    # An edge counts once: older exporters wrote some twice.
    return Graph(nodes, sorted(set(edges)), ports["Input"], ports["Output"])
