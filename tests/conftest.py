import gc
import os
import signal
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from hypothesis import settings

from narrows_loadgen import site
from narrows_loadgen.warm import Starter
from tests.support.servers import Kafka, Prometheus, Redis

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

_STARTER = pytest.StashKey[Starter]()


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Fail any test that would skip.")
    parser.addoption("--cold", action="store_true", help="Start no site as a fork.")


def pytest_configure(config):
    config.addinivalue_line("markers", "cold: its sites and their workers are not forks")
    starter = config.stash[_STARTER] = Starter()
    config.add_cleanup(starter.close)
    site.Process = starter.start

    # Collection and simulations keep millions of objects, which the default of 700 searches often.
    gc.set_threshold(50_000)

    # A shell's background job ignores SIGINT, and so would the commands that tests interrupt.
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    """Spares each later garbage collection a search of every module."""
    gc.collect()
    gc.freeze()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    cold = item.config.getoption("--cold") or item.get_closest_marker("cold")
    item.config.stash[_STARTER].cold = bool(cold)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome = "failed"
        report.longrepr = f"--no-skips forbids this: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def starter(pytestconfig):
    return pytestconfig.stash[_STARTER]


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets, which is kept outside the repository."""
    beside = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("PUBLIC_DATA", beside))
    if not folder.is_dir():
        pytest.skip("the public data sets are absent: set PUBLIC_DATA to their folder")
    return folder


# An idle broker costs more over a session than starting one for each module does.
@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    """Shared, so a test takes a topic prefix of its own, and starts again what it has stopped."""
    Kafka.require()
    with closing(Kafka(tmp_path_factory.mktemp("kafka"))) as server:
        yield server.start()


@pytest.fixture
def start_redis(tmp_path_factory):
    Redis.require()
    with ExitStack() as stack:

        def start(*options):
            server = Redis(tmp_path_factory.mktemp("redis"), *options)
            return stack.enter_context(closing(server)).start()

        yield start


@pytest.fixture
def redis_server(start_redis):
    return start_redis()


@pytest.fixture
def start_prometheus(tmp_path_factory):
    Prometheus.require()
    with ExitStack() as stack:

        def start(targets, token=None, rules=None, **options):
            folder = tmp_path_factory.mktemp("prometheus")
            server = Prometheus(folder, targets, token, rules, **options)
            return stack.enter_context(closing(server)).start()

        yield start
