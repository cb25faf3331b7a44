"""Brokers as real processes, with a datastore on each side in this one."""

import asyncio

import httpx
import pytest

from narrows.model.errors import Unavailable
from narrows.model.link import FRAGMENT, OFFERS
from narrows.runtime.remote import Remote, SiteUnreachable
from tests.broker.fakes import FakeDatastore
from tests.serving import Node, Process, errors, eventually


async def test_brokers_are_killed_and_stopped(start, tmp_path):
    fake = FakeDatastore()
    below = await start(Node(tmp_path / "below", "plant", ["datastore"], fake.router))
    cloud = await start(Process(tmp_path / "cloud", "cloud", "broker"))
    plant = await start(
        Process(
            tmp_path / "plant", "plant", "broker", "--parent", cloud.url, datastore_url=below.url
        )
    )
    above = Node(tmp_path / "above", "cloud", ["datastore"], fake.router, broker_url=cloud.url)
    remote = Remote((await start(above)).context.peers)

    async def states():
        return [site.connected for site in (await remote.sites()).sites]

    async def connected():
        return await states() == [True]

    async def ask(route, body):
        async with remote.call("plant", route, body, timeout_s=60) as reply:
            return await reply.read(1000)

    await eventually(connected)
    assert await ask(FRAGMENT, b"echo") == b"echo"

    waiting = asyncio.create_task(ask(OFFERS, b'"wait"'))
    await eventually(lambda: fake.waiting)
    await plant.stop()
    with pytest.raises(SiteUnreachable):
        await waiting
    await eventually(lambda: not fake.waiting)

    await cloud.stop()
    with pytest.raises(Unavailable, match="broker"):
        await remote.sites()
    await cloud.start()
    assert await states() == [False]
    await plant.start()
    await eventually(connected)

    polls = asyncio.gather(
        remote.sites((await remote.sites()).version, wait_s=3600),
        ask(OFFERS, b'"wait"'),
        return_exceptions=True,
    )
    await eventually(lambda: fake.waiting)
    assert await cloud.terminate() == 0
    assert isinstance((await polls)[1], SiteUnreachable)
    assert await plant.terminate() == 0
    assert errors(cloud.log + plant.log) == []

    await cloud.start()
    async with httpx.AsyncClient(trust_env=False) as http:
        (site,) = (await http.get(f"{cloud.url}/v1/sites")).json()["sites"]
    assert site["link_bytes"]["down"]["replication"] > 0
