"""The policies at work on real workers, with the clock and the readings set by hand."""

import asyncio
import doctest
import time
from contextlib import asynccontextmanager

import pyarrow as pa
import pytest

from narrows.formats.ipc import pack, unpack
from narrows.formats.parts import split_parts
from narrows.model.boxes import Python
from narrows.model.errors import Unavailable
from narrows.model.scaling import Scaling
from narrows_analytics.elastic import backoff, child, leases
from narrows_analytics.elastic.foreman import Aims, Foreman, Post
from narrows_analytics.elastic.gauge import Gauge
from narrows_analytics.elastic.pool import Described
from narrows_analytics.elastic.processes import Processes
from narrows_analytics.elastic.team import Team
from narrows_analytics.elastic.wire import Job, Slice
from tests.analytics.elastic.fragile import Fragile

pytestmark = pytest.mark.usefixtures("with_fragile")


class Hosts(Processes):
    def worker(self, host, number):
        if host == "down":
            raise Unavailable("Cannot reach it.")
        return super().worker(host, number)


class Scene:
    """Each host has room for two."""

    def __init__(self, folder, hosts, scaling):
        self.began = time.monotonic()
        self.foreman = Foreman("p", Aims(scaling), hosts, lambda host: 2 - self.hosts.count(host))
        pool = Hosts(Job(operator="fragile", memory_bytes=2**28), folder)
        signature = Described(Fragile.reads, pa.schema(Fragile.adds))
        self.team = Team("model", pool, signature, self.foreman.gives_up)
        spec = Python.model_validate({"from": "a", "python": "fragile", "replicable": True})
        self.gauge = Gauge(self.team, self.began)
        self.foreman.posts["model"] = Post(spec, self.team, self.gauge)

    @property
    def hosts(self):
        return sorted(seat.host for seat in self.team.seats)

    async def at(self, second, queued=0, load=0):
        """Where the workers are once that second's decision has been carried out."""
        self.gauge.queued, self.gauge.load = queued, load
        self.foreman.decide(self.began + second)
        while any(seat.is_leaving or seat.state != "ready" for seat in self.team.seats):
            await asyncio.sleep(0.02)
        return self.hosts

    async def square(self, n):
        head = Slice(task=0, epoch=0, rows=1, behind=0)
        answer = split_parts(await self.team(head.before(pack(pa.table({"n": [n]})))))[1]
        return unpack(split_parts(answer)[1])["square"][0].as_py()


@asynccontextmanager
async def scene_of(folder, hosts, **scaling):
    scene = Scene(folder, hosts, Scaling.model_validate(scaling))
    try:
        async with asyncio.timeout(120):
            yield scene
    finally:
        await scene.team.close()


async def test_paid_workers_stay_until_their_unit_ends_and_then_move(tmp_path):
    scaling = {"policy": "billing-unit", "unit": 100, "calm": 5, "least": 2, "most": 3}
    async with scene_of(tmp_path, ["a", "b"], **scaling) as scene:
        assert await scene.at(0) == ["a", "a"]
        assert await scene.at(50, queued=1000, load=1) == ["a", "a", "b"]
        for second in (60, 70, 79):
            assert await scene.at(second) == ["a", "a", "b"]
        moving, asked = asyncio.create_task(scene.at(85)), 0
        while not moving.done():
            asked += 1
            assert await scene.square(asked) == asked**2
        assert await moving == ["b", "b"]
        assert await scene.at(90) == ["b", "b"]
        assert list(scene.foreman.leases.since) == ["b"]
        assert scene.foreman.leases.paid(scene.began + 160) == {"a": 1, "b": 2}
        assert (scene.foreman.decisions["model", "migrate"], scene.team.crashes) == (1, 0)


async def test_a_host_that_is_down_is_passed_over_and_full_ones_let_it_shed(tmp_path):
    async with scene_of(tmp_path, ["down", "up"]) as scene:
        assert await scene.at(0) == []
        assert await scene.at(1) == ["up"]
        assert await scene.at(5, queued=1000, load=1) == ["up", "up"]
        assert scene.team.is_spared
        assert await scene.at(10, queued=2000, load=1) == ["up", "up"]
        assert not scene.team.is_spared


async def test_a_move_to_a_host_that_is_down_is_called_off(tmp_path):
    scaling = {"policy": "billing-unit", "unit": 100, "least": 2, "most": 2}
    async with scene_of(tmp_path, ["a", "down"], **scaling) as scene:
        assert await scene.at(0) == ["a", "a"]
        scene.foreman.leases.begin("down", scene.began + 50)
        assert await scene.at(85) == ["a", "a"]
        assert scene.foreman.decisions["model", "migrate"] == 2
        assert scene.foreman.fault("model") is None


@pytest.mark.parametrize(("least", "fault"), [(2, ""), (3, "it has 2 where it needs 3")])
async def test_a_box_that_has_no_room_for_its_least_says_so(tmp_path, least, fault):
    async with scene_of(tmp_path, ["a"], least=least) as scene:
        scene.foreman.decide(scene.began)
        told = scene.foreman.fault("model") or ""
        assert (bool(told), fault in told) == (bool(fault), True)


@pytest.mark.parametrize("module", [backoff, child, leases])
def test_the_examples_hold(module):
    failed, tried = doctest.testmod(module)
    assert tried
    assert not failed
