"""Keeps links open to the peers that the operator has named, and to those that gossip asks for."""

import asyncio
import ipaddress
import logging
import random
import time
from collections.abc import Collection
from contextlib import suppress
from urllib.parse import urlsplit

from narrows.model.link import Dial
from narrows.model.outside import is_allowed_url
from narrows.runtime.service import Context
from narrows.runtime.settings import Settings, is_loopback
from narrows_broker.dialling import PEER, Dialled, Target, base_url, exchange_greetings
from narrows_broker.greeting import PROTOCOL, Hello, Refused
from narrows_broker.meter import Meter
from narrows_broker.peer_links import PeerLinks
from narrows_broker.socket_count import FAILED_DIAL_BYTES, HANDSHAKE_BYTES, estimated
from narrows_broker.uplink import STEADY_S, redial_delay_s
from narrows_broker.wire import LinkError

log = logging.getLogger(__name__)

_REVIEW_EVERY_S, _MOST_REFERRALS = 5, 8
_LEAST_DELAY_S = 5
"""For an address that nobody has named."""


def own_url(settings: Settings) -> str | None:
    """Where peers are told that they can dial this site."""
    if settings.peer_url:
        return None if settings.peer_url == "none" else base_url(str(settings.peer_url))
    host = settings.address[0]
    with suppress(ValueError):
        if ipaddress.ip_address(host).is_unspecified:
            return None
    if is_loopback(host) and not all(is_loopback(_host(str(one))) for one in settings.peers):
        return None
    return f"{'https' if settings.tls_cert else 'http'}://{settings.listen}"


def _host(url: str) -> str:
    return urlsplit(url).hostname or ""


class _Referred(Refused):
    def __init__(self, reason: str, others: list[str]) -> None:
        super().__init__(reason)
        self.others = others


class PeerDialler:
    def __init__(self, context: Context, links: PeerLinks) -> None:
        self.dials: dict[str, Dial] = {}
        self._context, self._links = context, links
        self._named = {base_url(str(url)) for url in context.settings.peers}
        self._wanted, self._tasks = set(self._named), dict[str, asyncio.Task[None]]()

    def want(self, urls: Collection[str]) -> None:
        """Beside those that are named, and in place of those asked for before."""
        self._wanted = self._named.union(urls)
        self._links.note_change()

    async def keep_dialling(self) -> None:
        async with asyncio.TaskGroup() as group:
            while True:
                for url in self._tasks.keys() - self._wanted:
                    self._tasks.pop(url).cancel()
                    del self.dials[url]
                for url in sorted(self._wanted - self._tasks.keys()):
                    dial = self.dials[url] = Dial(url=url, named=url in self._named)
                    self._tasks[url] = group.create_task(self._keep_linked(dial))
                self._links.note_change()
                while not await self._links.changed.until(self._review, _REVIEW_EVERY_S):
                    pass

    def _review(self) -> bool:
        failures = (one for one in self.dials.values() if one.named and one.error)
        one = next(failures, None) if self._links.is_alone else None
        fault = f"No peer is linked. At {one.url}: {one.error}" if one else None
        self._context.health.report("peers", self._links.account.why_spent or fault, quietly=True)
        return self._wanted != self._tasks.keys()

    async def _keep_linked(self, dial: Dial) -> None:
        outage_began = time.monotonic()
        while True:
            began = time.monotonic()
            try:
                failure = await self._link_somewhere(dial)
            except LinkError as error:
                failure = error
            except Exception:
                log.exception("Dialling failed")
                failure = LinkError("The broker failed. Its log has the cause.")
            if dial.connected and time.monotonic() - began > STEADY_S:
                outage_began = time.monotonic()
            if failure is None:
                dial.error = None
                return
            if dial.named and str(failure) != dial.error:
                log.warning("No link to the peer at %s. %s", dial.url, failure)
            dial.connected, dial.error = False, str(failure)
            self._links.note_change()
            is_refused, outage_s = isinstance(failure, Refused), time.monotonic() - outage_began
            delay_s = redial_delay_s(outage_s, is_refused, random.random())
            await asyncio.sleep(delay_s if dial.named else max(delay_s, _LEAST_DELAY_S))

    async def _link_somewhere(self, dial: Dial) -> LinkError | None:
        """A named peer that has no room sends its callers on, so that any number can name it."""
        url, allowed = dial.url, self._context.settings.outside_addresses
        for _ in range(_MOST_REFERRALS * dial.named):
            try:
                return await self._link_once(url, dial)
            except _Referred as refusal:
                if not (others := [one for one in refusal.others if is_allowed_url(allowed, one)]):
                    raise
                url = random.choice(others)
        return await self._link_once(url, dial)

    async def _link_once(self, url: str, dial: Dial) -> LinkError | None:
        """Returns why the link ended, or None if the dial is of this site's own address."""
        links, settings, opening = self._links, self._context.settings, Meter()
        target = Target(PEER, url, settings.peer_token, self._context.peers.trusted)
        links.check_room()
        links.account.charge(FAILED_DIAL_BYTES)
        connection = await target.dial(opening)
        try:
            hello = Hello(
                protocol=PROTOCOL,
                site=settings.site,
                identity=links.identity,
                heartbeat_s=settings.heartbeat_s,
                url=own_url(settings),
            )
            welcome = await exchange_greetings(socket := Dialled(connection), hello, opening, PEER)
            links.account.charge(estimated(opening.link_bytes.total))
            links.account.charge(HANDSHAKE_BYTES * url.startswith("https"))
            dial.site = welcome.site
            if welcome.is_itself and url == dial.url:
                return None
            if welcome.refused:
                raise _Referred(f"The peer refused the link. {welcome.refused}", welcome.others)
            links.check_room()
            dial.connected, dial.error = True, None
            with links.entered(welcome.site, "child", opening, url) as link:
                await links.carry(welcome.site, link, socket, settings.heartbeat_s)
            return LinkError(link.closed_because)
        finally:
            connection.transport.abort()
