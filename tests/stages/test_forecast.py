"""The census's estimate of its time, on a clock that the test moves."""

from types import SimpleNamespace

import numpy as np
import pytest

from ssc_geometry.stages.census import forecast
from ssc_geometry.support.progress import Progress, ignore


@pytest.fixture
def notes_of(monkeypatch):
    def notes_of(sources, chunks, threads=1):
        """`chunks` has the candidates of each, and the seconds since the one before it."""
        now, notes, progress = [50.0], [], Progress()
        monkeypatch.setattr(forecast, "time", SimpleNamespace(perf_counter=lambda: now[0]))
        progress.note = notes.append
        advance = forecast.Forecast(sources, threads, ignore, progress)
        now[0] += 100  # Compiling.
        for candidates, seconds in [(0, 0), *chunks]:
            now[0] += seconds
            advance(candidates)
        return notes

    return notes_of


def test_it_leaves_out_the_time_before_the_first_chunk(notes_of):
    notes = notes_of([(90_000, 10)], [(500, 1)] * 180)
    assert notes == ["At 500 candidates a second, the census will take about 3 minutes."]


def test_longer_sources_cost_more(notes_of):
    notes = notes_of([(100, 10)] * 10 + [(100, 100)] * 10, [(100, 1)] * 10 + [(100, 10)] * 10)
    assert len(notes) == 1 and "about 110 seconds" in notes[0]


def test_it_waits_for_every_thread(notes_of):
    notes = notes_of([(4_000, 10)], [(100, 10), (100, 0), (100, 0), (100, 0)] * 10, threads=4)
    assert len(notes) == 1 and "about 100 seconds" in notes[0]


def test_an_estimate_that_proves_wrong_is_corrected(notes_of):
    notes = notes_of([(100, 10)] * 100, [(100, 1)] * 10 + [(100, 4)] * 90)
    assert "about 100 seconds." in notes[0] and "about 5 minutes in all" in notes[-1]  # It takes 6.


@pytest.mark.parametrize("chunks", [1, 2, 5, 16, 100])
def test_the_first_chunks_are_a_fair_sample_of_a_falling_cost(chunks):
    order = forecast.fair_order(chunks)
    assert sorted(order) == list(range(chunks))
    costs = (chunks - order - 0.5) / (chunks / 2)  # Their mean is 1.
    means = np.cumsum(costs) / np.arange(1, chunks + 1)
    assert ((means > 1 / 1.5) & (means < 1.5))[1:].all()
