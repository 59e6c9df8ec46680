import csv
import html
import io
import itertools
import math
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from chromium import Browser
from made_up_studies import make_study, source
from PIL import Image, ImageColor
from rich.console import Console
from synthetic_archive import write_archive

from ssc_geometry.cli import main
from ssc_geometry.paper.archive import import_archive, published_study
from ssc_geometry.perturbations import neighborhoods
from ssc_geometry.records.manifest import Manifest
from ssc_geometry.records.study import Study
from ssc_geometry.records.writer import write_study
from ssc_geometry.report import figures, maps, stage_summaries, write_report
from ssc_geometry.report.blocks import COLORS
from ssc_geometry.report.summary import print_summary, summary_html

LONELY = np.array([[2, 0, 0]], np.uint16)


def words(path):
    page = re.sub(r"<style>.*?</style>|<[^>]+>", " ", path.read_text(), flags=re.S)
    return " ".join(html.unescape(page).split())


def printed(show, *arguments):
    console = Console(file=io.StringIO(), width=200)
    show(*arguments, console)
    return " ".join(console.file.getvalue().split())


@pytest.fixture
def quick_figures(monkeypatch):
    """Panels are still drawn on their axes, but nothing is rendered."""
    blank = Image.new("RGB", (8, 8))
    monkeypatch.setattr(figures.Canvas, "savefig", lambda _, path, **__: blank.save(path, "PNG"))


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    """A study with every stage, and its report."""
    folder = tmp_path_factory.mktemp("full")
    study = import_archive(write_archive(folder / "archive", sources=12), folder / "étude 1")
    return study, write_report(study)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
    if program is None:
        pytest.skip("needs Chromium on the PATH")
    opened = Browser(program, tmp_path_factory.mktemp("profile"))
    yield opened
    opened.close()


def test_a_full_study_has_every_table_and_figure_of_the_paper(full):
    study, page = full
    files = {path.name for path in (study.folder / "report").iterdir()}
    tables = [*range(2, 10), "a1", "a2", "a3"]
    assert {f"table_{n}.{kind}" for n in tables for kind in ("csv", "md", "tex")} <= files
    assert {f"figure_{n}.{kind}" for n in (2, 3, 4) for kind in ("pdf", "png")} <= files
    assert "not run" not in words(page) and "This is not the author's archive" in words(page)
    assert page.read_text().count('id="source-') == sum(study.sources["class_changed_unique"] > 0)


@pytest.mark.parametrize("width", [390, 1280])
def test_the_page_is_self_contained_and_readable(full, browser, width):
    browser.open(full[1], width)
    requests = {event["request"]["url"] for event in browser.seen("Network.requestWillBeSent")}
    assert {url for url in requests if not url.startswith("data:")} == {full[1].as_uri()}
    assert browser.seen("Log.entryAdded") + browser.seen("Runtime.exceptionThrown") == []
    every = "[...document.querySelectorAll('{}')].map(e => {})".format
    browser.evaluate(every("details", "e.open = true"))
    assert browser.evaluate("document.documentElement.scrollWidth") <= width
    assert min(browser.evaluate(every("body *", "parseFloat(getComputedStyle(e).fontSize)"))) >= 12
    assert min(browser.evaluate(every("img", "e.naturalWidth && e.clientWidth"))) >= 280
    assert all(browser.evaluate(every("nav a", "!!document.querySelector(e.hash)")))


def test_the_first_screen_holds_the_finding_and_the_worst_map(full, browser):
    study, page = full
    browser.open(page, 1280, 720)
    bottom = "document.querySelector('{}').getBoundingClientRect().bottom".format
    for part in ("h1", ".lead", ".opening .points", ".worst img"):
        assert 0 < browser.evaluate(bottom(part)) <= 720
    worst = study.sources.loc[study.sources["adverse_unique"].idxmax(), "source_index"]
    assert f"Source {worst}:" in browser.evaluate("document.querySelector('.worst').innerText")
    last = browser.evaluate("document.querySelector('main > :last-child').innerText")
    assert "Methods" in last and "Robust accuracy was" in last


