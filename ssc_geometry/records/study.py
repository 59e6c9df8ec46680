"""Read a study."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from ssc_geometry.errors import InputError
from ssc_geometry.records.manifest import Manifest
from ssc_geometry.records.schemas import kind_of


class Study:
    """A folder of records. `sources` and `candidates` are data frames; `table` reads any other."""

    def __init__(self, folder: str | PathLike[str]) -> None:
        self.folder = Path(folder)
        self.manifest = Manifest.read(self.folder)

    @cached_property
    def sources(self) -> pd.DataFrame:
        return self.table("sources")

    @cached_property
    def candidates(self) -> pd.DataFrame:
        return self.table("candidates")

    def has(self, name: str, *columns: str) -> bool:
        """Whether the table is finished, and holds these columns."""
        entry = self.manifest.tables.get(name)
        if entry is None or not entry.finished:
            return False
        return not columns or set(columns) <= set(pq.read_schema(self.files(name)[0]).names)

    def variants(self, kind: str, **wanted: Any) -> dict[str, dict[str, Any]]:
        """The finished tables of a kind whose attributes include `wanted`, with all of those."""
        return {
            name: entry.attributes
            for name, entry in self.manifest.tables.items()
            if kind_of(name) == kind
            and entry.finished
            and wanted.items() <= entry.attributes.items()
        }

    def files(self, name: str) -> list[Path]:
        if not self.has(name):
            state = (
                "unfinished; run its command again" if name in self.manifest.tables else "absent"
            )
            raise InputError(f"The table {name} of {self.folder} is {state}.")
        return [self.folder / name / file for file in self.manifest.tables[name].files]

    def arrow(self, name: str, columns: Sequence[str] | None = None) -> pa.Table:
        """A whole table. `matrix` turns its list columns into arrays."""
        files = [str(path) for path in self.files(name)]
        try:
            return ds.dataset(files).to_table(columns and list(columns))
        except (pa.ArrowInvalid, OSError) as error:
            raise InputError(f"The table {name} of {self.folder} is damaged: {error}") from error

    def table(self, name: str, columns: Sequence[str] | None = None) -> pd.DataFrame:
        return self.arrow(name, columns).to_pandas()

    def by_source(
        self, name: str, columns: Sequence[str] | None = None
    ) -> Iterator[tuple[int, pa.Table]]:
        """Each source's rows in stored order, one file at a time. Empty ones are skipped."""
        wanted = columns and list(dict.fromkeys(["source_index", *columns]))
        for path in self.files(name):
            part = pq.ParquetFile(path).read(wanted)
            index = part["source_index"].to_numpy()
            starts = np.flatnonzero(np.diff(index, prepend=-1))
            for start, length in zip(starts, np.diff(starts, append=len(index)), strict=True):
                yield int(index[start]), part.slice(start, length)

    def inputs(self) -> Iterator[tuple[int, int, np.ndarray]]:
        """Each source's index, label and counts [T,F], in audit order."""
        for index, row in self.by_source("inputs"):
            counts = matrix(row["counts"]).reshape(-1, row["features"][0].as_py())
            yield index, row["label"][0].as_py(), counts

    def class_name(self, label: int) -> str:
        names = self.manifest.class_names
        return names[label] if 0 <= label < len(names) else str(label)

    def record_hashes(self) -> dict[str, str]:
        """The canonical hashes of the bit-exact tables: what "the same records" means."""
        return {
            name: entry.canonical_sha256
            for name, entry in self.manifest.tables.items()
            if entry.bit_exact and entry.canonical_sha256
        }

    def __repr__(self) -> str:
        return f"Study({str(self.folder)!r}, tables={list(self.manifest.tables)})"


def matrix(column: pa.ChunkedArray) -> np.ndarray:
    """A list column of equal lengths and no nulls, as a [rows, length] array."""
    values = column.combine_chunks().flatten().to_numpy(zero_copy_only=False)
    return values.reshape(len(column), len(values) // max(1, len(column)))
