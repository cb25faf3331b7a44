import pytest

from tests.fleet.conftest import fleet, shared_fleet  # noqa: F401
from tests.support.hooks import Hook


@pytest.fixture
def hook():
    with Hook() as hook:
        yield hook
