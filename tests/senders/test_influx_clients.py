"""InfluxDB's three Python clients, and the requests of Telegraf's three outputs."""

import gzip
import queue
import tomllib

import influxdb
import influxdb_client
import influxdb_client_3
import pandas as pd
import pytest
from influxdb.exceptions import InfluxDBClientError
from influxdb_client.client.write_api import SYNCHRONOUS, WriteOptions
from influxdb_client.rest import ApiException
from influxdb_client_3.exceptions import InfluxDBError, InfluxDBPartialWriteError

from narrows_loadgen.ports import HOST
from tests.support.manual import examples

START_NS = 1_735_689_600 * 10**9
FRAME = pd.DataFrame(
    {"pump": ["a b", "c,=d"], "flow": [1.5, None], "starts": [2**60, -1], "note": ["x, y=z", "水"]},
    pd.to_datetime([START_NS + 1, START_NS + 10**9], utc=True),
)
FRAME_ROWS = [
    ["2025-01-01T00:00:00Z", 1, "a b", 1.5, 2**60, "x, y=z"],
    ["2025-01-01T00:00:01Z", 0, "c,=d", None, -1, "水"],
]


def rows(site, sql):
    return site.client.query(sql)["rows"]


def frame_rows(site, stream):
    return rows(site, f"SELECT time, _nanos, pump, flow, starts, note FROM {stream} ORDER BY 1")


def version_1(site, token, kind=influxdb.InfluxDBClient, **options):
    return kind(HOST, int(site.url.rpartition(":")[2]), "me", token, "plant", **options)


def version_3(site, token, **options):
    options = {"write_use_v2_api": False} | options
    return influxdb_client_3.InfluxDBClient3(site.url, token=token, database="plant", **options)


def test_the_manuals_examples(site, token):
    for example in examples("senders.md", "python", site.url, token)[:3]:
        exec(example, {})
    assert rows(site, "SELECT pump, flow FROM pumps ORDER BY 1") == [
        ["p1", 1.5],
        ["p2", 2.5],
        ["p3", 3.5],
    ]


@pytest.mark.parametrize("zipped", [False, True])
def test_version_1(site, token, zipped):
    client, stream = version_1(site, token, gzip=zipped), f"one_{zipped}"
    assert "narrows" in client.ping()
    assert client.get_list_database() == [{"name": "plant"}]
    client.create_database('a "b"; c')
    for precision, per_hour in {"h": 1, "m": 60, "s": 3600, "ms": 36e5, "u": 36e8}.items():
        point = {"measurement": stream, "tags": {"unit": precision}, "fields": {"on": True}}
        points = [point | {"time": hour * int(per_hour)} for hour in (1, 2, 3)]
        client.write_points(points, precision, retention_policy="autogen", batch_size=2)
    found = rows(site, f"SELECT epoch(time) / 3600, count(*) FROM {stream} GROUP BY 1 ORDER BY 1")
    assert found == [[1, 5], [2, 5], [3, 5]]
    for statement in ("SELECT * FROM m", "DROP DATABASE x", "CREATE DATABASE x; DROP SERIES"):
        with pytest.raises(InfluxDBClientError, match=r"400.*does not run InfluxQL.*/v1/query"):
            client.query(statement)
    with pytest.raises(InfluxDBClientError, match=r"400.*partial write"):
        client.write_points(["m v=x"], protocol="line")
    with pytest.raises(InfluxDBClientError, match="401"):
        version_1(site, "wrong").create_database("plant")


def test_version_2(site, token):
    with influxdb_client.InfluxDBClient(site.url, token, org="acme", enable_gzip=True) as client:
        assert (client.ping(), client.build(), client.ready().status) == (True, "narrows", "ready")
        with pytest.deprecated_call():
            assert (client.health().status, client.health().version) == ("pass", client.version())
        with client.write_api(WriteOptions(batch_size=30)) as batching:
            batching.write(
                "b", record=[f"two n={n}i {n}" for n in range(100)], write_precision="ms"
            )
        assert rows(site, "SELECT count(*), max(epoch_ms(time)) FROM two") == [[100, 99]]
        with pytest.raises(ApiException) as refusal:
            client.write_api(SYNCHRONOUS).write("b", record='two n="text" 1')
        assert refusal.value.status == 422
        assert "line 1, column 5: 'n' is a string field here" in refusal.value.message


def test_version_3(site, token):
    with version_3(site, token, enable_gzip=True, write_no_sync=True) as client:
        assert "narrows" in client.get_server_version()
        for precision, unit_ns in {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}.items():
            client.write(
                f"three,unit={precision} v=1u {10**9 // unit_ns}", write_precision=precision
            )
        assert rows(site, "SELECT epoch(time), count(*) FROM three GROUP BY 1") == [[1, 4]]
        with pytest.raises(InfluxDBPartialWriteError) as refusal:
            client.write(["three v=2u 2", "three v=oops 3", 'three v="a\nb" 4'])
    faults = [(one.line_number, one.original_line) for one in refusal.value.line_errors]
    assert faults == [(2, "three v=oops 3"), (3, 'three v="a\nb" 4')]
    assert rows(site, "SELECT sum(v) FROM three") == [[6]]
    with version_3(site, "wrong") as client, pytest.raises(InfluxDBError, match="token is missing"):
        client.write("three v=1u")


