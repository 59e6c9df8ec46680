from collections import Counter

import numpy as np
import pytest
import torch
from small_replicas import SMALL, random_counts, random_replica

from ssc_geometry.cli import main
from ssc_geometry.data.binding import Binding
from ssc_geometry.data.event_writer import write_events
from ssc_geometry.data.events import open_events
from ssc_geometry.errors import CheckError, InputError
from ssc_geometry.models.checkpoint import save_checkpoint
from ssc_geometry.networks.replicas.definition import quantise
from ssc_geometry.records.manifest import Manifest
from ssc_geometry.records.study import Study, matrix
from ssc_geometry.records.verify import verify_records
from ssc_geometry.records.writer import write_study
from ssc_geometry.stages import replicas
from ssc_geometry.support.progress import SILENT
from ssc_geometry.training.replica import ReplicaRecipe

LABELS, SOURCES = [0, 1, 2, 1, 0], [3, 0, 4]


def brute_force(model, counts, label):
    """Every neighbor through the torch network, with nothing of the engine or the stage."""
    inputs = [counts]
    for (t, feature), count in np.ndenumerate(counts):
        for target in (t - 1, t + 1):
            if count and 0 <= target < len(counts):
                inputs.append(counts.copy())
                inputs[-1][t, feature] -= 1
                inputs[-1][target, feature] += 1
    batch = torch.tensor(np.array(inputs, np.float32))
    early, final = (spikes.transpose(0, 1).numpy() for spikes in model.spikes(batch))
    windows = np.stack([part.sum(1) for part in np.split(final, SMALL.windows, axis=1)], 1)
    classes, found = model(batch).argmax(1).tolist(), Counter(candidates=len(inputs) - 1)
    for i in range(1, len(inputs)):
        if classes[i] != classes[0]:
            kind = "corrective" if classes[i] == label else "lateral"
            found.update(["T3", "adverse" if classes[0] == label else kind])
        elif (windows[i] != windows[0]).any():
            found.update(["T2"])
        elif (final[i] != final[0]).any():
            found.update(["T1", "T1_final_layer"])
        else:
            found.update(["T1" if (early[i] != early[0]).any() else "T0"])
    return found


