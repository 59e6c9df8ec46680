"""Attack: bracket the fewest moves with which each correct source's label loses.

`proof` gives the lower bound. `leaps`, `descent`, `trades` and `squeezes` look for witnesses, in
`turns`, and `bracket` puts the two sides together. See docs/attack.md.
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np

from ssc_geometry.data.corpus import Source
from ssc_geometry.perturbations.neighborhoods import NOWHERE, Neighborhood
from ssc_geometry.records.outcomes import class_margin
from ssc_geometry.records.schemas import build_table, table_of_rows
from ssc_geometry.records.study import Study
from ssc_geometry.records.writer import StudyWriter
from ssc_geometry.stages.attack import paths
from ssc_geometry.stages.attack.bracket import Bracket, bracket
from ssc_geometry.stages.attack.proof import Proof
from ssc_geometry.stages.attack.trial import Trial
from ssc_geometry.stages.by_source import fill_by_source, open_tables
from ssc_geometry.stages.census.closest import closest_calls
from ssc_geometry.stages.census.rechecks import batch_size_of
from ssc_geometry.stages.census.second_opinion import Case, Opinion, SecondOpinion
from ssc_geometry.stages.effort import Effort
from ssc_geometry.stages.model_at_hand import ModelAtHand
from ssc_geometry.stages.recorded import sources_with
from ssc_geometry.stages.stage import Job, Stage, demand_engine
from ssc_geometry.stages.worker import Records, Worker
from ssc_geometry.subjects.protocol import Subject

_EXACT_BUDGET, _GENERAL_BUDGET = 120_000, 10_000
_MOST_CHUNKS = 100  # An engine asks for small chunks if its neighbors are dear.
_TABLES = ("attack_moves", "attacks")  # Once the last is finished, both are.
_MARGIN = "candidate_true_class_margin"

Task = tuple[Source, np.ndarray | None]  # With the census's margins, if the study has kept them.
Rechecks = dict[int, dict[str, Any]]  # By source: what the model itself gave in the census.


@dataclass(frozen=True)
class Settings:
    max_moves: int
    attack_budget: int
    seed: int


class Attacker(Worker[Task]):
    def __init__(
        self,
        settings: Settings,
        neighborhood: Neighborhood,
        batch_size: int,
        rechecks: Rechecks,
        subject: Subject,
        devices: list[str],
    ) -> None:
        super().__init__(subject, neighborhood, devices[0])
        self._settings, self._model = settings, ModelAtHand(subject, devices[0])
        self._second = SecondOpinion(self.engine, self._model.judge, batch_size)
        self._rechecks = rechecks

    def records(self, task: Task) -> Records:
        (source, census), settings = task, self._settings
        trial = Trial(
            self.engine,
            self.neighborhood,
            source,
            settings.max_moves,
            Effort(settings.attack_budget),
            np.random.default_rng([settings.seed, source.id]),
            self._model.gradients,
        )

        def judged(path: np.ndarray) -> np.ndarray:
            return self._model.scores(paths.after(trial.clean.counts, path))

        def confirms(path: np.ndarray) -> bool:
            return bool(class_margin(judged(path), source.label) < 0)

        own = self._rechecks.get(source.id, {})
        clean, least = (own.get(f"{x}_true_class_margin", np.nan) for x in ("clean", "minimum"))
        if least < 0 and confirms(lost := trial.clean.moves[[int(own["candidate_index"])]]):
            found = Bracket(Proof(), lost, 0)
        else:
            found = bracket(trial, census, confirms, partial(self._ask, trial))
        if clean == 0:
            found.proof.first_tie = 0
        elif least == 0 and found.proof.first_tie != 0:
            found.proof.first_tie = 1
        return _rows(trial, found, None if found.witness is None else judged(found.witness))

    def _ask(self, trial: Trial, steps: np.ndarray, margins: np.ndarray) -> Opinion | None:
        closest = closest_calls(trial.clean.probe.clean_scores, trial.label, margins)
        case = Case(
            trial.source,
            len(steps),
            lambda rows: paths.edits_of(steps[rows], trial.features),
            closest,
        )
        if not self._second.takes(case):
            return None
        # Beyond the census, the model gets no more inputs than it would on the general engine.
        most = np.inf if steps.shape[1] == 1 else _GENERAL_BUDGET
        with self._model.in_use:
            return next(self._second.on([case], most))


def _rows(trial: Trial, found: Bracket, judged: np.ndarray | None) -> Records:
    source, proof = trial.source, found.proof
    witness = paths.NO_MOVES if found.witness is None else found.witness
    cells = np.ma.masked_equal(witness, NOWHERE)
    bins, features = cells // trial.features, cells % trial.features
    moves = {
        "source_index": source.id,
        "step": np.arange(len(witness)),
        "from_bin": bins[:, 0],
        "to_bin": bins[:, 1],
        "feature": features[:, 0],
        "to_feature": features[:, 1],
    }
    bounds = {
        "source_index": source.id,
        "label": source.label,
        "lower": proof.levels + 1 if proof.first_tie is None else proof.first_tie,
        "lower_strict": proof.levels + 1,
        "upper": None if judged is None else len(witness),
        "prediction": None if judged is None else judged.argmax(),
        "margin": trial.least_margin if judged is None else class_margin(judged, source.label)[()],
        "refuted": found.refuted,
        "proof_inputs": proof.inputs,
        "evaluations": trial.effort.spent,
    }
    return {
        "attack_moves": build_table("attack_moves", moves),
        "attacks": build_table("attacks", bounds),
    }


def run_attack(job: Job, writer: StudyWriter) -> None:
    request, subject, study = job.request, job.subject, writer.study
    assert request.max_moves
    engine = subject.engine(subject.device)
    usual = _GENERAL_BUDGET
    if engine.bit_exact:
        usual = min(_EXACT_BUDGET, _MOST_CHUNKS * engine.chunk())
    settings = Settings(request.max_moves, request.attack_budget or usual, request.seed)
    neighborhood = study.neighborhood(request.neighborhood)
    tables = open_tables(job, writer, _TABLES, **asdict(settings))
    rechecks: Rechecks = {}
    if study.has("rechecks"):
        rechecks = study.table("rechecks").set_index("source_index").to_dict("index")
    margins = {source: row["clean_true_class_margin"] for source, row in rechecks.items()}
    correct = set(study.sources.query("clean_correct")["source_index"])
    correct |= {source for source, margin in margins.items() if margin > 0}
    correct -= {source for source, margin in margins.items() if margin < 0}
    if not correct:
        for table in tables:
            table.write(0, table_of_rows(table.name, []))
    tasks = (task for task in _tasks(study) if task[0].id in correct)
    build = partial(Attacker, settings, neighborhood, batch_size_of(study), rechecks)
    fill_by_source("Attack", job, tables, build, tasks, len(correct))


def _tasks(study: Study) -> Iterator[Task]:
    if not study.has("candidates", _MARGIN):
        return ((Source(*row), None) for row in study.inputs())
    return ((source, rows[_MARGIN].to_numpy()) for source, rows in sources_with(study, [_MARGIN]))


STAGE = Stage("attack", run_attack, ("census",), validate=demand_engine, option="max_moves")
