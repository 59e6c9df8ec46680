"""The code of the tutorial, the recipes and the examples runs, and does what their words say."""

import runpy
from functools import partial

import numpy as np
import pytest
import torch
from conftest import ROOT
from pages import python_of, read, sections

import ssc_geometry

RECIPES = sections(read("frameworks.md"))
PREAMBLE = RECIPES.pop("")
SCRIPTS = [
    path.stem
    for path in sorted(ROOT.glob("examples/*.py"))
    if "__main__" in path.read_text("utf-8")
]

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(text):
    names = {"__name__": "__main__"}
    exec(python_of(text), names)
    return names


def test_the_tutorial(tmp_path, capsys):
    names = run(read("tutorial.md"))
    study, answer, worst = names["study"], names["answer"], names["worst"]
    summary = study.summary()
    assert summary["contract"] == "exact"
    assert 0.5 < summary["robust_accuracy"] < summary["clean_accuracy"]

    label = study.class_name(int(names["labels"][worst]))
    assert answer(study.input(worst)) == label
    assert label not in (answer(names["neighbor"]), answer(study.attacked(worst)))
    assert " of layer 1, which was " in capsys.readouterr().out
    assert names["attacks"]["upper"].max() > 1

    accuracy = names["is_right"].groupby(names["jitter"]["jitter_ms"]).mean()
    assert accuracy[40] < accuracy[0] == pytest.approx(summary["clean_accuracy"])
    assert (tmp_path / "tones/report.html").exists()
    written = ["map.png", f"pictures/why_{worst}.png"]
    assert names["swept"].table("budgets")["broken"].any()
    written += ["camera/report/budgets.tex", "camera/report/noise_accuracy.tex"]
    written += ["widths/compare.html", "widths/compare/models_brief.tex"]
    assert all((tmp_path / name).stat().st_size for name in written)


def by_snntorch(model, counts):
    model[1].reset_mem(), model[3].reset_mem()
    return sum(model(step[None])[0][0] for step in counts)


def by_spikingjelly(model, counts):
    model[1].reset()
    return model(counts[:, None]).mean(0)[0]


def by_norse(model, counts):
    state, outputs = None, []
    for step in counts:
        output, state = model(step[None], state)
        outputs.append(output)
    return torch.cat(outputs).amax(0)


def by_sinabs(model, counts):
    model[1].reset_states()
    return model(counts[None]).sum(1)[0]


def by_rockpool(model, counts):
    model.reset_state()
    return model(counts[None])[0].sum(1)[0]


def by_the_nir_equation(names, counts):
    weights, membrane, total = torch.tensor(names["weights"].weight), 0, 0
    for step in counts.double():
        membrane = 0.9 * membrane + 0.5 * weights @ step
        total = total + (membrane > 1)
        membrane = membrane * (membrane <= 1)
    return total


SCORES = {
    "snnTorch": by_snntorch,
    "spikingjelly": by_spikingjelly,
    "Norse": by_norse,
    "sinabs": by_sinabs,
    "Rockpool": by_rockpool,
    "Tonic": by_spikingjelly,
    "Hand-written neurons": lambda model, counts: model(counts[None])[0],
}


@pytest.mark.parametrize("framework", RECIPES)
def test_a_recipe_audits_what_its_library_computes(framework, monkeypatch):
    monkeypatch.setattr(ssc_geometry, "audit", partial(ssc_geometry.audit, stages=["census"]))
    names = run(PREAMBLE + RECIPES[framework])
    study = names["study"]
    assert study.manifest.contract == "exact"
    assert not study.summary()["constant"]

    if framework == "NIR":
        scores = partial(by_the_nir_equation, names)
    else:
        scores = partial(SCORES[framework], names["model"])
    for row in study.candidates[::20].itertuples():
        counts = torch.tensor(study.neighbor(row.source_index, row.candidate_index)).float()
        np.testing.assert_allclose(row.scores, scores(counts).detach(), atol=1e-4)


@pytest.mark.parametrize("name", SCRIPTS)
def test_an_example(name, tmp_path):
    runpy.run_path(str(ROOT / f"examples/{name}.py"), run_name="__main__")
    study = ssc_geometry.load(tmp_path / "out" / name)
    assert len(study.table("traces")) == study.sources["unique_candidates"].sum() > 0
    assert study.sources["clean_correct"].mean() > 0.5
    assert "<table" in study._repr_html_()
    assert (study.folder / "report.html").exists()
    if name == "tonic_model":  # Its page is to show a camera's picture with an adverse move.
        assert study.summary()["confirmed"] > 0
