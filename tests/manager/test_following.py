"""A consumer's cache, against a manager in its own app and in another process."""

import shutil
from typing import Literal

import pytest
from fastapi import APIRouter
from pydantic import BaseModel

from narrows.model.errors import Unavailable
from narrows.model.replication import REPLICATION_POLICY, ReplicationPolicy
from narrows.runtime.resources import ResourceCache
from narrows.runtime.tasks import background
from narrows_manager.state import Alone
from tests.serving import Node, Process, errors, eventually

POLICIES = f"/v1/resources/{REPLICATION_POLICY}"


@pytest.fixture
async def site(start, tmp_path, monkeypatch):
    monkeypatch.setattr("narrows_manager.consumers.RETURNS_WITHIN_S", 60)
    monkeypatch.setattr("narrows_manager.resources.APPLY_WAIT_S", 60)
    return await start(Node(tmp_path, "cloud", ["datastore", "manager"], APIRouter()))


def strategies(cache):
    return {name: policy.strategy for name, policy in cache.specs.items()}


async def test_a_change_is_applied_and_durable_when_its_request_returns(site):
    seen = []
    cache = ResourceCache(
        site.context, REPLICATION_POLICY, ReplicationPolicy, lambda: seen.append(strategies(cache))
    )
    async with background(cache.follow()):
        written = await site.http.put(f"{POLICIES}/a", json={"strategy": "ship-only"})
        assert written.json()["status"]["state"] == "applied"
        assert seen[-1] == {"a": "ship-only"}
        restarted = ResourceCache(site.context, REPLICATION_POLICY, ReplicationPolicy)
        assert restarted.specs == cache.specs
        await site.http.delete(f"{POLICIES}/a")
        assert cache.specs == seen[-1] == {}


async def test_a_change_that_lands_although_it_failed_is_applied(site, monkeypatch):
    async def landing_late(*arguments):
        await delete(*arguments)
        raise Unavailable("No answer.")

    delete = Alone.delete
    monkeypatch.setattr(Alone, "delete", landing_late)
    monkeypatch.setattr("narrows.runtime.resources.POLL_S", 3000)
    cache = ResourceCache(site.context, REPLICATION_POLICY, ReplicationPolicy)
    async with background(cache.follow()):
        await site.http.put(f"{POLICIES}/a", json={"strategy": "ship-only"})
        assert (await site.http.delete(f"{POLICIES}/a")).status_code == 503
        await eventually(lambda: not cache.specs)


async def test_a_resource_that_the_consumer_cannot_read_fails_alone(site):
    class OlderPolicy(BaseModel):
        strategy: Literal["ship-only"]

    cache = ResourceCache(site.context, REPLICATION_POLICY, OlderPolicy)
    async with background(cache.follow()):
        await site.http.put(f"{POLICIES}/old", json={"strategy": "ship-only"})
        new = await site.http.put(f"{POLICIES}/new", json={"strategy": "ski-rental", "site": "x"})
    assert new.json()["status"]["state"] == "failed"
    assert "strategy" in new.json()["status"]["error"]
    assert strategies(cache) == {"old": "ship-only"}


async def test_without_a_manager_a_damaged_cache_is_empty(start, tmp_path, caplog):
    context = (await start(Node(tmp_path, "cloud", ["datastore"], APIRouter()))).context
    (context.folder / f"resources-{REPLICATION_POLICY}.json").write_text("{")
    cache = ResourceCache(context, REPLICATION_POLICY, ReplicationPolicy)
    await cache.follow()
    assert cache.specs == {}
    assert "Cannot read" in caplog.text


async def test_following_a_manager_that_is_killed_stopped_and_replaced(start, tmp_path, caplog):
    manager = await start(Process(tmp_path / "manager", "cloud", "manager"))
    consumer = await start(
        Node(tmp_path / "consumer", "cloud", ["datastore"], APIRouter(), manager_url=manager.url)
    )
    cache = ResourceCache(consumer.context, REPLICATION_POLICY, ReplicationPolicy)
    http = consumer.context.peers.client("manager")

    async def applied():
        return (await http.get(f"{POLICIES}/a")).json()["status"]["state"] == "applied"

    async with background(cache.follow()):
        await http.put(f"{POLICIES}/a", json={"strategy": "ship-only"})
        await eventually(applied)
        await manager.stop()
        assert strategies(cache) == {"a": "ship-only"}
        await manager.start()
        await eventually(applied)
        assert await manager.terminate() == 0
        assert errors(manager.log) == []

    # The same name and version with other content, while the consumer is not looking.
    shutil.rmtree(tmp_path / "manager")
    await manager.start()
    await http.put(f"{POLICIES}/a", json={"strategy": "replicate-all"})
    async with background(cache.follow()):
        await eventually(lambda: strategies(cache) == {"a": "replicate-all"})
    assert {record.message for record in caplog.records} <= {"Degraded"}
