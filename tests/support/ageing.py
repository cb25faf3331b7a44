"""Rows to age, and one DuckDB that keeps them all."""

import duckdb
import numpy as np
import pyarrow as pa

from tests.support.oracle import Oracle

DAY_S = 86_400
START_S = 1_704_067_200  # 2024-01-01
TAGS = ("machine",)


def readings(first_s, seconds, step_s=1, machines=3, seed=0):
    """`v` is a float with gaps, `n` an integer too large for one, and `status` text."""
    times = np.repeat(np.arange(first_s, first_s + seconds, step_s), machines)
    random, rows = np.random.default_rng([seed, abs(first_s)]), len(times)
    return pa.table(
        {
            "time": pa.array(times * 10**6, pa.timestamp("us", "UTC")),
            "machine": np.tile([f"m{number}" for number in range(machines)], rows // machines),
            "v": pa.array(random.normal(1000, 5, rows), mask=random.random(rows) < 0.05),
            "n": random.integers(0, 2**62, rows),
            "status": np.where(random.random(rows) < 0.02, "fault", "ok"),
        }
    )


def at(seconds):
    return f"'{np.datetime64(START_S + seconds, 's')}Z'"


class Everything(Oracle):
    """The stream `m`, of which nothing ages."""

    def __init__(self):
        self._db = duckdb.connect(config={"threads": 1})
        self.run("SET TimeZone = 'UTC'")
        self._db.from_arrow(readings(0, 0).append_column("_site", [pa.array([], "str")])).create(
            "m"
        )

    def add(self, table, site="plant"):
        self._db.register("new", table)
        self.run(f"INSERT INTO m BY NAME SELECT *, '{site}' AS _site FROM new")

    def upsert(self, table, site):
        """As in a `series` stream, a NULL changes nothing."""
        self._db.register("new", table)
        self.run(
            f"MERGE INTO m USING (SELECT *, '{site}' AS _site FROM new) AS w "
            "USING (time, machine, _site) WHEN MATCHED THEN UPDATE SET v = coalesce(w.v, m.v), "
            "n = w.n, status = w.status WHEN NOT MATCHED THEN INSERT BY NAME"
        )

    def run(self, statement):
        self._db.execute(statement).fetchall()

    def value(self, sql):
        return self.query(sql)[1][0][0]
