from contextlib import closing

import pytest

from tests.collector.plant import APART, Logins, Plant, Publisher
from tests.fleet.conftest import fleet, shared_fleet  # noqa: F401
from tests.support.servers import Mosquitto


@pytest.fixture(scope="module")
def logins(tmp_path_factory):
    return Logins(tmp_path_factory.mktemp("logins") / "logins.yml")


@pytest.fixture(scope="module")
def shared_plant(shared_fleet, logins):  # noqa: F811
    return Plant(shared_fleet.start("plant", split=APART, collector_logins=logins.path))


@pytest.fixture
def plant(shared_plant):
    """Its datastore, manager and collector are three processes. A test takes streams of its own."""
    yield shared_plant
    shared_plant.site.restart()
    for each in shared_plant.call("GET", "").json()["subscriptions"]:
        shared_plant.delete(each["name"])


@pytest.fixture(scope="module")
def mosquitto(tmp_path_factory, logins):
    """It keeps its sessions over a `stop`, and loses them at a `kill`."""
    Mosquitto.require()
    folder = tmp_path_factory.mktemp("mosquitto")
    options = ["persistence true", f"persistence_location {folder}/", "max_queued_messages 100000"]
    with closing(Mosquitto(folder, *options, "log_type all")) as server:
        server.url = f"mqtt://{server.address}"
        logins.add(server.url, username=server.USER, password=server.PASSWORD)
        yield server.start()


@pytest.fixture
def publisher(mosquitto):
    with closing(Publisher(mosquitto.start())) as publisher:
        yield publisher
