"""Runs services for tests: on the test's own event loop, or as real processes."""

import asyncio
import contextlib
import hashlib
import inspect
import json
import os
import socket
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import httpx

from narrows.runtime import app as app_module
from narrows.runtime.server import Server, listen
from narrows.runtime.service import Service
from narrows.runtime.settings import Settings


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


async def eventually(check):
    """The first true result of `check`, which may be async. A refused connection is false."""
    async with asyncio.timeout(60):
        while True:
            with contextlib.suppress(httpx.TransportError):
                result = check()
                if result := await result if inspect.isawaitable(result) else result:
                    return result
            await asyncio.sleep(0.02)


def events(log):
    """Each line of a site's log, all of which must be JSON."""
    return [json.loads(line) for line in log.splitlines()]


def errors(log):
    return [event for event in events(log) if event["level"] in ("error", "critical")]


class _ServerWithoutSignals(Server):
    def capture_signals(self):
        return contextlib.nullcontext()


@contextlib.asynccontextmanager
async def serving(app, port=0):
    """Yields the URL at which `app` answers."""
    with listen("127.0.0.1", port) as listener:
        server = _ServerWithoutSignals(app)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        task = asyncio.create_task(server.serve([listener]))
        await eventually(lambda: server.started or task.done())
        try:
            yield url
        finally:
            server.should_exit = True
            await task


class Node:
    """What one `narrows serve` would run, with the routes of `router` as its datastore."""

    def __init__(self, data, site, services, router=None, port=0, **settings):
        self.settings = Settings(site=site, data=data, services=services, **settings)
        self._router = router
        self._port = port
        self._running = contextlib.AsyncExitStack()

    async def start(self):
        def stand_in(context):
            self.context = context
            return Service(self._router, contextlib.nullcontext)

        points = [
            SimpleNamespace(name="datastore", load=lambda: stand_in),
            *app_module.entry_points(group="narrows.services", name="broker"),
            *app_module.entry_points(group="narrows.services", name="manager"),
        ]
        with mock.patch.object(app_module, "entry_points", return_value=points):
            app = self._running.enter_context(app_module.open_app(self.settings))
        self.url = await self._running.enter_async_context(serving(app, self._port))
        self._port = httpx.URL(self.url).port
        token = self.settings.token
        headers = {b"authorization": f"Bearer {token.get_secret_value()}".encode()} if token else {}
        self.http = await self._running.enter_async_context(
            httpx.AsyncClient(base_url=self.url, headers=headers, timeout=60, trust_env=False)
        )
        return self

    async def stop(self):
        await self._running.aclose()

    async def create_token(self, name, *scopes, **limits):
        secret = f"{name}-sécret"
        spec = {"sha256": hashlib.sha256(secret.encode()).hexdigest(), "scopes": scopes, **limits}
        (await self.http.put(f"/v1/resources/token/{name}", json=spec)).raise_for_status()
        return secret

    async def get(self, path, **params):
        return (await self.http.get(path, params=params)).raise_for_status().json()


class Process:
    """A real `narrows serve`."""

    def __init__(self, data, site, services, *flags, **variables):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self._log = data.with_suffix(".log")
        self._command = [sys.executable, "-m", "narrows", "serve", "--site", site, "--data", data]
        self._command += ["--listen", f"127.0.0.1:{port}", "--services", services, *flags]
        self._variables = {f"NARROWS_{key.upper()}": value for key, value in variables.items()}

    async def start(self):
        with self._log.open("a") as log:
            self.popen = subprocess.Popen(
                self._command, stdout=log, stderr=log, env=os.environ | self._variables
            )
        async with httpx.AsyncClient(trust_env=False) as http:

            async def is_ready():
                assert self.popen.poll() is None, self.log
                return (await http.get(f"{self.url}/readyz")).is_success

            await eventually(is_ready)
        return self

    async def stop(self):
        """SIGKILL."""
        self.popen.kill()
        await asyncio.to_thread(self.popen.wait)

    async def terminate(self):
        """SIGTERM. Returns the exit status."""
        self.popen.terminate()
        return await asyncio.to_thread(self.popen.wait)

    @property
    def log(self):
        return self._log.read_text()


@contextlib.asynccontextmanager
async def starter():
    """Yields a function that starts a thing, which is stopped when the block ends."""
    things = {}

    async def start(thing):
        things[id(thing)] = thing
        return await thing.start()

    try:
        yield start
    finally:
        # Together, since uvicorn sleeps through most of a stop.
        stops = [thing.stop() for thing in things.values()]
        for fault in filter(None, await asyncio.gather(*stops, return_exceptions=True)):
            raise fault
