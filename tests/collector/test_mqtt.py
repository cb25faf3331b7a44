"""MQTT, through a real Mosquitto."""

import base64
import re
import threading
from contextlib import closing

import pytest
from paho.mqtt.client import MQTTv5
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from narrows_collector.mqtt.inbox import MAX_BYTES
from narrows_collector.payloads.messages import MAX_PAYLOAD_BYTES
from tests.collector.plant import APART, T0, Plant, Publisher, all_once, first, numbered
from tests.support.live import degraded, eventually, metric


def mqtt(broker, topics, **more):
    return {"url": broker.url, "topics": topics, **more}


def test_each_format_with_topic_levels_as_tags(plant, mosquitto, publisher):
    plant.subscribe("objects", mqtt=mqtt(mosquitto, "plant/json/{line}/{machine}"))
    plant.subscribe("bare", mqtt=mqtt(mosquitto, "plant/bare/#", version="3.1.1"), format="value")
    plant.subscribe("lines", mqtt=mqtt(mosquitto, "plant/lp/{hall}"), format="lines", stream=None)
    publisher.send("plant/json/a/<b>", {"time": "2025-06-01T10:00:00+02:00", "heat": 71})
    plant.expect("SELECT line, machine, heat FROM objects", [["a", "<b>", 71]])
    publisher.send("plant/json/a/m", {"time": T0, "heat": 71.5})
    publisher.send("plant/bare/x", "21,5", "=idle", "TRUE", qos=0)
    publisher.send("plant/lp/north", f"pumps,pump=p1 flow=2i {T0}000000001\nvalves open=t")

    plant.expect(
        "SELECT time, heat FROM objects ORDER BY 1",
        [["2025-06-01T08:00:00Z", 71.0], ["2025-06-15T15:06:40Z", 71.5]],
    )
    plant.expect(
        "SELECT _topic, value, text FROM bare ORDER BY time",
        [["plant/bare/x", *each] for each in ((21.5, None), (None, "=idle"), (1.0, None))],
    )
    plant.expect("SELECT hall, pump, flow, _nanos FROM pumps", [["north", "p1", 2, 1]])
    plant.expect(
        "SELECT hall, open FROM valves WHERE time > now() - INTERVAL 1 HOUR", [["north", True]]
    )
    assert plant.until("lines", messages=1, rows=2, dead_letters=0)["last_message"]
    assert metric(plant.site, "narrows_collector_up", "collector") == 3
    assert (
        metric(plant.site, 'narrows_collector_rows_total{subscription="lines"}', "collector") == 2
    )


def test_what_cannot_be_read_or_stored_is_kept_and_blocks_nothing(plant, mosquitto, publisher):
    plant.site.client.write_lines(f"faulty n=-1i,state=1 {T0 - 1}000000000")
    plant.put_resource("retention", "faulty", stream="faulty", mode="expire", after="3650d")
    plant.subscribe("faulty", mqtt=mqtt(mosquitto, "plant/faulty"))
    plant.site.kill("collector")
    old = [{"time": 10**9 + n, "n": 1000} for n in range(300)]
    huge = b"x" * (MAX_PAYLOAD_BYTES + 1)
    bad = [b"\xff\x00", "{", {"time": T0 - 2, "state": "on"}, *old, huge]
    publisher.send("plant/faulty", *numbered(range(5)), *bad, *numbered(range(5, 10)))
    plant.site.restart()

    plant.until("faulty", dead_letters=304, rows=10, messages=314)
    assert plant.rows(all_once("faulty") + " WHERE n >= 0") == first(10)
    letters = plant.letters("faulty")
    assert {place for place, _, _ in letters} == {"plant/faulty"}

    def by_words(words):
        return [row for _, reason, row in letters if words in reason]

    assert by_words("not UTF-8") == [{"base64": base64.b64encode(b"\xff\x00").decode()}]
    assert by_words("not valid JSON") == [{"payload": "{"}]
    assert "on" in str(by_words("'state'")[0])
    assert len({each["row"]["time"] for each in by_words("older than")}) == 300
    assert by_words("past the limit")[0]["payload"].startswith("xxx")
    assert metric(plant.site, "narrows_writes_refused_total") < 10


