"""The system tables say what the routes say."""

import pytest

from narrows.client import BadInput
from tests.support.live import ask, eventually, replicas


@pytest.fixture(scope="module")
def sites(shared_fleet):
    cloud = shared_fleet.start("cloud", replication="replicate-all")
    plant = shared_fleet.start("plant", parent=cloud, replication="replicate-all")
    line = shared_fleet.start("line", parent=plant)
    for site in (cloud, plant, line):
        site.client.write_lines("system,host=a load=1 1000\nsystem,host=b load=2 5000")
        site.client.flush()
    cloud.client.write_lines("sites n=1 0")
    eventually(lambda: len(replicas(cloud, "system")) == 2)
    return cloud, plant, line


def rows(site, sql):
    answer = site.client.query(sql)
    assert answer["stats"]["link_bytes"] == 0
    return answer["rows"]


def test_sites(sites):
    found = rows(sites[0], "SELECT name, parent, connected FROM System.Sites ORDER BY sites.name")
    assert found == [["line", "plant", True], ["plant", "cloud", True]]
    assert rows(sites[2], "FROM system.sites") == []


def test_streams(sites):
    found = rows(sites[0], "FROM system.streams WHERE name = 'system' ORDER BY site")
    assert found == [
        ["system", s, "series", ["host"], ["load"]] for s in ("cloud", "line", "plant")
    ]


def test_partitions(sites):
    names = "stream", "site", "replica", "min_time", "max_time", "rows", "bytes"
    listed = [[one[n] for n in names] for one in sites[0].client.partitions()]
    found = rows(
        sites[0], f"SELECT {', '.join(names)} FROM system.partitions WHERE stream = 'system'"
    )
    assert len(found) == 3
    assert sorted(found) == sorted(one for one in listed if one[0] == "system")


def test_link_use_has_the_uplink_and_the_children(sites):
    def metered():
        tree = sites[1].links()
        return tree.sites[0].link_bytes.total, tree.uplink.link_bytes.total

    before = metered()
    sql = "SELECT site, parent, sum(bytes) FROM system.link_use GROUP BY ALL ORDER BY 1"
    found = rows(sites[1], sql)
    assert [row[:2] for row in found] == [["line", "plant"], ["plant", "cloud"]]
    assert all(0 < a <= row[2] <= b for a, row, b in zip(before, found, metered(), strict=True))


def test_they_join_to_streams_and_hide_none(sites):
    sql = "SELECT s.parent, sum(system.load), (SELECT max(n) FROM sites) FROM system "
    sql += "JOIN system.sites s ON s.name = system._site GROUP BY 1 ORDER BY 1"
    assert sites[0].client.query(sql)["rows"] == [["cloud", 3, 1], ["plant", 3, 1]]
    both = "SELECT name FROM (SHOW TABLES) WHERE EXISTS (FROM system.sites) AND name LIKE '%s%'"
    assert rows(sites[0], both) == [["narrows_links"], ["sites"], ["system"]]
    assert rows(sites[0], "DESCRIBE system.link_use")[-1][:2] == ["bytes", "BIGINT"]
    with pytest.raises(BadInput, match=r"Choose from system\.sites"):
        sites[0].client.query("FROM system.site")


@pytest.mark.parametrize(
    "sql", ["SELECT host, avg(load) FROM system GROUP BY 1", "EXPLAIN FROM sites"]
)
def test_describe_gives_the_columns_and_asks_no_site(sites, sql):
    described = ask(sites[0], sql, describe=True).json()
    assert (described["rows"], described["stats"]["link_bytes"]) == ([], 0)
    assert described["columns"] == sites[0].client.query(sql)["columns"]
