import httpx
import pytest

from tests.fleet.conftest import fleet, shared_fleet  # noqa: F401

ROOT = "a root token for the tests"


@pytest.fixture(scope="module")
def site(shared_fleet):  # noqa: F811
    return shared_fleet.start("plant", token=ROOT, max_body_bytes=2_000_000)


@pytest.fixture(scope="module")
def token(site):
    return site.create_token("sensor", "write")


@pytest.fixture(scope="module")
def http(site):
    """It presents no token by itself."""
    with httpx.Client(base_url=site.url, trust_env=False, timeout=60) as client:
        yield client
