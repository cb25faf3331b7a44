"""How a service reaches the other services of its site, in this process or over REST."""

from collections.abc import Iterator
from contextlib import contextmanager

import httpx

from narrows.model.errors import Unavailable

# Callers set an overall deadline of their own, since httpx times each read separately.
_TIMEOUT = httpx.Timeout(None, connect=5)


class Peers:
    def __init__(self, token: str | None = None) -> None:
        self._headers = {"authorization": f"Bearer {token}".encode()} if token else {}
        self._clients: dict[str, httpx.AsyncClient] = {}

    def add(self, service: str, url: str, transport: httpx.AsyncBaseTransport | None) -> None:
        self._clients[service] = httpx.AsyncClient(
            base_url=url,
            transport=transport,
            headers=self._headers,  # type: ignore[arg-type]
            timeout=_TIMEOUT,
            # Long polls hold connections, and idle ones must close before the server's do.
            limits=httpx.Limits(max_connections=None, keepalive_expiry=2),
            trust_env=False,
        )

    def has(self, service: str) -> bool:
        """Whether this site is set up to have `service` at all."""
        return service in self._clients

    def client(self, service: str) -> httpx.AsyncClient:
        if service not in self._clients:
            raise Unavailable(f"This process has no {service}. Run one, and set {service}_url.")
        return self._clients[service]

    async def aclose(self) -> None:
        for client in self._clients.values():
            await client.aclose()


@contextmanager
def reaching(what: str) -> Iterator[None]:
    """Report a failure of transport to `what` as Unavailable."""
    try:
        yield
    except httpx.TransportError as error:
        raise Unavailable(f"Cannot reach {what}: {str(error) or type(error).__name__}") from error
