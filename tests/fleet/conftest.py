import pytest

from narrows_loadgen.fleet import Fleet


@pytest.fixture
def fleet(tmp_path):
    with Fleet(tmp_path) as fleet:
        yield fleet
        assert_clean_logs(fleet)


@pytest.fixture(scope="module")
def shared_fleet(tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("fleet")) as fleet:
        yield fleet
        assert_clean_logs(fleet)


def assert_clean_logs(fleet):
    for site in fleet.sites:
        tracebacks = [line for line in site.log().splitlines() if "Traceback" in line]
        assert not tracebacks, "\n".join(tracebacks)
