"""Pipelines on a site whose services are separate processes."""

import json
import os
import signal
import tarfile
from datetime import UTC, datetime

import pytest

from tests.analytics import operators
from tests.analytics.engine import START_S, table
from tests.analytics.live import follow, pipelines, put, rows_of, status, submit
from tests.support import live
from tests.support.hooks import Hook
from tests.support.live import eventually, metric, run, write_table


@pytest.fixture(scope="module")
def site(shared_fleet, with_operators):
    services = "datastore", "manager", "analytics"
    return shared_fleet.start("plant", split=services, token="root", max_output_bytes="64KiB")


@pytest.fixture(autouse=True)
def tidy(site):
    yield
    for one in site.http.get(pipelines(site)).json()["pipelines"]:
        site.http.delete(pipelines(site, one["name"])).raise_for_status()


def write(site, stream, seconds, v, **params):
    rows = table(seconds, machine=["m"] * len(v), v=v)
    write_table(site, stream, rows, tags="machine", **params)


def test_results_reach_a_stream_and_are_revised_there(site):
    write(site, "one", [-100], [1], identity="series")
    spec = """
    boxes:
      readings: {source: one, delay: 0}
      hot: {filter: v > 0}
      sums: {aggregate: {total: sum(v)}, by: machine, window: 10s}
    outputs:
      current: {stream: sums, tags: machine}
      changes: {stream: sum_changes}
    """
    put(site, "sums", spec)
    write(site, "one", [1, 2, 11, 21], [1, 2, 4, 8])
    current = "SELECT total FROM sums WHERE _change = 1 ORDER BY time"
    eventually(lambda: rows_of(site, current) == [[3], [4]])
    site.client.flush()
    write(site, "one", [2, 11], [0.5, -1.0])
    eventually(lambda: rows_of(site, current) == [[1.5]])
    eventually(
        lambda: (
            rows_of(site, "SELECT count(*), sum(total * _change) FROM sum_changes") == [[5, 1.5]]
        )
    )

    for wrong, cause in [
        (spec.replace("v > 0", "w > 0"), "boxes.hot.filter: There is no column 'w'"),
        (spec.replace("sum(v)", "max(machine)"), "outputs.current.stream: Its 'total' is DOUBLE"),
        (spec.replace(", tags: machine", ""), "has the identity series"),
        (spec.replace("sum_changes", "ONE"), "outputs.changes: writing the stream that it reads"),
        (spec.replace("source: one", "source: two"), "no stream 'two' of its own"),
        (spec.replace("stream: sum_changes", "kafka: sums"), "has no Kafka"),
        (spec.replace("stream: sum_changes", "controller: true"), "Set controller_url"),
        (spec.replace("tags: machine", "tags: total"), "'total' is a field of 'sums'"),
        (spec.replace("sum_changes", "sums"), "all outputs to one stream `tags`, or none"),
        (spec.replace("sum_changes", "narrows_dead_letters"), "is the site's own"),
        (spec.replace("10s", "soon"), "boxes.sums.window: give seconds, or a span"),
        ("boxes: [", "neither valid JSON nor YAML"),
    ]:
        answer = submit(site, "sums", wrong)
        assert (answer.status_code, cause in answer.json()["detail"]) == (400, True), answer.text
    loop = "{boxes: {a: {source: sums}}, outputs: {o: {stream: one, tags: machine}}}"
    assert "is a cycle of streams" in submit(site, "back", loop).text
    direct = site.http.put(f"{site.url_of('manager')}/v1/resources/pipeline/x", content=loop)
    assert "Use /v1/pipelines/NAME" in direct.text

    put(site, "sums", spec.replace("v > 0", "v > 10"))
    write(site, "one", [22, 23, 31], [9, 16, 32])
    eventually(lambda: rows_of(site, current) == [[1.5], [24]])
    assert status(site, "sums")["restarted"] == []
    assert (
        metric(
            site, 'narrows_task_rows_in_total{number="0",pipeline="sums",task="hot"}', "analytics"
        )
        == 3
    )


