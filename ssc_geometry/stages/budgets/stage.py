"""Budgets: for each correct source and budget, look for an allowed input that breaks it.

A witness counts once `perturbations.checker` has measured it and the model itself has confirmed it.
It then serves every budget that allows it, so success never falls as a budget grows.
"""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from ssc_geometry.data.corpus import Source
from ssc_geometry.errors import CheckError, InputError
from ssc_geometry.perturbations import checker
from ssc_geometry.perturbations.budgets import Budget, budget_named, is_in_time
from ssc_geometry.perturbations.neighborhoods import ADJACENT
from ssc_geometry.records.schemas import build_table, table_of_rows
from ssc_geometry.records.study import Study
from ssc_geometry.records.writer import StudyWriter
from ssc_geometry.stages import timing
from ssc_geometry.stages.budgets.goal import Goal
from ssc_geometry.stages.budgets.hunt import Evaluators, Hunt
from ssc_geometry.stages.budgets.search import Outcome, search
from ssc_geometry.stages.by_source import fill_by_source, open_tables
from ssc_geometry.stages.census.rechecks import batch_size_of
from ssc_geometry.stages.effort import Effort
from ssc_geometry.stages.model_at_hand import ModelAtHand, rounds_apart
from ssc_geometry.stages.stage import Job, Stage, demand_engine
from ssc_geometry.stages.worker import Records, Worker
from ssc_geometry.subjects.protocol import Subject

EFFORT = 20_000  # The same on every engine, so that models can be compared.
_TABLES = ("budget_edits", "budgets")  # Once the last is finished, both are.

Task = tuple[Source, list[np.ndarray]]  # With the inputs that earlier stages found to break it.


@dataclass(frozen=True)
class Settings:
    budgets: list[str]
    whole_cells: bool
    saturate: bool
    target: int | str | None
    attack_budget: int
    bin_ms: float | None
    seed: int


@dataclass(frozen=True)
class Witness:
    counts: np.ndarray
    scores: np.ndarray  # The model's own.


class BudgetAttacker(Worker[Task]):
    def __init__(
        self, settings: Settings, batch_size: int, subject: Subject, devices: list[str]
    ) -> None:
        super().__init__(subject, ADJACENT, devices[0])
        self._settings, self._model = settings, ModelAtHand(subject, devices[0])
        self._evaluators = Evaluators.of(self.engine, self._model)
        self._own_batches = (
            self._model.in_batches(batch_size) if rounds_apart(self.engine) else None
        )
        self._budgets = {
            name: budget_named(name, settings.whole_cells, settings.saturate, settings.bin_ms)
            for name in settings.budgets
        }

    def records(self, task: Task) -> Records:
        source, known = task
        counts = source.counts.astype(np.int64)
        clean_scores = self._model.scores(counts)
        if clean_scores.argmax() != source.label:
            return {name: table_of_rows(name, []) for name in _TABLES}
        goal, witnesses = self._goal(source, len(clean_scores)), list[Witness]()

        def confirms(after: np.ndarray) -> bool:
            scores = self._model.scores(after)
            if is_met := bool(goal.gaps(scores) < 0):
                witnesses.append(Witness(after, scores))
            return is_met

        searched = {}
        if goal.target != source.label and len(clean_scores) > 1:
            for after in known:
                confirms(after.reshape(counts.shape).astype(np.int64))
            for name, budget in sorted(self._budgets.items(), key=lambda item: item[1].limit):
                if _cheapest(budget, counts, witnesses) is None:
                    hunt, outcome = self._search(source, goal, budget, confirms)
                    if outcome.witness is not None and not _cheapest(budget, counts, witnesses):
                        raise CheckError(f"A witness of source {source.id} is not within {name}.")
                    searched[name] = (
                        outcome.tried_all and not hunt.refuted,
                        hunt.refuted,
                        hunt.effort.spent,
                    )
        return self._rows(source, goal, counts, witnesses, searched)

    def _search(
        self, source: Source, goal: Goal, budget: Budget, confirms: Callable[[np.ndarray], bool]
    ) -> tuple[Hunt, Outcome]:
        def by(evaluators: Evaluators) -> tuple[Hunt, Outcome]:
            effort = Effort(self._settings.attack_budget)
            rng = self._rng(source, f"{budget.kind}:{budget.limit}")
            counts = source.counts.astype(np.int64)
            hunt = Hunt(evaluators, counts, goal, budget, effort, rng, confirms)
            return hunt, search(hunt)

        hunt, outcome = by(self._evaluators)
        if not (outcome.tried_all and self._own_batches):
            return hunt, outcome
        with self._model.in_use:  # Only the model's own rounding can prove anything then.
            return by(Evaluators(self._own_batches, self._model.judge))

    def _goal(self, source: Source, classes: int) -> Goal:
        target = self._settings.target
        if isinstance(target, str):  # At random, and the same for every model.
            steps = self._rng(source, target).integers(1, max(2, classes))
            target = int(source.label + steps) % classes
        return Goal(source.label, target)

    def _rng(self, source: Source, purpose: str) -> np.random.Generator:
        return np.random.default_rng([self._settings.seed, source.id, zlib.crc32(purpose.encode())])

    def _rows(
        self,
        source: Source,
        goal: Goal,
        counts: np.ndarray,
        witnesses: list[Witness],
        searched: dict[str, tuple[bool, int, int]],
    ) -> Records:
        rows, edits = [], []
        for name, budget in self._budgets.items():
            used, witness = _cheapest(budget, counts, witnesses) or (None, None)
            exhaustive, refuted, spent = searched.get(name, (False, 0, 0))
            found = witness is not None, used, witness and int(witness.scores.argmax())
            effort = exhaustive and witness is None, refuted, spent
            rows.append((source.id, name, source.label, goal.target, *found, *effort))
            change = witness.counts - counts if witness else counts[:0]
            bins, features = np.nonzero(change)
            cells = {"bin": bins, "feature": features, "amount": change[bins, features]}
            owner = {"source_index": source.id, "budget": name}
            edits.append(build_table("budget_edits", owner | cells))
        return {"budget_edits": pa.concat_tables(edits), "budgets": table_of_rows("budgets", rows)}


