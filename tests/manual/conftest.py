import shutil
from contextlib import closing

import pytest

from tests.fleet.conftest import fleet, shared_fleet
from tests.manual.user import User

__all__ = ["fleet", "shared_fleet"]


@pytest.fixture
def user(tmp_path_factory, starter):
    if not shutil.which("curl"):
        pytest.skip("curl is absent")
    template = None if starter.cold else starter.address()
    with closing(User(tmp_path_factory.mktemp("user"), template)) as user:
        yield user
        assert not [job.stderr for job in user.jobs if "Traceback" in job.stderr]
