"""Policies, budgets and the rate limit, on a clock that the test sets."""

import math
from datetime import UTC, date, datetime, timedelta

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from narrows.algorithms.budget import CALL_BYTES, IDLE_BYTES_PER_HOUR, Ledger, reconcile
from narrows.model.link_policy import (
    DAYS_KEPT,
    LEAST_SIZE,
    Allowance,
    LinkPolicy,
    Usage,
    policy_for,
)

MB, GB = 10**6, 10**9
HOUR, DAY = timedelta(hours=1), timedelta(days=1)


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


NOW = at("2025-03-10T12:00")


def ledger(allowances=(), usage=None, **policy):
    granted = {
        str(number): Allowance(site="a", size=size, expires_at=until)
        for number, (size, until) in enumerate(allowances)
    }
    return Ledger(usage or Usage(), LinkPolicy(**policy), granted)


def stopped(books, now):
    return [purpose for purpose, room in books.rooms(now).items() if not room]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("bulk_hours: [22:00, 06:00]", "as 22:00-06:00"),
        ("bulk_hours: 22:00", "as 22:00-06:00"),
        ("bulk_hours: 08:00-08:00", "two different times"),
        ("bulk_hours: 22:00-24:30", "as 22:00-06:00"),
        ("rate_limit: 1000000", "with its unit"),
        ("rate_limit: 1kbit", "8kbit or more"),
        ("timezone: ../etc", "name of a time zone"),
        ("timezone: Europe", "name of a time zone"),
        ("monthly_budget: 5,5GB", "such as 500MB"),
        ("monthly_budget: yes", "such as 500MB"),
        ("daily_budget: 0", "100kB or more"),
        ("monthly_budget: 5", "5 bytes is too little.* with its unit"),
        ("rate_limit: 512 kBps", "may mean bytes"),
        ("billing_day: 32", "less than or equal to 31"),
        ("{site: a, uplink: true}", "at most one"),
    ],
)
def test_a_wrong_policy_is_refused_with_the_right_form(text, complaint):
    with pytest.raises(ValidationError, match=complaint):
        LinkPolicy(**yaml.safe_load(text))


def test_a_policy_reads_back_as_it_was_stored():
    text = "{rate_limit: 1.5mbit, bulk_hours: 22:00-06:00, monthly_budget: 5GB}"
    policy = LinkPolicy(**yaml.safe_load(text))
    assert (policy.bytes_per_s, policy.monthly_budget) == (187_500, 5 * GB)
    assert LinkPolicy(**policy.model_dump(mode="json")) == policy


def test_rates_zones_and_labels_are_read_as_people_write_them():
    policy = LinkPolicy(rate_limit="512 kbps", timezone="europe/rome", labels={"Net": "4G"})
    assert (policy.bytes_per_s, policy.timezone) == (64_000, "Europe/Rome")
    assert policy_for("x", {"net": "4g"}, [policy]) is policy
    assert policy.subject == LinkPolicy(labels={"net": "4g"}).subject


def test_the_most_specific_policy_covers_a_child():
    own, every = LinkPolicy(uplink=True), LinkPolicy()
    one, two = LinkPolicy(labels={"a": "1"}), LinkPolicy(labels={"a": "1", "b": "2"})
    named = LinkPolicy(site="Park")
    policies = [own, every, one, two, named]
    assert policy_for("PARK", two.labels, policies) is named
    assert policy_for("x", two.labels, policies) is two
    assert policy_for("x", {"a": "1", "b": "3"}, policies) is one
    assert policy_for("x", {}, policies) is every
    assert policy_for("x", {}, [own, named]) is None
    assert len({policy.subject for policy in policies}) == len(policies)


def test_replication_stops_first_and_control_last():
    books, seen = ledger(monthly_budget="5GB"), {}
    for percent in range(1, 101):
        books.spend(50 * MB, NOW)
        seen.setdefault(tuple(stopped(books, NOW)), percent)
    assert list(seen.values()) == [1, 80, 90, 95, 100]
    assert list(seen)[1:4] == [
        ("replication",),
        ("pipeline", "replication"),
        ("query", "pipeline", "replication"),
    ]
    assert not stopped(books, at("2025-04-01T00:00"))


def test_a_small_budget_keeps_what_idling_until_the_reset_costs():
    rooms = ledger(daily_budget="10MB").rooms(NOW)
    assert rooms["control"] - rooms["query"] == 12 * IDLE_BYTES_PER_HOUR


@given(
    st.integers(LEAST_SIZE, 10**11),
    st.floats(0, 1.2),
    st.integers(LEAST_SIZE, 10**10),
    st.floats(0, 1.2),
)
def test_the_order_of_stopping_holds_with_any_allowance(budget, used, size, drawn):
    books = ledger(monthly_budget=budget)
    books.spend(int(budget * used), NOW)
    before = books.rooms(NOW)
    books = ledger([(size, NOW + DAY)], books.usage, monthly_budget=budget)
    assert books.rooms(NOW)["control"] == before["control"] + size
    books.spend(int(size * drawn), NOW)
    rooms = books.rooms(NOW)
    assert 0 <= rooms["replication"] <= rooms["pipeline"] <= rooms["query"] <= rooms["control"]


