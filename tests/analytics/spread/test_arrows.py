"""Rows on their way from three plants to a cloud."""

import json

from tests.analytics.live import rows_of, status
from tests.analytics.spread.counting import WINDOW, agree, counts
from tests.analytics.spread.sites import (
    Readings,
    cut,
    deploy,
    letters,
    mend,
    placement,
    until,
    where,
)
from tests.support.live import eventually, metric


def test_rows_are_stored_and_forwarded_through_an_outage_and_kills(sites, name):
    cloud, a, b, _ = sites
    readings = Readings(name)
    deploy(cloud, name, counts(name) + "history: 15s")
    assert where(cloud, name) == {
        **{f"{box}@{site}": site for box in ("readings", "kept", "summed") for site in "ab"},
        "whole": "cloud",
    }
    readings.write([a, b], 15)
    eventually(lambda: rows_of(cloud, f"FROM {name}_all"))

    cut(cloud, a)
    for _ in range(6):
        readings.write([a, b], 10)
    newest = f"SELECT max({WINDOW}) >= {readings.at // 10 - 2} FROM {name}_all"
    eventually(lambda: rows_of(cloud, newest) == [[True]])
    until(lambda: status(cloud, name)["arrows"]["a"]["state"], "away")
    until(lambda: placement(cloud, name)["lost"], ["a"])
    for site in (a, cloud):
        site.kill()
        site.restart()
    readings.write([a, b], 9.5)
    mend(cloud, a)
    readings.write([b], 3, ago=12)
    readings.write([a, b], 5.5)
    agree(cloud, readings, name)
    assert not letters(cloud, name)
    assert metric(cloud, 'narrows_link_bytes_total{direction="up",purpose="pipeline"')


def test_micro_batches_wait_for_their_rows(sites, name):
    cloud, a, _, _ = sites
    spec = f"""
    boxes:
      readings:
        source: {name}
        at: a
        columns: {{v: bigint}}
        transfer: {{rows: 100, every: 1h}}
    outputs:
      out: {{stream: {name}_out}}
    """
    readings = Readings(name)
    deploy(cloud, name, spec)
    until(lambda: status(cloud, name)["arrows"]["a"]["state"], "live")
    for total in (40, 80):
        readings.write([a])
        until(
            lambda: metric(
                a, f'narrows_task_rows_in_total{{number="0",pipeline="{name}@cloud",task="outputs'
            ),
            total,
        )
    assert status(cloud, name)["arrows"]["a"]["rows"] == 0
    readings.write([a])
    readings.agree(cloud, f"SELECT v FROM {name}_out", "SELECT v FROM readings")


def test_a_column_that_widens_and_rows_that_are_overwritten_keep_their_values(sites, name):
    cloud, a, _, _ = sites
    spec = f"""
    boxes:
      readings: {{source: {name}, at: a, columns: {{v: bigint}}}}
      summed: {{aggregate: {{total: sum(v)}}, window: 1h, timeout: 0s, at: cloud}}
    outputs:
      out: {{stream: {name}_out, tags: []}}
    """
    deploy(cloud, name, spec)
    for line, total in ("v=1i 1", 1), ("v=2i 2", 3), ("v=0.5 1", 2.5):
        a.http.post(f"{a.url}/write?precision=s", content=f"{name} {line}").raise_for_status()
        until(lambda: rows_of(cloud, f"SELECT total FROM {name}_out"), [[total]])


def test_an_origin_from_further_down_is_kept(sites, name):
    cloud, a, _, _ = sites
    readings = Readings(name)
    readings.write([a], rows=3, _origin=["line-1", "line-2", None])
    spec = {"boxes": {"readings": {"source": name, "at": "a", "start": "earliest"}}}
    spec["outputs"] = {"out": {"stream": f"{name}_out", "tags": [], "columns": "v"}}
    deploy(cloud, name, json.dumps(spec))
    batch = "SELECT coalesce(_origin, 'a'), v FROM readings"
    readings.agree(cloud, f"SELECT _origin, v FROM {name}_out", batch)
