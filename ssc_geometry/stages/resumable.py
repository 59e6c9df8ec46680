"""Fill tables part by part, leaving out what an earlier run finished."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import pyarrow as pa

from ssc_geometry.records.writer import TableWriter
from ssc_geometry.support.progress import Progress
from ssc_geometry.support.threads import map_threads

Item = TypeVar("Item")


def fill_parts(
    title: str,
    tables: Sequence[TableWriter],
    job: Callable[[Item], Sequence[Mapping[str, Any] | pa.Table]],
    items: Iterable[Item],
    threads: int,
    progress: Progress,
    total: int | None = None,
) -> None:
    """`job` turns an item into a part of each table. Items from an iterator need a `total`."""
    if all(table.finished for table in tables):
        return
    parts = range(len(items) if isinstance(items, Sequence) else total or 0)
    missing = [part for part in parts if not all(table.has(part) for table in tables)]
    wanted = set(missing)
    results = map_threads(job, (x for part, x in enumerate(items) if part in wanted), threads)
    with progress.task(title, len(parts), len(parts) - len(missing)) as advance:
        for part, result in zip(missing, results, strict=True):
            for table, columns in zip(tables, result, strict=True):
                table.write(part, columns)
            advance(1)
    for table in tables:
        table.finish()
