"""The parts of the public surface that only running sites show, by their files in the snapshot."""

import json
import re

from prometheus_client.parser import text_string_to_metric_families

from narrows_datastore.query.system_tables import SYSTEM_TABLES
from narrows_datastore.sql.macros import MACROS
from tests.support.live import call, eventually, run
from tests.upgrade.schemas import of_examples, of_openapi
from tests.upgrade.surroundings import ROOT

_KEYED = ("link_bytes_by_site", "complete_until", "labels", "sent", "arrows", "outputs")
_KEYED += ("read_bytes", "at_parent", "services", "unavailable", "sites")
_OPAQUE = ("spec", "rows", "series", "values", "value", "target", "metrics", "degraded")
"""The user's data, what comes and goes, and what the snapshot has from a model."""

_AT_THE_CLOUD = [
    "/v1/archives",
    "/v1/partitions",
    "/v1/streams",
    "/v1/streams/{pumps}/lineage",
    "/v1/replication/decisions",
    "/v1/replication/holdings",
    "/v1/replication/heat?stream=pumps",
    "/v1/resources/{requirement}/{tree}",
    "/v1/pipelines/{spread}",
    "/v1/tables",
    "/v1/firings",
    "/v1/usage",
]
_AT_THE_PLANT = [
    "/healthz",
    "/readyz",
    "/health",
    "/ready",
    "/v1/streams/{coarse}/lineage",
    "/v1/streams/{tanks}/changes",
    "/v1/streams/{tanks}/sources?source=none",
    "/v1/control",
    "/v1/control/audit",
    "/v1/resources/{token}",
    "/v1/pipelines",
    "/v1/triggers",
    "/v1/actuators",
    "/v1/rules",
    "/v1/figures",
    "/v1/subscriptions",
]
_POSTS = [
    ("/v1/query", {"sql": "SELECT count(*) FROM pumps"}),
    ("/v1/query", {"sql": "SELECT count(*) FROM coarse"}),
    ("/v1/topk", {"stream": "pumps", "key": "pump", "score": "count(*)", "k": 1}),
    ("/v1/summaries", {"stream": "requests", "form": "distinct", "columns": ["client"]}),
    ("/v1/streams/{probe}/rows", [{"n": 1}]),
    ("/v1/flush", None),
    ("/v1/query", {"sql": "SELECT FROM WHERE"}),
    ("/v1/streams/{probe}/rows", [{"n": "text"}]),
]
_COMMANDS = ["status --json", "query --format json VALUES(1)", "lineage pumps --json"]
_COMMANDS += [f"{each} --json" for each in ("token list", "archive list", "require list")]
_CALLS = [
    "first(n, time)",
    "last(n, time)",
    "approx_quantile(n, 0.5)",
    "approx_count_distinct(n)",
    "average(time_weight('linear', time, n))",
    "average(time_weight('locf', time, n, max_gap := INTERVAL 1 HOUR))",
    "integral(time_weight('linear', time, n))",
    "integral(time_weight('linear', time, n), 'hour')",
    "delta(counter_agg(time, n))",
    "rate(counter_agg(time, n))",
    "num_resets(counter_agg(time, n))",
    "duration_in(state_agg(time, n), 1)",
    "max(time_bucket(INTERVAL 8 HOUR, time, 'Europe/Berlin', TIME '06:00'))",
]
_FILLS = ["locf(max(n))", "locf(max(n), INTERVAL 1 HOUR)", "interpolate(max(n))"]


def served(sites):
    """It leaves the sites as they were, but for one more stream."""
    document = call(sites.cloud, "GET", "/openapi.json")
    # The snapshot has each kind's own schema, which this route's repeats.
    routes = of_openapi(document, without_body=["PUT:/v1/resources/{kind}/{name}"])
    _await_work(sites)
    return {
        "routes": routes,
        "answers": _answers(sites),
        "sql": _sql(sites.plant),
        "metrics": _metrics(sites),
    }


def _await_work(sites):
    for site, name in ((sites.plant, "local"), (sites.cloud, "spread")):
        path = f"/v1/pipelines/{name}"
        eventually(lambda s=site, p=path: call(s, "GET", p)["status"].get("tasks"))


def _answers(sites):
    examples = {}

    def note(site, method, path, **options):
        answer = site.http.request(
            method, site.url + path.replace("{", "").replace("}", ""), **options
        )
        route = re.sub(r"\{[^}]*\}", "*", path.partition("?")[0])
        examples.setdefault(f"{method}:{route}:{answer.status_code}", []).append(answer.json())

    for site, paths in ((sites.cloud, _AT_THE_CLOUD), (sites.plant, _AT_THE_PLANT)):
        for path in paths:
            note(site, "GET", path)
    for path, body in _POSTS:
        note(sites.cloud, "POST", path, json=body)
    note(sites.cloud, "PUT", "/v1/tables/{probe_table}", json=[{"n": 1}])
    call(sites.cloud, "DELETE", "/v1/tables/probe_table")
    actuator = {"http": f"{sites.hook.url}/probe", "min": 0, "max": 1}
    note(sites.cloud, "PUT", "/v1/actuators/{probe}", json=actuator)
    for path in ("/v1/control/commands", "/v1/control/overrides"):
        note(sites.cloud, "POST", path, json={"actuator": "probe", "value": 1})
    call(sites.cloud, "DELETE", "/v1/actuators/probe")
    for command in _COMMANDS:
        result = run(*command.split(), url=sites.cloud.url, token=ROOT)
        examples[f"narrows:{command.split()[0]}"] = [json.loads(result.stdout)]

    facts = {}
    for name, values in examples.items():
        facts |= of_examples(name, values, _KEYED, _OPAQUE)
    return facts


def _sql(site):
    def columns(sql):
        return call(site, "POST", "/v1/query", json={"sql": sql, "describe": True})["columns"]

    names = (macro.partition("(")[0] for macro in MACROS)
    facts = {f"function:{name}": {} for name in names if not name.startswith("_")}
    for table in SYSTEM_TABLES:
        facts[f"system.{table}"] = {}
        for at, each in enumerate(columns(f"FROM system.{table}"), 1):
            facts[f"system.{table} {each['name']}"] = {"type": each["type"], "position": at}
    for stream in ("narrows_links", "narrows_gossip", "narrows_dead_letters", "decisions"):
        facts[f"stream:{stream}"] = {}
        for each in columns(f"FROM {stream}"):
            facts[f"stream:{stream} {each['name']}"] = {"type": each["type"]}
    filled = "FROM lost WHERE time BETWEEN '2025-01-01' AND '2025-01-03'"
    filled += " GROUP BY time_bucket_gapfill(INTERVAL 1 DAY, time)"
    for calls, rest in ((_CALLS, "FROM lost"), (_FILLS, filled)):
        for each, column in zip(calls, columns(f"SELECT {', '.join(calls)} {rest}"), strict=True):
            facts[f"call:{each}"] = {"type": column["type"]}
    return facts


def _metrics(sites):
    facts = {}
    for site in (sites.cloud, sites.plant):
        for family in text_string_to_metric_families(site.http.get(f"{site.url}/metrics").text):
            if family.name.startswith("narrows_"):
                facts[family.name] = {"type": family.type}
                labels = {label for sample in family.samples for label in sample.labels}
                facts |= {f"{family.name} {label}": {"seen": True} for label in labels}
    return facts
