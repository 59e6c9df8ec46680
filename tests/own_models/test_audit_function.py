import numpy as np
import pandas as pd
import pytest
import torch
from conftest import FIXTURES
from torch import nn

import ssc_geometry
from ssc_geometry import CheckError, InputError, Moves
from ssc_geometry.data.binning import PAPER_BINNING
from ssc_geometry.data.corpus import ArrayCorpus
from ssc_geometry.pipeline import running

INPUTS = [np.array([[0, 0], [2, 0], [0, 1], [0, 0]]), np.array([[1, 0], [0, 0], [1, 1], [0, 0]])]
LABELS = [0, 2]


def early_or_late(x):
    """Class 0: counts in the first two bins. 1: the later ones, plus ¼. 2: feature 1's, plus ½."""
    return torch.stack(
        [x[:, :2].sum((1, 2)), x[:, 2:].sum((1, 2)) + 0.25, x[..., 1].sum(1) + 0.5], 1
    )


@pytest.fixture
def audit(tmp_path, monkeypatch):
    """Without the report, which takes most of the time."""
    monkeypatch.setattr(running, "write_report", lambda study, *_: study.folder / "report.html")

    def run(model=early_or_late, inputs=INPUTS, labels=LABELS, out="out", **options):
        return ssc_geometry.audit(model, inputs, labels, out=tmp_path / out, quiet=True, **options)

    return run


# The clean scores are (2, 1¼, 1½), which is right, and (1, 2¼, 1½), which is wrong.
@pytest.mark.parametrize(
    ("neighborhood", "first", "second"),
    [
        ("adjacent", "0100", "03030"),
        ("shift:2", "10", "033"),
        ("feature", "10", "220"),
        ("delete", "10", "020"),
        ("insert", "00001111", "02020000"),
    ],
)
def test_maps_derived_by_hand(audit, neighborhood, first, second):
    candidates = audit(neighborhood=neighborhood).candidates
    codes = candidates["transition_code"].astype(str).groupby(candidates["source_index"]).sum()
    assert codes.tolist() == [first, second]
    assert candidates["from_bin"].isna().all() == (neighborhood == "insert")
    assert candidates["to_bin"].isna().all() == (neighborhood == "delete")


def test_a_neighborhood_of_ones_own(audit):
    def to_the_end(counts, last=3):
        bins, features = np.nonzero(counts[:-1])
        return Moves.of(counts, bins, features, last, features)

    study = audit(inputs=INPUTS[:1], labels=[0], neighborhood=to_the_end)
    assert study.candidates["transition_code"].tolist() == [1, 0]
    to_the_end.__defaults__ = (0,)
    with pytest.raises(InputError, match="differs in its moves"):
        audit(inputs=INPUTS[:1], labels=[0], neighborhood=to_the_end)


