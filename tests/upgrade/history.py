"""What happens at a fixture's sites before their folders are packed.

Each step notes what must be true afterwards, from what it sent. Only ids, keys and meters are
taken from the sites.
"""

import json
import random
import re
import shutil
import textwrap
import time
from contextlib import closing
from unittest import mock

from narrows.exporter.folder import Folder
from narrows.model.tokens import hashed
from tests.collector.plant import Publisher
from tests.fleet.managed import connected, resources, stopped_site
from tests.support.live import ask, call, eventually, put, replicas, rows_of, run
from tests.upgrade.surroundings import MQTT_URL, READER, REVOKED, ROOT, SETTINGS, T0

DAY = 86_400
LONGEST = "3660d"

IMPORTED = "time,litres\n2025-01-01T00:00:00Z,1\n2025-01-01T00:01:00Z,2\n"
COUNTED = random.Random(1).randbytes(10_000)
"""More than an export's first slice, and heavier than their rollup."""
EXPORT = "SELECT time, n FROM counted"


class History:
    def __init__(self, fleet, hook, broker, files):
        """`files` is the folder for those that no site keeps."""
        self.fleet, self.hook, self.broker, self.files = fleet, hook, broker, files
        self.notes = {"answers": [], "resources": []}
        self.cloud = fleet.start(
            "cloud",
            replication="ship-only",
            replication_window_s=2,
            steering_interval_s=1,
            **SETTINGS,
        )

    def play(self):
        self.join()
        self.lose_rows()
        self.retire_a_site()
        self.manage()
        self.write_rows()
        self.write_once()
        self.put_tables()
        self.age()
        self.summarise()
        self.replicate()
        self.export()
        self.collect()
        self.gossip()
        self.control()
        self.run_pipelines()
        self.alarm()
        self.leave_unsealed()
        self.command(self.plant, "backup", self.files / "plant.tar")
        (link,) = (each for each in self.cloud.links().sites if each.name == "plant")
        self.notes["link_bytes"] = link.link_bytes.model_dump()

    def join(self):
        self.rule_key = self.fleet.folder / "rules.key"
        public = self.notes["rule_key"] = self.command(
            self.cloud, "control", "keygen", self.rule_key
        )
        own = {"parent": self.cloud, "peers": self.cloud.url, "rule_keys": public}
        self.plant = stopped_site(self.fleet, "plant", **own, **SETTINGS)
        self.enrol(self.plant, "--label", "network=4g")
        for site in (self.cloud, self.plant):
            for name, secret in (("reader", READER), ("revoked", REVOKED)):
                spec = {"sha256": hashed(secret.encode()), "scopes": ["read"], "streams": ["pumps"]}
                put(site, "token", name, **spec)
            call(site, "DELETE", "/v1/resources/token/revoked")

    def lose_rows(self):
        """The plant is restored from a backup that lacks rows which the cloud has copied."""
        cloud, plant, earlier = self.cloud, self.plant, self.fleet.folder / "earlier.tar"
        self.resource(cloud, "pin", "lost", stream="lost")
        plant.client.write("lost", [{"time": T0, "n": 1}], precision="s")
        plant.client.flush()
        self.command(plant, "backup", earlier)
        plant.client.write("lost", [{"time": T0 + 1, "n": 2}], precision="s")
        self.await_copy(plant, "lost", 2)
        plant.stop()
        shutil.rmtree(plant.folder_of("datastore"))
        self.command(plant, "restore", earlier, "--data", plant.folder_of("datastore"))
        plant.restart()
        eventually(
            lambda: ask(cloud, "FROM lost") and call(cloud, "GET", "/v1/archives")["archives"]
        )
        self.expect("plant", "SELECT n FROM lost", [[1]])
        self.expect("cloud alone", "SELECT n FROM lost ORDER BY n", [[1], [2]])

    def retire_a_site(self):
        old = stopped_site(self.fleet, "old-plant", parent=self.cloud, **SETTINGS)
        self.enrol(old)
        self.resource(
            self.cloud,
            "replication-policy",
            "old",
            strategy="replicate-all",
            site="old-plant",
            stream="relics",
        )
        old.client.write("relics", [{"time": T0, "n": 7}], precision="s")
        self.await_copy(old, "relics", 1)
        old.stop()
        eventually(lambda: "old-plant" not in connected(self.cloud))
        call(self.cloud, "POST", "/v1/fleet/retirements", params={"site": "old-plant"})
        self.expect("cloud alone", "SELECT _site, n FROM relics", [["old-plant", 7]])

    def manage(self):
        cloud = self.cloud
        plan = """
            - select: {labels: {network: 4g}}
              settings: {max_body_bytes: 1000000, report_interval_s: 30}
              resources:
                retention: {planned: {stream: planned, mode: drop, max_bytes: 1GB}}
        """
        self.notes["planned_max_body_bytes"] = 1_000_000
        (self.fleet.folder / "plan.yml").write_text(textwrap.dedent(plan))
        self.command(cloud, "apply", self.fleet.folder / "plan.yml")
        eventually(lambda: self.plant_state()["state"] == "applied")
        self.command(cloud, "rotate", "plant")
        eventually(lambda: not self.plant_state().get("rotation"))
        self.plant.wait()
        self.resource(
            cloud, "link-policy", "4g", labels={"network": "4g"}, monthly_budget=5_000_000_000
        )
        self.resource(cloud, "link-policy", "free", site="plant", unmetered=True)
        self.command(cloud, "allow", "plant", "200MB", "--for", "1h")
        self.command(cloud, "invite", "not-yet", "--parent-url", cloud.url)

    def write_rows(self):
        plant = self.plant.client
        plant.write_lines(
            f'pumps,pump=p1 heat=70i,note="größer",on=true,starts=3u {T0}000000001\n'
            f"pumps,pump=p1 heat=71i {T0}000000002\n"
            f"pumps,pump=p2 heat=60i,flow=1.5 {T0 + 60}000000000"
        )
        plant.flush()
        plant.write_lines(f"pumps,pump=p2 heat=60.25 {T0 + 60}000000000")
        plant.flush()
        self.cloud.client.write_lines(f"pumps,pump=c1 heat=20.5 {T0}000000000")
        self.cloud.client.flush()
        rows = [
            ["p1", T0 * 10**6, 1, 70.0, None, "größer", True, 3],
            ["p1", T0 * 10**6, 2, 71.0, None, None, None, None],
            ["p2", (T0 + 60) * 10**6, 0, 60.25, 1.5, None, None, None],
        ]
        columns = 'pump, epoch_us(time), _nanos, heat, flow, note, "on", starts'
        self.expect("plant", f"SELECT {columns} FROM pumps ORDER BY ALL", rows)
        own = ["c1", T0 * 10**6, 0, 20.5, None, None, None, None]
        self.expect("cloud alone", f"SELECT {columns} FROM pumps ORDER BY ALL", [own, *rows])
        latest = "SELECT pump, arg_max(flow, time) FROM pumps GROUP BY 1 ORDER BY 1"
        self.expect("plant", latest, [["p1", None], ["p2", 1.5]])

    def write_once(self):
        plant = self.plant
        event = {"time": "2025-01-01T00:00:00Z", "what": "door", "due": 2**63 - 1}
        self.write_with_key("sealed", [event, event])
        (self.files / "tanks.csv").write_text(IMPORTED)
        self.command(plant, "import", self.files / "tanks.csv")
        plant.client.flush()
        self.expect("plant", "SELECT what, due FROM sealed", [["door", 2**63 - 1]] * 2)
        self.expect("plant", "SELECT litres FROM tanks ORDER BY time", [[1], [2]])

    def put_tables(self):
        self.cloud.client.put_table("models", [{"pump": "p1", "model": "A"}], hand_down=True)
        self.plant.client.put_table("shifts", [{"shift": "early", "hour": 6}])
        eventually(lambda: len(self.plant.client.tables()) == 2)
        for where in ("plant", "cloud alone"):
            self.expect(where, "FROM models", [["p1", "A"]])
        self.expect("plant", "FROM shifts", [["early", 6]])

    def age(self):
        """A deleted range, a deleted stream, rows that only the cloud still has, and summaries."""
        cloud, plant = self.cloud, self.plant
        for stream in ("trimmed", "deleted", "expired"):
            self.resource(cloud, "pin", stream, stream=stream)
            rows = [{"time": T0 + n * DAY, "n": n} for n in range(3)]
            plant.client.write(stream, rows, precision="s")
            self.await_copy(plant, stream, 3)
        middle = {"since": "2025-01-02T00:00:00Z", "until": "2025-01-03T00:00:00Z"}
        call(plant, "DELETE", "/v1/streams/trimmed", params=middle)
        call(plant, "DELETE", "/v1/streams/deleted")
        self.await_copy(plant, "trimmed", 2)
        self.await_copy(plant, "deleted", 0)
        self.resource(plant, "retention", "expired", stream="expired", mode="expire", after="1h")
        eventually(lambda: rows_of(plant, "SELECT count(*) FROM expired") == [[0]])
        for where in ("plant", "cloud alone"):
            self.expect(where, "SELECT n FROM trimmed ORDER BY n", [[0], [2]])
        self.expect("plant", "SELECT count(*) FROM expired", [[0]])
        self.expect("cloud alone", "SELECT n FROM expired ORDER BY n", [[0], [1], [2]])

        # Values that do not compress, since only the size of a stream makes it coarsen.
        values = [pow(7, n, 2**40 - 87) for n in range(12_000)]
        rows = [{"time": T0 + 20 * n, "v": v} for n, v in enumerate(values)]
        plant.client.write("coarse", rows, precision="s")
        plant.client.flush()
        self.resource(
            plant, "retention", "coarse", stream="coarse", mode="coarsen", max_bytes=65_536
        )
        eventually(lambda: any(each.get("resolution_s") for each in plant.client.partitions()))
        days = [values[n : n + DAY // 20] for n in range(0, len(values), DAY // 20)]
        self.expect(
            "plant",
            "SELECT count(*), sum(v), min(v), max(v), first(v, time), last(v, time) FROM coarse "
            "GROUP BY time::DATE ORDER BY time::DATE",
            [[len(day), sum(day), min(day), max(day), day[0], day[-1]] for day in days],
        )

    def summarise(self):
        """A sketch of every kind, of so few values that each is exact."""
        forms = {
            "statistics": ["time", "ms"],
            "sample": ["ms"],
            "histogram": ["ms"],
            "quantiles": ["ms"],
            "distinct": ["client"],
            "heavy-hitters": ["client"],
            "tree": ["client"],
        }
        for form, columns in forms.items():
            spec = {"stream": "requests", "form": form, "columns": columns, "resolution": "1h"}
            self.resource(self.cloud, "requirement", form, **spec)
        eventually(lambda: len(resources(self.plant, "aggregator")) == len(forms))
        rows = [{"time": T0 + n, "client": f"10.0.0.{n % 2}", "ms": n % 5} for n in range(100)]
        self.plant.client.write("requests", rows, precision="s")
        self.plant.client.flush()
        for form in forms:
            path = f"/v1/resources/requirement/{form}"
            eventually(lambda p=path: call(self.cloud, "GET", p)["status"]["state"] == "applied")
        self.expect("plant", "SELECT count(*), sum(ms) FROM requests", [[100, 200]], "rollup")
        sketched = "SELECT approx_quantile(ms, 0.5), approx_count_distinct(client) FROM requests"
        self.expect("cloud", sketched, [[2, 2]], "rollup")
        self.notes["sketches"] = {
            "statistics": [forms["statistics"], "sum", [120, 80]],
            "sample": [forms["sample"], "_weight", [1] * 100],
            "histogram": [forms["histogram"], "count", [20] * 5],
            "distinct": [forms["distinct"], "count", [2]],
            "heavy-hitters": [forms["heavy-hitters"], "low", [50, 50]],
            "tree": [forms["tree"], "low", [50, 50, 100]],
        }

    def replicate(self):
        """Whole copies, copies of one field and of a rollup, and bytes in the ledger."""
        cloud, plant = self.cloud, self.plant
        self.resource(cloud, "pin", "pumps", stream="pumps")
        self.await_copy(plant, "pumps", 3)
        self.resource(cloud, "pin", "one-field", stream="fans", columns=["speed"])
        plant.client.write_lines(f"fans,fan=f1 speed=900,noise=41 {T0}000000000")
        self.await_copy(plant, "fans", 1)
        self.expect("cloud alone", "SELECT fan, speed FROM fans", [["f1", 900.0]])
        self.expect("cloud", "SELECT fan, speed, noise FROM fans", [["f1", 900.0, 41.0]])

        self.resource(plant, "aggregator", "counted", stream="counted", resolution="1h")
        self.resource(
            cloud,
            "replication-policy",
            "eager",
            strategy="threshold",
            stream="counted",
            threshold=0.001,
        )
        rows = [{"time": T0 + at, "n": n} for at, n in enumerate(COUNTED)]
        plant.client.write("counted", rows, precision="s")
        plant.client.flush()
        eventually(lambda: "rollup" in forms_of(plant, "counted"))
        total = "SELECT count(*), sum(n) FROM counted"
        eventually(lambda: rows_of(cloud, total) and "rollup" in forms_of(cloud, "counted"))
        call(cloud, "DELETE", "/v1/resources/replication-policy/eager")
        self.notes["resources"].pop()
        self.expect("cloud", total, [[len(COUNTED), sum(COUNTED)]], "rollup")

        self.resource(cloud, "replication-policy", "learn", strategy="learned", stream="tanks")
        for kind in ("replication-lessons", "replication-steering"):
            eventually(lambda k=kind: rows_of(cloud, "FROM tanks") and resources(cloud, k))

        self.resource(plant, "privacy", "power", stream="power", granularity="1h")
        plant.client.write_lines(f"power,meter=m1 watts=5 {T0}000000000")

    def export(self):
        """It is interrupted after its first rows."""
        save = Folder.save

        def save_and_stop(folder, state, more=b""):
            save(folder, state, more)
            if state.rows:
                raise KeyboardInterrupt

        with mock.patch.object(Folder, "save", save_and_stop):
            run(
                "export",
                self.files / "counted.parquet",
                "--sql",
                EXPORT,
                "--yes",
                url=self.cloud.url,
                token=ROOT,
            )
        assert (self.files / "counted.parquet.partial" / "rows").exists()
        self.notes["export"] = {"sql": EXPORT, "rows": len(COUNTED), "sum": sum(COUNTED)}

    def collect(self):
        with closing(Publisher(self.broker)) as press:
            press.send("plant/press-1", {"time": "2025-01-01T00:00:00Z", "parts": 1}, retain=True)
        mqtt = {"url": MQTT_URL, "topics": ["plant/{machine}"]}
        self.resource(
            self.plant, "subscription", "presses", stream="presses", identity="append", mqtt=mqtt
        )
        eventually(lambda: rows_of(self.plant, "SELECT parts FROM presses"))
        self.notes["mqtt_client"] = re.search(r"as (narrows\S+)", self.broker.log.read_text())[1]
        self.expect(
            "plant", "SELECT machine, parts FROM presses ORDER BY time LIMIT 1", [["press-1", 1]]
        )

    def gossip(self):
        call(self.cloud, "PUT", "/v1/gossip/load", json={"value": 1.5})
        call(self.plant, "PUT", "/v1/gossip/load", json={"value": 3.5})
        self.resource(self.plant, "figure", "hottest", query="SELECT max(heat) FROM pumps")
        for site in (self.cloud, self.plant):
            eventually(lambda s=site: rows_of(s, "FROM narrows_gossip WHERE count = 2"))

    def control(self):
        """An alarm holds one actuator, over a command that waits. An override holds another."""
        plant, limits = self.plant, {"min": 0, "max": 100, "default": 100}
        for name in ("speed", "valve"):
            self.resource(
                plant, "actuator", name, http={"url": f"{self.hook.url}/{name}"}, **limits
            )
        self.resource(
            plant,
            "trigger",
            "too-hot",
            stream="ovens",
            when="heat > 80",
            controller=True,
            into="alarms",
        )
        rule = {"trigger": "too-hot", "actuator": "speed", "value": 40}
        (file := self.fleet.folder / "rule.json").write_text(json.dumps(rule))
        self.command(plant, "control", "put", "cool-down", file, "--key", self.rule_key)
        self.notes["resources"].append(["plant", "rule", "cool-down", rule])
        plant.client.write_lines("ovens,oven=o1 heat=91")
        self.hook.wait(1)
        call(plant, "POST", "/v1/control/commands", json={"actuator": "speed", "value": 70})
        call(plant, "POST", "/v1/control/overrides", json={"actuator": "valve", "value": 5})
        self.hook.wait(2)
        eventually(lambda: len(rows_of(plant, "FROM decisions WHERE outcome = 'delivered'")) == 2)
        self.expect(
            "plant", "SELECT trigger, oven, state FROM alarms", [["too-hot", "o1", "firing"]]
        )

    def run_pipelines(self):
        """Each has closed one window, and has rows in the next."""
        source = {"source": "parts", "idle": LONGEST, "columns": {"line": "varchar", "n": "bigint"}}
        summed = {"aggregate": {"total": "sum(n)"}, "by": ["line"], "window": "1h"}
        spread = {
            "parts": source | {"at": "all"},
            "lines": summed | {"by": ["_site", "line"]},
            "fleet": summed | {"aggregate": {"total": "sum(total)"}},
        }
        for site, name, boxes in (
            (self.plant, "local", {"parts": source, "lines": summed}),
            (self.cloud, "spread", spread),
        ):
            outputs = {"out": {"stream": f"{name}_totals", "tags": ["line"], "keep": LONGEST}}
            body = {"boxes": boxes, "outputs": outputs, "history": "2h"}
            call(site, "PUT", f"/v1/pipelines/{name}", json=body)
            self.notes["resources"].append([site.name, "pipeline", name, {"history": "2h"}])
        path = "/v1/pipelines/spread"
        eventually(
            lambda: call(self.cloud, "GET", path)["status"]["placement"]["state"] == "applied"
        )
        self.notes["history_kept_until"] = int(time.time()) + 3650 * DAY
        minutes = {0: 1, 1: 2, 70: 10, 71: 20}
        lines = [f"parts,line=a n={n}i {T0 + 60 * at}000000000" for at, n in minutes.items()]
        self.plant.client.write_lines("\n".join(lines))
        for site, stream in ((self.plant, "local_totals"), (self.cloud, "spread_totals")):
            eventually(lambda s=site, name=stream: rows_of(s, f"FROM {name}"))
            first = f"SELECT line, total FROM {stream} WHERE epoch(time) = {T0}"
            self.expect(site.name, first, [["a", 3]])

    def alarm(self):
        """A dead letter, a hold and a window under way, and a firing that its webhook refuses."""
        plant, patient = self.plant, {"stream": "doors", "grace": LONGEST}
        self.hook.status = 503
        self.resource(plant, "trigger", "fussy", stream="labels", when="label::INT > 0")
        plant.client.write_lines('labels label="x"')
        letters = "SELECT kind, name FROM narrows_dead_letters WHERE name = 'fussy'"
        eventually(lambda: rows_of(plant, letters))
        self.expect("plant", letters, [["trigger", "fussy"]])
        self.resource(plant, "trigger", "held", when="ajar > 0", hold="10m", **patient)
        self.resource(plant, "trigger", "often", when="count(*) >= 2", window="1h", **patient)
        self.resource(
            plant,
            "trigger",
            "queued",
            stream="doors",
            when="ajar > 0",
            webhook={"url": f"{self.hook.url}/queued"},
        )
        plant.client.write_lines(
            f"doors,door=d1 ajar=1i {T0}000000000\ndoors,door=d1 ajar=2i {T0 + 1}000000000"
        )
        self.notes["queued_firing"] = self.hook.wait(1, refused=True)[0].json["id"]
        eventually(lambda: len(call(self.cloud, "GET", "/v1/firings")["firings"]) == 2)

    def leave_unsealed(self):
        plant = self.plant.client
        plant.write_lines(f"valves,valve=v1 open=1i,leak=0.5 {T0}000000000")
        plant.flush()
        plant.write_lines(f"valves,valve=v1 open=0.5 {T0}000000000")
        plant.write_lines(f"valves,valve=v2 open=1 {T0}000000007")
        self.write_with_key("unsealed", [{"time": "2025-01-01T00:00:00Z", "what": "window"}])
        self.expect(
            "plant",
            "SELECT valve, _nanos, open, leak FROM valves ORDER BY 1",
            [["v1", 0, 0.5, 0.5], ["v2", 7, 1.0, None]],
        )
        self.expect("cloud", "SELECT _site, what FROM unsealed", [["plant", "window"]])

    def write_with_key(self, stream, rows):
        body = json.dumps(rows)
        headers = {"idempotency-key": f"key-of-{stream}", "content-type": "application/json"}
        call(self.plant, "POST", f"/v1/streams/{stream}/rows", content=body, headers=headers)
        self.notes.setdefault("keyed", {})[stream] = {"content": body, "headers": headers}

    def enrol(self, site, *flags):
        code = self.command(self.cloud, "invite", site.name, "--parent-url", self.cloud.url, *flags)
        self.command(site, "join", code, "--data", site.folder_of("datastore"))
        site.restart()

    def plant_state(self):
        states = call(self.cloud, "GET", "/v1/fleet/sites")["sites"]
        return next(each for each in states if each["site"] == "plant")

    def await_copy(self, child, stream, rows):
        child.client.flush()
        eventually(lambda: sum(each["rows"] for each in replicas(self.cloud, stream)) == rows)

    def resource(self, site, kind, name, /, **spec):
        has_route = kind in ("trigger", "actuator", "rule", "subscription", "figure")
        path = f"/v1/{kind}s/{name}" if has_route else f"/v1/resources/{kind}/{name}"
        call(site, "PUT", path, json=spec)
        self.notes["resources"].append([site.name, kind, name, spec])

    def expect(self, where, sql, rows, source=None):
        """`where` is a site, or `cloud alone` for what it also answers while the plant is down."""
        self.notes["answers"].append({"where": where, "sql": sql, "rows": rows, "source": source})

    def command(self, site, *arguments):
        result = run(*arguments, url=site.url, token=ROOT)
        assert result.exit_code == 0, result.output
        return result.stdout.strip()


def forms_of(site, stream):
    return {each["form"] for each in call(site, "GET", f"/v1/streams/{stream}/lineage")["lineage"]}
