"""Link policies between two brokers, over a socket whose bytes the test counts."""

import asyncio
import itertools
import shutil
import sys
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from narrows.model.link import ARROWS, CATALOG, FRAGMENT, LINK_ROUTES, OFFERS, TRANSFER, Sites
from narrows.runtime import request_ids
from narrows.runtime.payer import payer
from narrows.runtime.remote import Remote, SiteUnreachable
from narrows_broker.socket_count import FAILED_DIAL_BYTES
from tests.broker.fakes import FakeDatastore, Wan, noise
from tests.serving import Node, eventually, free_port

SEEDS = itertools.count()
BUDGET = 4_000_000
SERVICES = ["datastore", "broker", "manager"]


@pytest.fixture
def clock(monkeypatch):
    """The wall clock of every broker, which stands still."""
    clock = SimpleNamespace(now=datetime(2031, 5, 20, 23, 0, tzinfo=UTC))
    monkeypatch.setattr("narrows_broker.account.wall_clock", lambda: clock.now)
    monkeypatch.setattr("narrows_broker.accounts._REVIEW_EVERY_S", 0.05)
    monkeypatch.setattr("narrows_broker.uplink_account._CLOCK_STEP_S", 600)
    return clock


class Pair:
    async def put(self, kind, name="it", at=None, **spec):
        answer = await (at or self.cloud).http.put(f"/v1/resources/{kind}/{name}", json=spec)
        assert answer.is_success, answer.text

    async def allow(self, size, at=None, **more):
        until = (self.clock.now + timedelta(minutes=30)).isoformat()
        await self.put("allowance", at=at, site="plant", size=size, expires_at=until, **more)

    async def ask(self, route, body):
        async with self.remote.call("plant", route, body, timeout_s=60) as reply:
            return await reply.read(2**30)

    async def site(self):
        return (await self.remote.sites()).sites[0]

    async def uplink(self):
        return Sites(**await self.plant.get("/v1/sites")).uplink

    async def reaches(self, stopped, connected=True):
        async def both_do():
            ends = [*(await self.remote.sites()).sites, await self.uplink()]
            return [(end.stopped, end.connected) for end in ends] == [(stopped, connected)] * 2

        await eventually(both_do)

    async def exhaust(self, route=FRAGMENT, size=300_000):
        with pytest.raises(SiteUnreachable) as raised:
            for seed in itertools.islice(SEEDS, 1000):
                await self.ask(route, noise(size, seed))
        return raised.value.detail


@pytest.fixture
async def link(start, tmp_path, monkeypatch, clock):
    monkeypatch.setattr("narrows_manager.reports.Reports.run", AsyncMock())
    monkeypatch.setitem(LINK_ROUTES, ARROWS.path, replace(ARROWS, service="datastore"))
    pair = Pair()
    pair.clock, pair.fake = clock, FakeDatastore()
    pair.cloud = await start(
        Node(tmp_path / "cloud", "cloud", SERVICES, FakeDatastore().router, token="root")
    )
    pair.wan = await start(Wan(pair.cloud.url))
    token = await pair.cloud.create_token("for-plant", "link", site="plant")
    settings = {"parent": pair.wan.url, "parent_token": token}
    pair.plant = await start(Node(tmp_path / "p", "plant", SERVICES, pair.fake.router, **settings))
    pair.remote = Remote(pair.cloud.context.peers)
    await pair.reaches([])
    return pair


async def test_purposes_stop_in_turn_and_a_refusal_costs_nothing(link):
    await link.put("link-policy", daily_budget=BUDGET)
    version = (await link.remote.sites()).version
    await link.exhaust(TRANSFER)
    await link.reaches(["replication"])
    assert (await link.remote.sites()).version != version
    assert await link.ask(ARROWS, b"still") == b"still"
    assert "no room left for pipeline" in await link.exhaust(ARROWS)
    await link.reaches(["pipeline", "replication"])
    assert 0.89 * BUDGET < (await link.site()).budget.periods[0].used_bytes < 0.93 * BUDGET
    assert (await link.site()).link_bytes.down["pipeline"] > 0.03 * BUDGET
    assert await link.ask(FRAGMENT, b"still") == b"still"
    await link.exhaust()
    await link.reaches(["query", "pipeline", "replication"])
    assert await link.ask(CATALOG, b"still") == b"still"

    before = (await link.site()).link_bytes.down["query"]
    refusal = await link.exhaust()
    for words in ("daily budget (4.0 MB)", "2031-05-21T00:00:00Z", "narrows allow plant SIZE"):
        assert words in refusal
    with request_ids.working_on("a-user"):
        assert "no room left for query" in await link.exhaust(CATALOG)
    assert (await link.site()).link_bytes.down["query"] == before

    metrics = (await link.cloud.http.get("/metrics")).text
    assert 'narrows_link_stopped{purpose="query",site="plant"} 1.0' in metrics
    assert 'narrows_link_budget_bytes{period="day",site="plant"} 4e+06' in metrics

    await link.allow("1MB")
    assert await link.ask(FRAGMENT, b"again") == b"again"