class Stepper(nn.Module):
    """Runs its parts once a step, on [T,B,F]; one of them returns a tuple."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(3)
        self.cell, self.head = nn.LSTMCell(2, 5), nn.Linear(5, 3, bias=False)

    def forward(self, x):
        state, outputs = None, []
        for step in x:
            state = self.cell(4 * step, state)
            outputs.append(self.head(state[0]))
        return torch.stack(outputs)


def test_traces_and_replacement_by_module_name(audit):
    model, options = Stepper(), {"layout": "TBF", "readout": "last", "boundaries": ["cell", "head"]}
    batched, alone = audit(model, **options), audit(model, out="alone", batch_size=1, **options)
    assert model.training, "the model should be handed back in its own mode"
    clean, moved = (
        torch.tensor(x).float()[:, None] for x in (INPUTS[0], [[1, 0], [1, 0], [0, 1], [0, 0]])
    )
    expected = ((model(moved) - model(clean)).norm() / model(clean).norm()).item()
    for study in (batched, alone):
        assert study.table("traces")["relative_l2_change"][0][1] == pytest.approx(
            expected, rel=1e-4
        )
        replaced = study.table("replacements").merge(study.sources, on="source_index")
        assert len(replaced) == 2 * study.sources["class_changed_unique"].sum() > 0
        assert replaced["prediction"].equals(replaced["clean_prediction"])
    with pytest.raises(InputError, match=r"no module 'haed'.*head"):
        audit(model, out="typo", **options | {"boundaries": ["haed"]})


def test_a_resume_refuses_another_model(audit):
    shift, text = torch.zeros(3), "0"

    def model(x):
        return early_or_late(x) + shift + torch.tensor(float(text))

    assert audit(model).candidates.equals(audit(model).candidates)
    text = "1"  # No setting shows this.
    with pytest.raises(InputError, match="gave other scores"):
        audit(model)
    shift[1] = 1
    with pytest.raises(InputError, match="differs in the variable shift"):
        audit(model)
    with pytest.raises(InputError, match="differs in its model"):
        audit(early_or_late)


def test_a_resume_may_correct_the_class_names(audit):
    audit(class_names=["erly", "late", "high"])
    assert audit(class_names=["early", "late", "high"]).manifest.class_names[0] == "early"


def test_a_coupled_model_is_evaluated_one_input_at_a_time(audit):
    coupled = audit(lambda x: early_or_late(x.mean(0, keepdim=True).expand_as(x)))
    assert coupled.candidates.equals(audit(out="sound").candidates)


def test_noise_is_refused_and_never_counted(audit, tmp_path):
    with pytest.raises(CheckError, match="at random"):
        audit(lambda x: early_or_late(x) + torch.rand(len(x), 3))
    assert not (tmp_path / "out").exists()

    def noisy_in_large_batches(x):
        return early_or_late(x) + 9 * torch.eye(3)[1] * (torch.arange(len(x)) > 99)[:, None]

    with pytest.raises(CheckError, match="noise would pass for vulnerability"):
        audit(noisy_in_large_batches, engine="general")


def test_tensors_and_datasets_are_arrays_too(audit):
    frames = [
        (torch.tensor(x).float()[:, None], torch.tensor(y))
        for x, y in zip(INPUTS, LABELS, strict=True)
    ]
    expected = audit(out="arrays").candidates
    assert audit(inputs=frames, labels=None).candidates.equals(expected)
    shuffled = (pd.Series(values, index=[1, 0]) for values in (INPUTS, LABELS))
    assert audit(early_or_late, *shuffled, "series").candidates.equals(expected)
    sparse = [torch.tensor(x).to_sparse() for x in INPUTS]
    assert audit(inputs=sparse, out="sparse").candidates.equals(expected)
    events = np.array([(0, 3, 1), (120_000, 699, 1)], [("t", int), ("x", int), ("p", int)])
    expected = PAPER_BINNING.counts(np.array([0, 0.12]), np.array([3, 699]))
    assert np.array_equal(ArrayCorpus([(events, 4)])[0], expected)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"inputs": [INPUTS[0], INPUTS[1] / 2]}, "Input 1 must hold counts"),
        ({"inputs": [INPUTS[0], -INPUTS[1]]}, "Input 1 must hold counts"),
        ({"inputs": [INPUTS[0], np.ones((2001, 2))]}, "limits"),
        ({"inputs": [INPUTS[0], np.ones((4, 3))]}, "Input 1 has 3 features"),
        ({"labels": [0]}, "2 inputs"),
        ({"labels": 0}, "a label for each input"),
        ({"labels": [0, 3]}, "Utterance 1 has the label 3"),
        ({"labels": ["yes", "no"]}, "class numbers"),
        ({"model": lambda x: x}, "name a readout"),
        ({"model": nn.Linear(9, 3)}, "The model failed"),
        ({"model": nn.LazyLinear(3)}, "no weights yet"),
        ({"neighborhood": "shift:0"}, "not a neighborhood"),
        ({"sources": 0}, "positive"),
        ({"seed": -1}, "seed must be"),
        ({"source_ids": 0}, "must be a list"),
        ({"device": "gpu"}, "no device 'gpu'"),
        ({"inputs": torch.utils.data.DataLoader(INPUTS)}, "pass its dataset"),
        ({"inputs": list(zip(INPUTS, LABELS, strict=True))}, "Leave out `labels`"),
        ({"reset": lambda model: None}, "gets no arguments"),
        ({"class_names": ["early", "late"]}, "3 classes, but 2 are named"),
        ({"class_names": {0: "early"}}, "must be a list"),
        ({"model": FIXTURES / "tiny.pt", "readout": "sum"}, "readout is for a model of your own"),
    ],
)
def test_bad_arguments_are_named(audit, options, cause):
    with pytest.raises(InputError, match=cause):
        audit(**options)
