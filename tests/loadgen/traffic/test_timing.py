import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from narrows.model.errors import Unavailable
from narrows_loadgen.traffic.connection import retry_after_s
from narrows_loadgen.traffic.latency import Latencies
from narrows_loadgen.traffic.schedule import Pace, retry_wait_s


@given(rate=st.integers(1, 10**7), rows=st.integers(1, 10**9))
def test_a_row_falls_due_within_a_tick_of_its_time(rate, rows):
    pace = Pace(rate)
    at_s = pace.time_s(rows)
    assert pace.due(at_s - 0.01) < rows <= pace.due(at_s + 0.01)
    assert -1e-6 < at_s - rows / rate < 0.1 + 1e-6


def test_waits_double_up_to_a_limit_and_respect_retry_after():
    down = Unavailable("down")
    for failures, longest_s in [(1, 0.1), (3, 0.4), (7, 5), (10**6, 5)]:
        assert longest_s / 2 <= retry_wait_s(failures, down) <= longest_s
    assert retry_wait_s(1, Unavailable("busy", retry_after_s=30)) == 30


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("7", 7),
        ("Thu, 01 Jan 1970 00:02:00 GMT", 20),
        ("Thu, 01 Jan 1970 00:00:00 GMT", 0),
        ("Thu, 01 Jan 99999999999 00:00:00 GMT", 0),
        ("9" * 5000, 3600),
        ("", 0),
        ("-1", 0),
        ("nan", 0),
    ],
    ids=lambda value: str(value)[:30],
)
def test_retry_after_is_seconds_or_a_date(header, seconds):
    assert retry_after_s(header, now_s=100) == seconds


@given(st.lists(st.floats(0, 1000), min_size=1, max_size=300))
def test_percentiles_are_within_a_percent_of_sorting(durations):
    latencies = Latencies()
    assert latencies.percentiles_ms() is None
    for seconds in durations:
        latencies.add(seconds)
    found = latencies.percentiles_ms()
    for name, percent in [("p50", 50), ("p95", 95), ("p99", 99), ("max", 100)]:
        exact_ms = 1000 * sorted(durations)[math.ceil(percent * len(durations) / 100) - 1]
        assert exact_ms - 0.06 <= found[name] <= exact_ms * 1.01 + 0.06
