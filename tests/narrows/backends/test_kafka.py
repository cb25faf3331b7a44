"""What is particular to Kafka."""

import asyncio
import gc
import logging
import re
import socket
import ssl
import threading
from contextlib import closing, suppress

import psutil
import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic, RecordsToDelete
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.conn import create_conn
from aiokafka.protocol.admin import CreateAclsRequest
from hypothesis import example, given
from hypothesis import strategies as st

from narrows.backends.bus import Record
from narrows.backends.bus.kafka import KafkaBus, Sasl, default_prefix
from narrows.backends.bus.kafka_loop import ClientLoop
from narrows.model.errors import Unavailable
from narrows_loadgen.ports import HOST, Port
from tests.narrows.backends.feeds import numbered, take
from tests.support.servers import Kafka

LOGIN = Sasl("PLAIN", Kafka.USER, Kafka.PASSWORD)
GUEST = Sasl("PLAIN", Kafka.GUEST, Kafka.PASSWORD)


@pytest.fixture
async def tidy(caplog, recwarn):
    """Checks that the test's buses, once closed, have left no thread, log line or warning."""
    gc.collect()
    recwarn.clear()
    caplog.set_level(logging.INFO)
    yield
    await threads_end()
    gc.collect()
    assert [str(each.message) for each in recwarn] == []
    assert caplog.get_records("call") + caplog.records == []


async def threads_end():
    for thread in threading.enumerate():
        if thread.name == "kafka":
            await asyncio.to_thread(thread.join, 60)
            assert not thread.is_alive()


async def administer(kafka, method, *arguments):
    admin = AIOKafkaAdminClient(bootstrap_servers=kafka.address)
    await admin.start()
    try:
        return await getattr(admin, method)(*arguments)
    finally:
        await admin.close()


async def retention(kafka, topic):
    resource = ConfigResource(ConfigResourceType.TOPIC, topic)
    [answer] = await administer(kafka, "describe_configs", [resource])
    settings = {name: value for name, value, *_ in answer.resources[0][-1]}
    return int(settings["retention.ms"]), int(settings["retention.bytes"])


async def create(kafka, topic, replicas=([1],), config=None):
    """`replicas` has the brokers of each partition, its leader first."""
    new = NewTopic(topic, -1, -1, dict(enumerate(replicas)), config)
    [(_, code, message)] = (await administer(kafka, "create_topics", [new])).topic_errors
    assert code == 0, message
    while topic not in await administer(kafka, "list_topics"):
        await asyncio.sleep(0.05)


async def allow_guest(kafka, prefix, operation):
    topic, prefixed, allow = 2, 4, 3
    code = {"Read": 3, "Write": 4, "Create": 5}[operation]
    request = CreateAclsRequest(topic, prefix, prefixed, f"User:{Kafka.GUEST}", "*", code, allow)
    with closing(await create_conn(HOST, port_of(kafka.address))) as connection:
        assert (await connection.send(request)).creation_responses[0][0] == 0


async def despite(passing_fault, call):
    """Retries `call`, since an ACL or a new leader takes a moment to come into effect."""
    while True:
        try:
            return await call()
        except Unavailable as error:
            assert re.search(passing_fault, error.detail)
            await asyncio.sleep(0.05)


async def round_trip(bus):
    async with bus.subscribe("changes") as subscription:
        await bus.publish("changes", numbered([1]))
        return await take(subscription, 1) == numbered([1])


async def enter(bus):
    async with bus.subscribe("changes"):
        pass


async def assert_all_fail(bus, subscription, pattern):
    calls = [bus.check(), bus.publish("changes", numbered([-1])), enter(bus), subscription.read(60)]
    for outcome in await asyncio.gather(*calls, return_exceptions=True):
        assert isinstance(outcome, Unavailable)
        assert re.search(pattern, outcome.detail)


def port_of(address):
    return int(address.rpartition(":")[2])


def connections_to(address):
    held = psutil.Process().net_connections("tcp")
    return [each for each in held if each.raddr and each.raddr.port == port_of(address)]


@pytest.mark.parametrize(
    ("site", "expected"),
    [
        ("Plant-A", r"narrows\.plant-a"),
        ("line_7", r"narrows\.line_7"),
        ("Werk Köln", r"narrows\.werk-k-ln--[0-9a-f]{16}"),
    ],
)
def test_the_default_prefix_shows_the_site(site, expected):
    assert re.fullmatch(expected, default_prefix(site))


