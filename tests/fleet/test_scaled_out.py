"""A process for each service, on real Kafka, Redis and Prometheus."""

import asyncio
import json
import os
import secrets
from contextlib import closing
from types import SimpleNamespace

import httpx
import pyarrow as pa
import pytest
from aiokafka import AIOKafkaConsumer, TopicPartition
from redis import Redis as RedisClient

from narrows.client import Client
from narrows_loadgen.plant import Plant, line_protocol
from narrows_loadgen.site import SERVICES
from tests.support.live import degraded, eventually, metric, replicas, run, set_policy
from tests.support.servers import Prometheus, Redis


@pytest.fixture(scope="module")
def stack(shared_fleet, kafka, tmp_path_factory):
    Redis.require()
    Prometheus.require()
    prefix = f"test-{secrets.token_hex(4)}"
    with closing(Redis(tmp_path_factory.mktemp("redis"))) as redis:
        redis.start()

        def start(name, **settings):
            settings |= {"kafka_brokers": kafka.sasl_address, "kafka_prefix": f"{prefix}.{name}"}
            settings |= {"kafka_username": kafka.USER, "kafka_password": kafka.PASSWORD}
            settings |= {"redis_url": redis.url, "token": "root", "report_interval_s": 0.5}
            return shared_fleet.start(name, split=True, replication="ship-only", **settings)

        cloud = start("cloud")
        link = cloud.create_token("plant", "link", site="plant")
        plant = start("plant", parent=cloud, parent_token=link)
        targets = [plant.url_of(service).removeprefix("http://") for service in SERVICES]
        scraper = plant.create_token("prometheus", "read")
        with closing(Prometheus(tmp_path_factory.mktemp("prom"), targets, scraper)) as prometheus:
            prometheus.start()
            plant.kill("manager")
            plant.restart(prometheus_url=prometheus.url)
            eventually(lambda: not degraded(plant) and not degraded(cloud))
            yield SimpleNamespace(
                cloud=cloud,
                plant=plant,
                kafka=kafka,
                redis=redis,
                prometheus=prometheus,
                topic=lambda name: asyncio.run(read_topic(kafka, f"{prefix}.{name}")),
            )
            cloud.stop()
            plant.stop()
            assert cloud.exit_codes() + plant.exit_codes() == [0] * 6


async def read_topic(kafka, topic):
    """All of it, as any Kafka client would see it."""
    async with AIOKafkaConsumer(bootstrap_servers=kafka.address) as consumer:
        consumer.assign([partition := TopicPartition(topic, 0)])
        await consumer.seek_to_beginning(partition)
        end, records = (await consumer.end_offsets([partition]))[partition], []
        while await consumer.position(partition) < end:
            records.append(await consumer.getone())
        return records


def published(stack, stream):
    """A stream's rows on Kafka, as a reader of docs/formats/bus.md would put them together."""
    rows, parts, position = [], [], b""
    for record in stack.topic("plant.changes"):
        headers = dict(record.headers)
        if record.key != stream.encode() or headers["after"] != position:
            continue
        number, count = map(int, headers["part"].split(b"/"))
        parts[number - 1 :] = [record.value]
        if number == count:
            for part in filter(None, parts):
                rows += pa.ipc.open_stream(part).read_all().to_pylist()
            parts, position = [], headers["position"]
    return rows


def usage(cloud, stream):
    listed = cloud.http.get(f"{cloud.url_of('manager')}/v1/usage").json().get("usage", [])
    return next(((t["results"], t["copies"]) for t in listed if t["stream"] == stream), None)


def count(site, stream):
    return site.client.query(f"SELECT count(*) FROM {stream}")["rows"][0][0]


def test_records_cross_kafka_and_a_partition_is_replicated(stack):
    cloud, plant = stack.cloud, stack.plant
    readings = Plant(10).advance(200)
    plant.client.write_lines(line_protocol("pumps", readings))
    plant.client.flush()
    assert count(cloud, "pumps") == len(readings)

    rows = eventually(lambda: published(stack, "pumps"))
    assert sorted(row["speed"] for row in rows) == sorted(readings["speed"].to_pylist())

    set_policy(cloud, "replicate-all", stream="pumps")
    assert sum(p["rows"] for p in eventually(lambda: replicas(cloud, "pumps"))) == len(readings)
    assert count(cloud, "pumps") == len(readings)
    (change,) = eventually(lambda: stack.topic("cloud.resources"))
    assert json.loads(change.value)["resource"]["spec"]["strategy"] == "replicate-all"

    def accesses():
        batches = [json.loads(record.value) for record in stack.topic("cloud.accesses")]
        records = (a for batch in batches for a in batch["records"] if a["kind"] != "read")
        return [(a["site"], a["stream"], a["kind"]) for a in records]

    expected = [("plant", "pumps", kind) for kind in ("result", "copy", "result")]
    eventually(lambda: accesses() == expected)
    eventually(lambda: usage(cloud, "pumps") == (2, 1))

    # The plant's manager has read this from Prometheus, and the cloud's has it over the link.
    written = 'narrows_site_rows_written_total{site="plant"}'
    link_changes = 1
    eventually(lambda: metric(cloud, written, "manager") == len(readings) + link_changes)
    asked = httpx.get(f"{stack.prometheus.url}/metrics", trust_env=False).text
    assert 'prometheus_http_requests_total{code="200",handler="/api/v1/query"}' in asked
    assert b"replicate-all" in b"".join(p.read_bytes() for p in stack.redis.folder.rglob("*.aof"))


