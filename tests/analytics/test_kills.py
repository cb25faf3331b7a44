"""After SIGKILL, a stream that a pipeline writes has no gap and no repeat."""

import asyncio
import json
import random
import time

import numpy as np
import pytest
from aiokafka import AIOKafkaConsumer

from tests.analytics.engine import table
from tests.analytics.live import put, rows_of
from tests.support.live import eventually, write_table

PIPELINE = """
boxes:
  a: {source: readings, delay: 0, idle: 1h, columns: {machine: varchar, n: bigint}}
  odd: {filter: n % 2 = 1, parallel: 2}
  sums: {aggregate: {rows: count(*), total: sum(n)}, by: machine, window: 7s, parallel: 2}
outputs:
  each: {from: odd, stream: odd}
  sums: {stream: sums, KAFKA}
"""
SUMS = "SELECT epoch_ms(time) // 7000, machine, {} FROM {} GROUP BY ALL ORDER BY ALL"


async def consumed(address, topic, count):
    consumer, found = (
        AIOKafkaConsumer(topic, bootstrap_servers=address, auto_offset_reset="earliest"),
        {},
    )
    async with consumer, asyncio.timeout(60):
        while len(found) < count:
            record = await consumer.getone()
            found[dict(record.headers)["id"]] = json.loads(record.value)
    return list(found.values())


@pytest.mark.parametrize("bus", ["embedded", "kafka"])
def test_output_has_no_gap_and_no_repeat(fleet, bus, request):
    if on_kafka := bus == "kafka":
        address = request.getfixturevalue("kafka").address
        site = fleet.start(
            "plant", split=("datastore", "manager", "analytics"), kafka_brokers=address
        )
    else:
        site = fleet.start("plant")
    put(site, "p", PIPELINE.replace("KAFKA", "kafka: sums" * on_kafka))
    chance, written = random.Random(1), 0

    def write():
        nonlocal written
        numbers, written = np.arange(written, written + 500), written + 500
        machines = [f"m{n % 5}" for n in numbers]
        write_table(site, "readings", table(numbers / 100, machine=machines, n=numbers))

    def delivered():
        return rows_of(site, "SELECT count(*) FROM odd") or [[0]]

    for victim in ("analytics", "datastore", "analytics"):
        before = delivered()
        eventually(lambda before=before: write() or delivered() != before)
        for _ in range(4):
            write()
            time.sleep(chance.random() * 0.03)
        site.kill(victim)
        site.restart()
    write_table(site, "readings", table([10**6 + 0.5], machine=["end"], n=[-2]))
    write_table(site, "readings", table([10**6 + 9], machine=["end"], n=[-2]))

    expected = rows_of(site, SUMS.format("count(*), sum(n)", "readings WHERE n % 2 = 1"))
    eventually(lambda: rows_of(site, SUMS.format("sum(rows), sum(total)", "sums")) == expected)
    assert rows_of(site, "SELECT count(*), min(_change) FROM sums") == [[len(expected), 1]]
    eventually(lambda: delivered()[0][0] >= written // 2)
    assert rows_of(site, "SELECT n FROM odd ORDER BY n") == [[n] for n in range(1, written, 2)]
    if on_kafka:
        records = asyncio.run(consumed(address, "sums", len(expected)))
        assert sorted(one["total"] for one in records) == sorted(row[3] for row in expected)
