"""The checks of docker-compose.yml, in order. Each returns what it found."""

import json
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import pyarrow as pa
from prometheus_client.parser import text_string_to_metric_families

from deploy.check.compose import Project
from deploy.check.endpoint import Endpoint
from deploy.check.expecting import eventually, expect, expect_answers
from deploy.check.readings import QUERIES, STREAM, Readings

EDGES = {"edge-a", "edge-b"}
SITES = ("cloud", "edge-a", "edge-b")

_ONE_SHOTS = ("secrets", "enrol")
_SERVICES = ["datastore", "broker", "manager", "topk", "analytics", "controller"]
_SERVICES += ["collector", "gossip", "postgres", "console"]
_BATCH_ROWS = 10_000
_DIAL = """
import contextlib, socket, sys, threading
def dial(address):
    with contextlib.suppress(OSError), socket.create_connection(address.split(":"), 3):
        sys.stdout.write(address + " ")
for address in sys.argv[1:]:
    threading.Thread(target=dial, args=[address]).start()
"""


class Stack:
    def __init__(self, ports: Mapping[str, str], without: Collection[str], log: Path) -> None:
        """`ports` has a free one for each site, for its postgres service, and for grafana."""
        variables = {f"{name.upper().replace('-', '_')}_PORT": ports[name] for name in ports}
        variables |= {"STACK_BIND": "127.0.0.1", "WAN_OUTAGE_EVERY": "0"}
        self.compose = Project(["docker-compose.yml"], variables)
        self.readings = Readings()
        self.sites: dict[str, Endpoint] = {}
        self.authority = ""
        self._ports = ports
        self._log = log
        self._services = sorted(set(self.compose("config", "--services").split()) - set(without))

    def checks(self) -> list[Callable[[], str]]:
        return [
            self.build,
            self.start,
            self.keep_sites_apart,
            self.query,
            self.rank,
            self.cut_off_an_edge,
            self.react_alone,
            self.bring_it_back,
            self.replicate,
            self.monitor,
            self.lose_the_backends,
            self.kill_an_edge,
            self.start_again,
            self.make_traffic,
        ]

    def build(self) -> str:
        self.compose("build")
        return "the image is built"

    def start(self) -> str:
        self._up()
        containers = self.compose.containers()
        for name, container in containers.items():
            if name not in _ONE_SHOTS:
                expect(f"The health of {name}", container["State"]["Health"]["Status"], "healthy")
                expect(f"{name} runs as root", self.compose.inside(name, "id", "-u") == "0", False)
        self.authority = self.compose.inside("cloud-proxy", "cat", "/secrets/site/ca.pem")
        for site in SITES:
            token = self.compose.inside(f"{site}-proxy", "cat", "/secrets/site/token")
            url = f"https://127.0.0.1:{self._ports[site]}"
            self.sites[site] = Endpoint(url, token, self.authority)
        self._await_calm()
        return f"{len(containers) - len(_ONE_SHOTS)} containers are healthy, and none is root"

    def keep_sites_apart(self) -> str:
        containers = self.compose.containers()
        ports = {"wan-a": 8443, "kafka": 9092} | {f"{site}-proxy": 8443 for site in SITES}
        targets = {
            f"{network['IPAddress']}:{port}": name
            for name, port in ports.items()
            for network in containers[name]["NetworkSettings"]["Networks"].values()
        }
        for caller, within_reach in {
            "cloud-broker": {"cloud-proxy", "kafka"},
            "edge-a-broker": {"edge-a-proxy", "wan-a"},
            "edge-a-datastore": {"edge-a-proxy"},
        }.items():
            reached = self.compose.inside(caller, "python", "-c", _DIAL, *targets).split()
            expect(f"{caller} reaches", {targets[address] for address in reached}, within_reach)
        return "the cloud reaches no edge, and an edge only its WAN, from its broker"

    def query(self) -> str:
        for site in SITES:
            self._write(site)
            self.sites[site].call("POST", "/v1/flush")
            self._write(site)
        expect_answers(self.sites["cloud"], self.readings, SITES)
        wan = json.loads(self.compose.inside("wan-a", "narrows", "wan", "status"))
        expect("The rows crossed the WAN", wan["up_bytes"] > _BATCH_ROWS, True)
        return f"{len(QUERIES)} answers over {self.readings.count:,} rows equal one DuckDB's"

    def rank(self) -> str:
        codes = range(1, 5001)
        faults = pa.table({"code": [f"E{n}" for n in codes], "n": [10**6 // n for n in codes]})
        for site in SITES:
            self.sites[site].append("faults", faults)
        body = {"stream": "faults", "key": "code", "score": "sum(n)", "k": 3}
        answer = self.sites["cloud"].call("POST", "/v1/topk", json=body).json()
        leading = [{"key": f"E{n}", "score": len(SITES) * (10**6 // n)} for n in codes[:3]]
        expect("The top 3 and their rounds", (answer["items"], answer["rounds"]), (leading, 2))
        return f"a top-k took {answer['stats']['link_bytes']:,} bytes"

    def cut_off_an_edge(self) -> str:
        cloud = self.sites["cloud"]
        self.compose.inside("wan-a", "narrows", "wan", "silence")
        self._write("edge-a")
        eventually("The linked sites", cloud.linked, {"edge-b"})
        for site in SITES:
            self._write(site)
        expect_answers(self.sites["edge-a"], self.readings, ["edge-a"])
        for allow_partial, status in [(False, 503), (True, 200)]:
            body = {"sql": QUERIES[0], "allow_partial": allow_partial}
            answer = cloud.http.post("/v1/query", json=body)
            found = answer.status_code, answer.json().get("missing_sites")
            expect(f"The answer with {allow_partial=}", found, (status, ["edge-a"]))
        self._await_labels('ALERTS{alertname="NarrowsSiteSilent"}', "site", {"edge-a"})
        return "edge-a works alone, the cloud names it as missing, and Prometheus has noticed"

    def react_alone(self) -> str:
        """The rule is a dry run, since the stack has no machine to command."""
        edge = self.sites["edge-a"]
        edge.append("ovens", pa.table({"heat": [20]}))
        for path, spec in {
            "actuators/fan": {"http": "http://127.0.0.1:8420/", "min": 0, "max": 100},
            "triggers/hot": {"stream": "ovens", "when": "heat > 80", "controller": True},
            "rules/cool": {"trigger": "hot", "actuator": "fan", "value": 70, "dry_run": True},
        }.items():
            edge.call("PUT", f"/v1/{path}", json=spec)

        def claimed() -> list[int]:
            return [claim["value"] for claim in edge.get("/v1/control")["actuators"][0]["claims"]]

        for heat, claims in [(90, [70]), (20, [])]:
            edge.append("ovens", pa.table({"heat": [heat]}))
            eventually("The claims on the fan", claimed, claims)
        expect("The pipelines", edge.get("/v1/pipelines")["pipelines"], [])
        return "with no uplink, a trigger's firing and its resolution reach the controller"

    def bring_it_back(self) -> str:
        self.compose.inside("wan-a", "narrows", "wan", "mend")
        return self._compare()

    def replicate(self) -> str:
        cloud, path = self.sites["cloud"], "/v1/resources/replication-policy/all"
        cloud.call("PUT", path, json={"strategy": "replicate-all"})
        for site in EDGES:
            self._write(site)
            self.sites[site].call("POST", "/v1/flush")
        written = self.readings.answer("FROM readings", EDGES).num_rows
        eventually("The rows in replicas", self._replicated_rows, written)
        return f"{written:,} rows are in replicas; {self._compare()}"

    def monitor(self) -> str:
        self._await_monitoring()
        self._await_labels("site_service:narrows_disk_free:ratio", "site", set(SITES))
        self._await_labels("narrows_site_rows_written_total > 0", "site", EDGES)
        topics = self.compose.inside("kafka", "ls", "/var/lib/kafka/data").split()
        topics = [name for name in topics if name.startswith("narrows.cloud.")]
        expect("Kafka has the cloud's topics", bool(topics), True)
        return f"Prometheus has all three sites' metrics, and Kafka has {', '.join(topics)}"

    def lose_the_backends(self) -> str:
        backends = {"kafka", "redis", "prometheus"}
        self.compose("kill", *backends)
        eventually("What is degraded", lambda: set(self._degraded("cloud")), backends)
        self._write("cloud")
        expect_answers(self.sites["cloud"], self.readings, SITES)
        self._up()
        self._await_monitoring()
        return f"writes and queries went on without them; {self._compare()}"

    def kill_an_edge(self) -> str:
        self._write("edge-b")
        self.compose("kill", *(f"edge-b-{name}" for name in _SERVICES))
        self._up()
        return self._compare()

    def start_again(self) -> str:
        """With new containers and networks, and the old tokens, authority and policy."""
        self._write("edge-a")
        self.compose("stop")
        codes = {
            name: container["State"]["ExitCode"]
            for name, container in self.compose.containers().items()
            if name.startswith((*SITES, "wan"))
        }
        expect("The exit codes", codes, dict.fromkeys(codes, 0))
        self.compose.save_log(self._log)
        self.compose("down")
        self._up()
        self._await_monitoring()
        policy = self.sites["cloud"].get("/v1/resources/replication-policy/all")
        expect("The policy", policy["spec"]["strategy"], "replicate-all")
        return f"every service exited with 0; {self._compare()}"

    def make_traffic(self) -> str:
        def writers() -> set[str]:
            answer = self.sites["cloud"].query("SELECT DISTINCT _site FROM factory")
            return set(answer["_site"].to_pylist())

        names = [f"{site}-traffic" for site in SITES]
        self.compose("--profile", "traffic", "up", "--detach", "--no-deps", *names)
        eventually("The sites with traffic", writers, EDGES)
        asked = self._queries_answered()
        eventually("Queries are coming", lambda: self._queries_answered() > asked + 2, True)
        self.compose("--profile", "traffic", "stop", *names)
        containers = self.compose("--profile", "traffic", "ps", "-a", "--format", "json", *names)
        codes = [json.loads(line)["ExitCode"] for line in containers.splitlines()]
        expect("The exit codes", codes, [0] * len(names))
        return "the traffic profile writes to both edges and queries the cloud"

    def _up(self) -> None:
        self.compose("up", "--detach", "--wait", *self._services)

    def _write(self, site: str) -> None:
        self.sites[site].append(STREAM, self.readings.make(site, _BATCH_ROWS))

    def _compare(self) -> str:
        self._await_calm()
        expect_answers(self.sites["cloud"], self.readings, SITES)
        return f"the cloud returns all {self.readings.count:,} rows, each once"

    def _degraded(self, site: str) -> Any:
        return self.sites[site].get("/v1/status")["degraded"]

    def _await_calm(self) -> None:
        def degraded() -> dict[str, Any]:
            return {site: faults for site in SITES if (faults := self._degraded(site))}

        eventually("What is degraded", degraded, {})
        eventually("The linked sites", self.sites["cloud"].linked, EDGES)

    def _await_monitoring(self) -> None:
        self._await_labels("up == 1", "instance", {f"cloud-{name}:8420" for name in _SERVICES})

    def _replicated_rows(self) -> int:
        held = self.sites["cloud"].get(f"/v1/partitions?stream={STREAM}")["partitions"]
        return sum(partition["rows"] for partition in held if partition["site"] in EDGES)

    def _queries_answered(self) -> float:
        families = text_string_to_metric_families(self.sites["cloud"].call("GET", "/metrics").text)
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if (sample.name, sample.labels) == ("narrows_queries_total", {"outcome": "whole"})
        )

    def _prometheus(self, query: str) -> Any:
        url = f"http://127.0.0.1:9090/api/v1/query?{urlencode({'query': query})}"
        return json.loads(self.compose.inside("prometheus", "wget", "-qO-", url))["data"]["result"]

    def _await_labels(self, query: str, label: str, wanted: set[str]) -> None:
        """Until Prometheus answers `query` with just these values of `label`."""

        def values() -> set[str]:
            return {series["metric"].get(label) for series in self._prometheus(query)}

        eventually(f"The {label} of {query}", values, wanted)
