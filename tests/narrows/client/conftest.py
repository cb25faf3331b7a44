import itertools

import pytest

from narrows.client import Client
from narrows_loadgen.fleet import Fleet
from tests.fleet.conftest import assert_clean_logs, fleet  # noqa: F401

_numbers = itertools.count()


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("client")) as sites:
        yield sites.start("plant", token="the root's s3cret token", max_body_bytes=500_000)
        assert_clean_logs(sites)


@pytest.fixture(scope="session")
def token(site):
    return site.create_token("application", "read", "write")


@pytest.fixture
def client(site, token):
    with Client(site.url, token) as client:
        yield client


@pytest.fixture
def stream():
    """The name of one that is the test's own."""
    return f"written{next(_numbers)}"


@pytest.fixture
def select(site, stream):
    return lambda columns: site.client.query(f"SELECT {columns} FROM {stream} ORDER BY ALL")["rows"]


@pytest.fixture
def exists(site, stream):
    return lambda: stream in [one["name"] for one in site.client.streams()]
