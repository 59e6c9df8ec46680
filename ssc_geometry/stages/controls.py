"""Execution controls (§3.12, Appendix A): padding, batching, order, and the q/k path's layout."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from ssc_geometry.errors import CheckError
from ssc_geometry.models.spikescr import Layout, SpikeSCR
from ssc_geometry.progress import Progress
from ssc_geometry.records.schemas import build_table, table_of_rows
from ssc_geometry.records.study import matrix
from ssc_geometry.records.writer import StudyWriter, TableWriter
from ssc_geometry.stages.batches import batch_threads, groups, padded_softmax, summed
from ssc_geometry.stages.splits import Split
from ssc_geometry.threads import map_threads

Layouts = tuple[Layout, Layout]

_INTERVENTIONS: dict[str, Layouts] = {
    "isolated": ("isolated", "isolated"),
    "q_isolated": ("isolated", "public"),
    "k_isolated": ("public", "isolated"),
    "corrected": ("corrected", "corrected"),
}
_PAIR_MODES = {"original": None} | {
    mode: _INTERVENTIONS[name]
    for mode, name in (("q", "q_isolated"), ("k", "k_isolated"), ("qk", "isolated"))
}
_PAIRS = 3


@dataclass(frozen=True)
class _Condition:
    name: str
    layout: Layouts | None = None
    alone: bool = False
    reverse: bool = False


def _conditions(model: SpikeSCR) -> Iterator[_Condition]:
    yield from (_Condition("native", alone=True), _Condition("padded", alone=True))
    yield from (_Condition("batch"), _Condition("reversed", reverse=True))
    if model.layout[0] == "corrected":  # A network trained that way has nothing to mend.
        return
    for name, layout in _INTERVENTIONS.items():
        yield _Condition(name, layout)
        yield _Condition(f"{name}_reversed", layout, reverse=True)
    yield _Condition("corrected_native", _INTERVENTIONS["corrected"], alone=True)


def run_controls(
    writer: StudyWriter,
    model: SpikeSCR,
    split: Split,
    population: Sequence[int],
    *,
    group_size: int,
    device: str,
    workers: int,
    progress: Progress,
) -> None:
    made: dict[str, Any] = {"split": split.name, "population": len(population)}
    made |= {"group_size": group_size, "device": device, "data_sha256": split.binding.sha256}
    variant = writer.free_name("controls", **made).removeprefix("controls")
    controls, padding, pairs = (
        writer.table(kind + variant, bit_exact=False, **made)
        for kind in ("controls", "padding", "pairs")
    )
    if pairs.finished:
        return
    conditions, members = list(_conditions(model)), groups(population, group_size)
    missing = [i for i in range(len(members)) if not (controls.has(i) and padding.has(i))]
    total = len(conditions) * len(population)
    left = len(conditions) * sum(len(members[part]) for part in missing)
    threads = batch_threads(workers, group_size, device)
    with progress.task("Controls", total, total - left) as advance:
        for part in missing:
            group, found = _Group(model, split, members[part], device), []
            for rows in map_threads(group.run, conditions, threads):
                found.append(rows)
                advance(len(rows))
            controls.write(part, pa.concat_tables(found))
            padding.write(part, group.padding)
    rows = [
        (number, mode, *_Group(model, split, members[part], device).pair(first, layout))
        for number, (part, first) in enumerate(_order_sensitive(controls, len(members)))
        for mode, layout in _PAIR_MODES.items()
        if model.layout[0] == "public"
    ]
    pairs.write(0, table_of_rows("pairs", rows))
    for table in (controls, padding, pairs):
        table.finish()


class _Group:
    """Sources that share a batch, and so a padded horizon."""

    def __init__(
        self, model: SpikeSCR, split: Split, positions: Sequence[int], device: str
    ) -> None:
        self.ids, self.labels, self.inputs = zip(*(split[p] for p in positions), strict=True)
        self.horizon = max(map(len, self.inputs))
        self._softmax = partial(padded_softmax, model, device=device)
        self.padding: dict[str, Any] = {}

    def run(self, condition: _Condition) -> pa.Table:
        if condition.name == "padded":
            scores = self._padded()
        elif condition.alone:
            runs = (self._softmax([counts], layout=condition.layout) for counts in self.inputs)
            scores = np.concatenate([summed(run) for run in runs])
        else:
            order = slice(None, None, -1 if condition.reverse else 1)
            scores = summed(self._softmax(self.inputs[order], layout=condition.layout))[order]
        columns = {
            "source_index": self.ids,
            "condition": condition.name,
            "label": self.labels,
            "prediction": scores.argmax(1),
            "native_horizon": [len(counts) for counts in self.inputs],
            "padded_horizon": self.horizon,
            "scores": scores,
        }
        return build_table("controls", columns)

    def pair(self, first: int, layout: Layouts | None) -> tuple[Any, ...]:
        """[x,y] against [y,x], and [x,x] against itself, where y follows x in the group."""
        x, y = first, (first + 1) % len(self.ids)

        def scores(*rows: int) -> np.ndarray:
            inputs = [self.inputs[row] for row in rows]
            return summed(self._softmax(inputs, horizon=self.horizon, layout=layout))

        forward, backward, twins = scores(x, y), scores(y, x)[::-1], scores(x, x)
        if (scores(x, y) != forward).any():
            raise CheckError(
                "An identical batch gave other scores, so this device is not repeatable."
            )
        alone = np.concatenate([scores(x), scores(y)])
        differences = forward - backward, twins[0] - twins[1], np.stack([forward, backward]) - alone
        changed = np.count_nonzero(forward.argmax(1) != backward.argmax(1))
        largest = (float(np.abs(difference).max()) for difference in differences)
        return self.ids[x], self.ids[y], self.horizon, changed, *largest

    def _padded(self) -> np.ndarray:
        """Also splits each score into its valid steps' and its added steps' (Eq. A.1)."""
        parts = []
        for source, counts in zip(self.ids, self.inputs, strict=True):
            steps = self._softmax([counts], horizon=self.horizon)
            whole, prefix, extra = (
                summed(x)[0] for x in (steps, steps[:, : len(counts)], steps[:, len(counts) :])
            )
            added = self.horizon - len(counts)
            if not np.isclose(extra.sum(), added, rtol=1e-4):
                raise CheckError(
                    f"Source {source}: {added} added bins hold a mass of {extra.sum()}."
                )
            parts.append((whole, prefix, extra))
        whole, prefix, extra = np.swapaxes(parts, 0, 1)
        self.padding = {"source_index": self.ids, "prefix_scores": prefix, "extra_scores": extra}
        return whole


def _order_sensitive(controls: TableWriter, parts: int) -> list[tuple[int, int]]:
    """The first groups in which order changes a label (failing that, a score), and where."""
    labels, scores = [], []
    for part in range(parts):
        rows = controls.read(part)
        condition, values = rows["condition"].to_numpy(), matrix(rows["scores"])
        forward, backward = values[condition == "batch"], values[condition == "reversed"]
        labels += [
            (part, int(i)) for i in np.flatnonzero(forward.argmax(1) != backward.argmax(1))[:1]
        ]
        scores += [(part, int(i)) for i in np.flatnonzero((forward != backward).any(1))[:1]]
    return (labels or scores)[:_PAIRS]
