"""Remote write: from a real Prometheus, and requests that none would send."""

import base64
import itertools
import json
import threading
import time
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import yaml

from tests.support.live import eventually, metric
from tests.support.manual import examples
from tests.support.samples import HEADERS, nested, series, snappy, varint
from tests.support.servers import Prometheus

EXPOSED = """\
ticks_total{{line="a"}} {tick}
ticks_total{{line="水 \\"b\\""}} -{tick}.125
ticks_total 0
Ticks_total 7
odd{{is="nan"}} NaN
odd{{is="inf"}} +Inf
odd{{time="noon",value="high",_site="x"}} 1
odd{{exported_time="noon"}} 2
odd{{time="noon"}} 3
odd{{Host="h"}} 4
odd{{host="h"}} 5
odd{{Host="h",host="i"}} 6
"""


@contextmanager
def exporter(fleeting):
    """Yields its address. `fleeting` is a list of further lines, which may change."""
    ticks = itertools.count()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            text = EXPOSED.format(tick=next(ticks)) + "".join(fleeting)
            self.send_response_only(200)
            self.send_header("content-type", "text/plain; version=0.0.4")
            self.end_headers()
            self.wfile.write(text.encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()


def at_prometheus(prometheus, until_ms):
    params = {"query": '{job="narrows"}[1h]', "time": until_ms / 1000}
    answer = httpx.get(f"{prometheus.url}/api/v1/query", params=params, trust_env=False).json()
    return sorted(
        (sorted(one["metric"].items()), round(time_s * 1000), repr(float(value)))
        for one in answer["data"]["result"]
        for time_s, value in one["values"]
    )


def at_site(site, streams, until_ms):
    found = []
    for stream in streams:
        sql = f"""SELECT epoch_ms(time) AS ms, * EXCLUDE (time, _site) FROM {stream}
                  WHERE value IS NOT NULL AND ms <= {until_ms}"""
        for row in site.query_table(sql).to_pylist():
            time_ms, value = row.pop("ms"), row.pop("value")
            tags = {name.lower(): text for name, text in row.items() if text is not None}
            spellings = json.loads(tags.pop("__labels__", "{}"))
            labels = {"__name__": stream.lower()} | {
                spellings.get(n, n): t for n, t in tags.items()
            }
            found.append((sorted(labels.items()), time_ms, repr(value)))
    return sorted(found)


def test_a_real_prometheus_loses_nothing_across_kills(fleet, tmp_path):
    Prometheus.require()
    site = fleet.start("plant", token="a root token for the tests", seal_after_s=2)
    token = site.create_token("prometheus", "write")
    queue = {"queue_config": {"batch_send_deadline": "100ms", "max_backoff": "200ms"}}
    writers = [
        yaml.safe_load(example)["remote_write"][0] | queue
        for example in examples("senders.md", "yaml", site.url, token)
    ]

    def streams():
        return {stream["name"] for stream in site.client.streams()}

    def await_samples_after(time_ms):
        eventually(lambda: {"up", "metrics"} <= streams())
        for stream in ("up", "metrics"):
            sql = f"SELECT max(epoch_ms(time)) > {time_ms} FROM {stream}"
            eventually(lambda sql=sql: site.client.query(sql)["rows"] == [[True]])

    def retries():
        lines = httpx.get(f"{prometheus.url}/metrics", trust_env=False).text.splitlines()
        name = "prometheus_remote_storage_samples_retried_total"
        return sum(float(line.split()[-1]) for line in lines if line.startswith(name))

    job, fleeting = {"scrape_interval": "250ms"}, ["fleeting 1\n"]
    with (
        exporter(fleeting) as target,
        closing(Prometheus(tmp_path / "p", [target], job=job)) as prometheus,
    ):
        with (prometheus.folder / "prometheus.yml").open("a") as config:
            yaml.safe_dump({"remote_write": writers}, config)
        prometheus.start()
        eventually(lambda: "fleeting" in streams())
        fleeting.clear()
        for _ in range(2):
            before = retries()
            site.kill()
            eventually(lambda before=before: retries() > before)
            site.restart()
            await_samples_after(time.time_ns() // 10**6)
        until_ms = time.time_ns() // 10**6
        await_samples_after(until_ms)
        expected = at_prometheus(prometheus, until_ms)
        assert len(expected) > 100
        eventually(lambda: at_site(site, ["metrics"], until_ms) == expected)
        eventually(lambda: at_site(site, streams() - {"metrics"}, until_ms) == expected)
        last = "SELECT value FROM fleeting ORDER BY time DESC LIMIT 1"
        eventually(lambda: site.client.query(last)["rows"] == [[None]])

    assert "narrows_dead_letters" not in streams()
    for sql in examples("senders.md", "sql")[:2]:
        assert [row[:2] for row in site.client.query(sql)["rows"]] == [["narrows", target]]


def send(http, token, body, path="/api/v1/write", **headers):
    return http.post(path, content=body, headers=HEADERS | headers, auth=("me", token))


def test_hundreds_of_metrics_share_one_sync(site, token, http):
    body = b"".join(series({"__name__": f"many_{n}", "a": "b"}, (1, n)) for n in range(300))
    before = metric(site, "narrows_log_syncs_total")
    assert send(http, token, snappy(body + nested(3, b""))).status_code == 204
    assert metric(site, "narrows_log_syncs_total") - before == 1
    assert metric(site, 'narrows_remote_write_ignored_total{what="metadata"}') == 1
    assert site.client.query("SELECT a, value FROM many_299")["rows"] == [["b", 299]]


def test_series_past_max_streams_are_kept_and_can_be_sent_again(fleet):
    site = fleet.start("small", max_streams=3)
    site.http.base_url = site.url
    site.client.write("appended", [{"value": 1}])
    good, nameless = series({"__name__": "a"}, (1, 1.0)), series({"job": "x"}, (1, 1.0))
    answer = send(site.http, "", snappy(good + nameless + series({"__name__": "appended"}, (1, 1))))
    assert (answer.status_code, answer.text.count("\n")) == (400, 1)
    assert answer.text.startswith("2 samples refused, and any others stored. The series has no")

    extra = series({"__name__": "b", "job": "x"}, (1, 2.0), (2, 3.0))
    assert (
        "max_streams" in send(site.http, "", snappy(extra + series({"__name__": "a"}, (2, 1)))).text
    )
    assert site.client.query("SELECT count(*) FROM a")["rows"] == [[2]]
    sql = "SELECT rows, row FROM narrows_dead_letters WHERE name = 'b'"
    ((rows, row),) = site.client.query(sql)["rows"]
    assert (rows, json.loads(row)["labels"]) == (2, {"__name__": "b", "job": "x"})
    site.kill()
    site.restart(max_streams=4)
    assert send(site.http, "", base64.b64decode(json.loads(row)["base64"])).status_code == 204
    assert site.client.query("SELECT job, sum(value) FROM b GROUP BY 1")["rows"] == [["x", 5]]


def test_a_site_with_no_room_for_a_stream_has_room_for_its_dead_letters(fleet):
    site = fleet.start("full", max_streams=1)
    site.http.base_url = site.url
    for name, status in (("a", 204), ("b", 400)):
        assert send(site.http, "", snappy(series({"__name__": name}, (1, 1)))).status_code == status
    assert site.client.query("SELECT name FROM narrows_dead_letters")["rows"] == [["b"]]


def test_a_limited_token_stores_its_own_metrics(site, http):
    token = site.create_token("limited", "write", streams=["mine", "bundle"])
    body = snappy(series({"__name__": "theirs"}, (1, 1)) + series({"__name__": "mine"}, (1, 2)))
    refused = send(http, token, body)
    assert (refused.status_code, "'theirs' is not among" in refused.text) == (403, True)
    assert send(http, token, body, "/api/v1/write?stream=other").status_code == 403
    path = f"/api/v1/prom/write?db=x&stream=bundle&u=me&p={token}"
    assert http.post(path, content=body, headers=HEADERS).status_code == 204
    assert not {"theirs", "other"} & {stream["name"] for stream in site.client.streams()}
    sql = "SELECT (SELECT value FROM mine), list(__name__ ORDER BY value) FROM bundle"
    assert site.client.query(sql)["rows"] == [[2, ["theirs", "mine"]]]


def test_other_versions_bombs_and_rubbish_are_refused(site, http):
    token, good = site.create_token("odd", "write"), series({"__name__": "fine"}, (1, 1))
    proto = "application/x-protobuf;proto="
    for body, headers, status in [
        (snappy(good), {"content-type": f"{proto}prometheus.WriteRequest"}, 204),
        (snappy(b""), {}, 204),
        (snappy(good), {"content-type": f"{proto}io.prometheus.write.v2.Request"}, 415),
        (snappy(good), {"content-encoding": "zstd"}, 415),
        (varint(2**32 - 1) + b"\0x", {}, 413),
        (snappy(bytes(2_000_001)), {}, 413),
        (varint(5) + snappy(good)[1:], {}, 400),
        (snappy(b"fine 1\n"), {}, 400),
    ]:
        assert send(http, token, body, **headers).status_code == status, (body[:20], headers)
    sql = "SELECT row->>'base64' FROM narrows_dead_letters WHERE place LIKE '%odd%' ORDER BY time"
    kept = [text and base64.b64decode(text) for (text,) in site.client.query(sql)["rows"]]
    assert kept == [None, None, varint(5) + snappy(good)[1:], snappy(b"fine 1\n")]
