"""Workers as containers, on a real engine and a real Kafka."""

import asyncio
import json
from contextlib import asynccontextmanager, closing

import pytest
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.conn import create_conn
from aiokafka.protocol.admin import CreateAclsRequest

from narrows.model.errors import Unavailable
from narrows.runtime.settings import Settings
from narrows_analytics.elastic import exchange
from narrows_analytics.elastic.containers import Containers
from narrows_analytics.elastic.engines import Engine
from narrows_analytics.elastic.yard import Yard
from narrows_loadgen.fleet import Fleet
from tests.analytics.elastic import fragile
from tests.analytics.elastic.contract import Contract, pool_of
from tests.analytics.elastic.plant import PIPELINE, Plant
from tests.analytics.live import submit
from tests.fleet.conftest import assert_clean_logs
from tests.support.engine import private_engine
from tests.support.live import eventually
from tests.support.servers import Kafka

pytestmark = pytest.mark.cold

IMAGE, TOKEN = "narrows-test/worker", "the-root-token-of-the-site"


class QuickGroups(Kafka):
    def _sizes(self):
        quick = {"group.initial.rebalance.delay.ms": 0, "offsets.topic.num.partitions": 1}
        return super()._sizes() | quick


class Side:
    kind, image = "containers", IMAGE

    def __init__(self, engine, kafka):
        self.engine, self.kafka = engine, kafka
        self.settings = {
            "docker_hosts": engine.address,
            "kafka_brokers": kafka.address,
            "worker_network": "host",
            "worker_image": IMAGE,
        }

    @asynccontextmanager
    async def pool(self, job):
        yard = Yard(Settings(site="pools", data=self.kafka.folder, **self.settings))
        pool = Containers(job, yard, {"narrows.site": "pools"}, 2)
        yield pool
        await pool.close()
        await yard.close()

    def running(self, site=None):
        return [one["Id"] for one in self.engine.containers(site=site.name if site else "pools")]

    def kill(self, container):
        self.engine.client.kill(container)

    def exists(self, container):
        return container in [one["Id"] for one in self.engine.containers()]

    async def topics(self):
        admin = AIOKafkaAdminClient(bootstrap_servers=self.kafka.address)
        try:
            await admin.start()
            return [name for name in await admin.list_topics() if ".workers." in name]
        finally:
            await admin.close()


async def admit_guest(kafka, prefix):
    """With the rights that docs/scaling.md names."""
    topic, group, read, write, prefixed, allow = 2, 3, 3, 4, 4, 3
    host, _, port = kafka.address.rpartition(":")
    with closing(await create_conn(host, int(port))) as connection:
        for kind, right in (topic, read), (topic, write), (group, read):
            rule = kind, prefix, prefixed, f"User:{Kafka.GUEST}", "*", right, allow
            assert not (await connection.send(CreateAclsRequest(*rule))).creation_responses[0][0]


@pytest.fixture(scope="module")
def side(tmp_path_factory):
    Kafka.require()
    with private_engine() as engine, closing(QuickGroups(tmp_path_factory.mktemp("k"))) as kafka:
        from deploy.offline.worker_image import build

        build(engine.address, IMAGE, fragile.install(tmp_path_factory.mktemp("fragile")))
        kafka.start()
        asyncio.run(admit_guest(kafka, "narrows.plant.workers."))
        yield Side(engine, kafka)


@pytest.fixture(scope="module")
def site(side, tmp_path_factory):
    """The operator is not installed here."""
    with Fleet(tmp_path_factory.mktemp("fleet")) as fleet:
        yield fleet.start(
            "Werk Köln",
            token=TOKEN,
            kafka_prefix="narrows.plant",
            **side.settings | {"kafka_brokers": side.kafka.sasl_address},
            kafka_username=Kafka.USER,
            kafka_password=Kafka.PASSWORD,
            worker_kafka_username=Kafka.GUEST,
            worker_kafka_password=Kafka.PASSWORD,
        )
        assert_clean_logs(fleet)


class TestContainers(Contract):
    pass


def test_a_container_is_confined_and_nothing_is_left_of_it(side, site):
    plant = Plant(site, "confined", "scaling: {memory: 128MiB, most: 1}", f"image: {IMAGE}")
    plant.write(5)
    plant.assert_each_once()
    (container,) = map(side.engine.client.inspect_container, side.running(site))
    limits, config = container["HostConfig"], container["Config"]
    assert limits["Memory"] == limits["MemorySwap"] == (128 + 192) * 2**20
    assert (limits["CapDrop"], limits["ReadonlyRootfs"], container["Mounts"]) == (["ALL"], True, [])
    assert config["Labels"]["narrows.pipeline"] == "confined"
    assert TOKEN not in json.dumps(container)
    assert f'"username":"{Kafka.GUEST}"' in "".join(config["Env"])
    assert asyncio.run(side.topics())
    site.stop()
    assert not side.running(site)
    eventually(lambda: not asyncio.run(side.topics()))
    site.restart()


async def test_a_container_that_its_engine_cannot_remove_is_told_to_end(side, monkeypatch):
    async def unreachable(*_, **__):
        raise Unavailable("Cannot reach the engine.")

    monkeypatch.setattr(exchange, "_BEAT_S", 0.2)
    monkeypatch.setattr(Engine, "remove", unreachable)
    async with pool_of(side) as pool:
        async with pool.worker(pool.hosts[0], 0):
            (container,) = side.running()
        try:
            await asyncio.to_thread(side.engine.client.wait, container, timeout=50)
            assert b"Its site has given it up." in side.engine.client.logs(container)
        finally:
            side.engine.client.remove_container(container, force=True)


def test_an_image_that_cannot_serve_is_refused_by_name(side, site):
    absent = PIPELINE.format(name="bad", top="", box="image: narrows-test/absent")
    other = PIPELINE.format(name="bad", top="", box=f"image: {IMAGE}").replace("fragile", "other")
    for spec, fault in [(absent, "has no image"), (other, "The image has fragile, pause.")]:
        answer = submit(site, "bad", spec)
        assert answer.status_code == 400
        assert fault in answer.json()["detail"]
    assert not side.engine.containers(pipeline="bad")