@pytest.mark.parametrize(("calls", "size"), [(1, 7_000_000), (128, 100_000), (128, 15_000)])
async def test_no_greed_spends_the_reserve(link, calls, size):
    await link.put("link-policy", daily_budget=BUDGET)
    refusals = await asyncio.gather(*(link.exhaust(size=size) for _ in range(calls)))
    assert all("budget" in refusal for refusal in refusals)
    await link.reaches(["query", "pipeline", "replication"])
    assert await link.ask(CATALOG, b"alive") == b"alive"
    assert 0.85 * BUDGET < link.wan.up + link.wan.down < BUDGET


async def test_a_spent_link_hangs_up_and_returns_for_an_allowance_or_the_reset(link):
    await link.put("link-policy", daily_budget=BUDGET)
    await link.exhaust(CATALOG)
    everything = ["control", "query", "pipeline", "replication"]
    await link.reaches(everything, connected=False)
    assert "is spent" in (await link.uplink()).error
    assert "is spent" in await link.exhaust()

    await link.allow("500kB", at=link.plant)
    await link.reaches(["replication"])
    await link.exhaust(CATALOG)
    await link.reaches(everything, connected=False)

    await link.plant.stop()
    link.clock.now += timedelta(hours=1)
    await link.plant.start()
    await link.reaches([])


@pytest.fixture
async def calls(link, monkeypatch):
    """The link has carried more than 100 kB. Lists the count given for each call while spent."""
    calls = []

    def next_call(ledger, now, calls_made):
        calls.extend([calls_made] if ledger.exhausted("control", now) else [])
        return now + timedelta(seconds=0.2)

    monkeypatch.setattr("narrows.algorithms.budget.Ledger.next_call", next_call)
    await link.ask(FRAGMENT, noise(200_000))
    return calls


@pytest.mark.parametrize("own", [False, True])
async def test_a_child_that_has_hung_up_calls_in_for_its_parents_allowance(link, calls, own):
    await link.put("link-policy", at=link.plant if own else None, uplink=own, daily_budget="100kB")
    await link.reaches(["control", "query", "pipeline", "replication"], connected=False)
    await link.allow("5MB")
    await link.reaches([])


async def test_a_corrected_policy_reaches_a_child_and_each_hang_up_counts_anew(link, calls):
    for _ in range(2):
        calls.clear()
        await link.put("link-policy", monthly_budget="100kB")
        await eventually(lambda: len(calls) >= 3)
        assert calls[:3] == [0, 1, 2]
        await link.put("link-policy", monthly_budget="5GB")
        await link.reaches([])


async def test_the_count_survives_restarts_and_the_loss_of_the_childs_disk(link):
    await link.put("link-policy", monthly_budget=BUDGET)
    await link.exhaust()
    await link.reaches(["query", "pipeline", "replication"])
    used = (await link.site()).budget.periods[0].used_bytes
    await link.cloud.stop()
    await link.plant.stop()
    await link.plant.start()
    assert (await link.uplink()).budget.periods[0].used_bytes > 0.99 * used

    await link.plant.stop()
    shutil.rmtree(link.plant.settings.data)
    link.remote = Remote((await link.cloud.start()).context.peers)
    await link.plant.start()
    await link.reaches(["query", "pipeline", "replication"])
    assert (await link.uplink()).budget.periods[0].used_bytes >= used