def test_a_click_sorts_the_sources_and_names_stay_text(tmp_path, browser, quick_figures):
    names = ["<b>", "[unk]", "</script><i>" + "long" * 30]
    sources = [source(i % 3, i % 3, {0: (i + 1) % 3} if i % 2 else None) for i in range(45)]
    browser.open(write_report(make_study(tmp_path, sources, class_names=names)), 390)
    assert browser.evaluate("document.documentElement.scrollWidth") <= 390
    click = "document.querySelectorAll('#sources th button')[{}].click();".format
    column = "[...document.querySelectorAll('#sources td:nth-child({})')].map(e => e.textContent)"
    assert browser.evaluate(click(0) + column.format(1)) == [str(i) for i in range(45)]
    assert browser.evaluate(click(0) + column.format(1)) == [str(i) for i in range(45)][::-1]
    assert set(browser.evaluate(click(1) + column.format(2))) == set(names)
    assert browser.evaluate("document.querySelectorAll('b').length") == 0


GRAPH = {"sha256": "ab", "nodes": 41, "horizons": 1, "compared": 48}
GRAPH |= {"equal_labels": 47, "equal_scores": 45}


@pytest.mark.parametrize(
    ("details", "phrase"),
    [
        ({"graph": GRAPH}, "on 48 inputs and neighbors: 47 got the same label, and 45"),
        ({"no_graph": "It calls numpy."}, "It calls numpy."),
    ],
)
def test_the_page_of_an_own_model_names_its_engine_and_judge(
    tmp_path, quick_figures, details, phrase
):
    make_study(tmp_path, [source(flips={0: 1})], details=details | {"subject": "own model"})
    with write_study(tmp_path) as writer:
        columns = {"source_index": [0], "candidate_index": [0], "confirmed": [True]}
        writer.put("confirmations", columns, bit_exact=False)
    text = words(write_report(Study(tmp_path)))
    finding, methods = text.split("Not in this study")
    assert phrase in finding and phrase in methods
    assert "Confirmed on your model" in text and "the reference" not in text


@pytest.mark.parametrize("vision", ["protanopia", "deuteranopia", "tritanopia"])
def test_outcomes_stay_apart_for_colour_blind_readers(full, browser, vision):
    browser.open(full[1], 500, 200)
    places = browser.evaluate(
        "document.querySelector('.key').scrollIntoView();"
        "[...document.querySelectorAll('.key i')].map(e => e.getBoundingClientRect().toJSON())"
    )
    browser.call("Emulation.setEmulatedVisionDeficiency", type=vision)
    seen = browser.screenshot()
    colours = [seen.getpixel((place["x"] + 5, place["y"] + 5)) for place in places]
    assert len(colours) == 4 and ImageColor.getrgb(COLORS["adverse"]) not in colours
    assert min(itertools.starmap(math.dist, itertools.combinations(colours, 2))) > 60


