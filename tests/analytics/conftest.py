import pytest

from tests.analytics import operators
from tests.fleet.conftest import fleet, shared_fleet

__all__ = ["fleet", "shared_fleet"]


@pytest.fixture(scope="module")
def with_operators(tmp_path_factory):
    """Here, and in the sites that are started from now on."""
    folders = operators.install(tmp_path_factory.mktemp("operators"))
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folders[0])
        patch.setenv("PYTHONPATH", ":".join(folders), prepend=":")
        yield folders[0]
