"""Each step of the cochlea against `lauscher`, the package that made SSC."""

import numpy as np
import pytest
from scipy import stats

from ssc_geometry.data.cochlea import cells, hearing
from ssc_geometry.data.cochlea.membrane import CHANNELS, SAMPLE_RATE, STEP_RATE, membrane_velocity

steps = pytest.importorskip("lauscher.transformations", reason="needs lauscher, from `make setup`")
waves = pytest.importorskip("lauscher.audiowaves")

PLACES = [0, 90, 250, 400, 560, 699]
STEPS = 800


@pytest.fixture(scope="module")
def sound():
    """A tenth of a second of a rising tone in noise."""
    t = np.arange(2 * STEPS) / SAMPLE_RATE
    noise = np.random.default_rng(0).normal(0, 0.02, len(t))
    return 0.1 * np.sin(2 * np.pi * (200 + 9000 * t) * t) + noise


@pytest.fixture(scope="module")
def velocity(sound):
    return np.hstack(list(membrane_velocity(hearing.condition(sound), 300)))[:, PLACES].copy()


@pytest.fixture(scope="module")
def probability(velocity):
    return cells.firing_probability(velocity, STEP_RATE)


def their_velocity(sound):
    membrane, points = steps.BasilarMembrane(CHANNELS), len(sound) // 2 + 1
    omega, spectrum = 2 * np.pi * np.linspace(1, STEP_RATE, points), np.fft.fft(sound)[:points]
    places = membrane.ch[PLACES]
    return np.array([membrane.process_single_channel(x, omega, spectrum) for x in places]).T


def their_fibres(probability):
    return steps.BushyCell()._sample(probability.astype(np.float64), STEP_RATE)


def our_fibres(probability, repeats):
    chances = np.repeat(probability[:, None], repeats, axis=1)
    uniform = np.random.default_rng(0).random(chances.shape, np.float32)
    return cells.fibre_spikes(chances, uniform, STEP_RATE)


def test_level_and_ramps(sound):
    wave = steps.RmsNormalizer(0.36)(waves.MonoAudioWave(sound.copy(), SAMPLE_RATE))
    expected = steps.HanningWindow(0.03, 0.03)(wave).samples
    np.testing.assert_allclose(hearing.condition(sound), expected, atol=1e-12)


def test_membrane(sound, velocity):
    """We append silence up to 16,382 samples, so that is the signal to compare on."""
    padded = np.pad(hearing.condition(sound), (0, 16_382 - len(sound)))
    expected = their_velocity(padded)[: len(velocity)]
    assert (np.abs(velocity - expected).max(0) <= 1e-4 * np.abs(expected).max(0)).all()


def test_appended_silence_barely_changes_a_second():
    sound = hearing.condition(np.random.default_rng(0).normal(size=SAMPLE_RATE))
    ours, theirs = next(membrane_velocity(sound))[:, PLACES], their_velocity(sound)
    np.testing.assert_allclose(ours.std(0), theirs.std(0), rtol=0.02)


def test_hair_cells(velocity, probability):
    expected = [steps.HairCell()._meddis(row.astype(np.float64), STEP_RATE) for row in velocity.T]
    np.testing.assert_allclose(probability.T, expected, rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("chance", [0.002, 0.05, 0.6, 1.5])
def test_fibres_fire_with_the_same_distribution(chance):
    np.random.seed(0)
    probability = np.full(STEPS, chance, np.float32)
    theirs = np.array([their_fibres(probability).sum(1) for _ in range(20)]).T
    ours = our_fibres(probability, 20)
    assert ours.mean() == pytest.approx(theirs.mean(), rel=0.1 if chance < 0.01 else 0.02)
    assert stats.wasserstein_distance(ours.ravel(), theirs.ravel()) < 0.03 * theirs.std() + 0.01


def test_fibres_follow_the_sound_alike(probability):
    np.random.seed(0)
    theirs = np.array([their_fibres(probability[:, 3]).sum(1) for _ in range(100)]).T
    ours = our_fibres(probability[:, 3], 100)
    error = np.sqrt((ours.var(1) + theirs.var(1)) / 100)
    assert (np.abs(ours.mean(1) - theirs.mean(1)) <= 4.5 * error + 0.02).all()
    assert theirs.mean(1).max() > 2


def test_bushy_cells_give_the_same_spikes(probability):
    np.random.seed(0)
    fibres = [their_fibres(row) for row in probability.T]
    expected = np.array([steps.BushyCell(weight=11_200)._lif(f, STEP_RATE) for f in fibres]).T
    summed = np.stack([f.sum(1) for f in fibres], axis=1).astype(np.uint8)
    assert np.array_equal(cells.bushy_spikes(summed, hearing.BUSHY_WEIGHT, STEP_RATE), expected)
    assert expected.sum() > 5