def test_the_finding_and_the_maps_of_a_study_made_by_hand(tmp_path, quick_figures):
    sources = [source(flips={2: 1, 5: 2}), source(), source(1, 0, {0: 1}), source(flips={3: 2})]
    study = make_study(tmp_path, sources, class_names=["yes", "no", "up"])
    assert "No vulnerable source has been confirmed" in summary_html(study)
    with write_study(tmp_path) as writer:
        columns = {"source_index": [0, 3], "candidate_index": [5, 3], "confirmed": [True, False]}
        writer.put("confirmations", columns, bit_exact=False)
        writer.manifest.details["skipped"] = {"controls": "no event file"}
        writer.table("replay-exact-cpu", bit_exact=True)  # Begun, and never finished.
    assert main(["report", str(tmp_path)]) == 0
    text = words(tmp_path / "report.html")
    for phrase in [
        "2 of 3 correctly classified sources can be made wrong by moving one count",
        "from 75.00% to 66.67%",
        "the reference confirms 1 and leaves 1 unconfirmed",
        "from bin 3 (15 ms) of feature 0 to bin 2, and “yes” becomes “up”. Confirmed",
        "from bin 2 (10 ms) of feature 2 to bin 1, and “yes” becomes “up”. Not confirmed",
        "Reason: no event file. ssc-geometry controls DIR",
        "ssc-geometry replay DIR",
        "too few sources",
    ]:
        assert phrase in text
    assert "Adverse 3 12.5000% 6 15.0000% 2" in printed(print_summary, Study(tmp_path))
    pixels = np.array(maps.source_maps(study, [0])[0].image.convert("RGB"))[::-1]
    adverse = (pixels == ImageColor.getrgb(COLORS["adverse"])).all(axis=2)
    assert np.argwhere(adverse).tolist() == [[0, 2 * 3], [1, 2 * 1 + 1]]


DEGENERATE = {
    "no correct source": (
        [source(1, 0, {0: 1}), source(2, 0, {1: 1})],
        3,
        "none can be made wrong",
    ),
    "no adverse neighbor": ([source(), source(1, 1)], 3, "0 of 2 correctly classified sources"),
    "one class": ([source(), source()], 1, "No correct source has an adverse neighbor"),
    "one source": ([source(flips={0: 1})], 2, "1 of 1 correctly classified source can"),
    "no neighbors": ([source(counts=LONELY), source(counts=0 * LONELY)], 3, "not applicable"),
    "some neighbors": ([source(counts=LONELY), source(flips={0: 1})], 3, "1 of 2 correctly"),
}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("case", DEGENERATE)
def test_a_degenerate_study_gets_a_complete_report_that_says_so(tmp_path, quick_figures, case):
    sources, classes, phrase = DEGENERATE[case]
    study = make_study(tmp_path / "study", sources, classes)
    text = words(write_report(study))
    assert phrase in text and "What made this study" in text
    assert main(["compare", *[str(study.folder)] * 2, "--out", str(tmp_path)]) == 0
    text += printed(print_summary, study) + words(tmp_path / "compare.html")
    assert not re.search(r"\b(nan|inf|NaN|NA)\b", text)


def test_the_report_of_the_published_records_has_the_papers_finding(tmp_path, quick_figures):
    shutil.copytree(published_study().folder, tmp_path, dirs_exist_ok=True)
    text = words(write_report(Study(tmp_path)))
    for phrase in ["13 of 84 correctly", "93% in 5 sources", "from 84.00% to 84.54%", "CC BY 4.0"]:
        assert phrase in text
    assert "Adverse 5,157 0.7112% not recorded" in text and "[0.2532%, 1.6978%]" in text


def test_a_folder_with_only_a_benchmark(tmp_path, quick_figures):
    made = {"split": "valid", "contract": "native", "engine": "exact", "device": "cpu"}
    name = "-".join(["benchmark", *made.values()])
    with write_study(tmp_path, Manifest("exact")) as writer:
        columns = {"source_index": [0, 1, 2], "label": [0, 1, 1], "prediction": [0, 1, 0]}
        writer.put(name, columns, bit_exact=True, population=3, group_size=1, **made)
    text = words(write_report(Study(tmp_path)))
    assert "no finished census" in text and "2 / 3 66.6667% 75.0000% 66.6667%" in text
    assert "2 / 3" in printed(stage_summaries.print_benchmark, Study(tmp_path), name)
    with write_study(tmp_path) as writer:
        writer.discard(name)
    write_report(Study(tmp_path))
    assert not list(tmp_path.glob("report/table_2.*"))


