"""One fleet of real processes, with a DuckDB that holds all of its rows.

cloud (each service a process) <- plant <- line
                               <- depot
"""

from datetime import UTC, datetime

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from narrows_loadgen.fleet import Fleet
from narrows_loadgen.wire import Wire
from tests.fleet.conftest import assert_clean_logs
from tests.support.oracle import as_json

ROOT = "the-root-token"
START = datetime(2026, 3, 1, tzinfo=UTC)
HOUR_US = 3600 * 10**6


def traffic(seed, rows=20_000):
    """A day of flows. Thousands of paths follow a power law, and the 3rd commonest is NULL."""
    random = np.random.default_rng(seed)
    ranks = random.zipf(1.2, rows) % 20_000
    paths = [f"/site/{rank * 7919 % 99_991:05}/sensor/{rank * 2654435761:016x}" for rank in ranks]
    times = int(START.timestamp()) * 10**6 + random.integers(0, 24 * HOUR_US, rows)
    return pa.table(
        {
            "time": pa.array(times, pa.timestamp("us", "UTC")),
            "path": pa.array(paths, mask=ranks == 3),
            "port": ranks * 31 % 65_536,
            "proto": random.choice(["tcp", "udp"], rows),
            "bytes": pa.array(random.integers(40, 1500, rows), mask=random.random(rows) < 0.01),
            "kwh": random.integers(0, 64, rows) / 8,
            "drift": random.integers(-50, 40, rows),
            "ratio": np.where(ranks == 1, np.nan, ranks / 4),
        }
    )


class Tree:
    def __init__(self, fleet):
        options = {"replication": "ship-only", "max_remembered_bytes": 0, "wait": False}
        apart = ("datastore", "broker", "manager", "topk")
        self.cloud = fleet.start("cloud", split=apart, token=ROOT, **options)
        self.cloud.wait_ready()
        self.plant, self.depot = (
            fleet.start(
                name,
                parent=Wire(self.cloud),
                parent_token=self.cloud.create_token(name, "link", site=name),
                **options,
            )
            for name in ("plant", "depot")
        )
        self.line = fleet.start("line", parent=Wire(self.plant), **options)
        fleet.wait()
        self.db = duckdb.connect().execute("SET TimeZone = 'UTC'")

    def write(self, site, stream, table):
        site.append_table(stream, table)
        rows = table.append_column("_site", pa.array([site.name] * len(table)))
        if (stream,) in self.db.sql("SHOW TABLES").fetchall():
            self.db.from_arrow(rows).insert_into(stream)
        else:
            self.db.from_arrow(rows).create(stream)

    def rows(self, sql):
        return as_json(self.db.sql(sql).fetchall())

    def expected(self, key, score="count(*)", k=10, where="true", stream="flows"):
        keys = [key] if isinstance(key, str) else key
        rows = self.rows(
            f"SELECT {score}, {', '.join(keys)} FROM {stream} WHERE {where} GROUP BY ALL "
            f"ORDER BY 1 DESC, {', '.join(keys)} LIMIT {k}"
        )
        return [{"key": row[1] if key != keys else row[1:], "score": row[0]} for row in rows]

    def post(self, site=None, token=ROOT, **body):
        site, body = site or self.cloud, {"stream": "flows", "score": "count(*)", "k": 10, **body}
        headers = {"authorization": f"Bearer {token}"}
        return site.http.post(f"{site.url_of('topk')}/v1/topk", json=body, headers=headers)

    def topk(self, site=None, **body):
        response = self.post(site, **body)
        assert response.is_success, response.text
        return response.json()


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("fleet")) as fleet:
        tree = Tree(fleet)
        for seed, site in enumerate(fleet.sites):
            tree.write(site, "flows", traffic(seed))
        tree.line.client.flush()
        yield tree
        assert_clean_logs(fleet)
