import h5py
import numpy as np
import pytest
import soundfile

from ssc_geometry.cli import main
from ssc_geometry.data import encode as encoding
from ssc_geometry.data.audio import read_audio
from ssc_geometry.data.encode import encode
from ssc_geometry.data.events import open_events
from ssc_geometry.errors import InputError


def tone(pitch=700, rate=16_000, seconds=0.1):
    t = np.arange(round(rate * seconds)) / rate
    return 0.3 * np.sin(2 * np.pi * pitch * t) * np.sin(np.pi * t / seconds)


def record(path, samples=None, rate=16_000, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, tone(rate=rate) if samples is None else samples, rate, **options)
    return path


def contents(path):
    """Each recording's label and events."""
    with h5py.File(path) as file:
        names = [name.decode() for name in file["extra/recordings"]]
    with open_events(path) as data:
        return {name: (data.labels[i], *data.events(i)) for i, name in enumerate(names)}


@pytest.mark.parametrize("suffix", ["wav", "flac", "ogg"])
@pytest.mark.parametrize("rate", [8_000, 16_000, 22_050, 44_100, 48_000])
@pytest.mark.parametrize("gains", [[1.0], [0.5, 1.5]])
def test_formats_rates_and_channels_give_the_same_sound(tmp_path, suffix, rate, gains):
    path = record(tmp_path / f"a.{suffix}", np.outer(tone(rate=rate), gains), rate)
    np.testing.assert_allclose(read_audio(path), tone(), atol=0.03 if suffix == "ogg" else 1e-3)


def test_a_folder_as_people_keep_it(tmp_path, capsys):
    folder, out = tmp_path / "my clips é", tmp_path / "new" / "events é.h5"
    record(folder / "yes" / "low.wav", tone(300))
    record(
        folder / "Yes" / "deeper" / "high.WAV",
        np.c_[tone(3000, 44_100), tone(3000, 44_100)],
        44_100,
    )
    record(folder / "zero" / "silence.flac", np.zeros(1600))
    record(folder / "<b>ñ" / "click.wav", np.array([0.5]))
    record(folder / "apple" / "a.ogg")
    for stray in (".DS_Store", "yes/._low.wav", "yes/notes.txt", "__MACOSX/yes/low.wav"):
        (folder / stray).parent.mkdir(parents=True, exist_ok=True)
        (folder / stray).write_text("not sound")
    assert main(["encode", str(folder), "--out", str(out)]) == 0
    assert "Ignoring 1 file(s)" in capsys.readouterr().out
    assert list(out.parent.iterdir()) == [out]
    click, high, apple, low, silence = contents(out).values()
    assert [clip[0] for clip in (silence, low, high, click, apple)] == [0, 13, 13, 35, 36]
    assert np.median(high[2]) + 100 < np.median(apple[2]) < np.median(low[2])
    assert len(click[1]) == 0 and len(silence[1]) < len(low[1]) / 10
    assert (low[1].dtype, low[2].dtype) == (np.float16, np.uint16)
    assert (np.diff(low[1]) >= 0).all() and 0.05 < low[1].max() <= 0.1
    with open_events(out) as data:
        assert data.class_names[34:] == ["right", "<b>ñ", "apple"]


def test_events_depend_only_on_the_samples_and_the_seed(tmp_path):
    samples = (tone() * 2**15).astype(np.int16)
    record(tmp_path / "alone" / "no" / "x.wav", samples)
    record(tmp_path / "among" / "go" / "a.wav", tone(400))
    for name in ("b.flac", "c.flac"):
        record(tmp_path / "among" / "up" / name, samples)
    encode(tmp_path / "alone", tmp_path / "1.h5", workers=1)
    encode(tmp_path / "among", tmp_path / "2.h5", workers=3)
    encode(tmp_path / "alone", tmp_path / "3.h5", seed=1)
    alone, among, reseeded = (contents(tmp_path / f"{i}.h5") for i in (1, 2, 3))
    for name in ("up/b.flac", "up/c.flac"):
        np.testing.assert_equal(among[name][1:], alone["no/x.wav"][1:])
    assert not np.array_equal(reseeded["no/x.wav"][2], alone["no/x.wav"][2])