def test_class_names_stay_text(tmp_path):
    names = ["<b>", "=1+1", r"$\x_{1}$ & [red]a|b"]
    sources = [source(label, label, {0: (label + 1) % 3}) for label in range(3)]
    study = make_study(tmp_path, sources, class_names=names)
    page, table = write_report(study), tmp_path / "report/vulnerable_sources"
    assert "<b>" not in page.read_text() + summary_html(study)
    assert all(name in words(page) and name in printed(print_summary, study) for name in names)
    with table.with_suffix(".csv").open(newline="") as stream:
        assert [row["class_name"] for row in csv.DictReader(stream)] == ["<b>", "'=1+1", names[2]]
    latex = table.with_suffix(".tex").read_text()
    assert r"\ensuremath{<}b\ensuremath{>}" in latex and r"\$\textbackslash{}x\_\{1\}\$ \&" in latex
    assert r"\<b\>" in table.with_suffix(".md").read_text()
    maps.save_map(study, 2, tmp_path / "map.png")
    assert Image.open(tmp_path / "map.png").width > 1000


@pytest.mark.parametrize(
    ("name", "phrase"),
    [
        ("delete", "Remove one count from bin 1 (5 ms) of feature 1,"),
        ("insert", "Add one count to bin 0 (0 ms) of feature 1,"),
        ("feature", "from bin 1 (5 ms) of feature 1 to bin 1 (5 ms) of feature 0,"),
    ],
)
def test_the_witness_is_spelled_out_in_every_neighborhood(tmp_path, name, phrase):
    study = make_study(tmp_path, [source(flips={1: 2})], neighborhood=neighborhoods.named(name))
    assert phrase in maps.source_maps(study, [0])[0].witness_words


def test_a_hundred_large_noisy_maps_stay_under_ten_megabytes(tmp_path, full):
    rng = np.random.default_rng(0)
    counts = rng.integers(0, 4, (300, 700)).astype(np.uint16)
    flips = dict.fromkeys(rng.integers(0, 300_000, 30_000).tolist(), 1)
    (drawn,) = maps.source_maps(make_study(tmp_path, [source(0, 0, flips, counts)]), [0])
    assert full[1].stat().st_size + maps.MOST_MAPS * (len(drawn.png) * 4 / 3 + 5000) < 10e6


def test_a_report_of_changed_records_is_refused(tmp_path, capsys):
    study = make_study(tmp_path, [source()])
    study.files("candidates")[0].write_bytes(b"")
    assert main(["report", str(tmp_path)]) == 1
    assert "does not match its manifest" in capsys.readouterr().err


def test_compare_finds_the_source_that_drives_the_difference(tmp_path, capsys, quick_figures):
    a = make_study(tmp_path / "a", [source(), source(0, 1), source(flips={0: 1})])
    flipped = source(flips={0: 1, 1: 1, 2: 1})
    b = make_study(tmp_path / "b", [source(), flipped, source(flips={1: 1})])
    assert main(["compare", str(a.folder), str(b.folder), "--out", str(tmp_path)]) == 0
    assert "16.67 points higher" in words(tmp_path / "compare.html")
    assert pd.read_csv(tmp_path / "compare/drivers.csv")["source_index"].tolist() == [1]
    cohorts = pd.read_csv(tmp_path / "compare/cohorts.csv").query("rate == 'changed'")
    assert cohorts["sources"].tolist() == [3, 2, 1, 0, 0]
    shown = printed(stage_summaries.print_map_comparison, b, a)
    assert "Only here: 1." in shown and "18 candidates on identical inputs, 13 have" in shown
    for name, sources in [("different sources", [source()]), ("different data", [source(2)] * 3)]:
        other = make_study(tmp_path / name, sources)
        assert main(["compare", str(a.folder), str(other.folder), "--out", str(tmp_path)]) == 2
        assert f"of {name}" in capsys.readouterr().err


def test_each_stage_prints_its_section(full):
    study = full[0]
    assert "T3: class changed" in printed(stage_summaries.print_replicas, study)
    replayed = printed(stage_summaries.print_replay, study, "replay-reference-cpu")
    assert (
        f"of {study.sources['class_changed_unique'].sum()} candidates replayed on both" in replayed
    )
