"""Joining, being refused, and the list of sites."""

import asyncio
import contextlib
import shutil

import orjson
import pytest
from websockets.asyncio.client import connect

from narrows.model.errors import NarrowsError
from narrows.model.link import LINK_ROUTES, LinkRoute
from narrows_broker.dialling import Dialled
from narrows_broker.link import Link
from narrows_broker.meter import Meter
from tests.broker.fakes import FakeDatastore, Wan
from tests.serving import Node, eventually, free_port

HELLO = {"protocol": 1, "site": "plant", "identity": "a", "heartbeat_s": 10}
STANDING = {"clock": 0, "parents_clock": 0}


async def below(node):
    sites = (await node.get("/v1/sites"))["sites"]
    return {site["name"]: (site["parent"], site["via"], site["connected"]) for site in sites}


async def sees(node, expected):
    async def does():
        return await below(node) == expected

    await eventually(does)


async def uplink(node, key):
    """The uplink's `key`, once that is true."""

    async def value():
        return (await node.get("/v1/sites"))["uplink"][key]

    return await eventually(value)


@contextlib.asynccontextmanager
async def greeting(node, hello):
    async with connect(node.url.replace("http", "ws") + "/v1/link", proxy=None) as connection:
        await connection.send(hello if isinstance(hello, str) else orjson.dumps(hello))
        yield connection, orjson.loads(await connection.recv())


async def test_three_tiers_with_awkward_names(broker):
    plant_name, line_name = 'Werk "Süd"/../1', "линия.二"
    cloud = await broker("cloud")
    plant = await broker(plant_name, parent=cloud.url)
    line = await broker(line_name, parent=plant.url)
    direct = {plant_name: ("cloud", plant_name, True)}
    await sees(cloud, direct | {line_name: (plant_name, plant_name, True)})
    assert await uplink(line, "parent") == plant_name

    await line.stop()
    await sees(cloud, direct | {line_name: (plant_name, plant_name, False)})
    await line.start()
    await sees(cloud, direct | {line_name: (plant_name, plant_name, True)})
    await plant.stop()
    down = {plant_name: ("cloud", plant_name, False), line_name: (plant_name, plant_name, False)}
    await sees(cloud, down)


async def test_a_child_finds_a_parent_that_starts_later(broker):
    port = free_port()
    plant = await broker("plant", parent=f"http://user:secret@127.0.0.1:{port}/")
    assert "Cannot connect" in await uplink(plant, "error")
    assert "secret" not in str(await plant.get("/v1/sites"))
    cloud = await broker("cloud", port=port)
    await sees(cloud, {"plant": ("cloud", "plant", True)})


async def test_a_long_poll_waits_for_a_change(broker):
    cloud = await broker("cloud")
    version = (await cloud.get("/v1/sites"))["version"]
    assert (await cloud.get("/v1/sites", after=version, wait_s=0.01))["version"] == version
    assert (await cloud.get("/v1/sites", after="other", wait_s=3600))["version"] == version
    assert (await cloud.http.get("/v1/sites?after=x&wait_s=nan")).status_code == 400
    polling = asyncio.create_task(cloud.get("/v1/sites", after=version, wait_s=3600))
    await broker("plant", parent=cloud.url)
    assert [site["name"] for site in (await polling)["sites"]] == ["plant"]


async def test_children_and_meters_survive_a_restart_and_versions_do_not(broker):
    cloud = await broker("cloud")
    versions = [(await cloud.get("/v1/sites"))["version"]]
    plant = await broker("plant", parent=cloud.url)
    await uplink(plant, "connected")
    await plant.stop()
    await sees(cloud, {"plant": ("cloud", "plant", False)})
    before = await cloud.get("/v1/sites")
    await cloud.stop()

    await plant.start()
    assert (await uplink(plant, "link_bytes"))["up"]["control"] > 0
    await plant.stop()
    after = await (await cloud.start()).get("/v1/sites")
    assert after["sites"] == before["sites"]
    assert after["version"] not in [*versions, before["version"]]


async def test_a_damaged_memory_stops_the_start(broker):
    cloud = await broker("cloud")
    await cloud.stop()
    (cloud.settings.data / "broker" / "links.json").write_text("{")
    with pytest.raises(NarrowsError, match=r"links\.json\. Restore it"):
        await cloud.start()


async def test_a_full_disk_takes_no_link_down(broker, monkeypatch, caplog):
    def full(*_):
        raise OSError(28, "No space left on device")

    cloud = await broker("cloud")
    monkeypatch.setattr("narrows_broker.memory.write_durably", full)
    async with greeting(cloud, HELLO) as (_, welcome):
        assert "refused" not in welcome
    assert "No space left" in caplog.text


@pytest.mark.parametrize(
    ("hello", "complaint"),
    [
        ({"protocol": 7}, "child speaks link protocol 7, and the parent speaks protocol 1"),
        (HELLO | {"site": "CLOUD"}, "'CLOUD' is the parent's own"),
        (HELLO | {"site": "a\x1b[2J"}, "control character"),
        (HELLO | {"heartbeat_s": 0}, "heartbeat_s"),
        (HELLO | {"sites": [["a", "b", True]] * 1001}, "at most 1000"),
        (HELLO | {"standing": STANDING | {"clock": 1e300}}, "clock"),
        (HELLO | {"standing": STANDING | {"usage": {"total": 2**63}}}, "out of range"),
        ("hello?", "Invalid JSON"),
    ],
)
async def test_a_bad_greeting_is_refused_with_its_reason(broker, hello, complaint):
    cloud = await broker("cloud")
    async with greeting(cloud, hello) as (_, welcome):
        assert complaint in welcome["refused"]
    assert await below(cloud) == {}


