"""From the metrics of real brokers to the resource that steers the datastore."""

import logging

import pytest
from prometheus_client import Gauge

from narrows.model.errors import BadInput
from narrows.model.link import FRAGMENT
from narrows.model.replication import LESSONS, STEERING
from narrows.runtime.remote import Remote
from narrows_manager.fleet.plans import read_entries
from tests.broker.fakes import FakeDatastore, noise
from tests.serving import Node, eventually

SERVICES = ["datastore", "broker", "manager"]


class Pair:
    async def put(self, at=None, **policy):
        answer = await (at or self.cloud).http.put("/v1/resources/link-policy/it", json=policy)
        return answer.raise_for_status().json()["spec"]

    async def published(self):
        return (await self.cloud.get(f"/v1/resources/{STEERING}"))["resources"]

    async def steered(self, factor, words=None):
        async def is_so():
            specs = [each["spec"] for each in await self.published()]
            steer = next((spec.get("children", {}).get("plant", {}) for spec in specs), {})
            reasons = " ".join(steer.get("reasons", []))
            return steer.get("factor", 1) == factor and (words in reasons if words else not reasons)

        await eventually(is_so)

    async def exposes(self, line):
        async def does():
            return line in (await self.cloud.http.get("/metrics")).text

        await eventually(does)


@pytest.fixture
async def pair(start, tmp_path, monkeypatch):
    monkeypatch.setattr("narrows_manager.consumers.RETURNS_WITHIN_S", 0)
    monkeypatch.setattr("narrows.backends.metrics.scrape.FRESH_S", 0.02)
    pair, routes = Pair(), FakeDatastore().router
    pair.cloud = await start(
        Node(tmp_path / "c", "cloud", SERVICES, routes, steering_interval_s=0.05)
    )
    pair.plant = await start(Node(tmp_path / "p", "Plant", SERVICES, routes, parent=pair.cloud.url))
    await pair.exposes('narrows_steering_factor{site="Plant"} 1.0')
    return pair


async def test_only_the_policy_in_force_makes_a_link_unmetered(pair):
    assert await pair.published() == []
    await pair.put(unmetered=True, rate_limit="8mbit")
    await pair.steered(0.25, "unmetered and idle")
    await pair.exposes('narrows_link_rate_limit_bytes_per_second{site="Plant"} 1e+06')

    await pair.put(at=pair.plant, uplink=True, monthly_budget="5GB")
    await pair.steered(1)
    await pair.put(monthly_budget="5GB")
    await pair.put(at=pair.plant, uplink=True, unmetered=True)
    await pair.steered(0.25, "unmetered and idle")


async def test_an_older_child_never_meets_the_member_unmetered(pair):
    assert "unmetered" not in await pair.put(rate_limit="8mbit")
    await pair.put(unmetered=True, rate_limit="7mbit")
    await pair.steered(0.25, "idle")
    await pair.plant.stop()
    kept = "".join(path.read_text() for path in pair.plant.settings.data.glob("broker/*.json"))
    assert ("7mbit" in kept, "unmetered" in kept) == (True, False)


async def test_a_busy_link_is_not_idle(pair):
    await pair.put(unmetered=True)
    await pair.steered(0.25, "idle")
    remote = Remote(pair.cloud.context.peers)
    async with remote.call("Plant", FRAGMENT, noise(4_000_000, 0), timeout_s=60) as reply:
        await reply.read(2**30)
    await pair.steered(1)


async def test_a_low_budget_and_a_full_quota_hold_back(pair):
    remote = Remote(pair.cloud.context.peers)
    async with remote.call("Plant", FRAGMENT, noise(400_000, 0), timeout_s=60) as reply:
        await reply.read(2**30)
    await pair.put(monthly_budget="1MB")
    await pair.steered(2, "budget is running low")
    assert (await pair.published())[0]["spec"]["children"]["plant"]["congested"]
    await pair.put(monthly_budget="5GB")
    await pair.steered(1)

    for name, size in ("replica_bytes", 95), ("replica_quota_bytes", 100):
        Gauge(f"narrows_{name}", "", registry=pair.cloud.context.metrics).set(size)
    await pair.steered(2, "quota")


async def test_without_metrics_nothing_is_steered_and_it_says_so_once(pair, monkeypatch, caplog):
    await pair.put(unmetered=True)
    await pair.steered(0.25, "idle")
    with monkeypatch.context() as patch, caplog.at_level(logging.WARNING):
        patch.setattr("narrows.runtime.disks.DiskMetrics.collect", lambda _: [])
        await pair.steered(1, "metrics cannot be read")
        await pair.exposes("narrows_steering_blind 1.0")
    await pair.steered(0.25, "idle")
    assert caplog.messages.count("Replication is not steered") == 1
    versions = [each["version"] for each in await pair.published()]
    await pair.exposes("narrows_steering_blind 0.0")
    assert [each["version"] for each in await pair.published()] == versions


async def test_a_link_with_a_budget_is_not_unmetered(manager):
    policy = {"unmetered": True, "daily_budget": "1GB"}
    answer = await manager.http.put("/v1/resources/link-policy/it", json=policy)
    assert (answer.status_code, "drop unmetered or the budget" in answer.text) == (400, True)


@pytest.mark.parametrize("kind", [LESSONS, STEERING])
async def test_only_the_manager_writes_its_decisions(manager, kind):
    for method in "PUT", "DELETE":
        answer = await manager.http.request(method, f"/v1/resources/{kind}/current", json={})
        assert (answer.status_code, "Only the manager" in answer.text) == (409, True)
    with pytest.raises(BadInput, match=kind):
        read_entries(b"[{select: all, resources: {%b: {current: {}}}}]" % kind.encode())