@pytest.mark.parametrize(
    ("day", "zone", "now", "reset"),
    [
        (31, "UTC", "2025-02-10T00:00", "2025-02-28T00:00"),
        (31, "UTC", "2025-02-28T00:00", "2025-03-31T00:00"),
        (30, "UTC", "2024-02-28T23:59", "2024-02-29T00:00"),
        (15, "UTC", "2024-12-20T00:00", "2025-01-15T00:00"),
        (15, "UTC", "2025-01-14T00:00", "2025-01-15T00:00"),
        (1, "Europe/Rome", "2025-03-10T00:00", "2025-03-31T22:00"),
        # That day has no midnight, and begins at 01:00.
        (7, "America/Santiago", "2025-09-01T00:00", "2025-09-07T04:00"),
    ],
)
def test_a_month_resets_on_the_billing_day(day, zone, now, reset):
    books = ledger(monthly_budget="1GB", billing_day=day, timezone=zone)
    books.spend(GB, at(now))
    assert books.periods(at(now))[0].resets_at == at(reset)
    assert "control" in stopped(books, at(reset) - timedelta(seconds=1))
    assert not stopped(books, at(reset))


@pytest.mark.parametrize(
    ("now", "allowed"),
    [
        ("2025-03-29T20:59", False),
        ("2025-03-29T21:00", True),
        ("2025-03-30T03:59", True),
        ("2025-03-30T04:00", False),
        ("2025-03-30T10:30", True),
        ("2025-03-30T20:00", True),
    ],
)
def test_bulk_hours_pass_midnight_and_follow_the_clock_change(now, allowed):
    books = ledger(bulk_hours=["22:00-06:00", "12:00-13:00"], timezone="Europe/Rome")
    assert stopped(books, at(now)) == ([] if allowed else ["replication"])
    assert books.rooms(at(now))["query"] == math.inf


def test_a_new_policy_or_billing_day_sees_earlier_use():
    before = ledger()
    before.spend(3 * MB, NOW - 12 * DAY)
    before.spend(4 * MB, NOW - 2 * DAY)
    for day, used in [(1, 4 * MB), (20, 7 * MB), (10, 0)]:
        books = ledger(usage=before.usage, monthly_budget="1GB", billing_day=day)
        assert books.periods(NOW)[0].used_bytes == used


def test_what_an_allowance_paid_for_stays_paid_and_the_rest_lapses():
    books = ledger(monthly_budget="5GB")
    books.spend(4800 * MB, NOW)
    books = ledger([(300 * MB, NOW + HOUR)], books.usage, monthly_budget="5GB")
    assert stopped(books, NOW) == ["pipeline", "replication"]
    books.spend(250 * MB, NOW)
    assert stopped(books, NOW + HOUR) == ["query", "pipeline", "replication"]
    (month,) = books.periods(NOW + HOUR)
    assert (month.used_bytes, month.limit_bytes) == (5050 * MB, 5250 * MB)


def test_an_allowance_is_spent_once_across_a_reset():
    books = ledger([(100 * MB, NOW + 5 * DAY)], daily_budget="1GB")
    books.spend(70 * MB, NOW)
    assert books.rooms(NOW + DAY)["control"] == GB + 30 * MB


def test_the_forecast_follows_the_last_week():
    books = ledger(monthly_budget="5GB")
    now = at("2025-03-11T00:00")
    for day in range(1, 11):
        books.spend(100 * MB, now - day * DAY)
    assert books.periods(now)[0].exhausted_at is None
    books.spend(2100 * MB, now - DAY)
    assert books.periods(now)[0].exhausted_at == now + 1900 / 400 * DAY


def waits_until_the_reset(period, budget):
    books, now, waits = ledger(**{period: budget}), at("2025-03-01T00:00"), []
    books.spend(budget, now)
    reset = books.periods(now)[0].resets_at
    while now < reset:
        waits.append(books.next_call(now, len(waits)) - now)
        now += waits[-1]
    assert now == reset
    return waits


@pytest.mark.parametrize("budget", [LEAST_SIZE, 2 * MB, 10 * MB, 100 * MB, 5 * GB])
@pytest.mark.parametrize(("period", "days"), [("daily_budget", 1), ("monthly_budget", 31)])
def test_a_child_calls_in_early_and_daily_and_otherwise_within_the_overdraft(period, days, budget):
    waits = waits_until_the_reset(period, budget)
    assert waits[0] < HOUR
    assert max(waits) <= DAY
    calls, affordable = len(waits) - 1, 0.005 * budget / CALL_BYTES
    assert calls <= max(days + affordable / 2, affordable + 1)


def test_the_waits_double_up_to_an_hour():
    minutes = [wait / HOUR * 60 for wait in waits_until_the_reset("monthly_budget", 5 * GB)]
    assert minutes[:8] == pytest.approx([1, 2, 4, 8, 16, 32, 60, 60])


def test_a_wrong_clock_erases_nothing_and_the_days_are_bounded():
    books = ledger(monthly_budget="1GB")
    for day in range(100, -1, -1):
        books.spend(MB, NOW - day * DAY)
    books.spend(1, at("2099-01-01T00:00"))
    books.spend(1, at("1970-01-01T00:00"))
    assert len(books.usage.charged) == DAYS_KEPT
    assert books.periods(NOW)[0].used_bytes == 10 * MB


def test_two_counts_reconcile_to_the_higher_of_each_day():
    one, two = date(2025, 3, 1), date(2025, 3, 2)
    ours = Usage(charged={one: 5, two: 9}, total=14)
    reconcile(ours, Usage(charged={one: 20, two: 1}, drawn={"a": 3}, total=24), two)
    assert ours == Usage(charged={one: 20, two: 9}, drawn={"a": 3}, total=24)