async def test_a_child_reports_why_it_is_refused(broker, start, tmp_path):
    cloud = Node(tmp_path / "cloud", "cloud", ["broker", "manager"], token="root", max_children=1)
    await start(cloud)
    tokens = {name: await cloud.create_token(name, "link", site=name) for name in "bc"}
    wrong = await broker("a", parent=cloud.url, parent_token="wrong")
    assert "parent_token" in await uplink(wrong, "error")
    await uplink(await broker("b", parent=cloud.url, parent_token=tokens["b"]), "connected")
    extra = await broker("c", parent=cloud.url, parent_token=tokens["c"])
    assert "limit of 1 children" in await uplink(extra, "error")
    manager = await start(Node(tmp_path, "other", ["manager"]))
    assert "runs a broker" in await uplink(await broker("d", parent=manager.url), "error")


async def test_a_name_in_use_is_refused_even_from_a_cloned_folder(
    broker, start, tmp_path, monkeypatch
):
    for name in ("SAME_FOLDER_PROBE_S", "OTHER_FOLDER_PROBE_S"):
        monkeypatch.setattr(f"narrows_broker.downlink.{name}", 60)
    cloud = await broker("cloud")
    plant = await broker("plant", parent=cloud.url)
    await broker("line", parent=plant.url)
    tree = {"plant": ("cloud", "plant", True), "line": ("plant", "plant", True)}
    await sees(cloud, tree)
    version = (await cloud.get("/v1/sites"))["version"]

    shutil.copytree(plant.settings.data, tmp_path / "clone", ignore=shutil.ignore_patterns("*.tmp"))
    clone = await start(Node(tmp_path / "clone", "plant", ["broker"], parent=cloud.url))
    assert "'plant' is already connected to 'cloud'" in await uplink(clone, "error")
    for name, parent in [("Plant", "cloud"), ("line", "plant")]:
        twin = await broker(name, parent=cloud.url)
        assert f"'{name}' is already connected to '{parent}'" in await uplink(twin, "error")
    assert (await cloud.get("/v1/sites"))["version"] == version


async def test_a_restarted_child_replaces_its_half_open_link(broker, start):
    cloud = await broker("cloud")
    wan = await start(Wan(cloud.url))
    plant = await broker("plant", parent=wan.url, heartbeat_s=600)
    await uplink(plant, "connected")
    wan.go_silent()
    await plant.stop()
    assert await below(cloud) == {"plant": ("cloud", "plant", True)}
    await uplink(await plant.start(), "connected")
    assert await below(cloud) == {"plant": ("cloud", "plant", True)}


async def test_heartbeats_notice_a_half_open_link_at_each_end(broker, start, caplog):
    cloud = await broker("cloud")
    async with greeting(cloud, HELLO | {"site": "mute", "heartbeat_s": 0.05}) as (connection, _):
        await connection.wait_closed()
    await sees(cloud, {"mute": ("cloud", "mute", False)})

    wan = await start(Wan(cloud.url))
    plant = await broker("plant", parent=wan.url, heartbeat_s=0.1)
    await uplink(plant, "connected")
    wan.go_silent()
    await eventually(lambda: "missed 3 heartbeats" in caplog.text)
    await uplink(plant, "connected")


async def test_the_receiving_end_checks_each_route_itself(start, tmp_path, monkeypatch):
    """The test is a child whose own check is wrong, as that of another version may be."""
    upward = LinkRoute("/internal/catalog", "datastore", "control", asked_by="child")
    monkeypatch.setitem(LINK_ROUTES, upward.path, upward)
    cloud = await start(Node(tmp_path, "cloud", ["datastore", "broker"], FakeDatastore().router))
    monkeypatch.setattr(
        "narrows_broker.link.allowed_route", lambda path, _: LinkRoute(path, "datastore", "query")
    )
    statuses = {}
    async with greeting(cloud, HELLO) as (connection, _):
        link = Link("child", Meter(), answer=None)
        running = asyncio.create_task(link.run(Dialled(connection), 10))
        for path in ("/internal/catalog", "/internal/fragment", "/v1/flush"):
            with link.call(path) as call:
                await call.write(b"x", end=True)
                statuses[path] = await call.status()
        link.close("Done.")
        await running
    assert statuses == {"/internal/catalog": 200, "/internal/fragment": 403, "/v1/flush": 403}


async def test_a_malformed_message_ends_only_its_own_link(broker):
    cloud = await broker("cloud")
    await uplink(await broker("good", parent=cloud.url), "connected")
    async with greeting(cloud, HELLO) as (connection, _):
        await connection.send(b"\x80\xff")
        await connection.wait_closed()
    await sees(cloud, {"good": ("cloud", "good", True), "plant": ("cloud", "plant", False)})
