"""A split query answers as one DuckDB over all rows does."""

import os
from pathlib import Path

import pytest

from tests.support.generated import Queries
from tests.support.site_queries import SiteQueries

LINES = Path(__file__).with_name("queries.sql").read_text().splitlines()
SEEDS = int(os.environ.get("QUERY_SEEDS", 4))


@pytest.mark.parametrize("sql", [line for line in LINES if line and not line.startswith("--")])
def test_tricky_query(sites, oracle, sql):
    oracle.check(sql, sites.query(sql))


@pytest.mark.parametrize("seed", range(SEEDS))
def test_generated_queries(sites, oracle, seed):
    queries = Queries(seed)
    for _ in range(40):
        sql = queries.next()
        oracle.check(sql, sites.query(sql))


@pytest.mark.parametrize("seed", range(SEEDS))
def test_generated_joins_to_tables_windows_and_asof_joins(sites, oracle, seed):
    queries = SiteQueries(seed)
    for _ in range(12):
        sql = queries.next()
        oracle.check(sql, sites.query(sql))
