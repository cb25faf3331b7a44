"""The public contract, as a client meets it."""

import contextlib
import gzip
import io
import json
import socket
import subprocess
import sys
import threading
from urllib.parse import quote

import httpx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.live import ask, metric

PLANT = 'we/ird "plant".\'é'
ARROW = "application/vnd.apache.arrow.stream"


@pytest.fixture(scope="module")
def cloud(shared_fleet):
    return shared_fleet.start("cloud")


@pytest.fixture(scope="module")
def plant(shared_fleet, cloud):
    return shared_fleet.start(PLANT, parent=cloud, max_body_bytes="1MB")


def post(site, path, content, kind="text/plain", **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return site.http.post(
        site.url + path, content=content, headers={"content-type": kind, **headers}
    )


def rows(site, sql):
    return site.client.query(sql)["rows"]


def bodies():
    table = pa.table({"time": pa.array([1_735_689_600], pa.timestamp("s")), "m": ["a"], "v": [1.5]})
    arrow, parquet = io.BytesIO(), io.BytesIO()
    with pa.ipc.new_stream(arrow, table.schema) as writer:
        writer.write_table(table)
    pq.write_table(table, parquet)
    row = '{"time": "2025-01-01T01:00:00+01:00", "m": "a", "v": 1.5}'
    return {
        "text/csv": "time,m,v\n2025-01-01T00:00:00Z,a,1.5\n",
        "application/json": f"[{row}]",
        "application/x-ndjson": row + "\n",
        ARROW: arrow.getvalue(),
        "application/vnd.apache.parquet": parquet.getvalue(),
    }


def test_every_format_gives_the_same_row(cloud, plant):
    for kind, body in bodies().items():
        assert post(plant, "/v1/streams/formats/rows", body, kind).json()["rows"] == 1
    assert post(plant, "/write?db=x&precision=s", "formats,m=a v=1.5 1735689600").status_code == 204
    answer = cloud.client.query("FROM formats")
    assert answer["rows"] == [["2025-01-01T00:00:00Z", "a", 1.5, PLANT]] * 6
    assert [column["name"] for column in answer["columns"]] == ["time", "m", "v", "_site"]
    assert answer["missing_sites"] == []
    assert answer["stats"]["link_bytes"] > 0


def test_a_new_column_or_type_is_seen_by_the_very_next_query(cloud, plant):
    for number in range(5):
        plant.client.write("growing", [{f"c{number}": number, "v": 1 if number < 3 else 0.5}])
        assert len(cloud.client.query("FROM growing")["columns"]) == 4 + number
        assert rows(cloud, "SELECT min(v) FROM growing") == [[1 if number < 3 else 0.5]]


def test_nanoseconds_are_kept(cloud, plant):
    plant.client.write_lines("fine v=1 1000\nfine v=2 1001\nfine w=3 1001")
    assert rows(cloud, "SELECT epoch_us(time), _nanos, v, w FROM fine ORDER BY 2") == [
        [1, 0, 1, None],
        [1, 1, 2, 3],
    ]


@pytest.mark.parametrize(
    "name", ["..", "a/b/rows", "../../x", 'q"; DROP --', "it's", "温度", "%41 ?#", "*"]
)
def test_names_stay_data(cloud, plant, name):
    plant.client.write(name, [{name: 1}])
    plant.client.flush()
    quoted = '"' + name.replace('"', '""') + '"'
    site = "'" + PLANT.replace("'", "''") + "'"
    assert rows(cloud, f"SELECT {quoted} FROM {quoted} WHERE _site = {site}") == [[1]]
    assert name in [stream["name"] for stream in cloud.client.streams()]
    folder = plant.folder_of("datastore") / "datastore" / "partitions"
    assert all(path.stem.isalnum() and path.is_file() for path in folder.iterdir())


def test_a_native_write_is_all_or_nothing(plant):
    plant.client.write("whole", [{"v": 1}])
    refused = post(plant, "/v1/streams/whole/rows", "v\n2\nthree\n4\n", "text/csv")
    assert refused.headers["content-type"] == "application/problem+json"
    assert (refused.status_code // 100, refused.json()["line"], refused.json()["column"]) == (
        4,
        3,
        "v",
    )
    assert rows(plant, "SELECT v FROM whole") == [[1]]


@pytest.mark.parametrize(
    ("path", "status", "key"), [("/write", 400, "error"), ("/api/v2/write", 422, "message")]
)
def test_line_protocol_keeps_its_good_lines(plant, path, status, key):
    stream = f"partial{status}"
    plant.client.write_lines(f"{stream} f=0.5 1")
    lines = ["v=1 2", "v= 3", 'f="text" 4', "f=9007199254740993i 5", "v=2 6"]
    refused = post(plant, path, "\n".join(f"{stream} {line}" for line in lines))
    assert refused.status_code == status
    for expected in ("partial write: 3 lines", "line 2, column", "line 3", "line 4"):
        assert expected in refused.json()[key]
    assert rows(plant, f"SELECT count(*), sum(v) FROM {stream}") == [[3, 3]]


def test_an_idempotency_key_makes_a_retry_safe(plant):
    def write(body):
        return post(plant, "/v1/streams/once/rows", body, "application/json", idempotency_key="k")

    assert [write('[{"v": 1}]').json()["duplicate"] for _ in range(2)] == [False, True]
    assert write('[{"v": 2}]').status_code == 409
    assert rows(plant, "SELECT v FROM once") == [[1]]


def test_senders_who_stall_do_not_hold_up_the_others(plant):
    with contextlib.ExitStack() as stalled:
        for _ in range(8):
            address = httpx.URL(plant.url)
            sender = stalled.enter_context(socket.create_connection((address.host, address.port)))
            sender.sendall(b"POST /write HTTP/1.1\r\nhost: x\r\ncontent-length: 1000000\r\n\r\nm")
        for second in range(3):
            assert post(plant, "/write", f"unhindered v=1 {second}").status_code == 204


def test_concurrent_writes_share_syncs(plant):
    def write(number):
        with httpx.Client() as client:
            for second in range(20):
                client.post(f"{plant.url}/write", content=f"many,w=w{number} v=1 {second}000")

    before = metric(plant, "narrows_log_syncs_total")
    writers = [threading.Thread(target=write, args=[number]) for number in range(16)]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert rows(plant, "SELECT count(*) FROM many") == [[320]]
    assert metric(plant, "narrows_log_syncs_total") - before < 320


@pytest.mark.parametrize(
    ("path", "body", "headers", "status"),
    [
        ("/write", b"#" * 1_000_001, {}, 413),
        ("/write", gzip.compress(b"#" * 50_000_000, mtime=0), {"content_encoding": "gzip"}, 413),
        ("/write", b"not gzip", {"content_encoding": "gzip"}, 400),
        ("/write?precision=fortnight", "m v=1", {}, 400),
        ("/v1/streams/s/rows", "<xml/>", {"kind": "text/xml"}, 415),
        ("/v1/streams/s/rows", '[{"_site": "x"}]', {"kind": "application/json"}, 400),
        ("/v1/streams/s/rows", '[{"v": 1, "V": 2}]', {"kind": "application/json"}, 400),
        ("/v1/streams/s/rows?identity=other", '[{"v": 1}]', {"kind": "application/json"}, 400),
        ("/v1/streams/s/rows?tag=m", '[{"m": "a"}]', {"kind": "application/json"}, 400),
        ("/v1/streams/%FF/rows", '[{"v": 1}]', {"kind": "application/json"}, 400),
        ("/v1/streams/a%00/rows", '[{"v": 1}]', {"kind": "application/json"}, 400),
        (f"/v1/streams/{'x' * 256}/rows", '[{"v": 1}]', {"kind": "application/json"}, 400),
        ("/v1/query", "SELECT 1", {}, 400),
        ("/v1/query", '{"sql": "SELECT \'\\ud800\'"}', {}, 400),
        ("/v1/query", '{"sql": "SELECT 1\\u0000; DROP"}', {}, 400),
        ("/v1/query", '{"sql": "FROM nowhere"}', {}, 400),
        ("/v1/query", '{"sql": "SELECT error(\'x\')"}', {}, 400),
        ("/v1/query", json.dumps({"sql": " " * 300_000}), {}, 413),
        ("/internal/fragment", '{"version": 99, "streams": {}, "timeout_s": 1}', {}, 503),
        ("/internal/transfer", '{"token": "../catalog.sqlite"}', {}, 400),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_bad_input(plant, path, body, headers, status):
    assert post(plant, path, body, **headers).status_code == status
    assert "s" not in [stream["name"] for stream in plant.client.streams()]


def test_accept_chooses_the_format(cloud):
    def answer(accept):
        sql = {"sql": "SELECT 1 AS a, 'x' AS b"}
        return cloud.http.post(f"{cloud.url}/v1/query", json=sql, headers={"accept": accept})

    assert answer("text/csv; q=1, */*").text == "a,b\n1,x\n"
    assert answer("text/csv").headers["narrows-missing-sites"] == "[]"
    assert pa.ipc.open_stream(answer(ARROW).content).read_all().to_pylist() == [{"a": 1, "b": "x"}]
    assert answer("*/*").json()["rows"] == [[1, "x"]]


def test_explain_shows_what_runs_where_and_runs_nothing(cloud, plant):
    plant.client.write("planned", [{"m": "a", "v": 1}])
    recent = "time > now() - INTERVAL 1 HOUR"
    sql = f"/* why */ explain SELECT m, avg(v) FROM planned WHERE {recent} GROUP BY m"
    fragment, final = rows(cloud, sql)
    assert fragment[:2] == ["fragment 0", PLANT]
    assert all(part in fragment[2] for part in ("sum(v)", "GROUP BY", "Z <= time"))
    assert final[:2] == ["final", "cloud"]
    assert rows(cloud, "EXPLAIN FROM planned WHERE _site = 'other'")[0][1] == "no site"
    assert ask(cloud, sql).json()["stats"]["link_bytes"] == 0


def test_the_change_feed_resumes_and_waits(plant):
    url = f"{plant.url}/v1/streams/{quote('fed')}/changes"
    assert plant.http.get(url).status_code == 404
    plant.client.write_lines("fed,m=a v=1,w=1 5", precision="s")
    first = plant.http.get(url).json()
    assert first["rows"] == [["1970-01-01T00:00:05Z", 1, "a", 1, 1]]
    plant.client.flush()
    threading.Timer(0.3, plant.client.write_lines, ["fed,m=a v=2 5000000000"]).start()
    second = plant.http.get(
        url, params={"after": first["position"], "wait_s": 60}, timeout=90
    ).json()
    assert second["rows"] == [["1970-01-01T00:00:05Z", 2, "a", 2, 1]]
    assert plant.http.get(url, params={"after": second["position"]}).json()["rows"] == []
    assert plant.http.get(url, params={"after": "other-1"}).status_code == 409


def test_the_openapi_document_lists_the_contract(cloud):
    paths = cloud.http.get(f"{cloud.url}/openapi.json").json()["paths"]
    contract = ("/v1/streams/{stream}/rows", "/api/v2/write", "/write", "/v1/flush", "/v1/query")
    assert {*contract, "/v1/sites", "/v1/streams", "/v1/partitions"} <= set(paths)


def test_the_query_command(cloud):
    def run(sql, *flags):
        command = [sys.executable, "-m", "narrows", "query", sql, "--url", cloud.url, *flags]
        return subprocess.run(command, capture_output=True, text=True, timeout=60)

    sql = "SELECT 0.12345678901234567891 AS n, chr(27) || '[b]' AS t, NULL AS z"
    assert run(sql).stdout.splitlines() == [
        "                     n  t        z",
        "----------------------  -------  ----",
        "0.12345678901234567891  \\x1b[b]  NULL",
    ]
    assert run("SELECT 1 AS a", "--format", "csv").stdout == "a\n1\n"
    assert json.loads(run("SELECT 1", "--format", "json").stdout)["rows"] == [[1]]
    refused = run("FROM nowhere")
    assert (refused.returncode, "no stream or table 'nowhere'" in refused.stderr) == (1, True)
