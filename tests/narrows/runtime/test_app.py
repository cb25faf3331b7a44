import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from fastapi import APIRouter
from fastapi.responses import StreamingResponse

from narrows.model.errors import BadInput, NarrowsError, Unavailable
from narrows.runtime.app import open_app
from narrows.runtime.peers import reaching
from narrows.runtime.relay import Part, Record, read_records
from narrows.runtime.server import listen
from narrows.runtime.service import Service
from narrows.runtime.settings import Settings
from narrows.runtime.tasks import background
from tests.serving import Node, eventually, starter


async def test_only_the_chosen_services_are_served(tmp_path):
    async with starter() as start:
        node = await start(Node(tmp_path, "cloud", ["manager", "broker"]))
        assert (await node.get("/readyz"))["services"] == ["manager", "broker"]
        paths = (await node.get("/openapi.json"))["paths"]
    assert {"/v1/sites", "/v1/resources/{kind}/{name}"} <= paths.keys()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["broker", "manager"]


async def test_a_service_that_has_stopped_is_unreachable_to_those_that_outlive_it(
    tmp_path, monkeypatch
):
    router, happened = APIRouter(), []

    @router.get("/internal/slow")
    async def slow():
        happened.append("called")
        try:
            await asyncio.Event().wait()
        finally:
            happened.append("cut")

    @router.get("/internal/long")
    async def long():
        return StreamingResponse(iter([b"piece"] * 100))

    @asynccontextmanager
    async def callee():
        yield
        happened.append("stopped")

    @asynccontextmanager
    async def caller(peers):
        under_way = asyncio.create_task(peers.request("callee", "/internal/slow", within_s=5))
        async with peers.client("callee").stream("GET", "/internal/long") as unread:
            await eventually(lambda: happened)
            yield
            with pytest.raises(Unavailable, match="before its answer"), reaching("it"):
                await unread.aread()
        with pytest.raises(Unavailable, match="before its answer"):
            await under_way
        with pytest.raises(Unavailable, match="has stopped"):
            await peers.request("callee", "/internal/slow", within_s=5)

    def create_caller(context):
        return Service(APIRouter(), lambda: caller(context.peers))

    points = [
        SimpleNamespace(name="caller", load=lambda: create_caller),
        SimpleNamespace(name="callee", load=lambda: lambda _: Service(router, callee)),
    ]
    monkeypatch.setattr("narrows.runtime.app.entry_points", lambda group: points)
    with open_app(Settings(site="a", data=tmp_path)) as app:
        async with app.router.lifespan_context(app):
            pass
    assert happened == ["called", "cut", "stopped"]


def test_an_unknown_service_is_refused(tmp_path):
    settings = Settings(site="a", data=tmp_path, services="borker")
    with pytest.raises(BadInput, match="no service 'borker'"), open_app(settings):
        pass


def test_a_port_in_use_is_refused():
    with listen("127.0.0.1", 0) as taken, pytest.raises(NarrowsError, match="another --listen"):
        listen(*taken.getsockname())


async def test_a_failed_loop_is_logged_at_once_and_raised_at_the_end(caplog):
    async def fail():
        raise Unavailable("on purpose")

    with pytest.raises(Unavailable):
        async with background(fail(), asyncio.Event().wait()):
            await eventually(lambda: "on purpose" in caplog.text)


async def test_records_are_read_however_they_are_cut_and_a_torn_one_is_not():
    records = [Record(Part.STATUS, 1, b"200"), Record(Part.BODY, 2**40, b"body"), Record(2, 3)]

    async def byte_by_byte():
        for byte in b"".join(record.encode() for record in records) + records[1].encode()[:-1]:
            yield bytes([byte])

    assert [record async for record in read_records(byte_by_byte())] == records


async def test_a_failed_loop_fails_the_health_checks(tmp_path):
    async def fail():
        raise KeyError("on purpose")

    async with starter() as start:
        node = await start(Node(tmp_path, "cloud", ["datastore"], APIRouter()))
        with pytest.raises(KeyError):
            async with node.context.health.vital("datastore", fail()):
                await eventually(lambda: node.context.health.broken)
        for path in ("/healthz", "/readyz"):
            assert (await node.http.get(path)).status_code == 503
        assert "restart" in (await node.get("/v1/status"))["degraded"]["datastore"]


@pytest.mark.parametrize(
    ("theirs", "complaint"),
    [
        ({"site": "cloud", "services": ["manager"], "token": "other"}, "the same token"),
        ({"site": "other", "services": ["manager"], "token": "ours"}, "of the site 'other'"),
        ({"site": "cloud", "services": ["broker"], "token": "ours"}, "runs the broker"),
    ],
)
async def test_a_service_that_is_not_the_one_meant_is_named(tmp_path, theirs, complaint):
    async with starter() as start:
        other = await start(Node(tmp_path / "other", **theirs))
        node = Node(tmp_path, "cloud", ["broker"], token="ours", manager_url=other.url)
        status = await (await start(node)).get("/v1/status")
    assert status["services"] == {"broker": True, "manager": False}
    assert complaint in status["degraded"]["manager"]
