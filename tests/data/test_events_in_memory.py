"""Events, labels and datasets as people hold them, against plain loops and Tonic."""

import random
import tracemalloc

import h5py
import numpy as np
import pandas as pd
import pytest
import tonic
import torch
from tonic import transforms
from torch import nn
from torch.utils.data import ConcatDataset, Subset

import ssc_geometry
from ssc_geometry.data import spool
from ssc_geometry.data.corpus import ArrayCorpus
from ssc_geometry.errors import InputError
from ssc_geometry.request import Request
from tests.conftest import FIXTURES

SENSOR = (5, 3, 2)


def split_of(inputs, labels=None, **options):
    with Request(None, inputs, labels, **options).open_inputs() as split:
        return split


def frames_of(events, **options):
    split = split_of([events], [0], **options)
    return split[0].counts.reshape(-1, *split.frame_shape)


def recording(seed, number=60):
    """Unsorted, and on whole milliseconds, so that many events lie on a bin's edge."""
    rng = np.random.default_rng(seed)
    limits = {"x": 5, "y": 3, "p": 2, "t": 300}
    events = {name: rng.integers(0, limit, number) for name, limit in limits.items()}
    return events | {"t": (events["t"] + 7) * 1000}


def plain_frames(events, bin_us, steps=None):
    bins = (events["t"] - min(events["t"])) // bin_us
    frames = np.zeros((steps or max(bins) + 1, *SENSOR[::-1]), int)
    for step, p, y, x in zip(bins, *(events[name] for name in "pyx"), strict=True):
        if step < len(frames):
            frames[step, p, y, x] += 1
    return frames


def records(events, **types):
    names = list(types or events)
    columns = [events[name].astype(types.get(name, events[name].dtype)) for name in names]
    return np.rec.fromarrays(columns, names=names)


