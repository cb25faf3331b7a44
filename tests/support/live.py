"""Driving real sites."""

import time

import pyarrow as pa
from click.testing import CliRunner

from narrows.cli import main


def write_table(site, stream, table, **params):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    site.http.post(
        f"{site.url}/v1/streams/{stream}/rows",
        content=bytes(sink.getvalue()),
        params=params,
        headers={"content-type": "application/vnd.apache.arrow.stream"},
    ).raise_for_status()


def ask(site, sql, **options):
    """The raw HTTP answer to a query."""
    return site.http.post(f"{site.url}/v1/query", json={"sql": sql, **options}, timeout=120)


def rows_of(site, sql):
    """None of them while the query fails, as before its stream exists."""
    return ask(site, sql).json().get("rows", [])


def call(site, method, path, **options):
    """The JSON of an answer that must succeed, at a site of one process."""
    answer = site.http.request(method, site.url + path, **options)
    assert answer.is_success, f"{method} {path}: {answer.status_code} {answer.text}"
    return answer.json() if answer.content else None


def set_policy(site, strategy, name="test", **scope):
    put(site, "replication-policy", name, strategy=strategy, **scope)


def put(site, kind, name, /, **spec):
    url = f"{site.url_of('manager')}/v1/resources/{kind}/{name}"
    site.http.put(url, json=spec).raise_for_status()
    eventually(lambda: site.http.get(url).json()["status"]["state"] == "applied")


def replicas(site, stream=None):
    listed = [p for p in site.client.partitions() if p["stream"] != "narrows_links"]
    return [p for p in listed if p["replica"] and stream in (None, p["stream"])]


def metric(site, name, service="datastore"):
    lines = site.http.get(f"{site.url_of(service)}/metrics").text.splitlines()
    return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(name))


def degraded(site, service="datastore"):
    answer = site.http.get(f"{site.url_of(service)}/v1/status")
    return answer.raise_for_status().json()["degraded"]


def run(*arguments, **variables):
    """The `narrows` command."""
    env = {f"NARROWS_{name.upper()}": str(value) for name, value in variables.items()}
    return CliRunner().invoke(main, list(map(str, arguments)), env=env)


def eventually(condition, patience_s=90):
    """Looks less often when a look is dear or the wait long, to leave the CPU to what it awaits."""
    began = asked = time.monotonic()
    while not (outcome := condition()):
        now = time.monotonic()
        assert now - began < patience_s, "it never came true"
        time.sleep(min(max(0.05, 2 * (now - asked), (now - began) / 10), 0.3))
        asked = time.monotonic()
    return outcome


def copy_up(plant, but_rows=0):
    def is_copied():
        plant.client.flush()  # A row about the link may arrive at any time.
        return metric(plant, "narrows_uncopied_rows") == but_rows

    eventually(is_copied)
