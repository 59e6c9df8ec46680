import re

import numpy as np
import pandas as pd
import pytest
import torch
from made_up_studies import COUNTS, make_study, source
from matplotlib.figure import Figure as Canvas
from scipy.stats import binomtest

import ssc_geometry
from ssc_geometry.data.binding import Binding
from ssc_geometry.perturbations.neighborhoods import named
from ssc_geometry.records.writer import write_study
from ssc_geometry.report import figures

SOURCES = 10


def seed(folder, broken, wrong=0, **described):
    """The first sources are broken, and the last ones wrong."""
    sources = [
        source(clean=int(i >= SOURCES - wrong), flips={0: 2} if i < broken else None)
        for i in range(SOURCES)
    ]
    return make_study(folder, sources, **described).folder


def attack_and_jitter(folder, upper, lost, effort=None, repeats=2, **settings):
    """Jitter of 5 ms makes one draw in two wrong on the first `lost` sources."""
    draws = [(i, ms, draw) for i in range(SOURCES) for ms in (0, 5) for draw in range(repeats)]
    jitter = dict(zip(["source_index", "jitter_ms", "draw"], np.transpose(draws), strict=True))
    jitter["prediction"] = [int(i < lost and ms > 0 and draw > 0) for i, ms, draw in draws]
    attacks = {"source_index": np.arange(len(upper)), "lower": 2, "upper": upper}
    with write_study(folder) as writer:
        writer.put("attacks", attacks, bit_exact=False, **effort or {})
        writer.put("jitter", jitter, bit_exact=False, **settings)


@pytest.fixture
def no_page(monkeypatch):
    monkeypatch.setattr(figures, "write_figure", lambda *_: None)
    monkeypatch.setattr(figures, "panel_images", lambda *_: [])


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_models_with_seeds_give_one_table(tmp_path):
    plain = [seed(tmp_path / "p0", 6), seed(tmp_path / "p1", 7, wrong=1)]
    hard, untried = seed(tmp_path / "h", 1), seed(tmp_path / "u", 6)
    attack_and_jitter(plain[0], [3] * 10, lost=4)
    attack_and_jitter(plain[1], [5] * 6 + [None] * 3, lost=8)
    attack_and_jitter(hard, [4] * 4 + [None] * 6, lost=0)
    result = ssc_geometry.compare({"[unk]": plain, "<b>": [hard], "=1+1": untried}, out=tmp_path)

    rows = result.table.set_index(["model", "measure"])
    robust = rows.loc[("[unk]", "robust_accuracy")]
    assert [robust["mean"], robust["sd"]] == pytest.approx([0.3, np.std([0.4, 0.2], ddof=1)])
    exact = binomtest(9, 10).proportion_ci()
    assert rows.loc[("<b>", "robust_accuracy"), ["low", "high"]].tolist() == pytest.approx(exact)
    assert rows.loc[("[unk]", "clean_accuracy"), "mean"] == pytest.approx(0.95)
    assert rows.loc[("[unk]", "jitter_ms_5"), "mean"] == pytest.approx(0.7)
    assert rows.loc[("[unk]", "moves_upper"), ["mean", "sources"]].tolist() == [4, 9]
    paired = result.differences.set_index(["model", "measure"])
    assert paired.loc[("<b>", "robust_accuracy"), "difference"] == pytest.approx(0.6)
    assert paired.loc[("<b>", "robust_accuracy"), "low"] > 0
    assert paired.loc[("=1+1", "robust_accuracy"), "low"] < 0

    page, latex = result.page.read_text(), (tmp_path / "compare/models.tex").read_text()
    assert result.page == tmp_path / "compare.html" and "<b>" not in page
    assert "30.0 ± 14.1 [" in latex and "not found" in latex and "not run" in latex
    assert "{}[unk]" in latex and not re.search(r"(\\\\|rule)\s*[\[*]", latex)
    assert pd.read_csv(tmp_path / "compare/models.csv")["model"][2] == "'=1+1"
    assert not re.search(r">[^<]*\b(nan|inf)\b", page)


def test_the_command_takes_models_with_seeds(cli, tmp_path):
    a, b, c = (seed(tmp_path / name, broken) for broken, name in enumerate("abc"))
    code, printed = cli("compare", "--model", "x", a, b, "--model", "y", c, "--out", tmp_path)
    assert code == 0 and "95.0 ± 7.1" in printed
    assert cli("compare", a)[0] == 2


@pytest.mark.parametrize(
    ("sources", "options", "words"),
    [
        ([source(counts=2 * COUNTS)] * SOURCES, {}, "different inputs"),
        ([source(label=1)] * SOURCES, {}, "different data"),
        ([source()], {}, "different sources"),
        ([source()] * SOURCES, {"neighborhood": named("delete")}, "different moves"),
    ],
)
def test_studies_of_other_inputs_are_refused(tmp_path, sources, options, words):
    models = {"a": [seed(tmp_path / "a", 1)], "b": [make_study(tmp_path / "b", sources, **options)]}
    with pytest.raises(ssc_geometry.InputError, match=words):
        ssc_geometry.compare(models, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("other", "words"), [({"bin_ms": 1}, "same bin_ms"), ({"true_times": True}, "true times")]
)
def test_jitter_of_another_kind_is_refused(tmp_path, other, words):
    models = {name: seed(tmp_path / name, 1) for name in ("without", "a", "b")}
    settings = {"bin_ms": 5, "true_times": False}
    attack_and_jitter(models["a"], [3] * 10, lost=1, **settings)
    attack_and_jitter(models["b"], [3] * 10, lost=1, **settings | other)
    with pytest.raises(ssc_geometry.InputError, match=words):
        ssc_geometry.compare(models, tmp_path / "out")


