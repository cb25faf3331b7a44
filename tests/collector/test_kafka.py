"""Kafka topics, from a real Kafka."""

import asyncio
import json

from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic, RecordsToDelete

from tests.collector.plant import T0, Plant, all_once, first, numbered
from tests.support.live import eventually


def administer(kafka, work):
    async def run():
        admin = AIOKafkaAdminClient(bootstrap_servers=kafka.address)
        try:
            await admin.start()
            return await work(admin)
        finally:
            await admin.close()

    return asyncio.run(run())


def create(kafka, topic, partitions=1):
    administer(kafka, lambda admin: admin.create_topics([NewTopic(topic, partitions, 1)]))
    await_partitions(kafka, topic, partitions)


def await_partitions(kafka, topic, count):
    def are_led():
        every = administer(kafka, lambda admin: admin.describe_topics())
        parts = [part for each in every if each["topic"] == topic for part in each["partitions"]]
        return sum(part["leader"] >= 0 for part in parts) == count

    eventually(are_led)


def send(kafka, topic, payloads, compression=None, **options):
    async def run():
        async with AIOKafkaProducer(
            bootstrap_servers=kafka.address, compression_type=compression, enable_idempotence=True
        ) as producer:
            values = [json.dumps(p).encode() if isinstance(p, dict) else p for p in payloads]
            await asyncio.gather(*[await producer.send(topic, v, **options) for v in values])

    asyncio.run(run())


def committed(kafka, name):
    group = f"narrows.plant.{name}"
    offsets = administer(kafka, lambda admin: admin.list_consumer_group_offsets(group))
    return sum(each.offset for each in offsets.values())


def source(kafka, topics, **more):
    return {"url": f"kafka://{kafka.address}", "topics": topics, **more}


def test_records_without_a_time_are_each_one_row_however_often_they_come(plant, kafka):
    plant.put("untimed", stream="untimed", kafka=source(kafka, "untimed", key_tag="machine"))
    plant.until("untimed", connection="disconnected", saying="no topic untimed")
    create(kafka, "untimed", 2)
    for part, codec in enumerate(("zstd", "snappy")):
        payloads = [{"n": n} for n in range(1200 * part, 1200 * (part + 1))] + [b"{", None]
        send(kafka, "untimed", payloads, codec, key=b"m1", partition=part, timestamp_ms=T0 * 1000)
    plant.until("untimed", messages=2404, dead_letters=2)
    plant.subscribe("again", stream="untimed", kafka=source(kafka, "untimed", key_tag="machine"))
    plant.until("again", rows=2400)

    assert plant.rows(all_once("untimed")) == first(2400)
    assert plant.rows("SELECT DISTINCT machine, epoch_ms(time) FROM untimed") == [["m1", T0 * 1000]]
    assert {place for place, _, _ in plant.letters("untimed")} == {
        "untimed/0@1200",
        "untimed/1@1200",
    }


def test_offsets_follow_the_rows_through_outages_of_each_part(plant, kafka):
    create(kafka, "outages", 3)
    plant.subscribe("outages", kafka=source(kafka, "outages"))
    send(kafka, "outages", numbered(range(500)))
    eventually(lambda: committed(kafka, "outages") == 500)

    plant.site.kill("datastore")
    send(kafka, "outages", numbered(range(500, 1000)))
    plant.until("outages", connection="held")
    assert committed(kafka, "outages") == 500
    plant.site.kill("collector")
    plant.site.restart()
    plant.until("outages", connection="connected")

    send(kafka, "outages", numbered(range(1000, 5000)))
    kafka.kill()
    plant.until("outages", connection="disconnected", saying="Cannot use Kafka")
    kafka.start()
    send(kafka, "outages", numbered(range(5000, 5500)))
    plant.expect(all_once("outages"), first(5500))
    plant.until("outages", messages=5000, gaps=0)


def test_the_latest_start_new_partitions_and_records_that_kafka_has_dropped(plant, kafka):
    create(kafka, "late")
    send(kafka, "late", numbered([-1]))
    plant.subscribe("late", kafka=source(kafka, "late", start="Latest"))
    plant.site.kill("collector")
    send(kafka, "late", numbered([-2, 0]))
    dropping = {TopicPartition("late", 0): RecordsToDelete(2)}
    administer(kafka, lambda admin: admin.delete_records(dropping))
    administer(kafka, lambda admin: admin.create_partitions({"late": NewPartitions(2)}))
    await_partitions(kafka, "late", 2)
    send(kafka, "late", numbered([1]), partition=1)
    plant.site.restart()

    plant.expect(all_once("late"), first(2))
    assert "no longer has offset 1 of late/0" in plant.until("late", gaps=1)["last_gap"]


def test_the_latest_start_of_a_topic_that_it_has_waited_for(plant, kafka):
    plant.put("awaited", stream="awaited", kafka=source(kafka, "awaited", start="latest"))
    plant.until("awaited", connection="disconnected", saying="no topic awaited")
    send(kafka, "awaited", numbered(range(3)))
    plant.expect(all_once("awaited"), first(3))


def test_sasl_over_tls(plant, kafka, logins):
    create(kafka, "sasl")
    send(kafka, "sasl", numbered(range(3)))
    url = f"kafkas://{kafka.sasl_tls_address}"
    login = {"username": kafka.USER, "password": kafka.PASSWORD, "ca": kafka.ca}
    trials = [({"password": "hunter2"}, "login"), ({"username": kafka.GUEST}, "no topic sasl")]
    for number, (change, words) in enumerate(trials):
        logins.add(url, **login | change)
        plant.put("sasl", stream=f"sasl{number}", kafka=source(kafka, "sasl", url=url))
        assert "hunter2" not in str(plant.until("sasl", connection="disconnected", saying=words))
    logins.add(url, **login, sasl="scram-sha-512")
    plant.subscribe("sasl", kafka=source(kafka, "sasl", url=url))
    plant.expect(all_once("sasl"), first(3))


def test_a_broker_that_kafka_names_must_be_allowed_too(fleet, kafka):
    create(kafka, "named")
    port = kafka.address.rpartition(":")[2]
    plant = Plant(fleet.start("strict", outside_addresses=f"localhost:{port}"))
    plant.put(
        "named", stream="named", kafka=source(kafka, "named", url=f"kafka://localhost:{port}")
    )
    plant.until("named", connection="disconnected", saying="may not reach 127.0.0.1")
