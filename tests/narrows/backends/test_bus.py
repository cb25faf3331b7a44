"""The contract of a bus."""

import asyncio
import subprocess
import sys

import pytest

from narrows.backends.bus import MAX_RECORD_BYTES, Record, local
from narrows.model.errors import TooLarge
from tests.narrows.backends.feeds import numbered, take


@pytest.fixture(params=["local", "kafka"])
def bus(request, closed):
    if request.param == "local":
        return closed(local.LocalBus())
    return request.getfixturevalue("kafka_bus")()


async def test_a_record_arrives_as_it_was_published(bus):
    records = [
        Record("Kühlung/温度", bytes(range(256)), {"site": "Köln", "größe": ""}),
        Record("", b""),
    ]
    await bus.check()
    async with bus.subscribe("changes") as subscription:
        await bus.publish("changes", records)
        assert await take(subscription, 2) == records


async def test_each_subscriber_gets_all_that_follows_its_entry(bus):
    await bus.publish("resources", numbered([0]))
    async with bus.subscribe("resources") as first:
        await bus.publish("resources", numbered([1]))
        async with bus.subscribe("resources") as second:
            await bus.publish("resources", numbered([2]))
            assert await take(second, 1) == numbered([2])
        await bus.publish("resources", numbered([3]))
        assert await take(first, 3) == numbered([1, 2, 3])


async def test_topics_are_apart(bus):
    async with bus.subscribe("accesses") as subscription:
        for topic in ("changes", "resources", "accesses"):
            await bus.publish(topic, [Record(topic, b"")])
        assert await take(subscription, 1) == [Record("accesses", b"")]


@pytest.mark.parametrize("wait_s", [0, 0.05])
async def test_a_read_gives_what_is_there_and_then_nothing(bus, wait_s):
    async with bus.subscribe("changes") as subscription:
        await bus.publish("changes", numbered([1]))
        assert await subscription.read(wait_s) == numbered([1])
        await bus.publish("changes", [])
        assert await subscription.read(wait_s) == []


async def test_a_waiting_read_is_woken(bus):
    async with bus.subscribe("changes") as subscription:
        reading = asyncio.create_task(subscription.read(3600))
        await asyncio.sleep(0)
        await bus.publish("changes", numbered([1]))
        assert await reading == numbered([1])


async def test_a_cancelled_read_loses_nothing(bus):
    async with bus.subscribe("changes") as subscription:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(subscription.read(3600), 0.05)
        await bus.publish("changes", numbered([1]))
        assert await take(subscription, 1) == numbered([1])


async def test_each_key_keeps_its_order_among_concurrent_publishers(bus):
    sent = {key: numbered(range(1500), key, padding=1000) for key in "abc"}

    async def publish(records):
        await bus.publish("changes", records[:1400])
        for record in records[1400:]:
            await bus.publish("changes", [record])

    async with bus.subscribe("changes") as subscription:
        await asyncio.gather(*map(publish, sent.values()))
        records = await take(subscription, 4500)
    assert {key: [each for each in records if each.key == key] for key in sent} == sent


async def test_the_largest_records_pass(bus):
    records = [Record("k", bytes([n]) * (MAX_RECORD_BYTES - 3), {"a": "b"}) for n in range(3)]
    async with bus.subscribe("changes") as subscription:
        await bus.publish("changes", records)
        assert await take(subscription, 3) == records


async def test_one_byte_more_stops_the_whole_call(bus):
    large = Record("é", bytes(MAX_RECORD_BYTES - 3), {"a": "b"})
    async with bus.subscribe("changes") as subscription:
        with pytest.raises(TooLarge, match="900001 bytes"):
            await bus.publish("changes", [*numbered([1]), large])
        await bus.publish("changes", numbered([2]))
        assert await take(subscription, 1) == numbered([2])


@pytest.mark.parametrize(
    ("padding", "kept"), [(0, local.MAX_QUEUED_RECORDS), (2**19 - 10, local.MAX_QUEUED_BYTES >> 19)]
)
async def test_the_local_bus_drops_the_oldest_for_a_slow_subscriber(padding, kept):
    bus = local.LocalBus()
    records = numbered(range(kept + 5), padding=padding)
    async with bus.subscribe("changes") as subscription:
        await bus.publish("changes", records)
        assert await subscription.read(0) == records[5:]


def test_the_embedded_bus_does_not_load_aiokafka():
    code = "import sys, narrows.backends.bus.local; print('aiokafka' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"False\n"
