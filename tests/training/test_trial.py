import numpy as np
import pandas as pd
import pytest
import torch
from conftest import ROOT

from ssc_geometry.analysis.remedies import compare_methods
from ssc_geometry.data.event_writer import write_events
from ssc_geometry.data.events import open_events
from ssc_geometry.models.checkpoint import read_checkpoint
from ssc_geometry.perturbations.neighborhoods import ADJACENT
from ssc_geometry.training.methods import METHODS
from ssc_geometry.training.small_network import binned
from ssc_geometry.training.trial import TOY


def made_up(vulnerable_by_method, seeds=(1, 2, 3)):
    """400 sources. The last 100 are wrong, and the first few, by seed, are vulnerable."""
    source = np.arange(400)
    frames = [
        pd.DataFrame(
            {
                "source_index": source,
                "method": method,
                "seed": seed,
                "correct": source < 300,
                "vulnerable": source < vulnerable,
                "robust": (source >= vulnerable) & (source < 300),
                "moves_allowed": np.where(source < 100, 2, 0),
                "moves_to_break": np.where(source < vulnerable, 2, np.nan),
                "jitter_ms_5": np.where(source < 100, 0.25, np.nan),
            }
        )
        for method, counts in vulnerable_by_method.items()
        for seed, vulnerable in zip(seeds, counts, strict=True)
    ]
    return pd.concat(frames, ignore_index=True)


def compared(vulnerable_by_method):
    return compare_methods(made_up(vulnerable_by_method)).set_index(["measure", "dose", "method"])


def test_shares_have_their_own_denominators_and_intervals_are_paired():
    table = compared({"none": [60] * 3, "twin": [60] * 3, "half": [30] * 3})
    half = table.xs("half", level="method")
    assert half.value.tolist() == pytest.approx([0.75, 0.675, 0.1, 0, 0.3, 0.25])
    found = half.loc["vulnerable", 1]
    assert (found.difference, found.ratio) == pytest.approx((-0.1, 0.5))
    # The difference is a share of 30 in 300, whose normal interval is known.
    reach = 1.96 * (0.1 * 0.9 / 300) ** 0.5
    assert [found.difference_low, found.difference_high] == pytest.approx(
        [-0.1 - reach, -0.1 + reach], abs=0.003
    )
    twin = table.xs("twin", level="method")
    assert not twin[["difference_low", "difference_high"]].to_numpy().any()


def test_a_gain_of_one_seed_alone_is_not_significant():
    table = compared({"none": [60] * 3, "lucky": [0, 60, 60]})
    found = table.loc["vulnerable", 1, "lucky"]
    assert found.difference < 0 == found.difference_high


def test_stored_results_are_tabled_against_the_aim(cli, tmp_path):
    results = tmp_path / "sources.parquet"
    vulnerable = {"none": [60] * 3, "jitter": [40] * 3, "neighbors": [28] * 3, "adverse": [5] * 3}
    made_up(vulnerable).to_parquet(results)
    code, printed = cli("remedies", "--results", results, "--out", tmp_path)
    assert code == 0 and (tmp_path / "remedies.png").exists(), printed
    rows = [line.split("|") for line in (tmp_path / "one_move.md").read_text().splitlines()]
    aims = {row[1].strip(): row[-2].strip() for row in rows if len(row) > 2}
    assert [aims[method] for method in vulnerable] == ["", "missed", "met", "shown"]
    code, printed = cli("remedies", "--results", tmp_path / "one_move.csv", "--out", tmp_path)
    assert code == 2 and "not the sources.parquet" in printed


def test_the_manual_gives_what_the_committed_results_say(cli, tmp_path):
    results = ROOT / "records/remedies/sources.parquet"
    code, printed = cli("remedies", "--results", results, "--out", tmp_path)
    assert code == 0, printed
    manual = (ROOT / "docs/remedies.md").read_text("utf-8").replace("\N{MINUS SIGN}", "-")
    table = (tmp_path / "one_move.md").read_text("utf-8")
    cells = [cell.strip() for cell in table.split("|") if "[" in cell]
    assert len(cells) == 4 * len(METHODS)
    assert [cell for cell in cells if cell not in manual] == []


@pytest.fixture
def files(tmp_path):
    """Three words, each in its own band of units."""
    rng, labels = np.random.default_rng(0), [0, 1, 2] * 2
    for split in ("train", "valid", "test"):
        events = [
            (rng.random(3000) * 0.2, rng.integers(100, size=3000) + 250 * label) for label in labels
        ]
        write_events(tmp_path / f"words_{split}.h5", events, labels, ["a", "b", "c"])
    return ["--train", tmp_path / "words_train.h5", "--valid", tmp_path / "words_valid.h5"]


def test_the_trial_needs_a_test_split_of_its_own(cli, files, tmp_path):
    code, printed = cli("remedies", *files, "--test-data", files[3], "--out", tmp_path / "out")
    assert code == 2 and "other speakers" in printed
    (tmp_path / "words_test.h5").unlink()
    code, printed = cli("remedies", *files, "--out", tmp_path / "out")
    assert code == 2 and "--test-data" in printed and not (tmp_path / "out").exists()


@pytest.mark.slow
def test_the_toy_trial_agrees_with_brute_force(cli, files, tmp_path):
    out = tmp_path / "out"
    code, printed = cli("remedies", "--toy", *files, "--workers", 1, "--out", out)
    assert code == 0 and (out / "remedies.png").exists(), printed
    results = pd.read_parquet(out / "sources.parquet")
    assert set(results.method) == {"start", *METHODS} and results.correct.any()
    network = TOY.start.model(3).eval()
    with open_events(tmp_path / "words_test.h5") as test:
        for row in results[results.method != "start"].itertuples():
            network.load_state_dict(read_checkpoint(out / f"{row.method}-1/checkpoint.pt")[0])
            counts = binned(test, row.source_index)
            inputs = np.concatenate([counts[None], ADJACENT.moves(counts).apply(counts)])
            right = network(torch.from_numpy(inputs)).argmax(1) == row.label
            assert (row.correct, row.vulnerable) == (right[0], right[0] and not right.all())
