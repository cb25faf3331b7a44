"""News comes by the bus where it can, and by the poll otherwise."""

import asyncio
import json

import pytest
from fastapi import APIRouter

from narrows.backends.bus import Record
from narrows.model.replication import REPLICATION_POLICY, ReplicationPolicy
from narrows.runtime.resources import ResourceCache
from narrows.runtime.tasks import background
from tests.serving import Node, eventually, starter

POLICY = f"/v1/resources/{REPLICATION_POLICY}/a"


@pytest.fixture(params=["in process", "kafka"])
async def site(request, tmp_path):
    settings = {}
    if request.param == "kafka":
        settings = {"kafka_brokers": request.getfixturevalue("kafka").address}
        settings["kafka_prefix"] = tmp_path.name
    async with starter() as start:
        yield await start(Node(tmp_path, "a", ["datastore", "manager"], APIRouter(), **settings))


class Watched(ResourceCache):
    def __init__(self, site):
        super().__init__(site.context, REPLICATION_POLICY, ReplicationPolicy)
        self.lags, self.heard = [], []

    async def _poll(self, lag_s):
        self.lags.append(lag_s)
        return await super()._poll(lag_s)

    def _hear(self, record):
        self.heard.append(record)
        return super()._hear(record)

    async def listening(self):
        await eventually(lambda: self.confirmed and self.lags[-1])


async def test_a_change_arrives_by_the_bus_and_an_old_one_does_not_apply_again(site, monkeypatch):
    # With this lag, no poll can bring a change before the test has timed out.
    monkeypatch.setattr("narrows.runtime.feeds.LAG_S", 60)
    monkeypatch.setattr("narrows_manager.resources.APPLY_WAIT_S", 50)
    cache = Watched(site)
    async with background(cache.follow()):
        await cache.listening()
        await site.http.put(POLICY, json={"strategy": "ship-only"})
        await site.http.delete(POLICY)
        await eventually(lambda: len(cache.heard) == 2)
        assert [bool(json.loads(record.value)["resource"]) for record in cache.heard] == [1, 0]

        changes = []
        cache._on_change = lambda: changes.append(cache.specs)
        junk = Record(REPLICATION_POLICY, b"not JSON")
        await site.context.bus.publish("resources", [cache.heard[0], junk])
        await eventually(lambda: len(cache.heard) == 4)
        assert (changes, cache.specs) == ([], {})


async def test_a_change_that_the_bus_loses_arrives_by_the_poll(site, monkeypatch):
    monkeypatch.setattr(site.context.bus, "publish", lambda *_: asyncio.sleep(0))
    cache = Watched(site)
    async with background(cache.follow()):
        await cache.listening()
        await site.http.put(POLICY, json={"strategy": "ship-only"})
        await eventually(lambda: cache.specs)
    assert cache.heard == []