@given(st.lists(st.text("aA._-é 温İ/", min_size=1, max_size=4), max_size=50))
@example(["x" * 254 + "a", "x" * 254 + "b", "a.b", "a_b", "a-b", "a--b"])
@example(["a b", default_prefix("a b").removeprefix("narrows.")])
def test_default_prefixes_are_legal_and_distinct_to_kafka(sites):
    prefixes = {default_prefix(site) for site in sites}
    assert all(re.fullmatch(r"narrows\.[a-z0-9_-]{1,190}", prefix) for prefix in prefixes)
    assert len(prefixes) == len({site.lower() for site in sites})


def test_a_password_is_not_shown():
    assert Kafka.PASSWORD not in repr(LOGIN)


def test_making_a_bus_needs_no_event_loop_and_dials_nobody():
    with socket.create_server((HOST, 0)) as listener:
        listener.setblocking(False)
        KafkaBus([f"{HOST}:{listener.getsockname()[1]}"], "quiet")
        with pytest.raises(BlockingIOError):
            listener.accept()


async def test_missing_topics_are_created_with_their_retention(kafka, kafka_bus, prefix):
    await asyncio.gather(*(kafka_bus().check() for _ in range(3)))
    for topic in ("changes", "accesses", "resources"):
        assert await retention(kafka, f"{prefix}.{topic}") == (86_400_000, 2**30)


async def test_sites_are_apart(kafka_bus, prefix):
    ours, theirs = (kafka_bus(prefix=default_prefix(prefix + name)) for name in (".工", "_工"))
    async with ours.subscribe("changes") as subscription:
        await theirs.publish("changes", numbered([1]))
        await ours.publish("changes", numbered([2]))
        assert await take(subscription, 1) == numbered([2])


async def test_an_operators_topic_is_used_as_it_is_and_other_clients_agree(
    kafka, kafka_bus, prefix
):
    topic = f"{prefix}.changes"
    await create(kafka, topic, [[1]] * 4, config={"retention.ms": "7200000"})
    bus = kafka_bus()
    ours = [Record(f"key-{n}", b"ours", {"n": str(n)}) for n in range(20)]
    async with bus.subscribe("changes") as subscription:
        await bus.publish("changes", ours)
        options = {"bootstrap_servers": kafka.address}
        async with AIOKafkaProducer(compression_type="gzip", **options) as producer:
            for record in ours:
                await producer.send(topic, b"theirs", record.key.encode())
        records = await take(subscription, 40)
    for record in ours:
        same_key = [each for each in records if each.key == record.key]
        assert same_key == [record, Record(record.key, b"theirs")]

    async with AIOKafkaConsumer(topic, auto_offset_reset="earliest", **options) as consumer:
        messages = [await consumer.getone() for _ in range(40)]
    assert len({message.partition for message in messages}) == 4
    assert len({(message.key, message.partition) for message in messages}) == 20
    seen = {(message.key, message.value, tuple(message.headers)) for message in messages}
    assert (b"key-7", b"ours", (("n", b"7"),)) in seen
    assert await retention(kafka, topic) == (7_200_000, -1)


async def test_a_foreign_record_does_not_stop_a_subscriber(kafka, kafka_bus, prefix):
    async with kafka_bus().subscribe("changes") as subscription:
        async with AIOKafkaProducer(bootstrap_servers=kafka.address) as producer:
            await producer.send(f"{prefix}.changes", None, b"\xff", headers=[("h", None)])
            await producer.send(f"{prefix}.changes", b"keyless")
        assert await take(subscription, 2) == [
            Record("\ufffd", b"", {"h": ""}),
            Record("", b"keyless"),
        ]


async def test_a_subscriber_behind_the_retention_is_told(kafka, kafka_bus, prefix):
    bus = kafka_bus()
    async with bus.subscribe("changes") as subscription:
        # It fetches ahead, but never more than one of these.
        await bus.publish("changes", numbered(range(4), padding=800_000))
        trimmed = {TopicPartition(f"{prefix}.changes", 0): RecordsToDelete(3)}
        await administer(kafka, "delete_records", trimmed)
        with pytest.raises(Unavailable, match="OffsetOutOfRange"):
            await take(subscription, 2)
    assert await round_trip(bus)


