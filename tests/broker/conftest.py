from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from narrows.runtime.remote import Remote
from tests.broker.fakes import FakeDatastore, Wan
from tests.serving import Node, eventually, free_port, starter


@pytest.fixture
async def start():
    async with starter() as start:
        yield start


@pytest.fixture
def broker(start, tmp_path_factory):
    """Starts a site that has only a broker."""

    async def broker(name, **settings):
        return await start(Node(tmp_path_factory.mktemp("site"), name, ["broker"], **settings))

    return broker


@pytest.fixture(params=["together", "apart"])
async def pair(request, start, tmp_path_factory, monkeypatch):
    """A cloud and a plant, each with its broker in its datastore's app or behind a socket."""
    # The managers are here for the tokens. Their reports would share the link with the test.
    monkeypatch.setattr("narrows_manager.reports.Reports.run", AsyncMock())
    # A datastore that starts before its manager asks again for the tokens.
    monkeypatch.setattr("narrows.runtime.feeds.RETRY_S", 0.02)

    async def site(name, **settings):
        fake, folder = FakeDatastore(), tmp_path_factory.mktemp(name)
        settings["token"] = f"{name}-sécret"
        if request.param == "together":
            both = await start(
                Node(folder, name, ["datastore", "broker", "manager"], fake.router, **settings)
            )
            return SimpleNamespace(fake=fake, broker=both, datastore=both)
        port = free_port()
        settings["manager_url"] = f"http://127.0.0.1:{port}"
        settings["broker_url"] = f"http://127.0.0.1:{port}"
        datastore = await start(Node(folder, name, ["datastore"], fake.router, **settings))
        settings["datastore_url"] = datastore.url
        broker = await start(Node(folder, name, ["broker", "manager"], port=port, **settings))
        return SimpleNamespace(fake=fake, broker=broker, datastore=datastore)

    cloud = await site("cloud")
    wan = await start(Wan(cloud.broker.url))
    token = await cloud.broker.create_token("for-plant", "link", site="plant")
    plant = await site("plant", parent=wan.url, parent_token=token)
    remote = Remote(cloud.datastore.context.peers)

    async def connected():
        return [site for site in (await remote.sites()).sites if site.connected]

    await eventually(connected)
    return SimpleNamespace(cloud=cloud, plant=plant, wan=wan, remote=remote)
