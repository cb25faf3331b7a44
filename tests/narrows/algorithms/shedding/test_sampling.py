import numpy as np
import pytest

from narrows.algorithms.shedding import sampling
from narrows.algorithms.shedding.sampling import AtRandom, BySeries, ByUtility, window_draws

SENSORS = 800


@pytest.fixture
def random():
    return np.random.default_rng(3)


@pytest.mark.parametrize(("batch", "sensors"), [(1, 40), (40, SENSORS), (SENSORS, SENSORS)])
@pytest.mark.parametrize("keep", [0.625, 0.5, 0.2])
def test_sensors_that_report_in_turn_all_keep_their_share(random, keep, batch, sensors):
    sampler, rounds = AtRandom(random), 150
    stays = [sampler.sample(batch, keep).stays for _ in range(rounds * sensors // batch)]
    kept = np.concatenate(stays)
    assert (
        np.abs(np.cumsum(kept) - keep * np.arange(1, len(kept) + 1))[batch - 1 :: batch].max() < 2
    )
    by_sensor = kept.reshape(rounds, sensors).mean(axis=0)
    assert np.abs(by_sensor - keep).max() < 4.5 * np.sqrt(keep * (1 - keep) / rounds)


def test_a_rare_series_keeps_every_row_and_the_loud_ones_make_room(random):
    sampler, rates = BySeries(random), np.array([1000, 400, *[1] * 100])
    kept, scaled = np.zeros(len(rates)), np.zeros(len(rates))
    for second in range(100):
        keys = random.permutation(np.repeat(np.arange(len(rates), dtype=np.uint64), rates))
        stays, shares = sampler.sample(keys, 0.2, second)
        kept += np.bincount(keys[stays].astype(int))
        scaled += np.bincount(keys[stays].astype(int), 1 / shares[stays])
    assert kept == pytest.approx([10_000, 10_000, *[100] * 100], abs=2)
    assert scaled == pytest.approx(100 * rates, rel=0.001)


def test_no_series_waits_long_for_its_turn(random):
    sampler, keys = BySeries(random), np.arange(SENSORS, dtype=np.uint64)
    stays = np.array([sampler.sample(keys, 0.1, second).stays for second in range(300)])
    gaps = [np.diff(np.flatnonzero([True, *one, True])).max() for one in stays.T]
    assert max(gaps) <= 21
    assert stays.mean() == pytest.approx(0.1, abs=0.002)


@pytest.mark.parametrize("most", [1000, 50_000])
def test_series_that_never_repeat_keep_their_share_in_bounded_memory(random, monkeypatch, most):
    monkeypatch.setattr(sampling, "MAX_SERIES", most)
    sampler, kept = BySeries(random), 0
    for second in range(100):
        keys = np.arange(500 * second, 500 * second + 500, dtype=np.uint64)
        stays, shares = sampler.sample(keys, 0.3, second)
        kept += stays.sum()
        assert len(sampler._strata.known) <= most + 500
        assert shares.min() > 0
    assert kept == pytest.approx(15_000, rel=0.03)


def test_the_least_valuable_rows_go_first(random):
    sampler, utilities = ByUtility(random), random.random((200, 50))
    utilities[:, 0] = np.nan
    stays = np.array([sampler.sample(one, 0.3, n / 10).stays for n, one in enumerate(utilities)])
    assert stays.mean() == pytest.approx(0.3, abs=0.01)
    assert stays[20:][utilities[20:] > 0.76].all()
    assert not stays[20:][~(utilities[20:] > 0.64)].any()


@pytest.mark.parametrize("ends", [(0, 1), (1, 0)])
def test_values_that_drift_keep_the_share_that_is_stated(random, ends):
    sampler, utilities = ByUtility(random), np.linspace(*ends, 6000).reshape(60, 100)
    kept = sum(
        sampler.sample(one, 0.25, second).stays.sum() for second, one in enumerate(utilities)
    )
    assert kept == pytest.approx(1500, abs=30)


def test_rows_of_equal_value_are_dropped_at_random(random):
    stays = ByUtility(random).sample(np.repeat([1.0, 0.0], [100, 900]), 0.55, 0).stays
    assert stays[:100].all()
    assert stays.sum() == pytest.approx(550, abs=1)
    assert stays[100:550].mean() == pytest.approx(0.5, abs=0.1)


def test_a_keys_windows_take_turns(random):
    for key in random.integers(2**64, size=20, dtype=np.uint64):
        stays = window_draws(np.full(400, key), np.arange(-200, 200)) < 0.25
        assert stays.sum() == pytest.approx(100, abs=3)
        assert np.diff(np.flatnonzero(stays)).max() <= 8
