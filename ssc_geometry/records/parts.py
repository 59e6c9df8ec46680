"""One Parquet file of a table, written and read in pieces so that memory does not double."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ssc_geometry.records.hashing import canonical_sha256
from ssc_geometry.support.files import atomic

_OWN_HASH = b"canonical_sha256"
_BYTES_A_PIECE = 2**22


def write_part(path: Path, table: pa.Table) -> None:
    """The manifest learns of a part only when its table ends. Until then it vouches for itself."""
    rows = max(1, len(table) * _BYTES_A_PIECE // max(1, table.nbytes))
    slices = (table.slice(first, rows) for first in range(0, max(1, len(table)), rows))
    table = table.replace_schema_metadata({_OWN_HASH: canonical_sha256(slices)})
    # Floats seldom repeat: a dictionary of them is slow to build, and saves nothing.
    repeating = [field.name for field in table.schema if "float" not in str(field.type)]
    with atomic(path) as partial, partial.open("wb") as stream:
        pq.write_table(table, stream, rows, compression="zstd", use_dictionary=repeating)


def pieces(path: Path) -> Iterator[pa.Table]:
    """A part's rows, in order. One with no rows still gives its columns."""
    with pq.ParquetFile(path) as file:
        if not file.num_row_groups:
            yield file.schema_arrow.empty_table()
        for group in range(file.num_row_groups):
            yield file.read_row_group(group, use_threads=False)


def is_intact(path: Path) -> bool:
    """Whether the file is there, and holds the values that it was written with."""
    try:
        with pq.ParquetFile(path) as file:
            claimed, rows = file.schema_arrow.metadata[_OWN_HASH], file.metadata.num_rows
            in_groups = sum(file.metadata.row_group(i).num_rows for i in range(file.num_row_groups))
        return rows == in_groups and claimed == canonical_sha256(pieces(path)).encode()
    except (OSError, ValueError, LookupError, TypeError, pa.ArrowException):
        return False  # Damage can show as any of these, depending on the bytes that it hit.
