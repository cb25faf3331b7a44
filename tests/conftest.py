import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Fail any test that would skip.")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome = "failed"
        report.longrepr = f"--no-skips forbids this: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets, which is kept outside the repository."""
    beside = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("PUBLIC_DATA", beside))
    if not folder.is_dir():
        pytest.skip("the public data sets are absent: set PUBLIC_DATA to their folder")
    return folder
