"""Seeded rows, and what one DuckDB that holds all of them answers."""

from collections.abc import Collection

import duckdb
import numpy as np
import pyarrow as pa

STREAM = "readings"
QUERIES = (
    "SELECT _site, count(*) AS n, count(DISTINCT serial) AS serials FROM readings GROUP BY _site",
    "SELECT machine, avg(heat) AS mean, max(heat) AS peak FROM readings GROUP BY machine",
    "SELECT serial, heat FROM readings ORDER BY heat DESC, serial LIMIT 10",
    "SELECT _site, time, serial, machine, heat FROM readings",
)

_START_US = 1_735_689_600 * 10**6


class Readings:
    def __init__(self) -> None:
        self.count = 0
        self._random = np.random.default_rng(0)
        self._made: list[tuple[str, pa.Table]] = []

    def make(self, site: str, rows: int) -> pa.Table:
        serials = np.arange(self.count, self.count + rows)
        self.count += rows
        columns = {
            "time": pa.array(_START_US + serials * 1000, pa.timestamp("us", "UTC")),
            "serial": serials,
            "machine": [f"press-{n}" for n in self._random.integers(8, size=rows)],
            "heat": self._random.normal(70, 5, rows).round(2),
        }
        self._made.append((site, pa.table(columns)))
        return self._made[-1][1]

    def answer(self, sql: str, sites: Collection[str]) -> pa.Table:
        held = [
            table.append_column("_site", pa.repeat(site, table.num_rows))
            for site, table in self._made
            if site in sites
        ]
        with duckdb.connect() as database:
            database.execute("SET TimeZone = 'UTC'")
            database.register(STREAM, pa.concat_tables(held))
            return database.sql(sql).to_arrow_table()
