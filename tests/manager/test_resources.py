import asyncio
from urllib.parse import quote

import pytest

from narrows.model.errors import NarrowsError

POLICIES = "/v1/resources/replication-policy"
SHIP = {"strategy": "ship-only"}


async def put(manager, name, spec, **headers):
    return await manager.http.put(f"{POLICIES}/{quote(name, safe='')}", json=spec, headers=headers)


async def test_put_get_list_and_delete(manager):
    name = 'Süd/"1".?'
    path = f"{POLICIES}/{quote(name, safe='')}"
    absent = {"site": None, "threshold": None}
    written = await manager.http.put(path, content="strategy: replicate-all\nstream: vibration\n")
    assert written.json() == {
        "kind": "replication-policy",
        "name": name,
        "version": 1,
        "spec": {"strategy": "replicate-all", "stream": "vibration"} | absent,
        "status": {"state": "pending", "error": None},
    }
    assert written.headers["etag"] == '"1"'
    assert await manager.get(path.replace("S", "s")) == written.json()
    assert await manager.get(POLICIES) == {"resources": [written.json()]}
    metrics = (await manager.http.get("/metrics")).text
    assert 'narrows_resources{kind="replication-policy",state="pending"} 1.0' in metrics

    assert (await manager.http.delete(path)).status_code == 204
    assert (await manager.http.get(path)).status_code == 404
    assert (await manager.http.delete(path)).status_code == 404


async def test_versions_rise_only_with_changes_and_never_repeat(manager):
    assert (await put(manager, "a", SHIP)).json()["version"] == 1
    assert (await put(manager, "a", SHIP)).json()["version"] == 1
    assert (await put(manager, "a", {"strategy": "ski-rental"})).json()["version"] == 2
    await manager.http.delete(f"{POLICIES}/a")
    await manager.stop()
    await manager.start()
    assert (await put(manager, "a", SHIP)).json()["version"] == 3


async def test_if_match_lets_one_of_two_racing_writers_win(manager):
    assert (await put(manager, "a", SHIP, **{"if-match": "*"})).status_code == 412
    etag = (await put(manager, "a", SHIP)).headers["etag"]
    answers = await asyncio.gather(
        *(put(manager, "a", SHIP | {"site": site}, **{"if-match": etag}) for site in "xy")
    )
    assert sorted(answer.status_code for answer in answers) == [200, 412]
    stale = await manager.http.delete(f"{POLICIES}/a", headers={"if-match": etag})
    assert "is at version 2" in stale.json()["detail"]
    assert (await manager.http.delete(f"{POLICIES}/a", headers={"if-match": "2"})).is_success


async def test_two_policies_for_one_stream_and_site_are_refused(manager):
    await put(manager, "first", SHIP | {"stream": "Temp", "site": "Süd"})
    second = await put(manager, "second", SHIP | {"stream": "temp", "site": "SÜD"})
    assert second.status_code == 409
    assert "'first' already covers the same stream and site" in second.json()["detail"]
    assert (await put(manager, "second", SHIP | {"stream": "temp"})).is_success
    assert (await put(manager, "FIRST", SHIP | {"stream": "temp", "site": "süd"})).is_success


async def test_the_count_is_limited_and_replacing_still_works(manager, monkeypatch):
    monkeypatch.setattr("narrows_manager.resources.MAX_RESOURCES", 1)
    await put(manager, "a", SHIP)
    assert "limit of 1" in (await put(manager, "b", SHIP | {"site": "x"})).json()["detail"]
    assert (await put(manager, "a", SHIP | {"site": "x"})).is_success


BAD_BODIES = [
    ("", 400, "JSON or YAML object"),
    ("[1]", 400, "stream, site, strategy"),
    ("strategy: all", 400, "'ski-rental'"),
    ("strategy: ship-only\nsteam: a", 400, "steam"),
    ("strategy: ship-only\nstream: ''", 400, "stream name is empty"),
    ('strategy: ship-only\nsite: "\\ud800"', 400, "site"),
    ("strategy: ship-only\n1: 2", 400, "Keys should be strings"),
    ("strategy: ship-only\nstrategy: ski-rental", 400, "appears twice"),
    ("stream: &a x\nsite: *a", 400, "aliases"),
    ("site: 2024-13-45", 400, "month"),
    ("strategy: [", 400, "line 1"),
    ("[" * 2000, 400, "neither valid JSON nor YAML"),
    (b"\xff\x00", 400, "neither valid JSON nor YAML"),
    ("#" * 70_000, 413, "65536 bytes"),
]


async def test_bad_input_is_refused_with_its_cause(manager):
    for body, status, complaint in BAD_BODIES:
        answer = await manager.http.put(f"{POLICIES}/a", content=body)
        assert (answer.status_code, complaint in answer.json()["detail"]) == (status, True), body
    json = {"content-type": "application/json"}
    assert "JSON" in (await manager.http.put(f"{POLICIES}/a", content="a: b", headers=json)).text
    assert "control character" in (await put(manager, "a\x00", SHIP)).text
    assert "Choose from replication-policy" in (await manager.http.get("/v1/resources/x")).text
    assert await manager.get(POLICIES) == {"resources": []}


async def test_a_consumer_that_never_applies_does_not_hold_a_put(manager, monkeypatch):
    monkeypatch.setattr("narrows_manager.consumers.RETURNS_WITHIN_S", 3600)
    monkeypatch.setattr("narrows_manager.resources.APPLY_WAIT_S", 0.05)
    assert (await put(manager, "a", SHIP)).json()["status"]["state"] == "pending"


async def test_a_damaged_database_stops_the_start(manager):
    await manager.stop()
    (manager.settings.data / "manager" / "state.sqlite").write_bytes(b"not a database" * 100)
    with pytest.raises(NarrowsError, match=r"state\.sqlite: .* Restore it"):
        await manager.start()
