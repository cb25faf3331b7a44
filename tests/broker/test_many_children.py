"""What one child does costs the parent's broker nothing for each of the others."""

import asyncio
import resource
from contextlib import AsyncExitStack
from unittest.mock import Mock

import pytest

from narrows_broker.child_account import ChildAccount
from narrows_broker.downlink import Downlinks
from narrows_broker.greeting import Descendant, Hello
from narrows_broker.memory import Memory
from narrows_broker.tree import Tree
from tests.broker.test_sites import HELLO, below, greeting, sees, uplink
from tests.serving import Node, Process, eventually


def calls_of(monkeypatch, kind, method):
    calls, real = [], getattr(kind, method)
    monkeypatch.setattr(kind, method, lambda *given: calls.append(given) or real(*given))
    return calls


@pytest.fixture
def slow_pace(monkeypatch):
    monkeypatch.setattr("narrows_broker.tree.PAUSE_PER_SITE_S", 3600)
    monkeypatch.setattr("narrows_broker.tree._LONGEST_PAUSE_S", 3600)


@pytest.fixture
async def tree(tmp_path, slow_pace):
    memory = Memory(tmp_path)
    yield Tree("cloud", memory, 256, lambda _: False)
    await memory.close()


async def connect(tree, name):
    hello, link = Hello(**HELLO | {"site": name}), Mock()
    tree.connect(child := await tree.enrol(hello), hello, link, None)
    return child, link


@pytest.mark.parametrize("lost", ["a child", "a site further down"])
async def test_arrivals_are_listed_together_and_a_loss_at_once(tree, lost):
    plant, link = await connect(tree, "plant")
    listing = asyncio.create_task(tree.worth_listing(tree.version, 3600))
    tree.replace_subtree(plant, [Descendant("line", "plant", True)])
    for number in range(5):
        await connect(tree, f"park-{number}")
    assert not listing.done()

    if lost == "a child":
        tree.disconnect(plant, link)
    else:
        tree.replace_subtree(plant, [Descendant("line", "plant", False)])
    await asyncio.wait_for(listing, 30)


async def test_a_pause_holds_neither_a_stranger_nor_a_caller_past_its_wait(tree):
    before = tree.version
    await connect(tree, "plant")
    async with asyncio.timeout(30):
        for version in ("", "other-1", f"{before}x"):
            await tree.worth_listing(version, 3600)
        await tree.worth_listing(before, 0.01)
    assert tree.version != before


async def test_an_arrival_makes_no_notice_for_the_others(broker, monkeypatch):
    notices, cloud = calls_of(monkeypatch, Downlinks, "_notice"), await broker("cloud")
    async with AsyncExitStack() as links:
        for number in range(20):
            await links.enter_async_context(greeting(cloud, HELLO | {"site": f"park-{number}"}))
        assert 20 <= len(notices) <= 2 * 20


async def test_a_middle_site_tells_its_parent_of_arrivals_together(broker, slow_pace):
    cloud = await broker("cloud")
    plant = await broker("plant", parent=cloud.url)
    await uplink(plant, "connected")
    async with AsyncExitStack() as links:
        for number in range(5):
            await links.enter_async_context(greeting(plant, HELLO | {"site": f"line-{number}"}))
        async with greeting(plant, HELLO | {"site": "brief"}):
            assert list(await below(cloud)) == ["plant"]
        lines = {f"line-{number}": ("plant", "plant", True) for number in range(5)}
        others = {"plant": ("cloud", "plant", True), "brief": ("plant", "plant", False)}
        await sees(cloud, lines | others)


async def test_only_a_link_with_a_budget_is_reviewed_as_time_passes(start, tmp_path, monkeypatch):
    monkeypatch.setattr("narrows_broker.accounts._REVIEW_EVERY_S", 0.01)
    cloud = await start(Node(tmp_path, "cloud", ["broker", "manager"]))
    policy = {"site": "metered", "daily_budget": "1GB"}
    (await cloud.http.put("/v1/resources/link-policy/cap", json=policy)).raise_for_status()
    reviews = calls_of(monkeypatch, ChildAccount, "enforce")

    def count(site):
        return sum(account.site == site for (account,) in reviews)

    async with (
        greeting(cloud, HELLO | {"site": "metered"}),
        greeting(cloud, HELLO | {"site": "free"}),
    ):
        await eventually(lambda: count("metered") >= 40)
    assert count("free") < 10


async def test_a_site_raises_its_limit_on_open_files(start, tmp_path):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard))
    try:
        site = await start(Process(tmp_path / "cloud", "cloud", "broker"))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    assert resource.prlimit(site.popen.pid, resource.RLIMIT_NOFILE)[0] == min(hard, 65_536)