def test_version_3_batching(site, token):
    outcomes = queue.Queue()
    options = influxdb_client_3.write_client_options(
        write_options=influxdb_client_3.WriteOptions(batch_size=50, use_v2_api=False),
        success_callback=lambda *_: outcomes.put("stored"),
        error_callback=lambda *facts: outcomes.put(facts),
    )
    with version_3(site, token, write_client_options=options) as client:
        client.write([f"batched n={n}i {n}" for n in range(100)])
        assert [outcomes.get(timeout=60) for _ in range(2)] == ["stored", "stored"]
    assert rows(site, "SELECT count(DISTINCT n) FROM batched") == [[100]]


def test_without_accept_partial_nothing_is_stored_of_a_body_with_any_fault(site, token):
    site.client.write_lines("exact n=9007199254740993i 1")
    site.http.put(f"{site.url}/v1/tables/listed", json=[{"a": 1}]).raise_for_status()
    with version_3(site, token, write_accept_partial=False) as client:
        # The parser finds the first fault. Only the commit can find the others.
        for bad in ("whole v= 2", "exact n=0.5 2", "listed a=1 2"):
            with pytest.raises(InfluxDBPartialWriteError, match="so none stored") as refusal:
                client.write(["whole v=1 1", bad, "exact n=1i 3"])
            assert [one.line_number for one in refusal.value.line_errors] == [2]
        assert "whole" not in [stream["name"] for stream in site.client.streams()]
        client.write(["whole v=1 1", "exact n=1i 4"])
    assert rows(site, "SELECT (SELECT count(*) FROM whole), count(*) FROM exact") == [[1, 2]]
    kept = "SELECT sum(rows) FROM narrows_dead_letters WHERE name IN ('whole', 'exact', 'listed')"
    assert rows(site, kept) == [[9]]


@pytest.mark.filterwarnings("ignore::pandas.errors.PandasChangeWarning")
def test_each_clients_dataframe_writer(site, token):
    version_1(site, token, influxdb.DataFrameClient).write_points(FRAME, "frame1", {}, ["pump"])
    with influxdb_client.InfluxDBClient(site.url, token, org="acme") as client:
        client.write_api(SYNCHRONOUS).write(
            "b", record=FRAME, data_frame_measurement_name="frame2", data_frame_tag_columns=["pump"]
        )
    with version_3(site, token) as client:
        client.write(FRAME, data_frame_measurement_name="frame3", data_frame_tag_columns=["pump"])
    for stream in ("frame1", "frame2", "frame3"):
        assert frame_rows(site, stream) == FRAME_ROWS, stream


def as_telegraf(http, output, settings, lines):
    """The requests that the output's Go source makes."""
    body, options = gzip.compress(lines.encode()), {}
    headers = {"content-type": "text/plain; charset=utf-8", "content-encoding": "gzip"}
    if output == "influxdb":
        options["auth"] = settings["username"], settings["password"]
        created = http.post("/query", data={"q": 'CREATE DATABASE "plant"'}, **options)
        assert (created.status_code, created.json()) == (200, {"results": [{"statement_id": 0}]})
        path, params = "/write", {"db": settings["database"]}
    elif output == "influxdb_v2":
        headers["authorization"] = f"Token {settings['token']}"
        path = "/api/v2/write"
        params = {"bucket": settings["bucket"], "org": settings["organization"]}
    else:
        headers["authorization"] = f"Bearer {settings['token']}"
        path, params = "/api/v3/write_lp", {"db": settings["database"]}
    chunked = iter([body[:10], body[10:]])
    return http.post(path, params=params, content=chunked, headers=headers, **options)


def telegrafs_outputs(token):
    (config,) = examples("senders.md", "toml", token=token)
    return {name: one for name, (one,) in tomllib.loads(config)["outputs"].items()}


def test_telegrafs_requests(site, token, http):
    for output, settings in telegrafs_outputs(token).items():
        lines = f"cpu,by={output} idle=99.5 {START_NS}\nmem,by={output} free=7u {START_NS}\n"
        for _ in range(2):
            assert as_telegraf(http, output, settings, lines).status_code == 204
        assert as_telegraf(http, output, settings, "#" * 2_000_001).status_code == 413
    found = rows(site, "SELECT time, count(*), sum(free) FROM mem GROUP BY 1")
    assert found == [["2025-01-01T00:00:00Z", 3, 21]]


def test_telegraf_is_told_to_keep_its_rows_while_the_disk_is_full(fleet):
    site = fleet.start("full", min_free_bytes=2**60)
    site.http.base_url = site.url
    for output, settings in telegrafs_outputs("any").items():
        answer = as_telegraf(site.http, output, settings, "cpu idle=1 1\nbad")
        assert (answer.status_code, answer.headers["retry-after"]) == (503, "2")
        # Its first output drops a batch on these words, whatever the status.
        assert "partial write" not in answer.text
        assert "min_free_bytes" in answer.json()["message" if output == "influxdb_v2" else "error"]
    assert site.http.post("/write", content="bad").status_code == 400
    assert 'dead_letters_total{outcome="lost"} 1.0' in site.http.get("/metrics").text


def test_probes_need_no_token_and_influxql_needs_one(site, token, http):
    assert http.head("/ping").status_code == 204
    assert "version" in http.get("/ping?verbose=true").json()
    assert http.get("/query", params={"q": "SHOW DATABASES"}).status_code == 401
    answer = http.get("/query", params={"q": "create database x with duration 1d;", "p": token})
    assert "ignores what follows WITH" in answer.json()["results"][0]["messages"][0]["text"]
    assert http.post("/query", params={"p": token}, content=b"q=\xff").json().keys() == {"error"}
    wrong = http.post("/api/v3/write_lp?accept_partial=maybe", auth=("me", token), content="m v=1")
    assert (wrong.status_code, "accept_partial" in wrong.json()["error"]) == (400, True)
    assert token not in site.log()
