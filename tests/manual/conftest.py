import shutil
from contextlib import ExitStack, closing

import pytest

from tests.fleet.conftest import fleet, shared_fleet
from tests.manual.user import User

__all__ = ["fleet", "shared_fleet"]


@pytest.fixture
def new_user(tmp_path_factory, starter):
    """For a page that is followed on several machines."""
    if not shutil.which("curl"):
        pytest.skip("curl is absent")
    users = []
    with ExitStack() as stack:

        def new():
            template = None if starter.cold else starter.address()
            users.append(User(tmp_path_factory.mktemp("user"), template))
            return stack.enter_context(closing(users[-1]))

        yield new
        assert not [job.stderr for one in users for job in one.jobs if "Traceback" in job.stderr]


@pytest.fixture
def user(new_user):
    return new_user()
