"""How a service reaches the other services of its site, in this process or over REST."""

import asyncio
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import httpx
from pydantic import BaseModel, ValidationError
from starlette.types import ASGIApp

from narrows.backends.http import HttpClient
from narrows.formats.problems import read_problem
from narrows.model.errors import Forbidden, NarrowsError, Unauthorized, Unavailable
from narrows.runtime import request_ids
from narrows.runtime.inprocess import InProcessTransport
from narrows.runtime.tree_watch import TreeWatch

M = TypeVar("M", bound=BaseModel)

IN_PROCESS_HOST = "in-process.invalid"
SERVICE_AGENT = b"narrows-service"

# Callers set an overall deadline of their own, since httpx times each read separately.
_TIMEOUT = httpx.Timeout(None, connect=5)


class Peers:
    def __init__(self, secret: str | None, trusted: ssl.SSLContext) -> None:
        self.local: list[str] = []
        """The services in this process."""
        self.remote: dict[str, list[str]] = {}
        """By the URL of each other process, its services."""
        self._headers = {"user-agent": SERVICE_AGENT.decode()}
        self._headers |= {"authorization": f"Bearer {secret}"} if secret else {}
        self.trusted = trusted
        self.tree_watch = TreeWatch()
        self._clients: dict[str, HttpClient] = {}
        self._in_process: dict[str, InProcessTransport] = {}

    def add_local(self, service: str, app: ASGIApp) -> None:
        self.local.append(service)
        self._in_process[service] = InProcessTransport(app)
        self._add(service, f"http://{IN_PROCESS_HOST}", self._in_process[service])

    async def stop_calls_to(self, service: str) -> None:
        """Before a service of this process stops, since the others may outlive it."""
        await self._in_process[service].stop()

    def add_remote(self, service: str, url: str) -> None:
        self.remote.setdefault(url, []).append(service)
        self._add(service, url, None)

    @property
    def services(self) -> list[str]:
        """All that this site is set up to have."""
        return list(self._clients)

    @property
    def one_of_each_process(self) -> list[str]:
        """A service through which to reach each process of the site."""
        return [names[0] for names in (self.local, *self.remote.values())]

    def has(self, service: str) -> bool:
        return service in self._clients

    def client(self, service: str) -> HttpClient:
        if service not in self._clients:
            raise Unavailable(f"This process has no {service}. Run one, and set {service}_url.")
        return self._clients[service]

    async def request(
        self, service: str, path: str, *, within_s: float, method: str = "GET", **options: Any
    ) -> httpx.Response:
        """A successful answer. Raises the service's own error, or Unavailable."""
        try:
            with reaching(f"this site's {service}"):
                async with asyncio.timeout(within_s):
                    response = await self.client(service).request(method, path, **options)
        except TimeoutError:
            raise Unavailable(f"This site's {service} gave no answer in {within_s:g} s.") from None
        if response.is_success:
            return response
        problem = read_problem(response.status_code, response.content)
        # A service may read every stream, so a refusal that names one is meant for its user.
        if isinstance(problem, Unauthorized | Forbidden) and "stream" not in problem.facts:
            raise NarrowsError(
                f"This site's {service} refuses its other services. Give all the same token."
            )
        raise problem

    async def fetch(self, service: str, path: str, kind: type[M], **options: Any) -> M:
        """`request`, for an answer in JSON."""
        response = await self.request(service, path, **options)
        try:
            return kind.model_validate_json(response.content)
        except ValidationError as error:
            raise NarrowsError(
                f"What answers at {service}_url is not a {service}. Correct it."
            ) from error

    async def aclose(self) -> None:
        for client in self._clients.values():
            await client.aclose()

    def _add(self, service: str, url: str, transport: httpx.AsyncBaseTransport | None) -> None:
        self._clients[service] = HttpClient(
            base_url=url,
            transport=transport,
            headers=self._headers,
            timeout=_TIMEOUT,
            # Long polls hold connections, and idle ones must close before the server's do.
            limits=httpx.Limits(max_connections=None, keepalive_expiry=2),
            verify=self.trusted,
            trust_env=False,
            event_hooks={"request": [_pass_request_id]},
        )


async def _pass_request_id(request: httpx.Request) -> None:
    if request_id := request_ids.current():
        request.headers[request_ids.HEADER] = request_id


@contextmanager
def reaching(what: str) -> Iterator[None]:
    """Report a failure of transport to `what` as Unavailable."""
    try:
        yield
    except httpx.TransportError as error:
        cause = (str(error) or type(error).__name__).rstrip(".")
        raise Unavailable(f"Cannot reach {what}: {cause}.") from error