async def test_a_size_limit_fails_the_check_until_that_topic_takes_a_record(
    kafka, tidy, kafka_bus, prefix
):
    await create(kafka, f"{prefix}.changes", config={"max.message.bytes": "1000"})
    bus = kafka_bus()
    refusal = rf"{prefix}\.changes refuses .* max\.message\.bytes"
    with pytest.raises(Unavailable, match=refusal):
        await bus.publish("changes", numbered(range(300), padding=2000))
    await bus.publish("changes", [])
    await bus.publish("accesses", numbered([1]))
    await enter(bus)
    with pytest.raises(Unavailable, match=refusal):
        await bus.check()
    await bus.publish("changes", numbered([1]))
    await bus.check()


async def test_a_dead_bootstrap_server_is_passed_over(kafka, kafka_bus):
    dead = Port()
    assert await round_trip(kafka_bus(dead.address, kafka.address))
    dead.close()


async def test_a_silent_bootstrap_server_is_passed_over(kafka, kafka_bus, impatient):
    with socket.create_server((HOST, 0)) as silent, impatient():
        bus = kafka_bus(f"{HOST}:{silent.getsockname()[1]}", kafka.address)
        for _ in range(200):
            [fault] = await asyncio.gather(bus.check(), return_exceptions=True)
            if not fault:
                break
        assert fault is None


@pytest.mark.parametrize(
    ("listener", "mechanism"),
    [
        ("tls", None),
        ("sasl", "PLAIN"),
        ("sasl", "SCRAM-SHA-256"),
        ("sasl_tls", "PLAIN"),
        ("sasl_tls", "SCRAM-SHA-512"),
    ],
)
async def test_secured_listeners_work_and_no_secret_or_row_is_logged(
    kafka, kafka_bus, caplog, listener, mechanism
):
    caplog.set_level(logging.DEBUG)
    bus = kafka_bus(
        getattr(kafka, f"{listener}_address"),
        tls=kafka.tls if "tls" in listener else None,
        sasl=mechanism and Sasl(mechanism, Kafka.USER, Kafka.PASSWORD),
    )
    assert await round_trip(bus)
    assert not re.search(f"{Kafka.PASSWORD}|b'key'", caplog.text)


@pytest.mark.parametrize(
    ("listener", "tls", "sasl", "remedy"),
    [
        ("tls_address", None, None, "kafka_tls"),
        ("address", "trusting", None, "kafka_tls"),
        ("tls_address", "doubting", None, "certificate verify failed.* tls_ca"),
        ("sasl_address", None, None, "kafka_username"),
        ("address", None, LOGIN, "kafka_username"),
        ("sasl_address", None, Sasl("PLAIN", Kafka.USER, "wrong"), "kafka_password"),
        ("sasl_address", None, Sasl("SCRAM-SHA-512", Kafka.USER, "wrong"), "kafka_password"),
        ("sasl_address", None, GUEST, "denies access to test-.* ACLs"),
    ],
)
async def test_a_wrong_setting_is_named(kafka, tidy, kafka_bus, listener, tls, sasl, remedy):
    contexts = {"trusting": kafka.tls, "doubting": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}
    address = getattr(kafka, listener)
    bus = kafka_bus(address, tls=contexts.get(tls), sasl=sasl)
    for call in (bus.check(), bus.publish("changes", numbered([1])), enter(bus)):
        with pytest.raises(Unavailable, match=f"Kafka at {address}: .*{remedy}"):
            await call


async def test_the_documented_acls_are_each_needed_and_together_enough(kafka, kafka_bus, prefix):
    bus = kafka_bus(kafka.sasl_address, sasl=GUEST)
    await allow_guest(kafka, prefix, "Write")
    with pytest.raises(Unavailable, match="denies access"):
        await bus.publish("changes", numbered([0]))
    await allow_guest(kafka, prefix, "Create")
    await despite("denies access", lambda: bus.publish("changes", numbered([0])))
    await bus.check()
    with pytest.raises(Unavailable, match="denies access"):
        await enter(bus)
    await allow_guest(kafka, prefix, "Read")
    await bus.publish("changes", numbered([0]))
    with pytest.raises(Unavailable, match=rf"denies access to {prefix}\.changes"):
        await bus.check()
    assert await despite("denies access", lambda: round_trip(bus))
    await bus.check()


async def test_a_missing_write_acl_fails_the_check_until_a_publish_succeeds(
    kafka, kafka_bus, prefix
):
    await kafka_bus().check()
    bus = kafka_bus(kafka.sasl_address, sasl=GUEST)
    await allow_guest(kafka, prefix, "Read")
    await despite("denies access", bus.check)
    for call in (bus.publish("changes", numbered([1])), bus.check()):
        with pytest.raises(Unavailable, match=rf"denies access to {prefix}\.changes"):
            await call
    await allow_guest(kafka, prefix, "Write")
    await despite("denies access", lambda: bus.publish("changes", numbered([1])))
    await bus.check()