def _cheapest(
    budget: Budget, counts: np.ndarray, witnesses: list[Witness]
) -> tuple[int, Witness] | None:
    """The witness that uses least of the budget, and how much; None if the budget allows none."""
    rules = budget.whole_cells, budget.saturate
    uses = [(checker.used(budget.kind, counts, x.counts, *rules), x) for x in witnesses]
    allowed = [(int(used), witness) for used, witness in uses if used <= budget.limit]
    return min(allowed, key=lambda pair: pair[0], default=None)


def run_budgets(job: Job, writer: StudyWriter) -> None:
    request, study, options = job.request, writer.study, writer.manifest.options
    names, saturate = list(dict.fromkeys(request.budgets or ())), options.get("saturate", False)
    in_time = next(filter(is_in_time, names), None)
    settings = Settings(
        budgets=names,
        whole_cells=request.whole_cells or saturate,
        saturate=saturate,
        target=request.target,
        attack_budget=request.attack_budget or EFFORT,
        bin_ms=timing.bin_ms(job, in_time, writer.manifest) if in_time else None,
        seed=request.seed,
    )
    tables = open_tables(job, writer, _TABLES, **asdict(settings))
    build = partial(BudgetAttacker, settings, batch_size_of(study))
    fill_by_source("Budgets", job, tables, build, _tasks(study), len(options["sources"]))


def _tasks(study: Study) -> Iterator[Task]:
    """No budget may look safe where the study holds a witness within it."""
    moves, attacked = {}, set()
    if study.has("rechecks"):
        lost = study.table("rechecks").query("minimum_true_class_margin < 0")
        moves = lost.set_index("source_index").to_dict("index")
    if study.has("attacks"):
        attacked = set(study.table("attacks").dropna(subset="upper")["source_index"])
    for source in map(Source._make, study.inputs()):
        known = [study.attacked(source.id)] if source.id in attacked else []
        if move := moves.get(source.id):
            known.append(_moved(source.counts, move))
        yield source, known


def _moved(counts: np.ndarray, move: dict[str, float]) -> np.ndarray:
    after = counts.astype(np.int64)
    for time, feature, amount in (("from_bin", "feature", -1), ("to_bin", "to_feature", 1)):
        if not np.isnan(move[time]):
            after[int(move[time]), int(move[feature])] += amount
    return after


def _validate(job: Job) -> None:
    request = job.request
    if name := next(filter(is_in_time, request.budgets or ()), None):
        timing.bin_ms(job, name)
    if isinstance(request.target, int):
        _, classes = job.subject.sizes(job.sample)
        if request.target >= classes:
            raise InputError(
                f"The target is {request.target}, but the model's classes are 0 to {classes - 1}."
            )
    demand_engine(job)


STAGE = Stage("budgets", run_budgets, validate=_validate, option="budgets")