@pytest.fixture
def heard(monkeypatch):
    """The clips that reach the cochlea, which is left out where only files are at stake."""
    clips = []
    monkeypatch.setattr(
        encoding, "hear", lambda x, _seed: clips.append(x) or ([0.01], [len(clips)])
    )
    return clips


def cut_flac(path):
    whole = record(
        path, np.random.default_rng(0).uniform(-1, 1, 16_000), format="FLAC"
    ).read_bytes()
    path.write_bytes(whole[: len(whole) // 2])


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_text("not sound"), "cannot be read"),
        (lambda path: path.write_bytes(b""), "cannot be read"),
        (cut_flac, "cannot be read"),
        (lambda path: record(path, np.zeros(0)), "no samples"),
        (lambda path: record(path, tone(seconds=5)), "5.0 s; the limit is 4 s"),
        (lambda path: record(path, np.array([0, np.nan]), subtype="FLOAT"), "not finite"),
    ],
)
def test_a_bad_file_is_named(tmp_path, capsys, heard, spoil, cause):
    spoil(record(tmp_path / "in" / "yes" / "good.wav").with_name("spoilt.wav"))
    assert main(["encode", str(tmp_path / "in"), "--out", str(tmp_path / "out.h5")]) == 2
    message = capsys.readouterr().err
    assert "spoilt.wav" in message and cause in message
    assert not (tmp_path / "out.h5").exists()


def test_finished_clips_outlive_a_failure_and_a_changed_folder(tmp_path, heard):
    folder, out = tmp_path / "in", tmp_path / "out.h5"
    first, _ = (record(folder / "yes" / name) for name in ("a.wav", "b.wav"))
    cut_flac(folder / "yes" / "c.flac")
    with pytest.raises(InputError):
        encode(folder, out, workers=1)
    out.write_text("someone's work")
    with pytest.raises(InputError, match="exists already"):
        encode(folder, out, workers=1)
    assert out.read_text() == "someone's work"
    out.unlink()
    first.unlink()
    record(folder / "yes" / "c.flac")
    assert encode(folder, out, workers=1) == {out: 2}
    assert [units.tolist() for _, _, units in contents(out).values()] == [[2], [3]]


def test_speakers_are_split_by_their_id(tmp_path, heard):
    for name in ("yes/0a_nohash_0", "no/0a_nohash_1", "yes/0b_nohash_0", "yes/10_nohash_0"):
        record(tmp_path / "in" / f"{name}.wav")
    encode(tmp_path / "in", tmp_path / "x.h5", split_by_speaker=True)
    assert {path.name: list(contents(path)) for path in tmp_path.glob("*.h5")} == {
        "x_valid.h5": ["no/0a_nohash_1.wav", "yes/0a_nohash_0.wav"],
        "x_test.h5": ["yes/0b_nohash_0.wav"],
        "x_train.h5": ["yes/10_nohash_0.wav"],
    }


def test_a_named_speaker_stays_in_one_split(tmp_path, heard, capsys):
    for name in ("yes/maria_1.wav", "no/maria_2.wav"):
        record(tmp_path / "in" / name)
    command = ["encode", str(tmp_path / "in"), "--out", str(tmp_path / "x.h5")]
    assert main([*command, "--split-by-speaker"]) == 0
    assert [len(contents(path)) for path in tmp_path.glob("*.h5")] == [2]
    assert capsys.readouterr().out.count("No speaker falls") == 2


@pytest.mark.parametrize(("name", "cause"), [("absent", "not a folder"), ("flat", "one subfolder")])
def test_a_folder_without_words_is_refused(tmp_path, name, cause):
    record(tmp_path / "flat" / "yes.wav")
    with pytest.raises(InputError, match=cause):
        encode(tmp_path / name, tmp_path / "out.h5")


def test_names_that_cannot_be_written_are_refused(tmp_path):
    clip = record(tmp_path / "in" / "yes" / "a.wav")
    with pytest.raises(InputError, match="is a folder"):
        encode(tmp_path / "in", tmp_path, split_by_speaker=True)
    clip.rename(clip.with_name("caf\udce9.wav"))
    with pytest.raises(InputError, match="not UTF-8"):
        encode(tmp_path / "in", tmp_path / "out.h5")
