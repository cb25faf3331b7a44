"""How fast one subscription works off a backlog: `python -m tests.collector.measure`.

The backlog builds up at a real source while the site is stopped. The time runs from the first
stored batch after its start to the last, so it has no sender's work in it.
"""

import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import psutil

from narrows_loadgen.fleet import Fleet
from tests.collector import sparkplug as sp
from tests.collector import test_kafka, test_opcua
from tests.collector.plant import T0, Logins, Plant, Publisher
from tests.support.live import eventually
from tests.support.servers import Kafka, Mosquitto, OpcUa

COUNT = 60_000


def measure(plant, name, count, fill, **spec):
    plant.subscribe(name, **spec)
    plant.site.stop()
    fill()
    plant.site.restart()
    process, seen = psutil.Process(plant.site.pid_of("collector")), []
    while not seen or seen[-1][0] < count:
        if messages := plant.status(name).get("messages"):
            seen.append((messages, time.monotonic(), sum(process.cpu_times()[:2])))
        time.sleep(0.05)
    messages, seconds, cpu_s = (last - first for first, last in zip(seen[0], seen[-1], strict=True))
    assert plant.status(name)["dead_letters"] == 0
    print(
        f"{name}: {messages / seconds:,.0f} a second, {1e6 * cpu_s / messages:.0f} µs of CPU each"
    )
    plant.delete(name)


def reading(n):
    return {"time": T0 + n, "heat": 20 + n / 7, "speed": n, "state": "running"}


def publish(broker, topic, payloads):
    with closing(Publisher(broker)) as publisher:
        for at in range(0, len(payloads), 10_000):
            publisher.send(topic, *payloads[at : at + 10_000])


def over_mqtt(plant, broker):
    url, numbers = f"mqtt://{broker.address}", range(COUNT)
    formats = {
        "json": list(map(reading, numbers)),
        "value": [str(n / 7) for n in numbers],
        "lines": [f'presses heat={n / 7},speed={n}i,state="running" {n}000' for n in numbers],
    }
    for form, payloads in formats.items():
        fill = partial(publish, broker, "plant/press", payloads)
        spec = {"mqtt": {"url": url, "topics": "plant/{machine}"}, "format": form}
        spec |= {"stream": None} if form == "lines" else {}
        measure(plant, f"mqtt_{form}", COUNT, fill, **spec)

    def fill_sparkplug():
        born = [sp.metric(f"m{n}", alias=n, type=sp.DOUBLE, double=0.0) for n in range(10)]
        publish(broker, "spBv1.0/g/NBIRTH/n", [sp.payload(T0 * 1000, 0, *born)])
        metrics = [sp.metric(alias=n, double=n / 7) for n in range(10)]
        payloads = [sp.payload(T0 * 1000 + n, n % 256, *metrics) for n in numbers[1:]]
        publish(broker, "spBv1.0/g/NDATA/n", payloads)

    measure(plant, "sparkplug", COUNT, fill_sparkplug, sparkplug={"url": url})


def over_kafka(plant, kafka):
    test_kafka.create(kafka, "presses")
    fill = partial(test_kafka.send, kafka, "presses", list(map(reading, range(4 * COUNT))))
    measure(plant, "kafka_json", 4 * COUNT, fill, kafka=test_kafka.source(kafka, "presses"))


def over_opcua(plant, server):
    def fill():
        for name in ("Speed", "Count"):
            server.change(name, [(T0 + n, n) for n in range(10_000)])
        server.change("Recipe", [(T0 + n, str(n)) for n in range(10_000)])
        eventually(server.has_applied_all)

    source = test_opcua.opcua(server.url, "Speed", "Count", "Recipe", queue_size=10_000)
    measure(plant, "opcua", 30_000, fill, opcua=source)


def main(folder):
    logins = Logins(folder / "logins.yml")
    with Fleet(folder) as fleet:
        plant = Plant(fleet.start("plant", collector_logins=logins.path))
        with closing(Mosquitto(folder / "mqtt", "max_queued_messages 0")) as broker:
            logins.add(f"mqtt://{broker.address}", username=broker.USER, password=broker.PASSWORD)
            over_mqtt(plant, broker.start())
        with closing(Kafka(folder / "kafka")) as kafka:
            over_kafka(plant, kafka.start())
        with closing(OpcUa(folder / "opcua")) as server:
            over_opcua(plant, server.start())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
