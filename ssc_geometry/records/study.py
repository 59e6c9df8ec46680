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

from ssc_geometry.errors import CheckError, InputError
from ssc_geometry.perturbations.neighborhoods import Neighborhood, as_neighborhood
from ssc_geometry.records.manifest import Manifest
from ssc_geometry.records.schemas import kind_of
from ssc_geometry.records.sparse import SPARSE_INPUTS, stored_counts
from ssc_geometry.support.files import sha256_file

_FILES_A_READ = 32
_SMALL_BYTES = 2**22


class Study:
    """A folder of records. `sources` and `candidates` are data frames; `table` reads any other.

    No file is read before it has been found to match its hash in the manifest.
    """

    def __init__(self, folder: str | PathLike[str]) -> None:
        self.folder = Path(folder)
        self.manifest = Manifest.read(self.folder)
        self._found_intact: set[tuple[Path, int, int]] = set()

    @cached_property
    def sources(self) -> pd.DataFrame:
        return self.table("sources")

    @cached_property
    def candidates(self) -> pd.DataFrame:
        return self.table("candidates")

    @cached_property
    def frame_shape(self) -> tuple[int, ...]:
        """The axes of an input after time: (F,), or for a camera (P, H, W). () if unknown."""
        if shape := self.manifest.details.get("frame_shape"):
            return tuple(shape)
        if not self.has("inputs"):
            return ()
        return (self.arrow("inputs", ["features"])["features"][0].as_py(),)

    def has(self, name: str, *columns: str) -> bool:
        """Whether the table is finished, and holds these columns."""
        entry = self.manifest.tables.get(name)
        if entry is None or not entry.finished:
            return False
        if not columns:
            return True
        first = self._intact(name, next(iter(entry.files)))
        return set(columns) <= set(pq.read_schema(first).names)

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
        """A table's files, in order. Raises CheckError if one is damaged or missing."""
        if name in ("sources", "candidates") and self.manifest.verdict_only:
            raise InputError(
                f"{self.folder} was made with verdict_only, so it is no census and has no table "
                f"{name}. Read the table verdicts, or audit into another folder without the option."
            )
        if not self.has(name):
            state = (
                "unfinished; run its command again" if name in self.manifest.tables else "absent"
            )
            raise InputError(f"The table {name} of {self.folder} is {state}.")
        return [self._intact(name, file) for file in self.manifest.tables[name].files]

    def check_files(self) -> None:
        """Raise CheckError if a finished table's file, or an attached one, is damaged."""
        for name in filter(self.has, self.manifest.tables):
            self.files(name)
        for name in self.manifest.attachments:
            self.attachment(name)

    def _intact(self, name: str, file: str) -> Path:
        path, fault = self.folder / name / file, "missing"
        if path.is_file():
            status, fault = path.stat(), "damaged"
            version = path, status.st_size, status.st_mtime_ns
            bound = self.manifest.tables[name].files[file]
            if version in self._found_intact or sha256_file(path) == bound:
                self._found_intact.add(version)
                return path
        raise CheckError(
            f"{self.folder} does not match its manifest: {name}/{file} is {fault}. "
            "Restore it from a copy, or audit again into another folder."
        )

    def arrow(self, name: str, columns: Sequence[str] | None = None) -> pa.Table:
        """A whole table. `matrix` turns its list columns into arrays."""
        files, groups = [str(path) for path in self.files(name)], []
        for first in range(0, max(1, len(files)), _FILES_A_READ):
            try:
                group = ds.dataset(files[first : first + _FILES_A_READ])
                rows = group.to_table(columns and list(columns))
            except (pa.ArrowInvalid, OSError) as error:
                raise InputError(
                    f"The table {name} of {self.folder} cannot be read: {error}"
                ) from error
            # A file of one row costs far more to hold than its values do, until it is merged.
            groups.append(rows.combine_chunks() if rows.nbytes < _SMALL_BYTES else rows)
        return pa.concat_tables(groups)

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
        sparse = self.by_source(SPARSE_INPUTS)  # In the same order, and opened on first use.
        for index, row in self.by_source("inputs"):
            yield index, row["label"][0].as_py(), stored_counts(row, lambda: next(sparse)[1])

    def input(self, source: int) -> np.ndarray:
        """The counts of the source with this `source_index`, as int32 [T, *frame_shape]."""
        row = self._rows("inputs", source_index=source)
        counts = stored_counts(row, lambda: self._rows(SPARSE_INPUTS, source_index=source))
        return counts.astype(np.int32).reshape(len(counts), *self.frame_shape)

    def neighbor(self, source: int, candidate: int) -> np.ndarray:
        """Like `input`, after the move that has this `candidate_index`."""
        counts = self.input(source)
        flat = counts.reshape(len(counts), -1)
        ends = ["from_bin", "feature", "to_bin", "to_feature"]
        row = self._rows("candidates", ends, source_index=source, candidate_index=candidate)
        (move,) = row.to_pylist()
        if move["from_bin"] is not None:
            flat[move["from_bin"], move["feature"]] -= 1
        if move["to_bin"] is not None:
            flat[move["to_bin"], move["to_feature"]] += 1
        return counts

    def neighborhood(self, own: Any = None) -> Neighborhood:
        """The study's neighborhood, ready for flat counts. A user's own must be given again."""
        options = self.manifest.options
        name, built_in = options.get("neighborhood", "adjacent"), "moves" not in options
        if not built_in and (own is None or isinstance(own, str)):
            raise InputError(f"{self.folder} has a neighborhood of your own. Give {name} again.")
        saturate = options.get("saturate", False)
        return as_neighborhood(name if built_in else own, self.frame_shape, saturate)

    def _rows(self, name: str, columns: list[str] | None = None, **wanted: int) -> pa.Table:
        """Parquet's statistics let this skip the files of other sources."""
        rows = ds.dataset([str(path) for path in self.files(name)])
        for key, value in wanted.items():
            rows = rows.filter(ds.field(key) == int(value))
        if not len(found := rows.to_table(columns)):
            words = " and ".join(f"{key} {value}" for key, value in wanted.items())
            raise InputError(f"{self.folder} has no row of {name} with {words}.")
        return found

    def attacked(self, source: int, budget: str | None = None) -> np.ndarray:
        """Like `input`, for the witness within a budget, or else that of the fewest moves."""
        if budget is not None:
            return self._attacked_within(source, budget)
        moves = self.arrow("attack_moves").filter(ds.field("source_index") == int(source))
        if not len(moves):
            raise InputError(
                f"The attack has no witness for source {source}. See table('attacks')."
            )
        counts = self.input(source)
        flat = counts.reshape(len(counts), -1)
        for end, amount in ((["from_bin", "feature"], -1), (["to_bin", "to_feature"], 1)):
            cells = moves.select(end).drop_null()
            np.add.at(flat, tuple(column.to_numpy() for column in cells.columns), amount)
        return counts

    def _attacked_within(self, source: int, budget: str) -> np.ndarray:
        is_wanted = (ds.field("source_index") == int(source)) & (ds.field("budget") == budget)
        edits = self.arrow("budget_edits").filter(is_wanted)
        if not len(edits):
            tried = ", ".join(self.manifest.tables["budgets"].attributes["budgets"])
            raise InputError(
                f"Source {source} has no witness within {budget}. The study's budgets are {tried}; "
                "see table('budgets')."
            )
        counts = self.input(source)
        bins, features, amounts = (edits[key].to_numpy() for key in ("bin", "feature", "amount"))
        counts.reshape(len(counts), -1)[bins, features] += amounts
        return counts

    def attachment(self, name: str) -> bytes | None:
        """A file that the manifest binds beside the tables, or None if it binds no such file."""
        if name not in self.manifest.attachments:
            return None
        path = self.folder / name
        if not path.is_file() or sha256_file(path) != self.manifest.attachments[name]:
            raise CheckError(f"{path} is missing, or does not match the study's manifest.")
        return path.read_bytes()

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
