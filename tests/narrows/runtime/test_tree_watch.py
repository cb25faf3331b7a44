import asyncio

import pytest

from narrows.model.errors import Unavailable
from narrows.model.link import Sites
from narrows.runtime.tree_watch import TreeWatch


class Broker:
    def __init__(self):
        self.asked, self.answers = [], asyncio.Queue()

    async def poll(self, after):
        self.asked.append(after)
        if (version := await self.answers.get()) is None:
            raise Unavailable("It is away.")
        return Sites(site="cloud", sites=[], version=version)


@pytest.fixture
def broker(monkeypatch):
    monkeypatch.setattr("narrows.runtime.tree_watch._RETRY_S", 0)
    return Broker()


async def heard(follower):
    tree, after_a_gap = await asyncio.wait_for(anext(follower), 30)
    return tree.version, after_a_gap


async def test_all_followers_share_one_poll(broker):
    watch = TreeWatch()
    followers = [watch.follow(broker.poll) for _ in range(7)]
    for version, after_a_gap in (("1", True), ("2", False)):
        hearing = asyncio.gather(*map(heard, followers))
        broker.answers.put_nowait(version)
        assert await hearing == [(version, after_a_gap)] * 7
    assert broker.asked == [None, "1"]


async def test_a_slow_follower_hears_of_a_gap_without_waiting_for_the_next_poll(broker):
    watch = TreeWatch()
    quick, slow = watch.follow(broker.poll), watch.follow(broker.poll)
    for version in ("1", None, "2", "3"):
        broker.answers.put_nowait(version)
    assert await heard(quick) == await heard(slow) == ("1", True)
    assert [await heard(quick), await heard(quick)] == [("2", True), ("3", False)]
    polling = asyncio.create_task(anext(quick))
    await asyncio.sleep(0)
    assert await heard(slow) == ("3", True)

    # It also takes over from a follower that ends while it polls.
    waiting = asyncio.create_task(heard(slow))
    polling.cancel()
    await asyncio.wait([polling])
    broker.answers.put_nowait("4")
    assert await waiting == ("4", False)
    assert broker.asked == [None, "1", None, "2", "3", "3"]