def test_what_is_learned_crosses_kafka_and_is_kept_in_redis(stack):
    cloud, plant = stack.cloud, stack.plant
    cloud.kill("manager")
    cloud.restart(replication_window_s=0.5)
    plant.client.write("gauges", [{"text": os.urandom(50).hex()} for _ in range(500)])
    plant.client.flush()
    cloud.client.query("SELECT text FROM gauges")
    eventually(lambda: any(r.key == b"replication-lessons" for r in stack.topic("cloud.resources")))
    with RedisClient.from_url(stack.redis.url) as redis:
        eventually(lambda: redis.exists("narrows:cloud:resources:learned"))


def test_rows_are_cut_to_fit_and_one_that_cannot_is_marked(stack):
    rows = [{"n": n, "text": os.urandom(1000).hex()} for n in range(2500)]
    stack.plant.client.write("wide", rows)
    stack.plant.client.write("wide", [{"n": -1, "text": os.urandom(1_000_000).hex()}])
    stack.plant.client.write("wide", [{"n": 2500}])
    eventually(lambda: sorted(row["n"] for row in published(stack, "wide")) == list(range(2501)))
    assert sum("omitted" in dict(record.headers) for record in stack.topic("plant.changes")) == 1


def test_without_kafka_all_goes_on_and_catches_up(stack):
    cloud, plant = stack.cloud, stack.plant
    plant.client.write("meters", [{"n": 0}])
    eventually(lambda: published(stack, "meters"))
    stack.kafka.kill()
    try:
        plant.client.write("meters", [{"n": 1}])
        eventually(lambda: "kafka" in degraded(plant))
        plant.kill("datastore")
        plant.restart()
        plant.client.write("meters", [{"n": 2}])
        assert count(cloud, "meters") == 3
        set_policy(cloud, "ski-rental", name="in-the-outage", stream="meters")
        eventually(lambda: usage(cloud, "meters") == (1, 0))
        eventually(lambda: "Degraded: kafka" in run("status", url=cloud.url, token="root").stdout)
        eventually(lambda: metric(plant, 'narrows_degraded{component="kafka"}'))
        assert metric(plant, 'narrows_bus_backlog{topic="changes"}') >= 2
    finally:
        stack.kafka.start()
    eventually(lambda: not degraded(plant) and not degraded(cloud))
    eventually(lambda: [row["n"] for row in published(stack, "meters")] == [0, 1, 2])
    eventually(lambda: any(b"in-the-outage" in r.value for r in stack.topic("cloud.resources")))
    eventually(lambda: any(b"meters" in r.value for r in stack.topic("cloud.accesses")))
    eventually(lambda: metric(plant, "narrows_bus_backlog") == 0)
    assert usage(cloud, "meters") == (1, 0)
    assert not any(b"sha256" in record.value for record in stack.topic("cloud.resources"))


def test_without_redis_all_goes_on_and_nothing_is_lost_even_with_its_disk(stack):
    cloud, plant = stack.cloud, stack.plant
    token = plant.create_token("sensor", "write")
    stack.redis.kill()
    for path in stack.redis.folder.rglob("*.aof*"):
        path.unlink()
    try:
        eventually(lambda: "redis" in degraded(plant))
        with Client(plant.url, token) as sensor:
            sensor.write("valves", [{"n": 1}])
            assert count(cloud, "valves") == 1
            refused = run("token", "revoke", "sensor", url=plant.url_of("manager"), token="root")
            assert "Cannot use Redis" in refused.stderr
            stack.redis.start()
            eventually(lambda: not degraded(plant) and not degraded(cloud))
            plant.create_token("later", "read")
            sensor.write("valves", [{"n": 2}])
    finally:
        stack.redis.start()
    assert count(cloud, "valves") == 2
    assert "sensor" in run("token", "list", url=plant.url_of("manager"), token="root").stdout


def test_without_prometheus_a_site_still_reports(stack):
    cloud, plant = stack.cloud, stack.plant
    stack.prometheus.kill()
    try:
        plant.client.write("fans", [{"n": 1}])
        assert count(cloud, "fans") == 1
        said = 'narrows_site_degraded{component="prometheus",site="plant"}'
        eventually(lambda: metric(cloud, said, "manager") == 1)
    finally:
        stack.prometheus.start()
    eventually(lambda: metric(cloud, said, "manager") == 0)
