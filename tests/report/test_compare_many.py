import re

import numpy as np
import pandas as pd
import pytest
import torch
from made_up_studies import COUNTS, make_study, source
from scipy.stats import binomtest

import ssc_geometry
from ssc_geometry.data.neighborhoods import named
from ssc_geometry.records import schemas
from ssc_geometry.records.writer import write_study

SOURCES = 10


def seed(folder, broken, wrong=0, **described):
    """The first sources are broken, and the last ones wrong."""
    sources = [
        source(clean=int(i >= SOURCES - wrong), flips={0: 2} if i < broken else None)
        for i in range(SOURCES)
    ]
    return make_study(folder, sources, **described).folder


def attack_and_jitter(folder, upper, lost, **settings):
    """Jitter of 5 ms makes one draw in two wrong on the first `lost` sources."""
    draws = [(i, ms, draw) for i in range(SOURCES) for ms in (0, 5) for draw in (0, 1)]
    jitter = dict(zip(["source_index", "jitter_ms", "draw"], np.transpose(draws), strict=True))
    jitter["prediction"] = [int(i < lost and ms > 0 and draw) for i, ms, draw in draws]
    attacks = {"source_index": np.arange(len(upper)), "lower": 2, "upper": upper}
    with write_study(folder) as writer:
        writer.put("attacks", attacks, bit_exact=False)
        writer.put("jitter", jitter, bit_exact=False, **settings)


@pytest.fixture
def later_tables(monkeypatch):
    for table, names in [
        ("attacks", "source_index lower upper"),
        ("jitter", "source_index jitter_ms draw prediction"),
    ]:
        if table not in schemas.SCHEMAS:
            monkeypatch.setitem(schemas.SCHEMAS, table, dict.fromkeys(names.split(), schemas._INT))


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_models_with_seeds_give_one_table(tmp_path, later_tables):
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
    # Unpaired, an interval of this small difference would reach far below zero.
    assert paired.loc[("=1+1", "robust_accuracy"), "low"] == 0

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


def test_a_constant_model_does_not_win(tmp_path):
    def early_or_late(x):
        return x.sum(2).unflatten(1, (2, 2)).sum(2)

    def deaf(x):
        return 0 * early_or_late(x) + torch.tensor([1.0, 0.0])

    inputs = np.eye(4)[[0, 1, 1, 1], :, None]  # In bin 1, a move makes the spike a late one.
    options = {"stages": ["census", "jitter"], "jitter_ms": [2], "engine": "general", "quiet": True}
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
