"""Duplicate names and cycles, at any depth."""

import shutil
from itertools import pairwise

import pytest

from tests.broker.fakes import Wan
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


@pytest.fixture(params=[2, 4])
async def ring(request, broker, start):
    """Sites that each dial the one before, and the WANs that they dial through, all held shut."""
    nodes, wans = [], []
    for n in range(request.param):
        wans.append(await start(Wan()))
        wans[n].open.clear()
        nodes.append(await broker(f"s{n}", parent=wans[n].url))
    for n, wan in enumerate(wans):
        wan.target = nodes[n - 1].url
    return nodes, wans


async def top_of(nodes):
    """The one site that is refused, once all the others are connected below it."""

    async def settled():
        views = {node: await node.get("/v1/sites") for node in nodes}
        top, *others = sorted(views, key=lambda node: views[node]["uplink"]["connected"])
        refused = "makes the cycle" in (views[top]["uplink"]["error"] or "")
        reached = sum(site["connected"] for site in views[top]["sites"])
        linked = sum(views[node]["uplink"]["connected"] for node in others)
        return refused and reached == linked == len(others) and top

    return await eventually(settled)


async def test_the_link_that_would_close_a_cycle_is_refused_and_no_other(ring):
    nodes, wans = ring
    since = []
    for node, wan in zip(nodes[1:], wans[1:], strict=True):
        wan.open.set()
        since.append(await uplink(node, "connected_at"))
    wans[0].open.set()
    assert await top_of(nodes) is nodes[0]
    assert [await uplink(node, "connected_at") for node in nodes[1:]] == since


async def test_a_cycle_whose_links_all_come_at_once_is_cut_in_one_place(ring):
    nodes, wans = ring
    for wan in wans:
        wan.open.set()
    top = nodes.index(await top_of(nodes))
    names = [f"s{(top + n) % len(nodes)}" for n in range(len(nodes))]
    await sees(nodes[top], {name: (above, names[1], True) for above, name in pairwise(names)})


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
