"""A site with a collector, and the programs around it, as tests drive them."""

import json
import threading

import yaml
from paho.mqtt import client as paho

from narrows.model.errors import BadInput
from tests.support.live import eventually

APART = ("datastore", "manager", "collector")
T0 = 1_750_000_000


class Logins:
    def __init__(self, path):
        self.path, self._logins = path, {}
        path.touch()

    def add(self, url, **login):
        self._logins[url] = {key: str(value) for key, value in login.items()}
        (draft := self.path.with_suffix(".new")).write_text(yaml.safe_dump(self._logins))
        draft.replace(self.path)


class Plant:
    def __init__(self, site):
        self.site = site

    def call(self, method, name, **options):
        url = f"{self.site.url_of('collector')}/v1/subscriptions{name and '/'}{name}"
        return self.site.http.request(method, url, **options)

    def put(self, name, **spec):
        answer = self.call("PUT", name, json=spec)
        assert answer.is_success, answer.text

    def subscribe(self, name, **spec):
        """Into the stream of its name, unless `stream` says otherwise."""
        self.put(name, **{"stream": name} | spec)
        return self.until(name, connection="connected")

    def delete(self, name):
        self.call("DELETE", name).raise_for_status()

    def status(self, name):
        return self.call("GET", name).raise_for_status().json()["status"]

    def until(self, name, saying="", **wanted):
        """Its status, once it has these members and its reason has the words `saying`."""
        seen = {}

        def holds():
            seen.update(self.status(name))
            return wanted.items() <= seen.items() and saying in (seen.get("reason") or "")

        try:
            eventually(holds, 60)
        except AssertionError:
            raise AssertionError(f"{seen} never had {wanted} and {saying!r}") from None
        return seen

    def rows(self, sql):
        """None of a stream that does not exist yet."""
        try:
            return self.site.client.query(sql)["rows"]
        except BadInput as error:
            if "no stream" not in error.detail.lower():
                raise
            return []

    def expect(self, sql, rows):
        try:
            eventually(lambda: self.rows(sql) == rows, 60)
        except AssertionError:
            assert self.rows(sql) == rows

    def letters(self, name):
        sql = f"SELECT place, reason, \"row\" FROM narrows_dead_letters WHERE name = '{name}'"
        return [(place, reason, json.loads(row)) for place, reason, row in self.rows(sql)]

    def put_resource(self, kind, name, /, **spec):
        url = f"{self.site.url_of('manager')}/v1/resources/{kind}/{name}"
        self.site.http.put(url, json=spec).raise_for_status()
        eventually(lambda: self.site.http.get(url).json()["status"]["state"] == "applied")

    def delete_resource(self, kind, name):
        url = f"{self.site.url_of('manager')}/v1/resources/{kind}/{name}"
        self.site.http.delete(url).raise_for_status()


class Publisher:
    """An MQTT client that connects again by itself, and sends again what was not acknowledged."""

    def __init__(self, broker, will=None, protocol=paho.MQTTv311):
        self.heard = []
        self._client = client = paho.Client(paho.CallbackAPIVersion.VERSION2, protocol=protocol)
        client.username_pw_set(broker.USER, broker.PASSWORD)
        client.reconnect_delay_set(0.1, 0.2)
        client.max_inflight_messages_set(0)
        client.on_message = lambda _, __, message: self.heard.append(
            (message.topic, message.payload)
        )
        if will:
            client.will_set(*will, qos=1)
        host, port = broker.address.split(":")
        client.connect(host, int(port))
        client.loop_start()
        eventually(client.is_connected)

    def send(self, topic, *payloads, qos=1, **options):
        """Returns once the broker has them all."""
        eventually(self._client.is_connected)
        sent = [
            self._client.publish(topic, json.dumps(p) if isinstance(p, dict) else p, qos, **options)
            for p in payloads
        ]
        eventually(lambda: all(each._published for each in sent))

    def listen(self, topic):
        done = threading.Event()
        self._client.on_subscribe = lambda *_: done.set()
        self._client.subscribe(topic, 1)
        assert done.wait(60)

    def vanish(self):
        """So that the broker sends its will."""
        self._client.loop_stop()
        self._client.socket().close()

    def close(self):
        self._client.disconnect()
        self._client.loop_stop()


def numbered(numbers):
    """Readings with times of their own."""
    return [{"time": T0 + n, "n": n} for n in numbers]


def all_once(stream):
    return f"SELECT count(*), count(DISTINCT n), sum(n)::BIGINT FROM {stream}"


def first(count):
    """What `all_once` gives for the readings below `count`."""
    return [[count, count, count * (count - 1) // 2]]