async def test_the_end_of_the_bulk_hours_ends_a_transfer_and_nothing_else(link):
    await link.put("link-policy", bulk_hours="22:00-06:00")
    waiting = asyncio.create_task(link.ask(OFFERS, b'"wait"'))
    await eventually(lambda: link.fake.waiting)
    link.clock.now += timedelta(hours=8)
    with pytest.raises(SiteUnreachable, match=r"only in the hours 22:00-06:00 \(UTC\)"):
        await waiting
    await eventually(lambda: not link.fake.waiting)
    await link.reaches(["replication"])
    assert await link.ask(FRAGMENT, b"x") == b"x"
    assert await link.ask(ARROWS, b"x") == b"x"


async def test_labels_choose_a_policy_and_the_childs_own_goes_first(link):
    async def limits(expected):
        async def agree():
            ends = await link.site(), await link.uplink()
            return all([p.limit_bytes for p in end.budget.periods] == expected for end in ends)

        await eventually(agree)

    await link.put("link-policy", labels={"net": "4g"}, monthly_budget="5GB")
    await limits([])
    await link.put("site", "Plant", labels={"net": "4g"})
    await limits([5 * 10**9])
    await link.put("link-policy", at=link.plant, uplink=True, daily_budget="1GB")
    await limits([10**9])


async def test_a_token_is_held_to_its_share_across_a_restart(link):
    await link.put("link-policy", daily_budget=BUDGET)
    await link.cloud.create_token("Board", "read", link_share=0.1)
    paying = payer.set("Board")
    refusal = await link.exhaust(size=10_000)
    assert "'Board' has spent its share" in refusal
    assert "--for-token Board" in refusal
    assert 300_000 < link.wan.up + link.wan.down < 430_000
    payer.reset(paying)
    assert await link.ask(FRAGMENT, b"another") == b"another"

    await link.cloud.stop()
    link.remote = Remote((await link.cloud.start()).context.peers)
    await link.reaches([])
    payer.set("Board")
    with pytest.raises(SiteUnreachable, match="spent its share"):
        await link.ask(FRAGMENT, b"x")
    await link.allow("1MB", token="board")
    assert await link.ask(FRAGMENT, b"x") == b"x"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the counters")
async def test_the_count_is_the_sockets_bytes_and_their_headers(link):
    for number in range(20):
        await link.ask(FRAGMENT, b"%d" % number)
    await link.ask(TRANSFER, noise(1_000_000))

    async def overhead():
        counted = (await link.uplink()).budget.socket_bytes
        return max(0, counted - link.wan.up - link.wan.down)

    assert 40 * 52 < await eventually(overhead) < 0.08 * 2_000_000


async def test_failed_dials_are_charged(broker):
    plant = await broker("plant", parent=f"http://127.0.0.1:{free_port()}")

    async def counted():
        return (await plant.get("/v1/sites"))["uplink"]["budget"]["socket_bytes"]

    assert await eventually(counted) % FAILED_DIAL_BYTES == 0


async def test_a_child_in_1970_shows_its_skew_and_keeps_its_parents_days(link, monkeypatch):
    await link.put("link-policy", daily_budget=BUDGET)
    in_1970 = SimpleNamespace(wall_clock=lambda: datetime(1970, 1, 1, tzinfo=UTC))
    monkeypatch.setattr("narrows_broker.uplink_account.account", in_1970)

    async def skewed():
        return (await link.site()).clock_skew_s == -link.clock.now.timestamp()

    await eventually(skewed)
    await link.plant.stop()
    shutil.rmtree(link.plant.settings.data)
    await link.plant.start()
    await link.reaches([])
    assert (await link.uplink()).budget.periods[0].resets_at == datetime(2031, 5, 21, tzinfo=UTC)
    site = await link.site()
    assert (site.token, bool(site.version)) == ("for-plant", True)


async def test_a_retired_child_vanishes_until_it_is_brought_back(link, broker):
    await broker("line", parent=link.plant.url)
    await link.put("site", "PLANT", retired=True)

    async def refused():
        return "'plant' is retired" in ((await link.uplink()).error or "")

    await eventually(refused)
    assert (await link.remote.sites()).sites == []
    assert 'site="plant"' not in (await link.cloud.http.get("/metrics")).text
    await link.put("site", "PLANT", retired=False)

    async def back():
        return [site.connected for site in (await link.remote.sites()).sites] == [True, True]

    await eventually(back)
