"""Duplicate names and cycles, at any depth."""

import shutil

import pytest

from tests.broker.test_sites import below, sees, uplink
from tests.serving import Node, eventually, free_port


async def refused(node, words):
    async def is_refused():
        error = (await node.get("/v1/sites"))["uplink"]["error"] or ""
        return "The parent refused" in error and words in error

    await eventually(is_refused)


async def chain(broker, parent, *names):
    nodes = []
    for name in names:
        nodes.append(parent := await broker(name, parent=parent.url))
        await uplink(parent, "connected")
    return nodes


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("LINE", "'LINE' is already connected to 'a'"),
        ("a", "'a' is already connected to 'cloud'"),
        ("cloud", "'cloud' would be below itself"),
    ],
)
async def test_a_twin_in_another_branch_is_refused_and_nobody_else(broker, name, words):
    cloud = await broker("cloud")
    innocent = [*await chain(broker, cloud, "a", "line"), *await chain(broker, cloud, "b", "hall")]
    tree = {"a": ("cloud", "a", True), "line": ("a", "a", True)}
    tree |= {"b": ("cloud", "b", True), "hall": ("b", "b", True)}
    await sees(cloud, tree)
    since = [await uplink(node, "connected_at") for node in innocent]

    await refused(await broker(name, parent=innocent[-1].url), words)
    await sees(cloud, tree)
    assert await below(innocent[-1]) == {}
    assert [await uplink(node, "connected_at") for node in innocent] == since


async def test_a_site_that_moves_gets_in_once_its_old_link_is_gone(broker):
    cloud = await broker("cloud")
    _, old = await chain(broker, cloud, "a", "line")
    (b,) = await chain(broker, cloud, "b")
    tree = {"a": ("cloud", "a", True), "b": ("cloud", "b", True)}
    await sees(cloud, tree | {"line": ("a", "a", True)})
    await refused(await broker("line", parent=b.url), "already connected")
    await old.stop()
    await sees(cloud, tree | {"line": ("b", "b", True)})


async def test_a_branch_that_joins_with_a_twin_loses_only_the_twin(broker):
    port = free_port()
    b = await broker("b", parent=f"http://127.0.0.1:{port}")
    twin, _ = [(await chain(broker, b, name))[0] for name in ("cloud", "line")]
    cloud = await broker("cloud", port=port)
    await refused(twin, "'cloud' would be below itself")
    await sees(cloud, {"b": ("cloud", "b", True), "line": ("b", "b", True)})


@pytest.mark.parametrize("length", [2, 4])
async def test_the_link_that_would_close_a_cycle_is_refused(broker, length):
    port = free_port()
    top = await broker("s0", parent=f"http://127.0.0.1:{port}")
    *_, last = top, *await chain(broker, top, *(f"s{n}" for n in range(1, length - 1)))
    bottom = await broker(f"s{length - 1}", parent=last.url, port=port)

    async def settled():
        nodes = {"s0": top, f"s{length - 1}": bottom}
        errors = [(await node.get("/v1/sites"))["uplink"]["error"] or "" for node in nodes.values()]
        sizes = [sum(up for *_, up in (await below(node)).values()) for node in nodes.values()]
        return any("makes the cycle" in error for error in errors) and length - 1 in sizes

    await eventually(settled)


async def test_sites_below_a_replaced_box_stay_listed_until_seen_or_retired(
    broker, start, tmp_path
):
    cloud = await start(Node(tmp_path, "cloud", ["broker", "manager"]))
    plant, line = await chain(broker, cloud, "plant", "line")
    others = await chain(broker, plant, "hall", "cell")

    def tree(**up):
        parents = {"plant": "cloud", "line": "plant", "hall": "plant", "cell": "hall"}
        return {name: (parents[name], "plant", is_up) for name, is_up in up.items()}

    await sees(cloud, tree(plant=True, line=True, hall=True, cell=True))
    for node in (plant, line, *others):
        await node.stop()
    shutil.rmtree(plant.settings.data)
    await plant.start()
    await sees(cloud, tree(plant=True, line=False, hall=False, cell=False))
    await line.start()
    await sees(cloud, tree(plant=True, line=True, hall=False, cell=False))
    await cloud.http.put("/v1/resources/site/hall", json={"retired": True})
    await sees(cloud, tree(plant=True, line=True))
