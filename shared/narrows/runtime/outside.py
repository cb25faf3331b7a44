"""Calls to programs outside the site."""

import asyncio
import random
import ssl
from collections.abc import Iterator
from pathlib import Path

import httpx

from narrows.backends.http import HttpClient
from narrows.formats.templates import Body
from narrows.model.errors import BadInput, Unavailable
from narrows.model.outside import Webhook
from narrows.runtime.peers import reaching
from narrows.runtime.settings import Settings

FIRST_PAUSE_S, LAST_PAUSE_S = 0.1, 30

# These say that this one message will never do. Any other status is the receiver's trouble.
_REFUSALS = (400, 413, 422)
_MAX_ANSWER_BYTES = 65_536


class Refused(BadInput):
    """The receiver will not take this message, so it must not hold up the next."""


def pauses() -> Iterator[float]:
    """Before each further attempt."""
    pause_s = FIRST_PAUSE_S
    while True:
        yield pause_s * random.uniform(0.5, 1)
        pause_s = min(2 * pause_s, LAST_PAUSE_S)


def trusting_also(ca: Path | None) -> ssl.SSLContext:
    """The system's authorities, beside the site's own. It blocks."""
    trusted = ssl.create_default_context()
    if ca:
        trusted.load_verify_locations(ca)
    return trusted


class Outside:
    """Follows no redirect, uses no proxy, and sends none of the site's credentials."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._clients: dict[bool, HttpClient] = {}

    async def send(self, webhook: Webhook, body: Body, identity: str, method: str = "POST") -> None:
        """One attempt. Raises Refused, Forbidden for an address not allowed, or Unavailable.

        No error quotes the URL's path or the answer, which may hold secrets.
        """
        webhook.check_allowed(self._settings.outside_addresses)
        where = f"{webhook.url.host}:{webhook.url.port}"
        headers = httpx.Headers({"content-type": body.content_type, "idempotency-key": identity})
        headers.update(webhook.headers)
        try:
            with reaching(where):
                async with asyncio.timeout(webhook.timeout_s):
                    status = await self._exchange(method, str(webhook.url), body, headers)
        except TimeoutError:
            raise Unavailable(f"{where} gave no answer in {webhook.timeout_s:g} s.") from None
        if not httpx.codes.is_success(status):
            raise (Refused if status in _REFUSALS else Unavailable)(f"{where} answered {status}.")

    async def aclose(self) -> None:
        for client in self._clients.values():
            await client.aclose()

    async def _exchange(self, method: str, url: str, body: Body, headers: httpx.Headers) -> int:
        if (tls := url.startswith("https:")) not in self._clients:
            self._clients.setdefault(tls, await asyncio.to_thread(self._new_client, tls))
        client = self._clients[tls]
        async with client.stream(method, url, content=body.content, headers=headers) as answer:
            client.cookies.clear()
            # Reading a short answer to its end lets the connection be used again.
            async for _ in answer.aiter_raw():
                if answer.num_bytes_downloaded > _MAX_ANSWER_BYTES:
                    break
            return answer.status_code

    def _new_client(self, tls: bool) -> HttpClient:
        ca = self._settings.tls_ca
        trusted = trusting_also(ca) if tls else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        return HttpClient(
            headers={"user-agent": "narrows"},
            timeout=None,
            limits=httpx.Limits(max_connections=None, keepalive_expiry=4),
            verify=trusted,
            trust_env=False,
        )