def test_a_messages_properties_block_nothing(plant, mosquitto):
    plant.subscribe("properties", mqtt=mqtt(mosquitto.start(), "plant/properties"))
    properties = Properties(PacketTypes.PUBLISH)
    properties.UserProperty = ("note", "\ufeff" + "x" * 200)
    with closing(Publisher(mosquitto, protocol=MQTTv5)) as publisher:
        for qos in (0, 1):
            publisher.send("plant/properties", {"n": qos}, qos=qos, properties=properties)
        publisher.send("plant/properties", {"n": 2})
    plant.expect(all_once("properties"), first(3))


def test_lines_that_overwrite_each_other_are_kept(plant, mosquitto, publisher):
    plant.subscribe("twins", mqtt=mqtt(mosquitto, "plant/twins"), format="lines", stream=None)
    publisher.send("plant/twins", "twins v=1\ntwins v=2")
    assert "overwritten" in plant.until("twins", dead_letters=1)["last_dead_letter"]
    assert [row["row"]["v"] for _, _, row in plant.letters("twins")] == [1]
    assert plant.rows("SELECT v FROM twins") == [[2]]


def test_a_topic_too_long_to_repeat_in_every_row(plant, mosquitto, publisher):
    plant.subscribe("long", mqtt=mqtt(mosquitto, "plant/long/#"))
    publisher.send("plant/long/" + "x" * 2000, "{}")
    assert "Shorten it" in plant.until("long", dead_letters=1)["last_dead_letter"]
    assert plant.letters("long")[0][2] == {"payload": "{}"}


def test_a_line_cannot_choose_just_any_stream(plant, mosquitto, publisher):
    spec = {"format": "lines", "stream": None}
    plant.subscribe("any", mqtt=mqtt(mosquitto, "plant/any"), **spec)
    plant.subscribe("some", mqtt=mqtt(mosquitto, "plant/some"), measurements="Listed", **spec)
    publisher.send("plant/any", "narrows_links v=1", "\n".join(f"m{n} v=1" for n in range(101)))
    publisher.send("plant/some", "listed v=1\nother v=2")

    plant.until("any", rows=100, dead_letters=2)
    assert "'other' is not among" in plant.until("some", rows=1, dead_letters=1)["last_dead_letter"]


@pytest.mark.parametrize("version", [3, 5])
def test_restarting_the_broker_and_killing_the_collector_in_mid_stream(
    plant, mosquitto, publisher, version
):
    name, topic = f"restarts{version}", f"plant/restarts/{version}"
    plant.subscribe(name, mqtt=mqtt(mosquitto, topic, version=version))
    stop, sent = threading.Event(), [0]

    def publish():
        while not stop.wait(0.01):
            publisher.send(topic, *numbered(range(sent[0], sent[0] + 20)))
            sent[0] += 20

    (thread := threading.Thread(target=publish)).start()
    try:
        eventually(lambda: plant.status(name)["rows"])
        mosquitto.stop()
        plant.until(name, connection="disconnected")
        assert name in degraded(plant.site, "collector")["subscriptions"]
        mosquitto.start()
        rows = plant.until(name, connection="connected", gaps=0)["rows"]
        eventually(lambda: plant.status(name)["rows"] > rows)
        plant.site.kill("collector")
        plant.site.restart()
        eventually(lambda: plant.status(name).get("rows"))
    finally:
        stop.set()
        thread.join()
    plant.expect(all_once(name), first(sent[0]))


def test_nothing_is_acknowledged_while_the_datastore_is_down(plant, mosquitto, publisher):
    plant.subscribe("held", mqtt=mqtt(mosquitto, "plant/held"))
    plant.site.kill("datastore")
    publisher.send("plant/held", *numbered(range(200)))
    plant.until("held", connection="held", saying="datastore", messages=0)
    assert metric(plant.site, "narrows_collector_up", "collector") == 0
    plant.site.kill("collector")
    plant.site.restart()
    plant.expect(all_once("held"), first(200))


