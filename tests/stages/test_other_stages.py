"""Search, controls, the benchmark, replay and the compact form."""

import copy
import shutil

import numpy as np
import pytest
import torch
from conftest import FIXTURES, TINY
from random_networks import random_network

from ssc_geometry.errors import CheckError
from ssc_geometry.networks.spikescr.exact.engine import ExactEngine
from ssc_geometry.networks.spikescr.model import Shape
from ssc_geometry.networks.spikescr.neurons import LIF
from ssc_geometry.perturbations.neighborhoods import ADJACENT
from ssc_geometry.records.study import Study, matrix
from ssc_geometry.records.writer import write_study
from ssc_geometry.request import Request
from ssc_geometry.stages.compact import reproduction
from ssc_geometry.stages.model_gradients import scores_and_gradients
from ssc_geometry.stages.replay import run_replay
from ssc_geometry.subjects.kinds import load_subject
from ssc_geometry.support.progress import SILENT


@pytest.fixture
def study(tiny_audit, tmp_path):
    return shutil.copytree(tiny_audit.folder, tmp_path / "study")


@pytest.fixture
def surrogate():
    return load_subject(Request(FIXTURES / "tiny.pt")).with_gradients("cpu")


def rival_gradients(surrogate, counts, predicted):
    return scores_and_gradients(surrogate, "cpu", counts, np.eye(35) - np.eye(35)[predicted])


def scores_under(study, condition):
    return np.stack(study.table("controls").query("condition == @condition")["scores"])


@pytest.mark.parametrize(
    ("condition", "key"),
    [
        ("native", "clean_scores"),
        ("padded", "padded_singleton_scores"),
        ("batch", "batch_scores"),
        ("reversed", "reversed_batch_scores"),
        ("isolated", "padded_singleton_scores"),
    ],
)
def test_controls_follow_the_public_outputs(tiny_audit, tiny_expected, condition, key):
    np.testing.assert_allclose(scores_under(tiny_audit, condition), tiny_expected[key], atol=1e-4)


def test_only_joint_isolation_or_the_correction_removes_the_order_effect(tiny_audit):
    for name, removed in {"isolated": 1, "corrected": 1, "q_isolated": 0, "k_isolated": 0}.items():
        forward, backward = (scores_under(tiny_audit, name + end) for end in ("", "_reversed"))
        assert np.array_equal(forward, backward) == removed
    pairs = tiny_audit.table("pairs").set_index("mode")
    assert pairs["order_score_max_abs"].eq(0).to_dict() == {
        "original": False,
        "q": False,
        "k": False,
        "qk": True,
    }


def test_padded_scores_split_into_prefix_and_added_bins(tiny_audit, tiny_inputs):
    prefix, extra = (
        matrix(tiny_audit.arrow("padding")[f"{x}_scores"]) for x in ("prefix", "extra")
    )
    np.testing.assert_allclose(prefix + extra, scores_under(tiny_audit, "padded"), atol=1e-5)
    np.testing.assert_allclose(prefix.sum(1), [len(counts) for counts in tiny_inputs], atol=1e-4)


@pytest.mark.slow
def test_gradients_equal_spikingjellys_singleton_passes(tiny, surrogate, tiny_inputs):
    counts, model = tiny_inputs[0][:8], copy.deepcopy(tiny)
    for module in model.modules():
        module.training = isinstance(module, LIF)
    _, gradients = rival_gradients(surrogate, counts, 5)
    for rival in set(range(35)) - {5}:
        x = torch.tensor(counts[None], dtype=torch.float32, requires_grad=True)
        scores = model(x)[0]
        expected = torch.autograd.grad(scores[rival] - scores[5], x)[0][0].numpy()
        assert np.abs(gradients[rival] - expected).max() <= 1e-4 * np.abs(expected).max()


def test_rankings_and_witnesses(tiny_audit, surrogate, tiny_inputs, tiny_expected):
    recorded = tiny_audit.table("gradients")["runner_up_gradient"][0].reshape(-1, 140)
    np.testing.assert_allclose(
        recorded, tiny_expected["runner_up_gradient_source0"].reshape(-1, 140), atol=1e-4
    )
    moves, predicted = ADJACENT.moves(tiny_inputs[0]), tiny_expected["clean_scores"][0].argmax()
    scores, g = rival_gradients(surrogate, tiny_inputs[0], predicted)
    gains = np.delete(
        g[:, moves.to_bin, moves.feature] - g[:, moves.from_bin, moves.feature], predicted, 0
    )
    expected = {
        "runner_up": recorded[moves.to_bin, moves.feature]
        - recorded[moves.from_bin, moves.feature],
        "max_directional_gain": gains.max(0),
        "max_predicted_target_margin": (
            gains + np.delete(scores - scores[predicted], predicted)[:, None]
        ).max(0),
    }
    adverse = tiny_audit.candidates.query("source_index == 0 and transition_code == 1").index
    witnesses = tiny_audit.table("witnesses").query("source_index == 0").set_index("policy")
    for policy, rows in tiny_audit.table("rankings").query("source_index == 0").groupby("policy"):
        np.testing.assert_allclose(rows["move_score"], expected[policy], atol=1e-6)
        best_first = rows.sort_values(["move_score", "candidate_index"], ascending=[False, True])
        assert best_first["rank"].tolist() == list(range(1, len(moves) + 1))
        assert witnesses["rank"][policy] == rows["rank"].iloc[adverse].min()
    assert witnesses["prediction"].equals(witnesses["recorded_prediction"])


