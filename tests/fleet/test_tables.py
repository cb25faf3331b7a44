"""Reference tables at real sites, and handed down through three tiers."""

import gzip
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from tests.support.live import eventually, metric, run

CSV = {"content-type": "text/csv"}


@pytest.fixture(scope="module")
def tiers(shared_fleet):
    cloud = shared_fleet.start("cloud", token="root", max_all_tables_bytes="1MB")
    link = {"parent": cloud, "parent_token": cloud.create_token("plant", "link", site="plant")}
    plant = shared_fleet.start("plant", max_table_bytes="400kB", wait=False, **link)
    line = shared_fleet.start("line", parent=plant, wait=False)
    shared_fleet.wait()
    return cloud, plant, line


@pytest.fixture
def cloud(tiers):
    yield tiers[0]
    for site in tiers:
        for name, table in listed(site).items():
            if table["from"] == "here":
                delete(site, name)
    eventually(lambda: not any(map(listed, tiers)))


@pytest.fixture
def plant(tiers, cloud):
    return tiers[1]


@pytest.fixture
def line(tiers, cloud):
    return tiers[2]


def put(site, name, body, headers=CSV, **params):
    url = f"{site.url}/v1/tables/{name}"
    return site.http.put(url, content=body, params=params, headers=headers)


def delete(site, name):
    return site.http.delete(f"{site.url}/v1/tables/{name}")


def listed(site, **headers):
    answer = site.http.get(f"{site.url}/v1/tables", headers=headers).raise_for_status()
    return {table["table"]: table for table in answer.json()["tables"]}


def standing(site, name):
    (child,) = listed(site)[name]["children"]
    return child


def hand_down(cloud, name, body):
    version = put(cloud, name, body, hand_down=True).raise_for_status().json()["version"]
    eventually(lambda: standing(cloud, name) == {"site": "plant", "state": "current"})
    return version


def bytes_down(site, purpose):
    (child,) = (one for one in site.links().sites if one.via == one.name)
    return child.link_bytes.down.get(purpose, 0)


def noise(rows):
    """Eight bytes a row that no compression takes away."""
    generator = random.Random(rows)
    return "n\n" + "\n".join(str(generator.getrandbits(63)) for _ in range(rows))


def test_a_failed_upload_leaves_the_old_table(cloud):
    gzipped = CSV | {"content-encoding": "gzip"}
    answer = put(cloud, "Models", gzip.compress(b"id,kw\n007,5\n"), gzipped).json()
    assert (answer["table"], answer["rows"], answer["columns"]) == (
        "Models",
        1,
        [{"name": "id", "type": "VARCHAR"}, {"name": "kw", "type": "BIGINT"}],
    )
    before = listed(cloud)
    for failed, status, cause in [
        (put(cloud, "models", "id,kw\na,1\nb\n"), 400, "Line 3"),
        (put(cloud, "models", "id\na", handdown=True), 400, "hand_down"),
        (put(cloud, "models", "id\na", {"content-type": "text/html"}), 415, "text/csv"),
        (put(cloud, "models", gzip.compress(b"a\n" * 2**24, 1), gzipped), 413, "max_table_bytes"),
        (put(cloud, "models", "n\n" + "1\n" * 130_000), 413, "max_all_tables_bytes"),
    ]:
        assert (failed.status_code, cause in failed.json()["detail"]) == (status, True)
    assert listed(cloud) == before
    assert (metric(cloud, "narrows_tables "), metric(cloud, "narrows_table_bytes ")) == (1, 19)
    assert [delete(cloud, "MODELS").status_code for _ in range(2)] == [204, 404]


def test_a_token_is_limited_to_tables_as_it_is_to_streams(cloud):
    put(cloud, "secret", "a\n1").raise_for_status()
    token = {"authorization": f"Bearer {cloud.create_token('t', 'write', streams=['Mine'])}"}
    assert put(cloud, "mine", "a\n1", CSV | token).status_code == 200
    assert put(cloud, "secret", "a\n2", CSV | token).status_code == 403
    assert cloud.http.delete(f"{cloud.url}/v1/tables/secret", headers=token).status_code == 403
    assert list(listed(cloud, **token)) == ["mine"]


def test_tables_and_streams_share_their_names(cloud, line):
    line.client.write("Flows", [{"a": 1}])
    eventually(lambda: "Flows" in [stream["name"] for stream in cloud.client.streams()])
    assert [put(site, "flows", "a\n1").status_code for site in (line, cloud)] == [409, 409]

    put(line, "Limits", "a\n1").raise_for_status()
    rows = line.http.post(f"{line.url}/v1/streams/LIMITS/rows", json=[{"a": 1}])
    assert (rows.status_code, "reference table" in rows.text) == (409, True)
    for path, status in (("/write", 400), ("/api/v2/write", 422)):
        lines = line.http.post(line.url + path, content="limits a=1\nflows a=2i")
        assert (lines.status_code, "reference table" in lines.text) == (status, True)
    assert line.client.query("SELECT a FROM flows ORDER BY a")["rows"] == [[1], [2], [2]]