def test_a_full_disk_a_small_limit_on_bodies_and_numbers_that_do_not_fit(
    fleet, mosquitto, publisher, logins
):
    limits = {"min_free_bytes": "100PB", "max_body_bytes": "64KiB"}
    plant = Plant(fleet.start("tight", split=APART, collector_logins=logins.path, **limits))
    plant.subscribe("tight", mqtt=mqtt(mosquitto, "plant/tight"))
    publisher.send("plant/tight", {"time": T0 - 1, "wide": 0.5})
    plant.until("tight", connection="held", saying="disk")
    good = [each | {"note": "x" * 500} for each in numbered(range(400))]
    lossy = [{"time": T0 - n, "wide": 2**53 + 1 + 2 * n} for n in range(200)]
    publisher.send("plant/tight", *good, *lossy, {"note": "x" * 2**17})
    plant.site.kill("datastore")
    plant.site.restart(min_free_bytes="1MiB")

    plant.until("tight", connection="connected", rows=401, dead_letters=201, gaps=0)
    assert plant.rows(all_once("tight") + " WHERE n >= 0") == first(400)
    assert len(plant.letters("tight")) == 201
    assert metric(plant.site, "narrows_writes_refused_total") < 100


def test_at_the_limit_of_streams(fleet, mosquitto, publisher, logins):
    plant = Plant(fleet.start("few", collector_logins=logins.path, max_streams=1))
    plant.site.client.write("only", [{"n": 0}])
    plant.subscribe("named", mqtt=mqtt(mosquitto, "plant/few/named"))
    plant.subscribe("free", mqtt=mqtt(mosquitto, "plant/few/free"), format="lines", stream=None)
    publisher.send("plant/few/named", *numbered(range(20)))
    publisher.send("plant/few/free", "\n".join(f"other n={n} {n}" for n in range(200)))

    plant.until("named", connection="held", saying="max_streams", dead_letters=0)
    plant.until("free", connection="connected", dead_letters=200)
    assert len(plant.letters("free")) == 200
    plant.site.stop()
    plant.site.restart(max_streams=10)
    plant.expect(all_once("named"), first(20))


def test_a_reconnection_during_an_outage_doubles_no_row_without_a_time(plant, mosquitto, publisher):
    plant.subscribe("untimed", mqtt=mqtt(mosquitto, "plant/untimed"))
    plant.site.kill("datastore")
    publisher.send("plant/untimed", *({"n": n} for n in range(50)))
    plant.until("untimed", connection="held")
    mosquitto.stop()
    mosquitto.start()
    plant.site.restart()
    publisher.send("plant/untimed", {"n": 50})
    plant.expect("SELECT max(n) FROM untimed", [[50]])
    assert plant.rows(all_once("untimed")) == first(51)


def test_an_equal_message_under_a_reused_id_is_no_repeat(plant, mosquitto, publisher):
    plant.subscribe("reused", mqtt=mqtt(mosquitto, "plant/reused"), format="value")
    mosquitto.stop()
    mosquitto.start()
    plant.until("reused", connections=2)
    plant.site.kill("datastore")
    publisher.send("plant/reused", "ON")
    plant.until("reused", connection="held")
    # It goes back to the session that it saved at its stop, and so to the first id.
    mosquitto.kill()
    mosquitto.start()
    plant.site.restart()
    plant.until("reused", connections=3)
    publisher.send("plant/reused", "ON", "OFF")
    plant.expect("SELECT text FROM reused ORDER BY time", [["ON"], ["ON"], ["OFF"]])


def test_messages_at_qos_0_outlast_an_outage_of_the_datastore(plant, mosquitto, publisher):
    plant.subscribe("once", mqtt=mqtt(mosquitto, "plant/once"))
    plant.site.kill("datastore")
    publisher.send("plant/once", *({"n": n} for n in range(500)), qos=0)
    plant.until("once", connection="held")
    plant.site.restart()
    plant.expect(all_once("once"), first(500))


def test_a_full_buffer_stops_the_reading_and_loses_nothing(plant, mosquitto, publisher):
    plant.subscribe("large", mqtt=mqtt(mosquitto, "plant/large"))
    plant.site.kill("datastore")
    count = MAX_BYTES // 2**20 + 12
    publisher.send("plant/large", *(f'{{"n": {n}}}' + " " * 2**20 for n in range(count)))
    assert "stopped reading" in plant.until("large", connection="held", gaps=1)["last_gap"]
    plant.site.restart()
    plant.expect(all_once("large"), first(count))


