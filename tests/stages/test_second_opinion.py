"""A verdict is the model's own, also where the engine rounds otherwise."""

import io

import numpy as np
import pytest
import torch
from rich.console import Console

import ssc_geometry
from benchmarks import verdicts
from ssc_geometry.analysis.findings import Findings
from ssc_geometry.engines.general import GeneralEngine
from ssc_geometry.models.adapter import Adapter
from ssc_geometry.records.writer import TableWriter, write_study
from ssc_geometry.report.methods import methods
from ssc_geometry.report.summary import print_summary
from ssc_geometry.stages.census.closest import closest_calls
from ssc_geometry.subjects.own_model import OwnModel

WEIGHTS = torch.tensor([[0.3], [0.7], [0.0]])


def coincidence(threshold):
    """Class 1 wins if the neuron fires. Two coincident counts bring it to 1, but for rounding."""

    def model(x):
        v = total = 0
        for step in x.unbind(1):
            v = 0.25 * v + step @ WEIGHTS
            spikes = (v > threshold).float()
            v, total = v * (1 - spikes), total + spikes
        return torch.cat([0.5 + 0 * total, total], 1)

    return model


def counts(*pairs):
    """The first candidates, which are also the closest calls, move counts of no weight."""
    made = np.zeros((12, 3), int)
    made[:3, 2] = 1
    for first, second in pairs:
        made[first, 0] = made[second, 1] = 1
    return made


# The input, its label, its standing on the engine and on the model, and the model's fewest moves.
SOURCES = [
    (counts((5, 6)), 0, "robust", "broken", 1),
    (counts((5, 7)), 0, "robust", "robust", 2),
    (counts((5, 5)), 0, "robust", "wrong", None),
    (counts((5, 5)), 1, "wrong", "broken", 1),
    (counts((4, 4), (9, 9)), 1, "broken", "robust", None),
    (counts(), 0, "robust", "robust", None),
]
INPUTS, LABELS, ON_ENGINE, ON_MODEL, FEWEST = map(list, zip(*SOURCES, strict=True))


def audit(out, **options):
    """The model itself rounds up what its engine rounds down, on every processor."""
    options = {"stages": ["census"], "quiet": True, "workers": 1, "batch_size": 4} | options
    with pytest.MonkeyPatch.context() as patch:
        itself = GeneralEngine(Adapter(coincidence(1 - 5e-7)), {})
        patch.setattr(OwnModel, "judge", lambda *_: itself)
        return ssc_geometry.audit(coincidence(1 + 5e-7), INPUTS, LABELS, out, **options)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return audit(tmp_path_factory.mktemp("study"), stages=["census", "attack"], max_moves=2)


def printed(study):
    console = Console(file=io.StringIO(), width=400)
    print_summary(study, console)
    return console.file.getvalue()


def test_the_model_overrules_the_engine(study):
    rows, summary = Findings(study).standings, study.summary()
    assert (rows["engine_standing"].tolist(), rows["standing"].tolist()) == (ON_ENGINE, ON_MODEL)
    assert not study.sources["adverse_unique"][:4].any()  # These records stay the engine's.
    assert study.table("ties")["losing_unique"][:3].tolist() == [1, 0, 1]
    assert not study.manifest.tables["ties"].bit_exact
    expected = {"robust": 3, "confirmed_robust": 3, "vulnerable": 2, "confirmed": 2}
    assert summary.items() >= (expected | {"correct": 5, "overruled": 4}).items()
    assert "Where rounding decides the verdict" in printed(study)


def test_only_neighbors_in_doubt_go_to_the_model(study):
    rows = study.table("rechecks").set_index("source_index")
    assert rows.loc[1, "in_batches"] < study.sources["unique_candidates"][1]


def test_no_lower_bound_passes_a_loss_of_the_model(study):
    attacks = study.table("attacks").set_index("source_index")
    assert list(attacks.index) == [0, 1, 3, 4, 5]
    for source in (0, 1, 3):
        assert attacks.loc[source, ["lower", "upper"]].tolist() == [FEWEST[source]] * 2
        moved = torch.tensor(study.attacked(source)[None]).float()
        assert coincidence(1 - 5e-7)(moved).argmax() != LABELS[source]
    assert attacks.loc[4, "lower"] <= 2


def test_verdict_only_gives_the_same_after_a_stop(tmp_path, monkeypatch):
    write = TableWriter.write

    def interrupted(self, *arguments):
        if self.name == "rechecks":
            raise KeyboardInterrupt
        write(self, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TableWriter, "write", interrupted)
        audit(tmp_path, verdict_only=True)
    assert not Findings(ssc_geometry.load(tmp_path)).has_verdicts
    resumed = audit(tmp_path, verdict_only=True)
    assert Findings(resumed).standings["standing"].tolist() == ON_MODEL


def test_the_general_engine_is_held_to_lone_runs_and_old_studies_to_nothing(tmp_path):
    study = audit(tmp_path, engine="general", source_ids=[2, 4, 5])
    assert Findings(study).standings["standing"].tolist() == ["wrong", "broken", "robust"]
    with write_study(study.folder) as writer:  # As earlier releases stored it.
        writer.discard("rechecks")
    stored = ssc_geometry.load(tmp_path)
    assert (stored.summary()["robust"], stored.summary()["confirmed_robust"]) == (2, None)
    assert "not confirmed on your model" in printed(stored)


def test_a_panel_picked_by_hand_says_so_and_has_no_interval(study, tmp_path):
    picked = audit(tmp_path, engine="general", source_ids=[1, 4])
    for one, by_hand in ((study, False), (picked, True)):
        summary = one.summary()
        assert summary["picked_by_hand"] == by_hand
        assert (summary["robust_accuracy_interval"] is None) == by_hand
        assert (summary["clean_accuracy_interval"] is None) == by_hand
        assert ("picked by hand, robust accuracy is" in printed(one)) == by_hand
        for words in (printed(one), methods(Findings(one)).blocks[0]):
            assert ("95%" not in words) == ("The panel is no sample" in words) == by_hand


def test_few_moves_do_not_tell_how_far_rounding_reaches():
    clean, margins = np.array([3, 0], np.float32), np.linspace(2, 3.5, 900)
    assert closest_calls(clean, 0, margins).swing == 1
    assert closest_calls(clean, 0, margins[::9]).swing == np.inf


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "seed"), [("int8", 13), ("tenths and batch norm", 5)])
def test_no_source_is_called_robust_that_a_plain_loop_breaks(tmp_path, kind, seed):
    found = verdicts.measure(kind, seed, 64, tmp_path)
    assert found["exact"] and found["robust"] and not found["false"]


def test_noise_and_an_exhaustive_budget_are_the_models_too(tmp_path):
    study = audit(tmp_path, stages=["budgets"], budgets=["total:1"], noise=["drop:0"])
    rows = study.table("budgets").set_index("source_index")
    right = [source for source, standing in enumerate(ON_MODEL) if standing != "wrong"]
    assert list(rows.index) == right
    assert rows["exhaustive"].tolist() == [ON_MODEL[source] == "robust" for source in right]
    assert (rows["broken"] != rows["exhaustive"]).all()
    draws = study.table("noise").query("prediction == label")
    assert sorted(set(draws["source_index"])) == right
