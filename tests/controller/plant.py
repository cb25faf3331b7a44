"""A site with a controller, as its tests drive it."""

import itertools
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import httpx

from narrows.model.firings import FIRINGS_PATH
from narrows.runtime.keyring import service_secret
from narrows.runtime.settings import Settings
from tests.support.live import eventually, run

ROOT = "root secret"

SERVICE = service_secret(Settings(site="any", data="unused", token=ROOT))
_ids = itertools.count()


def moment(from_now_s=0):
    return (datetime.now(UTC) + timedelta(seconds=from_now_s)).isoformat()


def firing(trigger, state="firing", at_s=0, **more):
    head = {"id": f"f{next(_ids)}", "trigger": trigger, "state": state, "time": moment(at_s)}
    return head | {"site": "plant", "stream": "machines"} | more


class Plant:
    def __init__(self, site):
        self.site = site
        self.url = site.url_of("controller")

    def call(self, method, path, json=None, token=ROOT, **params):
        headers = {"authorization": f"Bearer {token}"}
        return self.site.http.request(
            method, self.url + path, json=json, params=params, headers=headers
        )

    def must(self, *arguments, **options):
        answer = self.call(*arguments, **options)
        assert answer.is_success, answer.text
        return answer.json() if answer.content else None

    def actuator(self, name, hook=None, **spec):
        spec |= {"http": hook.url} if hook else {}
        spec = spec if "values" in spec else {"min": 0, "max": 100} | spec
        self.must("PUT", f"/v1/actuators/{name}", spec)
        eventually(lambda: self.call("GET", "/v1/control", actuator=name).is_success)

    def rule(self, name, **spec):
        self.must("PUT", f"/v1/rules/{name}", {"trigger": name} | spec)
        eventually(lambda: self.must("GET", f"/v1/rules/{name}")["status"]["state"] == "applied")

    def fire(self, *firings):
        self.must("POST", FIRINGS_PATH, list(firings), token=SERVICE)

    def command(self, actuator, value, token=ROOT, **more):
        body = {"actuator": actuator, "value": value} | more
        return self.call("POST", "/v1/control/commands", body, token)

    def status(self, name):
        return self.must("GET", "/v1/control", actuator=name)["actuators"][0]

    def settled(self, name):
        """Its value, once nothing more is to be sent."""
        return eventually(lambda: not (now := self.status(name))["pending"] and now)["value"]

    def audit(self, name, *outcomes):
        entries = self.must("GET", "/v1/control/audit", actuator=name, limit=1000)["entries"]
        return [entry for entry in entries if not outcomes or entry["outcome"] in outcomes]

    def cli(self, *arguments, token=ROOT):
        return run("control", *arguments, url=self.url, token=token)

    def restart(self, **settings):
        """After SIGKILL."""
        self.site.kill("controller")
        self.site.restart(**settings)

    def is_up(self):
        with suppress(httpx.TransportError):
            return self.call("GET", "/v1/control").is_success

    def degraded(self):
        return self.must("GET", "/v1/status")["degraded"]


def values(requests):
    return [request.json["value"] for request in requests]