def test_outcomes_equal_a_brute_force_count(monkeypatch):
    monkeypatch.setattr(replicas, "_MOVES_A_BATCH", 50)
    names = ["candidates", "T0", "T1", "T2", "T3", "T1_final_layer"]
    names += ["adverse", "corrective", "lateral"]
    seen = Counter()
    for seed in range(6):
        model, counts = random_replica(SMALL, seed), random_counts(SMALL, seed)
        for label in range(SMALL.classes):
            row = replicas.count_outcomes(quantise(model), counts, label)
            expected = brute_force(model, counts, label)
            assert {name: row[name] for name in names} == {name: expected[name] for name in names}
            assert row["null_replays"] == -(-row["candidates"] // 50)
            seen += expected
    assert set(seen) == set(names) and seen["T1"] > seen["T1_final_layer"]


@pytest.mark.parametrize(("spoiled", "cause"), [(True, "null replay"), (False, "disagree")])
def test_a_wrong_kernel_is_caught(monkeypatch, spoiled, cause):
    def evaluate(*arguments, whole=False, right=replicas.evaluate):
        effects = right(*arguments, whole=whole)
        return effects._replace(logits=effects.logits + np.float32(whole == spoiled))

    monkeypatch.setattr(replicas, "evaluate", evaluate)
    with pytest.raises(CheckError, match=cause):
        replicas.count_outcomes(quantise(random_replica(SMALL)), random_counts(SMALL), 0)


@pytest.fixture
def files(tmp_path):
    rng = np.random.default_rng(0)
    utterances = [(rng.random(n), rng.integers(700, size=n)) for n in (80, 70, 60, 90, 0)]
    write_events(tmp_path / "events.h5", utterances, LABELS, ["a", "b", "c"])
    for seed in (0, 1):
        model = random_replica(SMALL, seed)
        facts = ReplicaRecipe(seed=seed).facts(model)
        save_checkpoint(tmp_path / f"{seed}.pt", model.state_dict(), **facts)
    return tmp_path / "events.h5", [tmp_path / "0.pt", tmp_path / "1.pt"]


def begin(folder, events):
    with write_study(folder, Manifest("exact", data=events and Binding.of_file(events))) as writer:
        columns = {"source_index": SOURCES, "label": [LABELS[i] for i in SOURCES]}
        writer.put("inputs", columns, bit_exact=True)
    return str(folder)


def stage(folder, events, checkpoints, workers=1):
    begin(folder, events)
    with write_study(folder) as writer, open_events(events) as data:
        replicas.run_replicas(writer, data, checkpoints, workers=workers, progress=SILENT)
    return Study(folder)


def test_tables_hold_every_source_and_utterance(tmp_path, files):
    study = stage(tmp_path / "study", *files)
    verify_records(study)
    rows, split = study.table("replicas"), study.table("replica_validation")
    assert list(zip(rows.replica, rows.seed, rows.source_index, strict=True)) == [
        (name, seed, index) for seed, name in enumerate("AB") for index in SOURCES
    ]
    assert (rows[["T0", "T1", "T2", "T3"]].sum(axis=1) == rows.candidates).all()
    assert (rows.candidates > 0).tolist() == [True, True, False] * 2
    assert split.label.tolist() == LABELS * 2
    with open_events(files[0]) as data:
        batch = torch.tensor(np.array([SMALL.counts(*data.events(i)) for i in range(5)])).float()
    expected = torch.cat([random_replica(SMALL, seed)(batch) for seed in (0, 1)])
    logits = matrix(study.arrow("replica_validation")["logits"])
    np.testing.assert_allclose(logits, expected, atol=1e-5)
    both = rows.merge(split, on=["replica", "source_index"])
    assert (both.clean_prediction == both.prediction).all()


def test_an_interrupted_run_resumes_to_the_same_records(tmp_path, files, monkeypatch):
    whole, calls = stage(tmp_path / "whole", *files, workers=3), []

    def count_outcomes(*arguments, real=replicas.count_outcomes):
        calls.append(arguments)
        if len(calls) == 5:
            raise KeyboardInterrupt
        return real(*arguments)

    monkeypatch.setattr(replicas, "count_outcomes", count_outcomes)
    with pytest.raises(KeyboardInterrupt):
        stage(tmp_path / "parts", *files)
    assert stage(tmp_path / "parts", *files).record_hashes() == whole.record_hashes()
    assert len(calls) == 7  # Six sources, and only the interrupted one twice.
    with pytest.raises(InputError, match="another checkpoints"):
        stage(tmp_path / "parts", files[0], files[1][::-1])


@pytest.mark.parametrize(
    ("labels", "cause"),
    [([0, 1, 7, 1, 0], "utterance 2: its label is 7"), ([0, 1], "no utterance 3")],
)
def test_unfit_data_is_refused_before_any_work(tmp_path, files, labels, cause):
    write_events(files[0], [([0.1], [5])] * len(labels), labels, [])
    with pytest.raises(InputError, match=cause):
        stage(tmp_path / "study", *files)
    assert list(Study(tmp_path / "study").manifest.tables) == ["inputs"]


def test_command_finds_moved_data_and_reports(tmp_path, files, capsys, monkeypatch):
    monkeypatch.setenv("SSC_GEOMETRY_CACHE", str(tmp_path / "cache"))  # It knows no other copy.
    command = [
        "replicas",
        begin(tmp_path / "study", files[0]),
        "--checkpoints",
        *map(str, files[1]),
    ]
    moved = files[0].rename(tmp_path / "moved.h5")
    assert main(command) == 2
    assert "Use --data" in capsys.readouterr().err
    assert main([*command, "--data", str(moved)]) == 0
    assert "T3" in capsys.readouterr().out
    assert "T3" in (tmp_path / "study" / "report.html").read_text()


def test_command_needs_a_study_of_events(tmp_path, capsys):
    assert main(["replicas", begin(tmp_path / "study", None)]) == 2
    assert "not made from an event file" in capsys.readouterr().err
