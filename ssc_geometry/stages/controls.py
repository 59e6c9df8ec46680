"""Execution controls (§3.12, Appendix A): padding, batching, order, and the q/k path's layout."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from ssc_geometry.data.splits import Split, groups
from ssc_geometry.errors import CheckError
from ssc_geometry.networks.spikescr.fused import with_fused_neurons
from ssc_geometry.networks.spikescr.model import Layout, SpikeSCR
from ssc_geometry.networks.spikescr.padded import (
    batch_threads,
    padded_softmax,
    step_softmax,
    summed,
)
from ssc_geometry.records.schemas import build_table, table_of_rows
from ssc_geometry.records.study import matrix
from ssc_geometry.records.writer import StudyWriter, TableWriter
from ssc_geometry.stages.stage import Job, Stage, unless_verdict_only
from ssc_geometry.support.threads import map_threads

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


def run_controls(job: Job, writer: StudyWriter) -> None:
    model, device = job.subject.adapter.model, job.subject.device
    split, population, group_size = job.split(), job.population(writer), job.request.group_size
    made: dict[str, Any] = {"split": split.name, "population": len(population)}
    made |= {"group_size": group_size, "device": device, "data_sha256": split.binding.sha256}
    variant = writer.free_name("controls", **made).removeprefix("controls")
    controls, padding, pairs = (
        writer.table(kind + variant, bit_exact=False, **made)
        for kind in ("controls", "padding", "pairs")
    )
    if pairs.finished:
        return
    networks = _Networks(job, split[population[0]].counts)
    conditions, members = list(_conditions(model)), groups(population, group_size)
    missing = [i for i in range(len(members)) if not (controls.has(i) and padding.has(i))]
    total = len(conditions) * len(population)
    left = len(conditions) * sum(len(members[part]) for part in missing)
    threads = batch_threads(job.request.cores, group_size, device)
    with job.progress.task("Controls", total, total - left) as advance:
        for part in missing:
            group, by_condition = _Group(networks, split, members[part]), []
            for rows in map_threads(group.run, conditions, threads):
                by_condition.append(rows)
                advance(len(rows))
            controls.write(part, pa.concat_tables(by_condition))
            padding.write(part, group.padding)
    rows = [
        (number, mode, *_Group(networks, split, members[part]).pair(first, layout))
        for number, (part, first) in enumerate(_order_sensitive(controls, len(members)))
        for mode, layout in _PAIR_MODES.items()
        if model.layout[0] == "public"
    ]
    pairs.write(0, table_of_rows("pairs", rows))
    for table in (controls, padding, pairs):
        table.finish()


class _Networks:
    """The model under each layout, with fused neurons: up to five times quicker, and stateless."""

    def __init__(self, job: Job, sample: np.ndarray) -> None:
        model, self._device = job.subject.adapter.model, job.subject.device
        fused = with_fused_neurons(model).to(self._device)
        self._by_layout: dict[Layouts | None, SpikeSCR] = {None: fused}
        for layout in _INTERVENTIONS.values():
            self._by_layout[layout] = copy.deepcopy(fused)
            self._by_layout[layout].set_layout(*layout)
        if not torch.equal(self.softmax([sample]), padded_softmax(model, [sample], self._device)):
            raise CheckError("On this device, fused neurons give other scores than spikingjelly's.")

    def softmax(
        self, inputs: Sequence[np.ndarray], horizon: int = 0, layout: Layouts | None = None
    ) -> torch.Tensor:
        return step_softmax(self._by_layout[layout], inputs, self._device, horizon)


class _Group:
    """Sources that share a batch, and so a padded horizon."""

    def __init__(self, networks: _Networks, split: Split, positions: Sequence[int]) -> None:
        self.ids, self.labels, self.inputs = zip(*(split[p] for p in positions), strict=True)
        self.horizon = max(map(len, self.inputs))
        self._softmax, inputs = networks.softmax, self.inputs
        # For the longest inputs, `native` and `padded` are one and the same run.
        self._alone = cache(lambda row, *options: networks.softmax([inputs[row]], *options))
        self.padding: dict[str, Any] = {}

    def run(self, condition: _Condition) -> pa.Table:
        if condition.name == "padded":
            scores = self._padded()
        elif condition.alone:
            horizons = enumerate(map(len, self.inputs))
            runs = (self._alone(row, horizon, condition.layout) for row, horizon in horizons)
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
        for row, (source, counts) in enumerate(zip(self.ids, self.inputs, strict=True)):
            steps = self._alone(row, self.horizon, None)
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


def _validate(job: Job) -> None:
    job.split()  # Refuses data that are gone, or that do not fit the model.


STAGE = Stage("controls", run_controls, left_out=unless_verdict_only, validate=_validate)