@pytest.mark.parametrize("version", [3, 5])
def test_a_retained_message_is_stored_once(plant, mosquitto, publisher, version):
    name, topic = f"retained{version}", f"plant/retained/{version}"
    publisher.send(f"{topic}/good", "0", retain=True)
    publisher.send(f"{topic}/bad", b"\xff", retain=True)
    plant.subscribe(name, mqtt=mqtt(mosquitto, f"{topic}/+", version=version), format="value")
    plant.until(name, rows=1, dead_letters=1)
    publisher.send(f"{topic}/good", "1")
    plant.until(name, rows=2)
    publisher.send(f"plant/timed/{version}", *numbered([0]), retain=True)
    plant.subscribe("timed", mqtt=mqtt(mosquitto, f"plant/timed/{version}", version=version))
    plant.until("timed", rows=1)
    plant.site.stop()
    plant.site.restart()
    plant.until(name, connection="connected")
    publisher.send(f"{topic}/good", "2")
    plant.expect(f"SELECT value FROM {name} ORDER BY time", [[0], [1], [2]])
    assert len(plant.letters(name)) == 1
    plant.until("timed", connection="connected")
    publisher.send(f"plant/timed/{version}", "last")
    assert plant.until("timed", dead_letters=1)["rows"] == 0


def test_a_broker_that_has_lost_the_session_is_reported(plant, mosquitto, publisher):
    plant.subscribe("forgotten", mqtt=mqtt(mosquitto, "plant/forgotten"))
    publisher.send("plant/forgotten", {"n": 0})
    plant.until("forgotten", rows=1)
    mosquitto.kill()
    mosquitto.start()
    assert "lost the session" in plant.until("forgotten", connections=2, gaps=1)["last_gap"]


def test_a_change_keeps_the_queue_and_a_deletion_ends_it(plant, mosquitto, publisher):
    plant.subscribe("changing", mqtt=mqtt(mosquitto, ["plant/one", "plant/two"]))
    client = re.findall(r"Received SUBSCRIBE from (\w+)", mosquitto.log.read_text())[-1]
    plant.put("changing", stream="changing", mqtt=mqtt(mosquitto, ["plant/two", "plant/three"]))
    plant.until("changing", connections=2)
    for topic in ("one", "two", "three"):
        publisher.send(f"plant/{topic}", {"time": T0, "n": 1})
    plant.expect("SELECT _topic FROM changing ORDER BY 1", [["plant/three"], ["plant/two"]])

    mosquitto.stop()
    plant.delete("changing")
    plant.site.kill("collector")
    mosquitto.start()
    plant.site.restart()
    eventually(lambda: f"as {client} (p5, c1" in mosquitto.log.read_text())
    eventually(lambda: not list(plant.site.folder_of("collector").glob("*/session-*")))


def test_tls_client_certificates_and_wrong_logins(plant, mosquitto, publisher, logins):
    url, folder = f"mqtts://{mosquitto.mutual_address}", logins.path.parent
    mosquitto.authority.issue_cert("collector").private_key_and_cert_chain_pem.write_to_path(
        folder / "client.pem"
    )
    login = {"username": mosquitto.USER, "password": mosquitto.PASSWORD}
    login |= {"ca": mosquitto.ca, "cert": "client.pem"}
    trials = [
        ({"password": "hunter2"}, "refused the connection"),
        ({"ca": None}, "certificate verify failed"),
        ({"cert": "absent.pem"}, "No such file"),
        ({"pasword": "hunter2"}, "Its fields can be"),
    ]
    for number, (change, words) in enumerate(trials):
        logins.add(url, **{key: value for key, value in (login | change).items() if value})
        plant.put("secure", stream="secure", mqtt={"url": url, "topics": f"plant/tls/{number}"})
        assert "hunter2" not in str(plant.until("secure", connection="disconnected", saying=words))
    logins.add(url, **login)
    plant.subscribe("secure", mqtt={"url": url, "topics": "plant/tls"})
    publisher.send("plant/tls", *numbered(range(500)))
    plant.expect(all_once("secure"), first(500))
    assert not re.search(f"hunter2|{mosquitto.PASSWORD}", plant.site.log())


def test_a_stream_that_takes_no_rows_holds_its_messages(plant, mosquitto, publisher):
    plant.site.client.write("events", [{"n": 0}])
    plant.subscribe("events", mqtt=mqtt(mosquitto, "plant/events"))
    publisher.send("plant/events", {"n": 1000}, qos=0)
    plant.until("events", connection="held", saying="identity", dead_letters=0)
    publisher.send("plant/events", {"time": T0, "n": 1}, {"time": T0, "n": 2})
    plant.subscribe("events", mqtt=mqtt(mosquitto, "plant/events"), identity="append")
    plant.expect(all_once("events"), first(3))
    assert "QoS 0 are lost" in plant.status("events")["last_gap"]
