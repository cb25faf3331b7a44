"""One suite for an app behind the in-process transport and behind a socket."""

import asyncio
import contextlib
import gzip

import httpx
import pytest
from fastapi import FastAPI, Request, Response
from fastapi.responses import StreamingResponse
from prometheus_client import CollectorRegistry

from narrows.runtime.drain import Drain
from narrows.runtime.http import answer_errors_as_problems, long_poll, read_body
from narrows.runtime.inprocess import InProcessTransport
from narrows.runtime.requests import Requests
from tests.serving import eventually, serving

LIMIT = 1000


@pytest.fixture
def app():
    app = FastAPI()
    answer_errors_as_problems(app)
    app.state.drain = Drain(0)
    app.add_middleware(Requests, drain=app.state.drain, metrics=CollectorRegistry())
    app.state.proceed, app.state.waiting = asyncio.Event(), False

    @app.post("/echo")
    async def echo(request: Request, times: int = 1):
        return Response(times * await read_body(request, LIMIT))

    @app.get("/wait")
    async def wait(request: Request):
        app.state.waiting = True
        try:
            await long_poll(request, app.state.proceed.wait())
        finally:
            app.state.waiting = False

    @app.get("/broken")
    async def broken():
        async def body():
            yield b"first"
            await app.state.proceed.wait()
            raise OSError("broken on purpose")

        return StreamingResponse(body())

    @app.get("/bug")
    async def bug():
        raise KeyError("private")

    return app


@pytest.fixture(params=["in process", "socket"])
async def http(request, app):
    async with contextlib.AsyncExitStack() as stack:
        if request.param == "socket":
            route = {"base_url": await stack.enter_async_context(serving(app))}
        else:
            route = {"base_url": "http://app", "transport": InProcessTransport(app)}
        yield await stack.enter_async_context(
            httpx.AsyncClient(**route, timeout=60, trust_env=False)
        )


async def pieces(*contents):
    for content in contents:
        if isinstance(content, Exception):
            raise content
        yield content


async def test_bodies_are_limited_before_and_after_inflation(http):
    fits = bytes(LIMIT)
    for content, encoding, status in [
        (fits, "identity", 200),
        (pieces(fits[:1], fits[1:]), "identity", 200),
        (gzip.compress(fits), "gzip", 200),
        (fits + b"x", "identity", 413),
        (pieces(fits, b"x"), "identity", 413),
        (gzip.compress(fits + b"x"), "gzip", 413),
        (gzip.compress(fits)[:-4], "gzip", 400),
        (fits, "br", 415),
    ]:
        answer = await http.post("/echo", content=content, headers={"content-encoding": encoding})
        assert (answer.status_code, answer.content == fits) == (status, status == 200)


async def test_every_error_is_a_problem(http):
    for method, path, status, detail in [
        ("POST", "/echo?times=x", 400, "query.times"),
        ("GET", "/absent", 404, "/openapi.json"),
        ("GET", "/echo", 405, "GET /echo"),
        ("GET", "/bug", 500, "log has the cause"),
    ]:
        answer = await http.request(method, path)
        assert answer.headers["content-type"] == "application/problem+json"
        assert answer.json()["status"] == answer.status_code == status
        assert detail in answer.json()["detail"]


async def test_a_body_streams_and_a_broken_one_raises(http, app):
    async with http.stream("GET", "/broken") as answer:
        chunks = answer.aiter_bytes()
        assert await anext(chunks) == b"first"
        app.state.proceed.set()
        with pytest.raises(httpx.TransportError):
            await anext(chunks)


async def test_a_request_body_that_fails_raises_its_own_error(http):
    with pytest.raises(LookupError, match="mine"):
        await http.post("/echo", content=pieces(b"x", LookupError("mine")))


async def test_hanging_up_cancels_the_handler(http, app):
    asking = asyncio.create_task(http.get("/wait"))
    await eventually(lambda: app.state.waiting)
    asking.cancel()
    await eventually(lambda: not app.state.waiting)


async def test_a_stop_ends_a_long_poll(http, app):
    asking = asyncio.create_task(http.get("/wait"))
    await eventually(lambda: app.state.waiting)
    await app.state.drain.run()
    answer = await asking
    assert (answer.status_code, answer.headers["retry-after"]) == (503, "2")
