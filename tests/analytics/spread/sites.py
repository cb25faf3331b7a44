"""Driving pipelines over real sites, beside one DuckDB that has every row."""

import time

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from narrows_loadgen.wire import Wire
from tests.analytics.live import pipelines, rows_of, status, submit
from tests.support.live import eventually, write_table

PERMITS = "resources,react,below,tables"


def below(fleet, parent, name, **settings):
    """A child whose link is its `wire`."""
    wire = Wire(parent)
    site = fleet.start(name, parent=wire, wait=False, **{"parent_may": PERMITS} | settings)
    site.wire = wire
    return site


def connected(top, site):
    return any(one.name == site.name and one.connected for one in top.links().sites)


def cut(top, site):
    site.wire.cut()
    eventually(lambda: not connected(top, site))


def mend(top, site):
    site.wire.mend()
    eventually(lambda: connected(top, site))


def placement(site, name):
    return status(site, name)["placement"]


def where(site, name):
    boxes = placement(site, name)["boxes"]
    return {
        f"{one['box']}@{one['lane']}" if one["lane"] else one["box"]: one["site"] for one in boxes
    }


def deploy(site, name, spec, state="applied"):
    answer = submit(site, name, spec, timeout=120)
    assert answer.is_success, answer.text
    if state:
        until(lambda: placement(site, name)["state"], state, lambda: status(site, name))


def refusal(site, spec, name="refused"):
    answer = submit(site, name, spec, timeout=120)
    assert answer.status_code in (400, 403, 413), answer.text
    return answer.json()["detail"]


def delete(site, name):
    site.http.delete(pipelines(site, name)).raise_for_status()


def until(found, expected, context=lambda: None):
    try:
        eventually(lambda: found() == expected)
    except AssertionError:
        assert (last := found()) == expected, f"{last} is not {expected}: {context()}"


class Readings:
    """One stream at several sites. Its clock is `at`, which began ten minutes ago."""

    def __init__(self, stream, seed=0):
        self.stream, self.at = stream, (int(time.time()) // 60 - 10) * 60
        self._random, self._tables = np.random.default_rng(seed), []

    def write(self, sites, seconds=1, rows=40, ago=0, **columns):
        """At each site, spread over the next seconds, or over those that were `ago`."""
        for site in sites:
            offsets = np.sort(self._random.uniform(0, seconds, rows))
            times = ((self.at - ago + offsets) * 1e6).astype("int64")
            table = pa.table(
                {
                    "time": pa.array(times, pa.timestamp("us", "UTC")),
                    "pump": self._random.choice(["p1", "p2", "p3"], rows),
                    "v": self._random.integers(0, 100, rows),
                }
                | columns
            )
            write_table(site, self.stream, table)
            self._tables.append(table.append_column("_site", pa.repeat(site.name, rows)))
        self.at += 0 if ago else seconds

    def batch(self, sql):
        db = duckdb.connect()
        db.register("readings", pa.concat_tables(self._tables, promote_options="permissive"))
        return [list(row) for row in db.sql(f"FROM ({sql}) ORDER BY ALL").fetchall()]

    def agree(self, site, ours, batch, name=None):
        expected = [pytest.approx(row) for row in self.batch(batch)]
        assert expected
        context = (lambda: status(site, name)) if name else (lambda: None)
        until(lambda: rows_of(site, f"FROM ({ours}) ORDER BY ALL"), expected, context)


def letters(site, name):
    sql = f"SELECT place, reason, rows FROM narrows_dead_letters WHERE name LIKE '{name}%'"
    return rows_of(site, f"{sql} AND _site = '{site.name}'") or []


def journals(site):
    return list((site.folder_of("analytics") / "analytics").glob("*.sqlite"))