@pytest.mark.parametrize("outage", ["pause", "kill"])
async def test_an_outage_fails_every_call_and_leaves_nothing_behind(
    kafka, tidy, kafka_bus, prefix, impatient, outage
):
    bus = kafka_bus()
    async with bus.subscribe("changes") as subscription, bus.subscribe("changes") as alone:
        await bus.check()
        await bus.publish("changes", numbered([0]))
        for each in (subscription, alone):
            await take(each, 1)
        getattr(kafka, outage)()
        fault = f"Kafka at {kafka.address}: .*Check that it runs"
        with impatient():
            with pytest.raises(Unavailable, match=fault):
                await alone.read(60)
            for _ in range(3):
                await assert_all_fail(bus, subscription, fault)
        await threads_end()
        assert connections_to(kafka.address) == []
    if outage == "kill":
        with pytest.raises(Unavailable, match="ConnectionRefusedError"):
            await bus.check()
        kafka.wipe()
    await asyncio.to_thread(kafka.start)
    async with bus.subscribe("changes") as subscription:
        await bus.publish("changes", numbered([1]))
        while numbered([1])[0] not in await take(subscription, 1):
            pass  # A publish that failed may have landed.
    await bus.check()
    assert await retention(kafka, f"{prefix}.changes") == (86_400_000, 2**30)


async def test_a_failed_check_discards_idle_clients_too(kafka, kafka_bus, impatient):
    bus = kafka_bus()
    async with bus.subscribe("changes"):
        await bus.publish("changes", numbered([1]))
        kafka.pause()
        with impatient(), pytest.raises(Unavailable):
            await bus.check()
        await threads_end()
        assert connections_to(kafka.address) == []


async def test_a_cluster_is_followed_when_a_leader_dies(tmp_path, closed):
    Kafka.require()
    with closing(Kafka(tmp_path / "1")) as first, closing(Kafka(tmp_path / "2", first)) as second:
        for node in (first, second):
            await asyncio.to_thread(node.start)
        await create(first, "site.changes", [[1, 2], [2, 1]])
        bus = closed(KafkaBus([second.address, first.address], "site"))
        before, after = ([Record(key, value) for key in "abcdefgh"] for value in (b"1", b"2"))
        async with bus.subscribe("changes") as subscription:
            await bus.publish("changes", before)
            second.kill()
            await bus.publish("changes", after)
            seen = await take(subscription, 16)
    assert sorted(seen, key=lambda record: record.key) == [
        record for pair in zip(before, after, strict=True) for record in pair
    ]


@pytest.mark.parametrize("listener", ["address", "tls_address"])
async def test_closing_ends_every_call_and_connection_while_kafka_is_frozen(
    kafka, tidy, kafka_bus, listener
):
    address = getattr(kafka, listener)
    bus = kafka_bus(address, tls=kafka.tls if "tls" in listener else None)
    async with bus.subscribe("accesses") as subscription:
        await bus.check()
        await bus.publish("changes", numbered([1]))
        kafka.pause()
        large = numbered(range(4), padding=800_000)
        calls = [bus.publish("changes", large), bus.check(), enter(bus), subscription.read(60)]
        outcomes = asyncio.gather(*calls, return_exceptions=True)
        await asyncio.sleep(0.1)
        await bus.close()
        assert all("stopping" in outcome.detail for outcome in await outcomes)
        await assert_all_fail(bus, subscription, "stopping")
    await threads_end()
    assert connections_to(address) == []


async def test_a_cancel_that_is_overtaken_by_the_loops_end_is_quiet(tidy):
    loop = ClientLoop(lambda _: asyncio.sleep(0))
    await loop.call(lambda _: asyncio.sleep(0), 60)
    loop.end("Closed.")
    await threads_end()
    assert loop.is_closed()
    assert loop.call_soon_threadsafe(pytest.fail) is None


async def test_a_call_may_be_cancelled_at_any_moment(kafka, tidy, kafka_bus):
    for step in range(12):
        bus = kafka_bus()
        calls = [bus.check(), bus.publish("accesses", numbered([1])), enter(bus)]
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*calls), 0.0002 * 1.8**step)
        await bus.check()
        await bus.publish("accesses", numbered([2]))
        await bus.close()
    await threads_end()
    assert connections_to(kafka.address) == []