class Recordings(tonic.Dataset):
    sensor_size = SENSOR
    classes = ("left", "right")

    def __len__(self):
        return 4

    def __getitem__(self, index):
        events = np.sort(np.asarray(records(recording(range(4)[index]))), order="t")
        return self.transform(events) if self.transform else events, index % 2


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("steps", [None, 20, 400])
def test_a_cameras_events_in_any_form_give_the_frames_of_a_plain_loop(seed, steps):
    events = recording(seed)
    forms = [
        (events, None),
        (records(events, p=bool, t="u4", y="u1", x="i1"), None),
        (records(events | {"p": 2 * events["p"] - 1}), "us"),
        (pd.DataFrame(events | {"t": events["t"] // 1000}), "ms"),
        ({name: torch.tensor(row) for name, row in events.items()}, None),
        (events | {"t": events["t"] / 1e6}, "s"),
    ]
    expected = plain_frames(events, 1000 * (seed + 1), steps)
    for form, unit in forms:
        found = frames_of(form, sensor_size=SENSOR, time_unit=unit, bin_ms=seed + 1, steps=steps)
        assert np.array_equal(found, expected)


def test_true_times_lie_in_the_cells_that_count_them():
    camera = split_of([recording(0)], [0], sensor_size=SENSOR, bin_ms=4, time_origin=0)
    assert np.array_equal(camera.corpus.timed_events(0).positions, recording(0)["t"] / 4000)
    with Request(None, FIXTURES / "tiny.h5").open_inputs() as file:
        for split in (camera, file):
            events, counts = split.corpus.timed_events(0), np.zeros_like(split[0].counts)
            np.add.at(counts, (events.positions.astype(int), events.features), 1)
            assert counts.any() and np.array_equal(counts, split[0].counts)
    assert split_of([np.ones((2, 2))], [0]).corpus.timed_events(0) is None


SOUND = {"t": np.array([100, 105, 385, 391]), "x": np.array([0, 139, 4, 699])}
CAMERA = {"sensor_size": SENSOR}


@pytest.mark.parametrize(("unit", "scale"), [("s", 1e-3), ("ms", 1), ("us", 1000)])
def test_a_cochleas_events_in_each_unit(unit, scale):
    counts = frames_of(SOUND | {"t": SOUND["t"] * scale}, time_unit=unit)
    assert counts.shape == (59, 140)
    assert np.argwhere(counts).tolist() == [[0, 0], [1, 27], [57, 0], [58, 139]]


@pytest.mark.parametrize(
    ("events", "options", "cause"),
    [
        (SOUND, {}, "time_unit"),
        (SOUND | {"t": SOUND["t"] * 20.01}, {"bin_ms": 1}, "time_unit"),
        (SOUND, {"time_unit": "s"}, "limits are"),
        (SOUND | {"x": SOUND["x"] // 5}, {"time_unit": "ms"}, "channel_group=1"),
        (SOUND | {"x": SOUND["x"] + 1}, {}, "x = 700"),
        (SOUND | {"p": np.array([0, 1, 1, 0])}, {}, r"sensor_size=\(700, 1, 2\)"),
        (SOUND | {"x": [1, 2]}, {}, "unequal length"),
        (SOUND | {"t": [0, 1, 2, np.nan]}, {}, "NaN"),
        ({"times": [0], "units": [0]}, {}, "need t and x"),
        (SOUND, CAMERA, "lacks the field y"),
        (recording(0), {}, "Give sensor_size"),
        (recording(0), {"sensor_size": (3, 5, 2)}, "x = [34]"),
        (recording(0), {"sensor_size": (5, 2, 2)}, "y = 2"),
        (recording(0), {"sensor_size": (5, 3, 1)}, "second polarity"),
        (recording(0), {"sensor_size": (5, 3)}, "width, height, polarities"),
        (recording(0), CAMERA | {"channel_group": 5}, "Leave out channel_group"),
        (recording(0), CAMERA | {"steps": 1, "time_origin": 0}, "no event in its 1 steps"),
        (recording(0) | {"p": np.arange(60) % 3 - 1}, CAMERA, "field p must be"),
        (recording(0) | {"t": np.arange(60) + 10**15}, CAMERA | {"time_origin": 0}, "time_origin"),
        (recording(0), CAMERA | {"time_axis": 1}, "Leave out time_axis"),
        (np.ones((9, 4)), {"time_origin": 0}, "Leave out time_origin"),
        (np.ones((9, 4)), {"time_axis": 2}, "no axis 2"),
        (np.ones((2312, 4)), {}, "time_axis"),
        (np.ones((9, 4)), CAMERA, "give it the fields"),
        (np.ones((9, 4)), {"steps": 5}, "binned already"),
    ],
)
def test_what_would_be_a_guess_is_refused(events, options, cause):
    with pytest.raises(InputError, match=cause):
        frames_of(events, **options)


def test_channels_and_polarities_stay_apart_as_the_sensor_says():
    events = SOUND | {"x": np.array([0, 63, 4, 9]), "p": np.array([0, 1, 1, 0])}
    frames = frames_of(events, time_unit="ms", sensor_size=(64, 1, 2))
    assert frames.shape == (59, 2, 1, 64)
    assert np.argwhere(frames[:, :, 0]).tolist() == [[0, 0, 0], [1, 1, 63], [57, 1, 4], [58, 0, 9]]


@pytest.mark.parametrize("channels", [64, 140, 700])
def test_the_model_says_how_many_channels_there_are(channels, tmp_path):
    events = SOUND | {"x": np.array([0, 50, 4, 9])}
    options = {"time_unit": "ms", "channel_group": 1, "readout": "sum", "engine": "general"}
    model = nn.Linear(channels, 2)
    study = ssc_geometry.audit(model, [events], [0], tmp_path, stages=["census"], **options)
    assert study.frame_shape == (channels,)
    assert set(study.candidates["feature"]) == {0, 50, 4, 9}


def test_so_it_does_for_an_event_file(tmp_path):
    with h5py.File(tmp_path / "few.h5", "w") as file:
        file["spikes/times"], file["spikes/units"] = [SOUND["t"] / 1000], [[0, 7, 4, 2]]
        file["labels"] = [0]
    options = {"channel_group": 1, "readout": "sum", "engine": "general", "stages": ["census"]}
    study = ssc_geometry.audit(nn.Linear(8, 2), tmp_path / "few.h5", out=tmp_path / "s", **options)
    assert study.frame_shape == (8,) and set(study.candidates["feature"]) == {0, 7, 4, 2}


def test_an_event_file_takes_the_same_options(tmp_path):
    with h5py.File(tmp_path / "ms.h5", "w") as file:
        file["spikes/times"], file["spikes/units"] = [SOUND["t"]], [SOUND["x"]]
        file["labels"] = [0]
    found = split_of(tmp_path / "ms.h5", time_unit="ms", steps=58)
    assert np.array_equal(found[0].counts, frames_of(SOUND, time_unit="ms")[:58])
    assert "1 of 4 events came after" in found.corpus.notes[0]


def test_labels_in_any_form():
    inputs, names = np.ones((3, 4, 2)), ["no", "yes", "stop"]
    for labels in (np.eye(3)[[2, 0, 1]], torch.tensor([[2], [0], [1]]), ["stop", b"no", "yes"]):
        items = list(zip(inputs, labels, strict=True))
        for split in (
            split_of(inputs, labels, class_names=names),
            split_of(items, class_names=names),
        ):
            assert split.corpus.labels.tolist() == [2, 0, 1]
        assert not ssc_geometry.check(lambda x: x.sum(1), items).failures
    triples = split_of([(x, 1, "speaker") for x in inputs]).corpus
    assert triples.labels.tolist() == [1, 1, 1] and "the rest was not used" in triples.notes[0]
    for labels in (names, np.full((3, 3), 1 / 3), np.ones((3, 3)), [None] * 3):
        with pytest.raises(InputError, match="Input 0 has the label"):
            split_of(inputs, labels)


def test_a_tonic_dataset_works_raw_framed_and_cached(tmp_path):
    to_frame = tonic.transforms.ToFrame(SENSOR, time_window=5000, start_time=0, end_time=400_000)
    raw, framed = Recordings(tmp_path), Recordings(tmp_path, transform=to_frame)
    expected = [framed[index][0] for index in range(4)]
    for dataset in (
        raw,
        framed,
        tonic.DiskCachedDataset(raw, str(tmp_path / "raw")),
        tonic.DiskCachedDataset(framed, str(tmp_path / "framed")),
        Subset(tonic.MemoryCachedDataset(raw), range(4)),
    ):
        has_events = dataset[0][0].ndim == 1
        split = split_of(dataset, steps=80, time_origin=0 if has_events else None)
        assert split.frame_shape == (2, 3, 5) and split.corpus.class_names == ["left", "right"]
        assert np.array_equal(split.samples(4), np.reshape(expected, (4, 80, 30)))
        assert not any("vary" in note for note in split.corpus.notes)


class Cropping:
    """A user's wrapper, which passes on the size of the dataset that it crops."""

    def __init__(self, base):
        self.base, self.sensor_size = base, base.sensor_size

    def __len__(self):
        return len(self.base)

    def __getitem__(self, index):
        events, label = self.base[index]
        return events[events["x"] < 4], label


class CroppingSubclass(Recordings):
    def __getitem__(self, index):
        events, label = super().__getitem__(index)
        return events[events["x"] < 4], label


@pytest.mark.parametrize(
    ("transform", "size"),
    [
        (transforms.Downsample(spatial_factor=0.5), (3, 2, 2)),
        (transforms.Downsample(sensor_size=SENSOR, target_size=(4, 3)), (4, 3, 2)),
        (transforms.CenterCrop(SENSOR, (4, 3)), (4, 3, 2)),
        (
            transforms.Compose([transforms.DropEvent(0.1), transforms.RandomCrop(SENSOR, (5, 2))]),
            (5, 2, 2),
        ),
        (transforms.MergePolarities(), (5, 3, 1)),
        (lambda events: events[events["y"] < 2], (5, 2, 2)),
    ],
)
def test_a_transform_that_resizes_needs_its_sensor_size(tmp_path, transform, size):
    raw, resized = Recordings(tmp_path), Recordings(tmp_path, transform=transform)
    for dataset in (
        resized,
        tonic.MemoryCachedDataset(raw, transform=transform),
        tonic.MemoryCachedDataset(resized, transform=transforms.DropEvent(0.1)),
        tonic.SlicedDataset(raw, tonic.slicers.SliceByTime(100_000), transform=transform),
        Subset(ConcatDataset([resized, tonic.MemoryCachedDataset(raw, None, transform)]), [0, 5]),
    ):
        with pytest.raises(InputError, match=r"reach only.*sensor_size"):
            split_of(dataset)
        assert split_of(dataset, sensor_size=size).frame_shape == size[::-1]


def test_a_crop_in_the_datasets_own_code_needs_its_sensor_size(tmp_path):
    for dataset in (Cropping(Recordings(tmp_path)), CroppingSubclass(tmp_path)):
        with pytest.raises(InputError, match=r"reach only \(4, 3, 2\).*sensor_size"):
            split_of(dataset)


def test_a_size_that_still_holds_is_taken(tmp_path):
    class Roomy(Recordings):
        sensor_size = (9, 9, 2)  # No event comes near its far edges.

    class Cropped(Recordings):
        sensor_size = (4, 3, 2)

    harmless = transforms.Compose([transforms.DropEvent(0.1), transforms.TimeAlignment()])
    for dataset, shape in [
        (Subset(tonic.MemoryCachedDataset(Roomy(tmp_path, harmless)), [0]), (2, 9, 9)),
        (Recordings(tmp_path, lambda events: events[::2]), (2, 3, 5)),
        (Cropped(tmp_path, transforms.CenterCrop(SENSOR, (4, 3))), (2, 3, 4)),
    ]:
        assert split_of(dataset).frame_shape == shape


def test_a_transform_that_rescales_time_needs_its_time_unit(tmp_path):
    dataset = Recordings(tmp_path, transforms.Downsample(time_factor=0.5))
    with pytest.raises(InputError, match=r"rescales time.*time_unit"):
        split_of(dataset)


@pytest.mark.parametrize("axis", [1, 3, -1, -3])
def test_time_on_any_axis_comes_first(axis):
    rng = np.random.default_rng(0)
    inputs = [rng.integers(3, size=(steps, 2, 3, 5)) for steps in (7, 9)]
    given = [torch.tensor(np.moveaxis(counts, 0, axis)) for counts in inputs]
    split = split_of(Subset(given, [0, 1]), [0, 1], time_axis=axis)
    assert split.frame_shape == (2, 3, 5) and split.options == {"time_axis": axis}
    assert split.binding.sha256 == split_of(inputs, [0, 1]).binding.sha256
    assert np.array_equal(split[1].counts, inputs[1].reshape(9, 30)) and not split.corpus.notes
    with pytest.raises(InputError, match=r"Input 1 has .* time_axis"):
        split_of(given, [0, 1])
    assert not any(split_of(inputs, [0, 1], time_axis=first).options for first in (0, -4))


def test_raw_nmnist_files_give_the_published_frames(shared):
    folder = shared / "zoo" / "nmnist_cnn"
    nmnist, files = tonic.datasets.NMNIST, sorted((folder / "raw").iterdir())
    events = [tonic.io.read_mnist_file(str(file), nmnist.dtype) for file in files]
    split = split_of(
        events, [0] * 4, sensor_size=nmnist.sensor_size, bin_ms=1, steps=300, time_origin=0
    )
    expected = np.load(folder / "inputs.npz")["counts"][:4]
    assert np.array_equal(np.reshape(split.samples(4), (4, 300, 2, 34, 34)), expected)


class Augmented:
    def __init__(self, draw, length=3):
        self.draw, self.length = draw, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.draw(), 0


def test_a_dataset_that_augments_is_read_once_and_leaves_the_streams_alone():
    def draw():
        return np.random.poisson(1, (4, 3)) + torch.randint(3, (4, 3)).numpy() + random.randrange(3)

    def streams():
        return random.getstate(), np.random.get_state()[1:3], torch.get_rng_state().numpy()

    before = streams()
    split = split_of(Augmented(draw))
    np.testing.assert_equal(streams(), before)
    assert np.array_equal(split[1].counts, split[1].counts) and "vary" in split.corpus.notes[0]
    draw()
    assert split_of(Augmented(draw)).binding.sha256 == split.binding.sha256  # So a run can resume.


def test_a_large_dataset_is_not_held_in_memory(monkeypatch):
    monkeypatch.setattr(spool, "_BYTES_IN_MEMORY", 2**18)
    tracemalloc.start()
    corpus = ArrayCorpus(Augmented(lambda: np.random.randint(60_000, size=(100, 200)), 500))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(corpus) * corpus[499].nbytes / 5
