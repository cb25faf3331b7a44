import asyncio

import orjson
import pytest
from click.testing import CliRunner
from fastapi import APIRouter

from narrows.cli import main
from tests.serving import Node, eventually, free_port, starter

STREAM = "[red]vibration[/red] :smile: \x9b2J"
NO_MANAGER = "No manager runs at this URL, so its part is not shown."

datastore = APIRouter()


@datastore.get("/v1/streams")
def streams():
    return {"streams": [{"name": STREAM}, {"name": "only-below"}]}


@datastore.get("/v1/partitions")
def partitions():
    own = {"stream": STREAM, "replica": False, "rows": 1000, "bytes": 2000}
    replica = {"stream": STREAM, "replica": True, "rows": 7, "bytes": 90}
    return {"partitions": [own, own, replica], "open": [{"stream": STREAM, "rows": 5}]}


@pytest.fixture
async def node(tmp_path_factory):
    async with starter() as start:
        yield lambda name, services, **settings: start(
            Node(tmp_path_factory.mktemp("site"), name, services, datastore, **settings)
        )


async def status(url, *flags):
    return await asyncio.to_thread(CliRunner().invoke, main, ["status", "--url", url, *flags])


def lines(result):
    assert result.exit_code == 0, result.output
    return [" ".join(line.split()) for line in result.output.splitlines()]


async def test_a_whole_site_and_a_lone_broker(node):
    cloud = await node("cloud", ["datastore", "broker"])
    plant = await node("[bold]plant", ["broker"], parent=cloud.url)

    async def connected():
        return (await plant.get("/v1/sites"))["uplink"]["connected"]

    await eventually(connected)
    shown = lines(await status(cloud.url))
    assert any(line.startswith("[bold]plant cloud connected") for line in shown)
    assert "Link Direction Control Query Pipeline Replication Total" in shown
    assert r"[red]vibration[/red] :smile: \x9b2J 5 2,000 2 4.0 kB 7 1 90 bytes" in shown
    assert "only-below 0 0 0 0 bytes 0 0 0 bytes" in shown

    everything = orjson.loads((await status(cloud.url, "--json")).output)
    assert everything["sites"][0]["link_bytes"]["up"]["control"] > 0
    assert (len(everything["partitions"]), everything["unavailable"]) == (3, [NO_MANAGER])

    shown = lines(await status(plant.url))
    assert f"Uplink to cloud at {cloud.url}: connected" in shown
    assert shown[-2:] == [NO_MANAGER.replace("manager", "datastore"), NO_MANAGER]


async def test_a_lone_datastore_with_a_token(node):
    site = await node("plant", ["datastore"], token="secret")
    refused = await status(site.url)
    assert (refused.exit_code, "--token" in refused.output) == (1, True)
    assert "No broker runs" in lines(await status(site.url, "--token", "secret"))[-2]


async def test_no_site():
    result = await status(f"http://127.0.0.1:{free_port()}")
    assert (result.exit_code, "Cannot reach" in result.output) == (1, True)