def test_of_a_table_and_a_stream_that_race_for_a_name_one_wins(line):
    with ThreadPoolExecutor(2) as pool:
        for name in (f"raced{number}" for number in range(10)):
            table = pool.submit(put, line, name, "a\n1")
            url = f"{line.url}/v1/streams/{name}/rows"
            stream = pool.submit(line.http.post, url, content="a\n1", headers=CSV)
            assert {table.result().status_code, stream.result().status_code} == {200, 409}


def test_each_version_crosses_each_link_once_as_replication(cloud, plant, line):
    def spent():
        return [bytes_down(site, "replication") for site in (cloud, plant)]

    start, version = spent(), hand_down(cloud, "big", noise(10_000))
    assert [listed(line)["big"][key] for key in ("version", "from")] == [version, "parent"]
    assert all(78_000 < new - old < 90_000 for old, new in zip(start, spent(), strict=True))

    start = spent()
    assert put(cloud, "big", noise(10_000) + "\r\n\r\n").json()["version"] == version
    hand_down(cloud, "small", "a\n1")
    assert all(new - old < 2000 for old, new in zip(start, spent(), strict=True))

    version = put(cloud, "big", "n\n1").json()["version"]
    eventually(lambda: listed(line)["big"]["version"] == version)
    put(cloud, "big", "n\n1", hand_down=False).raise_for_status()
    eventually(lambda: list(listed(line)) == ["small"])
    assert list(listed(cloud)) == ["big", "small"]


def test_a_childs_own_table_stays_until_it_is_deleted_there(cloud, plant, line):
    own = put(plant, "shifts", "a\nown").json()["version"]
    version = put(cloud, "Shifts", "a\ngiven", hand_down=True).json()["version"]
    eventually(lambda: "of its own" in standing(cloud, "Shifts").get("detail", ""))
    assert (listed(plant)["shifts"]["version"], listed(line)) == (own, {})
    assert metric(cloud, "narrows_tables_behind") == 1

    delete(plant, "shifts").raise_for_status()
    eventually(lambda: metric(cloud, "narrows_tables_behind") == 0)
    assert listed(line)["Shifts"]["version"] == version
    for changed in (put(line, "shifts", "a\n1"), delete(plant, "shifts")):
        assert (changed.status_code, "handed down" in changed.text) == (409, True)


def test_a_table_past_a_childs_limit_is_not_sent_and_the_old_one_stays(cloud, plant):
    version, start = hand_down(cloud, "grows", "n\n1"), bytes_down(cloud, "replication")
    put(cloud, "grows", noise(60_000)).raise_for_status()
    eventually(lambda: standing(cloud, "grows")["state"] == "refused")
    assert "400000 bytes" in standing(cloud, "grows")["detail"]
    assert listed(plant)["grows"]["version"] == version
    assert bytes_down(cloud, "replication") - start < 2000


def test_rows_wait_while_the_links_policy_holds_back_replication(cloud, plant):
    hand_down(cloud, "old", "a\n1")
    url, hour = f"{cloud.url}/v1/resources/link-policy/night", datetime.now(UTC).hour
    hours = f"{(hour + 3) % 24:02}:00-{(hour + 4) % 24:02}:00"
    cloud.http.put(url, json={"bulk_hours": hours}).raise_for_status()
    eventually(lambda: any(site.stopped for site in cloud.links().sites))
    put(cloud, "new", "a\n1", hand_down=True).raise_for_status()
    delete(cloud, "old").raise_for_status()
    eventually(lambda: "holds back" in standing(cloud, "new").get("detail", ""))
    eventually(lambda: not listed(plant))
    cloud.http.delete(url).raise_for_status()
    eventually(lambda: standing(cloud, "new")["state"] == "current")


def test_a_site_works_alone_and_catches_up_when_it_returns(cloud, plant, line):
    for name, body in (("kept", noise(5000)), ("changed", "a\n1"), ("deleted", "a\n1")):
        hand_down(cloud, name, body)
    before = listed(line)
    plant.kill()
    version = put(cloud, "changed", "a,day\n007,2024-01-31").json()["version"]
    delete(cloud, "deleted").raise_for_status()
    assert standing(cloud, "changed")["state"] == "pending"
    line.kill()
    line.restart()
    alone = listed(line)
    plant.restart()
    assert alone == before

    eventually(lambda: standing(cloud, "changed") == {"site": "plant", "state": "current"})
    assert list(listed(line)) == ["changed", "kept"]
    assert listed(line)["changed"]["version"] == version
    eventually(lambda: metric(plant, "narrows_tables_sent_total") == 1)


def test_a_backup_has_the_tables_and_a_site_can_refuse_its_parents(cloud, plant, line, tmp_path):
    hand_down(cloud, "given", "a\n1")
    own = put(line, "own", "a\n1").json()["version"]
    assert run("backup", tmp_path / "line.tar", "--url", line.url).exit_code == 0
    line.kill()
    shutil.rmtree(folder := line.folder_of("datastore"))
    assert run("restore", tmp_path / "line.tar", "--data", folder).exit_code == 0
    line.restart(parent_may="restore")
    assert {name: table["version"] for name, table in listed(line).items()} == {"own": own}
    eventually(lambda: "parent_may" in standing(plant, "given").get("detail", ""))
    eventually(lambda: standing(cloud, "given").get("lacking") == ["line"])
