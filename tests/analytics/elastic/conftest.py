import pytest

from tests.analytics.elastic import fragile

pytest.register_assert_rewrite("tests.analytics.elastic.contract", "tests.analytics.elastic.plant")


@pytest.fixture(scope="module")
def with_fragile(tmp_path_factory):
    """In the processes that are started from now on."""
    folder = tmp_path_factory.mktemp("fragile")
    fragile.install(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(folder), prepend=":")
        yield
