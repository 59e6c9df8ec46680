"""Times become bins: against whole-number arithmetic, the paper's formula and Tonic."""

from fractions import Fraction

import h5py
import numpy as np
import pytest
import tonic

from ssc_geometry.data import clock
from ssc_geometry.errors import InputError
from ssc_geometry.request import Request
from tests.data.test_events_in_memory import SENSOR, frames_of, split_of

MICROSECONDS = {"s": 10**6, "ms": 1000, "us": 1}


def opened(*data, **options):
    return Request(None, *data, **options).open_inputs()


def camera(times, seed=0):
    x, y, p = (np.random.default_rng(seed + n).integers(n, size=len(times)) for n in SENSOR)
    return {"t": times, "x": x, "y": y, "p": p}


def event_file(path, times):
    with h5py.File(path, "w") as file:
        file["spikes/times"], file["spikes/units"] = [times], [np.full(len(times), 699)]
        file["labels"] = [0]
    return path


@pytest.mark.parametrize("unit", MICROSECONDS)
@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_a_time_on_an_edge_or_a_microsecond_off_is_in_the_bin_that_it_means(unit, kind):
    rng = np.random.default_rng(0)
    for bin_us in (100, 300, 700, 1000, 2500, 5000):
        for first in [0, *rng.integers(4_000_000, size=5)]:
            edges = first + bin_us * np.arange(2000)
            true = np.r_[edges, edges + 1, edges[1:] - 1]
            times = (true / MICROSECONDS[unit]).astype(kind)
            for origin in (None, int(first) / MICROSECONDS[unit]):
                found = clock.positions(times, bin_us / 1000, unit, origin)
                assert np.array_equal(np.floor(found), (true - first) // bin_us)


@pytest.mark.parametrize("kind", [np.float32, np.float64])
@pytest.mark.parametrize("bin_ms", [0.1, 1 / 3, 1, 1000 / 60])
def test_edges_that_were_computed_in_floats_are_edges(kind, bin_ms):
    for first in range(20):
        steps = np.arange(first, first + 50).astype(kind)
        for unit, width in [("ms", bin_ms), ("s", bin_ms / 1000), ("us", bin_ms * 1000)]:
            assert clock.positions(steps * kind(width), bin_ms, unit).tolist() == list(range(50))


@pytest.mark.parametrize(
    ("kind", "unit", "first"),
    [("u1", "ms", 3), ("i2", "us", 7), ("u4", "us", 2**31), ("u8", "ns", 1_700_000_000 * 10**9)],
)
def test_whole_times_of_any_type_are_binned_exactly(kind, unit, first):
    stride = {"ms": 1, "us": 100, "ns": 33_333}[unit]
    times = np.array([first + stride * step for step in range(250)], kind)
    for width in (Fraction(1, 3), Fraction(1, 10), Fraction(5)):
        a_bin = width * {"ms": 1, "us": 10**3, "ns": 10**6}[unit]
        expected = [(int(time) - first) // a_bin for time in times]
        assert np.floor(clock.positions(times, float(width), unit)).tolist() == expected


def test_seconds_since_1970_keep_their_microseconds():
    true = 1_700_000_000_123_457 + np.r_[0:99_000:1000, 999:99_000:1000]
    assert np.array_equal(np.floor(clock.positions(true / 1e6, 1)), (true - true[0]) // 1000)


def test_float16_keeps_the_papers_arithmetic_to_the_bit():
    every = np.arange(0x4000, dtype=np.uint16).view(np.float16)  # From 0 to 2 s.
    for first in np.random.default_rng(0).integers(len(every), size=20):
        seconds = every[first:].astype(np.float64)
        for kind in (np.float16, np.float32):
            found = clock.positions(seconds.astype(kind), 5)
            assert np.array_equal(found, (seconds - seconds[0]) * 1000 / 5)


def test_naming_a_default_changes_nothing(tmp_path):
    true = np.arange(3, 200) * 1000
    sound = [{"t": true, "x": np.full(len(true), 699)}]
    file = event_file(tmp_path / "a.h5", np.float32(true / 1e6))
    for data, unit, first in [((sound, [0]), "us", 3000), ((file,), "s", 0.003)]:
        for named in ({}, {"steps": 197}, {"time_origin": first}, {"sensor_size": (700, 1, 1)}):
            for time_unit in (None, unit):
                with opened(*data, bin_ms=np.float32(1), time_unit=time_unit, **named) as split:
                    expected = [1] * 197 if "steps" in named else [1] * 195 + [2]
                    assert split[0].counts.sum(1).tolist() == expected
        plain, named = split_of(*data), split_of(*data, time_unit=unit, channel_group=5)
        assert (plain.options, plain.binding) == (named.options, named.binding)


@pytest.mark.parametrize("origin", [None, 0, 40_000])
def test_frames_are_tonics(origin):
    rng = np.random.default_rng(0)
    whole = []
    for seed in range(3):
        events = camera(np.sort(rng.integers(7000 * seed, 300_000, 400)), seed)
        whole.append((tonic.io.make_structured_array(*(events[name] for name in "xytp")), 0))
    sliced = tonic.SlicedDataset(whole, tonic.slicers.SliceByTime(70_000))
    to_frame = tonic.transforms.ToFrame(SENSOR, 3000, include_incomplete=True, start_time=origin)
    for dataset in (whole, sliced):
        split = split_of(dataset, sensor_size=SENSOR, bin_ms=3, time_origin=origin)
        assert split.options.get("time_origin") == origin
        for index in range(len(dataset)):
            expected = to_frame(dataset[index][0])
            assert np.array_equal(split[index].counts, expected.reshape(len(expected), -1))


@pytest.mark.parametrize("steps", [None, 40, 300])
@pytest.mark.parametrize(
    ("unit", "kind", "seconds"),
    [
        *[("s", float, seconds) for seconds in (0.3, 12, 3600)],
        *[("ms", float, seconds) for seconds in (0.3, 12, 200, 3600)],
        *[("ms", int, seconds) for seconds in (0.3, 6, 12)],
        *[("ns", int, seconds) for seconds in (0.3, 6, 3600)],
    ],
)
def test_another_unit_than_microseconds_is_refused(unit, kind, seconds, steps):
    a_second = {"s": 1, "ms": 10**3, "ns": 10**9}[unit]
    times = (np.random.default_rng(0).uniform(0, seconds, 300) * a_second).astype(kind)
    with pytest.raises(InputError, match="time_unit"):
        frames_of(camera(times), sensor_size=SENSOR, steps=steps)
    found = frames_of(camera(times), sensor_size=SENSOR, time_unit=unit, bin_ms=seconds * 100)
    assert (
        found.sum((1, 2, 3)).tolist()
        == np.bincount(((times - times.min()) * 10 / (seconds * a_second)).astype(int)).tolist()
    )


def test_minutes_in_whole_milliseconds_are_told_by_their_rate_or_their_steps():
    rng = np.random.default_rng(0)
    for events, steps in [(100_000, None), (300, 40)]:
        with pytest.raises(InputError, match="time_unit"):
            frames_of(camera(rng.integers(60_000, size=events)), sensor_size=SENSOR, steps=steps)


def test_a_file_in_milliseconds_is_refused_with_steps_too(tmp_path):
    file = event_file(tmp_path / "a.h5", np.linspace(0, 700, 50))
    for options in ({}, {"steps": 100}, {"saturate": True}):
        with pytest.raises(InputError, match="time_unit"), opened(file, **options) as split:
            split[0]


@pytest.mark.parametrize(
    ("ms", "bin_ms", "steps"),
    [
        (20, 5, None),
        (10, 0.1, None),
        (100, 50, 2),
        (300, 1, 1000),
        (18_000, 5, 40),
        (6000, 300, 20),
    ],
)
def test_ordinary_microseconds_are_not_refused(ms, bin_ms, steps):
    true = np.random.default_rng(0).integers(1000 * ms, size=2000)
    options = {"sensor_size": SENSOR, "bin_ms": bin_ms, "steps": steps}
    expected = frames_of(camera(true), time_unit="us", **options)
    for times in (true, true + 10**15, true.astype(float), true / 1e6 * 1e6):
        assert np.array_equal(frames_of(camera(times), **options), expected)
