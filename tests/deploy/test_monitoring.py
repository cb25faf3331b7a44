"""The alert rules and the dashboard, against promtool and against a running fleet."""

import json
import re
from pathlib import Path

import httpx
import yaml

from narrows_loadgen.fleet import Fleet
from narrows_loadgen.processes import wait_until
from narrows_loadgen.site import SERVICES
from tests.deploy.tools import DEPLOY, succeed, tool

RULES_FILE = DEPLOY / "prometheus/rules.yml"
CASES_FILE = Path(__file__).with_name("alerts.yml")
RULES = [
    rule for group in yaml.safe_load(RULES_FILE.read_text())["groups"] for rule in group["rules"]
]
PANELS = json.loads((DEPLOY / "grafana/dashboards/fleet.json").read_text())["panels"]


def test_the_alerts_fire_when_they_should_and_only_then():
    assert "SUCCESS" in succeed(tool("promtool"), "test", "rules", CASES_FILE)


def test_every_alert_has_a_case_that_fires_and_one_that_does_not():
    tests = yaml.safe_load(CASES_FILE.read_text())["tests"]
    cases = {
        (case["alertname"], bool(case["exp_alerts"]))
        for test in tests
        for case in test["alert_rule_test"]
    }
    alerts = [rule["alert"] for rule in RULES if "alert" in rule]
    assert cases == {(alert, fires) for alert in alerts for fires in (True, False)}


def test_prometheus_accepts_its_configuration():
    config = DEPLOY / "prometheus/prometheus.yml"
    assert "SUCCESS" in succeed(tool("promtool"), "check", "config", "--syntax-only", config)


def test_the_panels_use_the_provisioned_data_source():
    (source,) = yaml.safe_load((DEPLOY / "grafana/datasources/prometheus.yml").read_text())[
        "datasources"
    ]
    assert {panel["datasource"]["uid"] for panel in PANELS} == {source["uid"]}


def test_a_running_fleet_has_every_metric_and_fills_every_panel(tmp_path, start_prometheus):
    targets = [target for panel in PANELS for target in panel["targets"]]
    expressions = [each["expr"] for each in [*RULES, *targets]]
    metrics = {name for text in expressions for name in re.findall(r"(?<!:)narrows_\w+", text)}
    assert {"narrows_info", "narrows_site_connected"} <= metrics
    # These are the queries that must return something, and the labels that their series need.
    wanted = {name: set() for name in metrics}
    wanted |= {rule["record"]: {"site"} for rule in RULES if "record" in rule}
    for target in targets:
        if "ALERTS" not in target["expr"]:
            labels = set(re.findall(r"\{\{(\w+)\}\}", target["legendFormat"]))
            wanted[target["expr"].removesuffix(" == 1")] = labels

    with Fleet(tmp_path) as fleet, httpx.Client(trust_env=False) as http:
        settings = {"wait": False, "report_interval_s": 0.2, "replication": "replicate-all"}
        cloud = fleet.start("cloud", split=True, **settings)
        fleet.start("line", parent=fleet.start("plant", parent=cloud, **settings), **settings)
        addresses = [cloud.url_of(service).removeprefix("http://") for service in SERVICES]
        prometheus = start_prometheus(addresses, rules=RULES_FILE)
        fleet.wait()
        policy = f"{cloud.url_of('manager')}/v1/resources/link-policy/all"
        http.put(policy, json={"monthly_budget": "5GB"}).raise_for_status()

        def has_series(query, labels):
            answer = http.get(f"{prometheus.url}/api/v1/query", params={"query": query})
            found = answer.raise_for_status().json()["data"]["result"]
            return found and all(labels <= series["metric"].keys() for series in found)

        def all_found():
            for site in fleet.sites:
                site.client.write("pumps", [{"rpm": 1450}])
                site.client.flush()
                site.client.query("SELECT count(*) FROM pumps")
                assert site.http.post(f"{site.url}/write", content="no fields").is_client_error
            for query in [query for query in wanted if has_series(query, wanted[query])]:
                del wanted[query]
            return not wanted

        wait_until(all_found, 60, lambda: f"Prometheus has nothing for {wanted}")
