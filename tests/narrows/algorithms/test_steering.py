import doctest

import pytest
from hypothesis import given
from hypothesis import strategies as st

from narrows.algorithms.replication import steering
from narrows.algorithms.replication.steering import Budget, Link, Storage, steer
from narrows.model.replication import Steer

GB = 10**9
ROOMY = Storage(spare_bytes=50 * GB, disk_bytes=100 * GB)
IDLE = Link(unmetered=True, bytes_per_s=40)


def factors(readings):
    before, found = Steer(), []
    for link, storage in readings:
        found.append((before := steer(link, storage, before)).factor)
    return found


def test_the_example():
    assert doctest.testmod(steering) == (0, 4)


@pytest.mark.parametrize(
    ("link", "storage", "factor"),
    [
        (Link(bytes_per_s=0), ROOMY, 1),
        (IDLE, ROOMY, 0.25),
        (Link(unmetered=True), ROOMY, 1),
        (Link(unmetered=True, bytes_per_s=2000, limit_bytes_per_s=8000), ROOMY, 1),
        (Link(unmetered=True, bytes_per_s=1e6, limit_bytes_per_s=1e8), ROOMY, 0.25),
        (Link(), Storage(spare_bytes=3 * GB, disk_bytes=2000 * GB), 1),
        (Link(), Storage(spare_bytes=0.5 * GB, disk_bytes=GB), 1),
        (IDLE, Storage(spare_bytes=0.5 * GB, disk_bytes=32 * GB), 4),
        (IDLE, Storage(spare_bytes=-1, disk_bytes=GB, quota_used=1), 4),
        (Link(budgets=(Budget(0.05, runs_out=True),)), ROOMY, 1),
        (Link(budgets=(Budget(0.5, runs_out=False),)), ROOMY, 1),
        (Link(budgets=(Budget(0.1, False), Budget(0.5, runs_out=True))), ROOMY, 2),
        (Link(budgets=(Budget(0.75, runs_out=False),)), ROOMY, 2),
    ],
)
def test_the_factor_of_a_reading(link, storage, factor):
    assert factors([(link, storage)]) == [factor]


def test_a_figure_that_hovers_moves_nothing():
    quota = [(Link(), ROOMY._replace(quota_used=used)) for used in (0.89, 0.91, 0.85, 0.79, 0.85)]
    assert factors(quota) == [1, 2, 2, 1, 1]
    disk = [(Link(), ROOMY._replace(spare_bytes=gb * GB)) for gb in (1.2, 1, 1.2, 2, 1.2)]
    assert factors(disk) == [1, 4, 4, 1, 1]
    rates = [(IDLE._replace(bytes_per_s=kb * 1000), ROOMY) for kb in (30, 10, 30, 70, 30)]
    assert factors(rates) == [1, 0.25, 0.25, 1, 1]
    forecasts = [(0.4, False), (0.41, True), (0.42, False), (0, False)]
    assert factors([(Link(budgets=(Budget(*f),)), ROOMY) for f in forecasts]) == [1, 2, 2, 1]


sizes, shares = st.floats(0, 4 * GB), st.floats(0, 1.2)
budgets = st.lists(st.builds(Budget, shares, st.booleans()), max_size=2).map(tuple)
links = st.builds(Link, st.booleans(), st.none() | st.floats(0, 1e5), st.none() | sizes, budgets)


@given(st.lists(st.tuples(links, st.builds(Storage, sizes, st.floats(0, 99 * GB), shares))))
def test_a_factor_is_bounded_explained_and_settled_at_once(readings):
    before = Steer()
    for link, storage in readings:
        before = steer(link, storage, before)
        assert before.factor in (0.25, 1, 2, 4)
        assert bool(before.reasons) == (before.factor != 1)
        assert steer(link, storage, before) == before


def test_a_link_is_congested_near_its_rate_limit_or_low_on_budget():
    def congested(*links):
        before = Steer()
        return [(before := steer(link, ROOMY, before)).congested for link in links]

    rates = (Link(bytes_per_s=rate, limit_bytes_per_s=100) for rate in (70, 85, 60, 45, 60, None))
    assert congested(*rates) == [False, True, True, False, False, False]
    spent = (Link(budgets=(Budget(used, False),)) for used in (0.6, 0.7, 0.4, 0.1))
    assert congested(Link(bytes_per_s=1e9), *spent) == [False, False, True, True, False]