def test_a_dead_webhook_delays_nothing_else_and_loses_nothing(site):
    with Hook() as dead, Hook() as alive:
        dead.status = 503
        body = {"text": "{{ machine }} is at {{ n }}", "n": "{{ n }}"}
        outputs = {
            "dead": {"webhook": dead.url, "stream": "copied"},
            "alive": {
                "from": "few",
                "webhook": {"url": alive.url, "body": body, "headers": {"x-key": "k"}},
            },
        }
        source = {"source": "two", "columns": {"machine": "varchar", "v": "varchar"}}
        boxes = {"a": source, "n": {"map": {"n": "v::BIGINT"}}, "few": {"filter": "n < 3"}}
        outputs["dead"]["from"] = "n"
        put(site, "hooks", json.dumps({"boxes": boxes, "outputs": outputs}))
        write(site, "two", [1, 2, 3], ["1", "x", "2"])
        eventually(lambda: len(alive.received) == 2 and len(dead.refused) > 1)
        assert alive.received[1].json == {"text": "m is at 2", "n": 2}
        assert alive.received[1].headers["x-key"] == "k"
        assert "answered 503" in eventually(
            lambda: live.degraded(site, "analytics").get("pipelines")
        )
        letters = "SELECT place, count(*) FROM narrows_dead_letters WHERE name = 'hooks' GROUP BY 1"
        eventually(lambda: rows_of(site, letters) == [["boxes.n", 1]])
        dead.status = 200
        eventually(
            lambda: status(site, "hooks")["outputs"]["dead"]["sinks"]["webhook"]["rows"] == 2
        )
        assert len({one.json["id"] for one in dead.refused + dead.received}) == 1
        assert [row["n"] for row in dead.received[-1].json["rows"]] == [1, 2]

        dead.status = 503
        write(site, "two", range(20_000), [str(n * 7919 + 3) for n in range(20_000)])
        eventually(lambda: ["outputs.dead.webhook", 20_000] in rows_of(site, letters))
        eventually(lambda: rows_of(site, "SELECT count(*) FROM copied") == [[20_002]])


def test_a_stuck_operator_holds_up_only_its_pipeline_and_a_killed_one_goes_on(site, tmp_path):
    write(site, "three", [0], [0])
    box = f"{{python: gate, params: {{path: '{tmp_path}/open'}}, parallel: 2}}"
    put(
        site,
        "slow",
        f"{{boxes: {{a: {{source: three}}, b: {box}}}, outputs: {{o: {{stream: gated}}}}}}",
    )
    for second in range(1, 21):
        write(site, "three", [second], [second])
    assert rows_of(site, "SELECT count(*) FROM three") == [[21]]
    assert rows_of(site, "FROM gated") is None
    assert status(site, "slow")["fault"] is None
    (tmp_path / "open").touch()
    eventually(lambda: rows_of(site, "SELECT count(*) FROM gated") == [[20]])
    os.kill(rows_of(site, "SELECT any_value(pid) FROM gated")[0][0], signal.SIGKILL)
    write(site, "three", [21], [21])
    eventually(lambda: rows_of(site, "SELECT count(*), sum(v) FROM gated") == [[21, 231]])


def test_only_the_boxes_that_change_stop(site, tmp_path):
    def written(second, stream="steady"):
        write(site, stream, [second], [second])
        return eventually(lambda: rows_of(site, f"SELECT seen FROM numbered WHERE v = {second}"))

    boxes = {
        "a": {"source": "steady", "columns": {"v": "bigint"}},
        "kept": {"filter": "v > 0"},
        "counted": {"python": "counter", "stateful": True},
    }
    outputs = {"o": {"from": "counted", "stream": "numbered"}}
    put(site, "steady", json.dumps({"boxes": boxes, "outputs": outputs}))
    assert written(1) == [[1]]

    boxes["kept"] = {"filter": "v > 1"}
    boxes["b"] = {"source": "added", "columns": {"v": "bigint"}}
    boxes["slow"] = {"python": "counter", "params": {"needs": f"{tmp_path}/model"}, "parallel": 2}
    outputs["p"] = {"from": "slow", "stream": "late"}
    submit(site, "steady", json.dumps({"boxes": boxes, "outputs": outputs})).raise_for_status()
    eventually((tmp_path / "model.waiting").exists)
    write(site, "added", [1], [7])
    assert written(2) == [[2]]
    (tmp_path / "model").touch()
    eventually(lambda: rows_of(site, "SELECT v FROM late") == [[7]])
    assert written(3) == [[3]]

    write_table(site, "steady", table([4], machine=["m"], v=[4], new=[1]), tags="machine")
    assert written(5) == [[5]]
    boxes["counted"]["params"] = {"column": "SEEN"}
    put(site, "steady", json.dumps({"boxes": boxes, "outputs": outputs}))
    assert written(6) == [[1]]


def test_a_stuck_box_is_replaced_and_an_operators_new_release_is_loaded(site, with_operators):
    def spec(box):
        source = "{source: stuck, columns: {v: bigint}}"
        return f"{{boxes: {{a: {source}, b: {box}}}, outputs: {{o: {{stream: freed}}}}}}"

    put(site, "stuck", spec("{python: gate, params: {path: /never/there}}"))
    write(site, "stuck", [1], [1])
    eventually(lambda: status(site, "stuck")["lag_s"] > 0.5)
    put(site, "stuck", spec("{python: gate, params: {path: /, holds_the_lock: true}}"))
    put(site, "stuck", spec("{python: edition}"))
    eventually(lambda: rows_of(site, "SELECT v, edition FROM freed") == [[1, 1]])
    operators.release(with_operators, 20)
    put(site, "stuck", spec("{python: edition, parallel: 2}"))
    write(site, "stuck", [2], [2])
    assert eventually(lambda: rows_of(site, "SELECT edition FROM freed WHERE v = 2")) == [[20]]