@pytest.mark.slow
def test_stages_on_their_own_add_to_a_study(cli, study, tiny_expected):
    assert cli("benchmark", study, "--contract", "batch", "--group-size", "1")[0] == 0
    variants = Study(study).variants
    assert len(variants("benchmark", contract="batch")) == 2
    for size, key in ((1, "clean_scores"), (64, "batch_scores")):
        (name,) = variants("benchmark", contract="batch", group_size=size)
        found = matrix(Study(study).arrow(name)["scores"])
        np.testing.assert_allclose(found, tiny_expected[key], atol=1e-4)


@pytest.mark.slow
def test_with_out_a_stage_adds_to_a_copy(cli, study, tmp_path):
    before = Study(study).manifest.tables
    assert cli("benchmark", study, "--engine", "reference", "--out", tmp_path / "copy")[0] == 0
    assert Study(study).manifest.tables == before
    assert Study(tmp_path / "copy").manifest.tables.keys() > before.keys()
    assert "not both" in cli("search", study, "--source-ids", "0")[1]


def test_no_command_builds_on_altered_records(cli, study, tiny_audit, tmp_path):
    (study / "traces" / "000000.parquet").write_bytes(b"altered")
    comparison = ["compare", tiny_audit.folder, study, "--out", tmp_path / "page"]
    for command in (comparison, ["replicas", study], ["benchmark", study]):
        code, printed = cli(*command)
        assert code == 1 and "does not match its manifest" in printed


def test_replay_covers_every_class_change_and_a_sample(tiny_audit):
    replayed = tiny_audit.table("replay-exact-cpu")["transition_code"]
    assert (replayed != 0).sum() == tiny_audit.sources["class_changed_unique"].sum()
    assert (replayed == 0).sum() == 4 * 64
    named = tiny_audit.table("witnesses")[["source_index", "candidate_index"]]
    assert len(named.merge(tiny_audit.table("replay-reference-cpu"))) == len(named)


def test_replay_fails_on_one_altered_bit_even_with_renewed_hashes(cli, study):
    with write_study(study) as writer:
        table = writer.study.arrow("candidates")
        columns = dict(zip(table.column_names, table.columns, strict=True))
        columns["scores"] = matrix(table["scores"]).copy()
        columns["scores"].view(np.uint32)[np.flatnonzero(table["transition_code"])[0], 3] ^= 1
        writer.discard("candidates")
        writer.put("candidates", columns, bit_exact=True)
    assert cli("verify", study)[0] == 0
    code, printed = cli("replay", study)
    assert code == 1
    assert "bit for bit" in printed


def test_replay_fails_on_one_changed_weight(cli, study, tiny, tmp_path):
    model = copy.deepcopy(tiny)
    model.head.weight[3, 4] += 0.01
    torch.save(model.state_dict(), tmp_path / "other.pt")
    assert cli("replay", study, "--checkpoint", tmp_path / "other.pt")[0] == 1
    with write_study(study) as writer, pytest.raises(CheckError, match="bit for bit"):
        writer.discard("replay-exact-cpu")
        run_replay(writer, ExactEngine(model), workers=1, progress=SILENT)


@pytest.mark.slow
def test_the_compact_form_replays_and_knows_its_origin(cli, tiny_audit, tmp_path):
    compact = tmp_path / "compact"
    assert cli("compact", tiny_audit.folder, "--out", compact)[0] == 0
    before = (compact / "manifest.json").read_bytes()
    code, printed = cli("replay", compact, "--out", tmp_path / "copy")
    assert code == 0
    assert (compact / "manifest.json").read_bytes() == before
    assert Study(tmp_path / "copy").table("replay-exact-cpu")["recorded_scores"].notna().all()
    assert "Bit-exact" in printed
    assert reproduction(tiny_audit, compact).startswith("Reproduced")
    assert reproduction(Study(FIXTURES / "study_format_1"), compact) is None
    altered = Study(tiny_audit.folder)
    altered.manifest.tables["traces"].canonical_sha256 = "0"
    assert reproduction(altered, compact).endswith("committed ones: traces.")


@pytest.mark.slow
def test_an_archive_is_replayed_and_audited_again(cli, tiny_audit, tmp_path):
    archive = tmp_path / "archive"
    assert cli("export", tiny_audit.folder, "--out", archive)[0] == 0
    assert cli("replay", "--archive", archive, "--out", tmp_path / "replay")[0] == 0
    code, printed = cli(
        "audit", "--archive", archive, "--source-ids", "1", "--out", tmp_path / "new"
    )
    assert code == 0
    size = tiny_audit.sources["unique_candidates"][1]
    assert f"{size} have the same class" in " ".join(printed.split())
    assert "checkpoint.pt matches" in cli("verify", tmp_path / "new")[1]


@pytest.mark.parametrize(("depth", "layout"), [(3, "public"), (1, "corrected")])
@pytest.mark.slow
def test_another_depth_gets_every_section(cli, tmp_path, depth, layout):
    model = random_network(Shape(width=16, hidden=16, depth=depth, head_size=8, kernel=3), 0)
    torch.save({"state_dict": model.state_dict(), "qk_layout": layout}, tmp_path / "other.pt")
    out = tmp_path / "out"
    arguments = [
        "--checkpoint",
        tmp_path / "other.pt",
        *TINY[2:],
        "--bin-ms",
        "40",
        "--sources",
        "2",
    ]
    code, printed = cli("audit", *arguments, "--out", out)
    assert code == 0, printed
    assert cli("verify", out)[0] == 0
    assert matrix(Study(out).arrow("traces")["rms_change"]).shape[1] == 1 + 3 * depth
    page = (out / "report.html").read_text()
    for section in ("census", "traces", "replacement", "search", "padding", "isolation", "replay"):
        assert f'id="section-{section}"' in page
