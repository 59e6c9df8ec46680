"""The canonical hash of a table: of its values, not of Parquet's bytes or of how it is split.

Each column gives three SHA-256 streams, in row order: a byte a row, 1 where it is not null; for
lists and text, each non-null row's length as a little-endian int64; and the non-null values in
little-endian bytes (UTF-8 for text, a byte for a flag). The table's hash is the SHA-256 of one
line a column, sorted by name: its name, its type and the three digests, joined by spaces.
"""

import hashlib
from collections.abc import Iterable
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def canonical_sha256(parts: Iterable[pa.Table]) -> str:
    columns: dict[str, list] = {}
    for part in parts:
        for name, column in zip(part.column_names, part.columns, strict=True):
            key = f"{name} {_type_name(column.type)}"
            digests = columns.setdefault(key, [hashlib.sha256() for _ in range(3)])
            for chunk in column.chunks:
                for digest, stream in zip(digests, _streams(chunk), strict=True):
                    digest.update(stream)
    lines = (" ".join([key, *(d.hexdigest() for d in columns[key])]) for key in sorted(columns))
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()


@cache
def _type_name(kind: pa.DataType) -> str:
    if pa.types.is_list(kind):
        return f"list<{_type_name(kind.value_type)}>"
    return "text" if pa.types.is_string(kind) else np.dtype(kind.to_pandas_dtype()).name


def _streams(chunk: pa.Array) -> tuple[bytes, bytes, bytes]:
    present, values = b"\1" * len(chunk), chunk
    if chunk.null_count:
        present, values = _bytes(chunk.is_valid()), chunk.drop_null()
    if pa.types.is_list(chunk.type):
        return present, _bytes(pc.list_value_length(values).cast("int64")), _bytes(values.flatten())
    if pa.types.is_string(chunk.type):
        text = "".join(values.to_pylist()).encode()
        return present, _bytes(pc.binary_length(values).cast("int64")), text
    return present, b"", _bytes(values)


def _bytes(array: pa.Array) -> bytes:
    values = array.to_numpy(zero_copy_only=False)
    return values.astype(values.dtype.newbyteorder("<"), copy=False).tobytes()