def test_views_rest_and_ad_hoc_queries_go_from_history_to_live(site):
    write(site, "four", [0], [0])
    spec = """
    boxes:
      a: {source: four}
      twice: {map: {w: v * 2}}
      big: {filter: w > 10}
    outputs:
      kept: {from: twice, keep: 1h}
      view: {from: big, columns: w}
    """
    put(site, "p", spec)
    for second in range(1, 6):
        write(site, "four", [second], [second])
    eventually(
        lambda: (
            [one["task"] for one in status(site, "p")["tasks"]] == ["a", "twice", "outputs.kept"]
        )
    )
    assert metric(site, "narrows_pipelines_passing", "analytics") == 0
    arrows = [("source", {"twice/0": 5}), ("rows", {"outputs.kept/0": 5}), ("output", {})]
    eventually(lambda: [(one["role"], one["sent"]) for one in status(site, "p")["tasks"]] == arrows)

    query = "boxes: {a: {pipeline: p, source: kept}, b: {filter: w > 2}}"
    with (
        follow(site, pipeline="p", output="view") as view,
        follow(site, pipeline="p", output="view") as same_view,
        follow(site, pipeline="p", output="kept", history=True) as kept,
        follow(site, query) as ad_hoc,
    ):
        assert metric(site, "narrows_pipelines_passing", "analytics") == 2
        for second in range(6, 31):
            write(site, "four", [second], [second])
        assert [row["w"] for row in ad_hoc.take(29)] == list(range(4, 62, 2))
        assert [row["v"] for row in kept.take(30)] == list(range(1, 31))
        assert view.take(25) == same_view.take(25)
        assert view.rows[0] == {
            "time": datetime.fromtimestamp(START_S + 6, UTC).isoformat()[:19] + "Z",
            "w": 12,
        }
    eventually(lambda: metric(site, "narrows_pipelines_passing", "analytics") == 0)

    write(site, "four", [31], [31])
    with follow(site, last_id=kept.last_id, pipeline="p", output="kept") as resumed:
        assert [row["v"] for row in resumed.take(1)] == [31]
    with follow(site, last_id="other-1", pipeline="p", output="kept") as resumed:
        assert resumed.next()[0] == "gap"
    at = {"url": site.url_of("analytics"), "token": "root"}
    printed = run("tail", "p", "kept", "--history", "-n", 2, **at).stdout
    assert [json.loads(line)["w"] for line in printed.splitlines()] == [2, 4]
    assert "It has kept, view" in run("tail", "p", "nope", **at).output


def test_a_token_has_only_the_pipelines_that_it_could_make(site):
    write(site, "five", [0], [0])
    secret = site.create_token("app", "read", "write", streams=["five", "mine"])
    as_app = {"authorization": f"Bearer {secret}"}

    def spec(source="five", **output):
        return json.dumps({"boxes": {"a": {"source": source}}, "outputs": {"o": output}})

    for refused in (
        spec("one"),
        spec(stream="theirs"),
        spec(webhook="http://127.0.0.1:9/"),
        spec(kafka="topic"),
        spec(controller=True),
    ):
        assert submit(site, "app", refused, headers=as_app).status_code == 403
    outside = submit(site, "admin", spec(webhook="https://hooks.example.com/"))
    assert (outside.status_code, "outside_addresses" in outside.text) == (403, True)

    write(site, "six", [0], [0])
    put(site, "admin", spec("six", keep="1h"))
    assert submit(site, "app", spec(), headers=as_app).status_code == 200
    listed = site.http.get(pipelines(site), headers=as_app).json()["pipelines"]
    assert [one["name"] for one in listed] == ["app"]
    assert submit(site, "admin", spec(), headers=as_app).status_code == 403
    assert site.http.delete(pipelines(site, "admin"), headers=as_app).status_code == 403
    tail = f"{site.url_of('analytics')}/v1/tail"
    assert site.http.get(tail, params={"pipeline": "admin"}, headers=as_app).status_code == 403
    query = "boxes: {a: {pipeline: admin, source: o}}"
    assert site.http.post(tail, content=query, headers=as_app).status_code == 403
    writing = spec(stream="mine")
    assert "no sink" in site.http.post(tail, content=writing, headers=as_app).text


def test_a_backup_takes_the_journals_before_the_streams_that_they_write(site, tmp_path):
    run("backup", path := tmp_path / "site.tar", url=site.url_of("datastore"), token="root")
    with tarfile.open(path) as archive:
        assert archive.getnames()[0].startswith("analytics/")
