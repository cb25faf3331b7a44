"""The datastore's routes behind the map."""

import pytest

from narrows_loadgen.plant import Plant
from tests.fleet.copying import decisions, load, until_copied
from tests.support.live import eventually, replicas


@pytest.fixture(scope="module")
def sites(shared_fleet):
    cloud = shared_fleet.start("cloud", token="root", partition_rows=10_000)
    link = cloud.create_token("plant", "link", site="plant")
    plant = shared_fleet.start("plant", parent=cloud, parent_token=link, partition_rows=10_000)
    source = Plant(20)
    for stream in ("Pumps", "Pumps", "Pumps", "fans"):
        load(plant, stream, source, seconds=500)
    for minute in (0, 9):
        start = f"TIMESTAMPTZ '2025-01-01 00:0{minute}:00Z'"
        until_copied(cloud, f"FROM pumps WHERE time BETWEEN {start} AND {start} + INTERVAL '7m'")
    return cloud, plant


def get(site, route, token=None, **params):
    headers = {"authorization": f"Bearer {token}"} if token else {}
    return site.http.get(f"{site.url}/v1/replication/{route}", params=params, headers=headers)


def test_holdings_total_what_partitions_lists(sites):
    cloud, plant = sites
    eventually(lambda: "fans" in get(cloud, "holdings").text)
    for site, kind in ((cloud, "replicas"), (plant, "partitions")):
        (pumps,) = [one for one in get(site, "holdings").json()["streams"] if one["key"] == "pumps"]
        files = [one for one in site.client.partitions() if one["stream"] == "Pumps"]
        assert pumps[kind] == {"count": len(files), "bytes": sum(one["bytes"] for one in files)}
        assert (pumps["name"], pumps["sites"]) == ("Pumps", ["plant"])
        assert {"name": "speed", "type": "DOUBLE"} in pumps["columns"]


def test_heat_follows_reads_and_each_file_has_its_own_copies(sites):
    cloud, plant = sites
    first, second = sorted(replicas(cloud), key=lambda one: one["min_time"])
    for one in (first, second):
        assert [copy["seq"] for copy in decisions(cloud, file=one["file"])["copies"]] == [
            one["seq"]
        ]
    assert decisions(cloud, file="absent")["copies"] == []

    def read(replica):
        return get(cloud, "heat", stream="PUMPS").json()["read_bytes"][replica["file"]]

    def is_hotter():
        cloud.client.query(f"FROM pumps WHERE time <= '{first['max_time']}'")
        return read(first) > 2 * read(second) > 0

    eventually(is_hotter)
    own = [one for one in plant.client.partitions() if one["stream"] == "Pumps"]
    copied = {one["file"] for one in own if one["seq"] in (first["seq"], second["seq"])}
    assert len(copied) == len(own) - 1
    eventually(lambda: set(get(plant, "heat", stream="pumps").json()["at_parent"]) == copied)


def test_a_token_gets_only_its_streams(sites):
    cloud, _ = sites
    token = cloud.create_token("fans", "read", streams=["fans"])
    assert [one["name"] for one in get(cloud, "holdings", token).json()["streams"]] == ["fans"]
    assert get(cloud, "heat", token, stream="pumps").status_code == 403
    assert get(cloud, "decisions", token, file=replicas(cloud)[0]["file"]).json()["copies"] == []
    assert get(cloud, "heat", stream="absent").json() == {"read_bytes": {}, "at_parent": []}