@pytest.mark.parametrize("as_seeds", [False, True])
@pytest.mark.parametrize("option", ["max_moves", "attack_budget"])
def test_attacks_of_unequal_effort_are_refused(tmp_path, option, as_seeds):
    a, b = seed(tmp_path / "a", 1), seed(tmp_path / "b", 1)
    effort = {"max_moves": 40, "attack_budget": 10_000, "seed": 0}
    attack_and_jitter(a, [3] * 10, 1, effort)
    attack_and_jitter(b, [3] * 10, 1, effort | {option: 20, "seed": 1})
    with pytest.raises(
        ssc_geometry.InputError, match=f"compared: {option} is .* 20 in the other. G"
    ):
        ssc_geometry.compare({"both": [a, b]} if as_seeds else {"a": a, "b": b}, tmp_path / "out")


def test_jitter_is_cut_to_the_same_draws(tmp_path, no_page):
    models = {name: seed(tmp_path / name, 1) for name in "ab"}
    attack_and_jitter(models["a"], [3] * 10, lost=10, repeats=2)
    attack_and_jitter(models["b"], [3] * 10, lost=10, repeats=8)
    result = ssc_geometry.compare(models, tmp_path)
    assert result.table.query("measure == 'jitter_ms_5'")["mean"].tolist() == [0.5, 0.5]
    assert "2 draws an input" in result.page.read_text("utf-8")


@pytest.mark.parametrize(("broken", "differs"), [(5, False), (6, True)])
def test_both_comparisons_agree_with_mcnemars_test(cli, tmp_path, no_page, broken, differs):
    a, b = seed(tmp_path / "a", 0), seed(tmp_path / "b", broken)
    rows = ssc_geometry.compare({"a": a, "b": b}, tmp_path).differences.set_index("measure")
    assert (rows.loc["robust_accuracy", "high"] < 0) == differs
    printed = " ".join(cli("compare", a, b, "--out", tmp_path)[1].split())
    assert ("excludes zero" in printed) == differs
    assert bool(re.search(r"B minus A is -\S+ to -\S+ points", printed)) == differs


def test_other_counts_are_paired_only_if_they_are_of_one_file(cli, tmp_path, no_page):
    def study(name, counts, sha256):
        data = Binding("events.h5", sha256)
        return make_study(tmp_path / name, [source(counts=counts)], data=data).folder

    a, b, c = study("a", COUNTS, "1"), study("b", 2 * COUNTS, "1"), study("c", 2 * COUNTS, "2")
    assert cli("compare", a, b, "--out", tmp_path)[0] == 0
    code, printed = cli("compare", a, c, "--out", tmp_path)
    assert code == 2 and "different inputs" in printed


@pytest.mark.parametrize("others", [["b/run"], ["b/run", "c"]])
def test_no_folder_is_written(cli, tmp_path, no_page, others):
    folders = [seed(tmp_path / "private" / name, 1) for name in ["a/run", *others]]
    assert cli("compare", *folders, "--out", tmp_path / "out")[0] == 0
    written = b"".join(path.read_bytes() for path in (tmp_path / "out").rglob("*.*"))
    assert b"a/run" in written and b"private" not in written


@pytest.mark.slow
def test_names_are_drawn_whole(tmp_path, no_page):
    names = [f"{'WIDE' * 6} network, hardened for {epochs} epochs" for epochs in range(7)]
    folder = seed(tmp_path / "a", 1)
    attack_and_jitter(folder, [3] * 10, lost=1)
    figure = ssc_geometry.compare(dict.fromkeys(names, folder), tmp_path).section.blocks[1]
    for draw in figure.panels:
        with figures.style():
            canvas = Canvas((5, 3.7))
            draw(axes := canvas.add_axes((0.21, 0.22, 0.75, 0.68)))
            canvas.draw_without_rendering()
            texts = [*axes.get_yticklabels(), *axes.get_legend().get_texts()]
            shown = {"".join(text.get_text().split()): text.get_window_extent() for text in texts}
        boxes = [shown[name.replace(" ", "")] for name in names]
        assert all(canvas.bbox.contains(*corner) for box in boxes for corner in box.corners())
        assert all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_a_constant_model_does_not_win(tmp_path):
    def early_or_late(x):
        return x.sum(2).unflatten(1, (2, 2)).sum(2)

    def deaf(x):
        return 0 * early_or_late(x) + torch.tensor([1.0, 0.0])

    inputs = np.eye(4)[[0, 1, 1, 1], :, None]  # In bin 1, a move makes the spike a late one.
    options = {"stages": ["census", "jitter"], "jitter_ms": [2], "engine": "general", "quiet": True}
    options["bin_ms"] = 5
    dead, live = (
        ssc_geometry.audit(model, inputs, [0] * 4, tmp_path / model.__name__, **options)
        for model in (deaf, early_or_late)
    )
    result = ssc_geometry.compare({"dead": dead, "live": live}, tmp_path)
    assert result.table.query("model == 'dead'")["measure"].tolist() == ["clean_accuracy"]
    assert "“live” has a robust accuracy of 25.0%" in result.page.read_text()
    latex = (tmp_path / "compare/models_brief.tex").read_text()
    assert re.search(r"dead.*100\.0\s*& *constant\s*& *constant", latex)
    assert "none can be called" in ssc_geometry.compare({"dead": dead}, tmp_path).page.read_text()
