"""Sparkplug B, through a real Mosquitto."""

import json
from contextlib import closing

from narrows_collector.sparkplug.wire import Payload
from tests.collector.plant import T0, Publisher
from tests.collector.sparkplug import DOUBLE, bd_seq, metric, payload
from tests.support.live import eventually

MS = T0 * 1000


def birth(ms, session=1):
    return payload(ms, 0, bd_seq(session), metric("heat", alias=1, type=DOUBLE, double=0.0))


def data(seq):
    return payload(MS + seq, seq, metric(alias=1, double=float(seq)))


def test_a_node_from_birth_to_death_across_restarts(plant, mosquitto, publisher):
    values = "SELECT value, quality FROM edge ORDER BY time"
    plant.subscribe("edge", sparkplug={"url": mosquitto.url, "groups": "hall"})
    will = "spBv1.0/hall/NDEATH/n1", payload(MS - 5000, None, bd_seq(1))
    with closing(Publisher(mosquitto, will)) as node:
        node.listen("spBv1.0/hall/NCMD/n1")
        node.send("spBv1.0/hall/NDATA/n1", data(9), qos=0)
        (asked,) = Payload.FromString(eventually(lambda: node.heard)[0][1]).metrics
        assert (asked.name, asked.boolean_value) == (b"Node Control/Rebirth", True)
        assert "alias 1" in plant.until("edge", dead_letters=1)["last_dead_letter"]

        node.send("spBv1.0/hall/NBIRTH/n1", birth(MS), qos=0)
        node.send("spBv1.0/hall/NDATA/n1", data(1), qos=0)
        plant.until("edge", rows=2)
        eventually(lambda: '"heat"' in next(_sessions(plant)).read_text())
        plant.site.kill("collector")
        node.send("spBv1.0/hall/NDATA/n1", data(2), data(3))
        plant.site.restart()
        plant.expect(values, [[n, "good"] for n in range(4)])
        eventually(lambda: len(node.heard) > 1)
        node.vanish()
    plant.expect(values, [*([n, "good"] for n in range(4)), [None, "stale"]])


def test_a_primary_host_is_online_only_while_it_can_store(plant, mosquitto, publisher):
    def states():
        return [json.loads(content) for _, content in publisher.heard]

    def become(online):
        eventually(lambda: states() and states()[-1]["online"] == online)
        return states()[-1]

    publisher.listen(topic := "spBv1.0/STATE/historian")
    spec = {"url": mosquitto.url, "groups": ["yard"], "primary_host": "historian"}
    plant.subscribe("primary", sparkplug=spec)
    since = become(True)["timestamp"]
    publisher.send(topic, {"online": False, "timestamp": since - 1})
    eventually(lambda: len(states()) == 3)
    assert become(True)["timestamp"] == since

    plant.site.kill("datastore")
    publisher.send("spBv1.0/yard/NBIRTH/n2", birth(MS), qos=0)
    assert become(False)["timestamp"] == since
    plant.site.restart()
    since = become(True)["timestamp"]
    assert since > states()[0]["timestamp"]
    plant.expect(
        'SELECT group_id, node, device, metric FROM "primary"', [["yard", "n2", None, "heat"]]
    )

    plant.site.kill("collector")
    assert become(False)["timestamp"] == since
    plant.site.restart()
    become(True)
    plant.delete("primary")
    become(False)


def _sessions(plant):
    return plant.site.folder_of("collector").glob("*/session-*.json")
