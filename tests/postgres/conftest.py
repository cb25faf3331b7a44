"""A cloud whose postgres service has a process of its own, two plants, and a real PostgreSQL
that holds the same rows."""

from contextlib import closing
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest

from narrows_loadgen.fleet import Fleet
from narrows_loadgen.ports import Port
from tests.fleet.conftest import assert_clean_logs, fleet, shared_fleet  # noqa: F401
from tests.postgres.clients import connect
from tests.postgres.real import PostgreSQL

START = datetime(2026, 3, 1, tzinfo=UTC)
ROWS = 8640


def readings(seed):
    """A day of them."""
    random = np.random.default_rng(seed)
    return pa.table(
        {
            "time": [START + timedelta(seconds=10 * n, microseconds=seed) for n in range(ROWS)],
            "pump": [f"p{n % 3}" for n in range(ROWS)],
            "temperature": random.normal(70, 5, ROWS),
            "starts": random.integers(0, 1000, ROWS),
            "running": random.random(ROWS) < 0.9,
        }
    )


@pytest.fixture
def port():
    reserved = Port()
    yield reserved.address
    reserved.close()


@pytest.fixture(scope="session")
def sites(tmp_path_factory):
    port = Port()
    with Fleet(tmp_path_factory.mktemp("postgres")) as made:
        cloud = made.start(
            "cloud",
            split=("datastore", "broker", "manager", "postgres"),
            token="the-root-token",
            postgres_listen=port.address,
            replication="ship-only",
        )
        cloud.postgres, cloud.reader = port.address, cloud.create_token("reader", "read")
        for seed, name in enumerate(("plant-a", "plant-b")):
            link = cloud.create_token(name, "link", site=name)
            plant = made.start(name, parent=cloud, parent_token=link, partition_rows=2000)
            for first in range(0, ROWS, 2160):
                plant.append_table("pumps", readings(seed).slice(first, 2160), ["pump"])
                plant.client.flush()
        cloud.client.write_lines("Boiler\\ Room,select=a level=1 0\npg_up value=1 0")
        cloud.client.streams()
        yield made.sites
        assert_clean_logs(made)
    port.close()


@pytest.fixture(scope="session")
def cloud(sites):
    return sites[0]


@pytest.fixture
def ours(cloud):
    with connect(cloud.postgres, cloud.reader) as connection:
        yield connection


@pytest.fixture(scope="session")
def real_server(tmp_path_factory):
    PostgreSQL.require()
    with closing(PostgreSQL(tmp_path_factory.mktemp("real"))) as server:
        with connect(server.start().address) as connection:
            connection.execute(
                "CREATE TABLE pumps (time timestamptz, pump text, temperature float8, "
                "starts int8, running bool, _site text);"
                'CREATE TABLE "Boiler Room" (time timestamptz, "select" text, level float8, '
                "_site text)"
            )
            with connection.cursor().copy("COPY pumps FROM STDIN") as copy:
                for seed, site in enumerate(("plant-a", "plant-b")):
                    for row in readings(seed).to_pylist():
                        copy.write_row([*row.values(), site])
        yield server


@pytest.fixture
def real(real_server):
    with connect(real_server.address) as connection:
        yield connection
