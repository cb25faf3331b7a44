"""Calls to the sites below, through this site's broker."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

import httpx

from narrows.formats.problems import read_problem
from narrows.model.errors import NarrowsError, SiteUnreachable, TooLarge, Unavailable
from narrows.model.link import LinkRoute, Sites
from narrows.runtime.payer import paying
from narrows.runtime.peers import Peers, reaching
from narrows.runtime.relay import RELAY_PATH, Part, Record, read_records

__all__ = ["Remote", "Reply", "SiteUnreachable"]

_BROKER_ANSWERS_WITHIN_S = 10
_SUSPECT_ANSWERS_WITHIN_S = 1
_WATCH_S = 300
_MAX_PROBLEM_BYTES = 2**20


class Remote:
    def __init__(self, peers: Peers) -> None:
        self._peers = peers

    async def sites(
        self, after: str | None = None, wait_s: float = 0, *, suspect: bool = False
    ) -> Sites:
        """The sites below, once their version differs from `after` or `wait_s` has passed.

        Raises Unavailable if the broker cannot be reached, and sooner for one that is `suspect`.
        """
        query = {} if after is None else {"after": after, "wait_s": str(wait_s)}
        within_s = wait_s + (_SUSPECT_ANSWERS_WITHIN_S if suspect else _BROKER_ANSWERS_WITHIN_S)
        try:
            return await self._peers.fetch(
                "broker", "/v1/sites", Sites, params=query, within_s=within_s
            )
        except NarrowsError as error:
            raise Unavailable(error.detail) from error

    def trees(self) -> AsyncIterator[tuple[Sites, bool]]:
        """The sites below, now and after each change, and whether the broker was away before."""
        return self._peers.tree_watch.follow(partial(self.sites, wait_s=_WATCH_S))

    @asynccontextmanager
    async def call(
        self, site: str, route: LinkRoute, body: bytes, *, timeout_s: float
    ) -> AsyncIterator["Reply"]:
        """POST `body` to a direct child. Leaving the block early cancels the far handler.

        `timeout_s` covers the reply's body too. Raises SiteUnreachable if no whole answer comes,
        and the far service's own error if it answers with one.
        """
        attempt = _Attempt(site, timeout_s)
        query = {"site": site, "path": route.path, "timeout_s": str(max(timeout_s, 0))}
        query |= paying()
        async with attempt.step():
            broker = self._peers.client("broker")
            request = broker.build_request("POST", RELAY_PATH, params=query, content=body)
            response = await broker.send(request, stream=True)
        try:
            if not response.is_success:
                async with attempt.step():
                    await response.aread()
                    raise _broker_failed(response)
            reply = Reply(read_records(response.aiter_bytes()), attempt)
            await reply._raise_for_status()
            yield reply
        finally:
            await response.aclose()


class Reply:
    """A far service's successful answer. Its body can be read once."""

    def __init__(self, records: AsyncIterator[Record], attempt: "_Attempt") -> None:
        self.link_bytes = 0
        """What the call has put on the link, both ways. Final once the body has been read."""
        self._records = records
        self._attempt = attempt

    async def chunks(self) -> AsyncIterator[bytes]:
        """The body as it arrives. Raises SiteUnreachable if it is cut short."""
        while (record := await self._next()).part == Part.BODY:
            yield record.content

    async def read(self, max_bytes: int) -> bytes:
        content = bytearray()
        async for chunk in self.chunks():
            content += chunk
            if len(content) > max_bytes:
                raise TooLarge(f"Another site sent a message of over {max_bytes} bytes.")
        return bytes(content)

    async def _next(self) -> Record:
        async with self._attempt.step():
            record = await anext(self._records, None)
            if record is None:
                raise Unavailable("This site's broker stopped before the answer was complete.")
            self.link_bytes = record.link_bytes
            if record.part == Part.LOST:
                raise Unavailable(record.content.decode())
            if record.part == Part.END:
                # Reading to the very end lets the connection to the broker be used again.
                await anext(self._records, None)
            return record

    async def _raise_for_status(self) -> None:
        status = int((await self._next()).content)
        if httpx.codes.is_success(status):
            return
        body = b""
        async for chunk in self.chunks():
            body += chunk
            if len(body) > _MAX_PROBLEM_BYTES:
                break
        error = read_problem(status, body)
        raise self._attempt.failure(error.detail) if error.facts.get("stopping") else error


class _Attempt:
    """One call's deadline, and the one way in which it reports getting no answer."""

    def __init__(self, site: str, timeout_s: float) -> None:
        self._site = site
        self._timeout_s = timeout_s
        self._deadline = asyncio.get_running_loop().time() + timeout_s

    @asynccontextmanager
    async def step(self) -> AsyncIterator[None]:
        try:
            with reaching("this site's broker"):
                async with asyncio.timeout_at(self._deadline):
                    yield
        except TimeoutError:
            raise self.failure(f"No whole answer came within {self._timeout_s:.3g} s.") from None
        except Unavailable as error:
            raise self.failure(error.detail) from error

    def failure(self, reason: str) -> SiteUnreachable:
        return SiteUnreachable(f"Site {self._site!r} is out of reach. {reason}", site=self._site)


def _broker_failed(response: httpx.Response) -> Unavailable:
    problem = read_problem(response.status_code, response.content)
    return Unavailable(f"This site's broker answered {response.status_code}: {problem.detail}")
