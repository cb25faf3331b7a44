"""Links to peers, whichever end has dialled. They carry gossip, and nothing else."""

import asyncio
import logging
import random
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial

from fastapi import WebSocket

from narrows.model.link import Peer
from narrows.model.names import fold
from narrows.runtime.auth import grant_of
from narrows.runtime.service import Context
from narrows.runtime.tasks import Signal, background
from narrows_broker.accepting import UPGRADE_RESPONSE_BYTES, Accepted, request_bytes
from narrows_broker.forward import forward
from narrows_broker.greeting import (
    GREETING_TIMEOUT_S,
    MAX_REFERRALS,
    PROTOCOL,
    Hello,
    Refused,
    Welcome,
    read_greeting,
    written,
)
from narrows_broker.link import Link, Socket
from narrows_broker.memory import PeerMeters, State
from narrows_broker.meter import Meter
from narrows_broker.peer_account import PeerAccount
from narrows_broker.socket_count import estimated
from narrows_broker.wire import LinkError, Role, socket_bytes

log = logging.getLogger(__name__)

_REMEMBERED_PEERS = 1024
_REVIEW_EVERY_S, _PROBE_S = 1, 3


class PeerLinks:
    """Two sites that dial each other have two links. Calls take the newer."""

    def __init__(self, context: Context, state: State, account: PeerAccount) -> None:
        self.account, self.identity = account, state.identity
        self.version, self.changed = secrets.token_hex(4), Signal()
        self._context, self._meters = context, state.peers
        self._links: dict[str, list[Link]] = {}
        self._urls: dict[Link, str] = {}

    @property
    def is_alone(self) -> bool:
        return not self._links

    def link(self, site: str) -> Link | None:
        return links[-1] if (links := self._links.get(fold(site))) else None

    def peers(self) -> list[Peer]:
        # Copied in one step, since metrics are read in another thread.
        return [one.shown(key in self._links) for key, one in list(self._meters.items())]

    def note_change(self) -> None:
        self.version = secrets.token_hex(4)
        self.changed.notify()

    def check_room(self) -> None:
        if spent := self.account.why_spent:
            raise Refused(spent)
        if sum(map(len, self._links.values())) >= (most := self._context.settings.max_peers):
            site = self._context.settings.site
            raise Refused(f"Site {site!r} has its limit of {most} links to peers. Raise max_peers.")

    async def serve(self, websocket: WebSocket) -> None:
        """Returns when the link has ended, or has been refused."""
        socket, site, opening = Accepted(websocket), self._context.settings.site, Meter()
        with suppress(LinkError, TimeoutError):
            await socket.accept()
            async with asyncio.timeout(GREETING_TIMEOUT_S):
                greeting = await socket.receive()
            hello, welcome = None, Welcome(protocol=PROTOCOL, site=site)
            try:
                hello = read_greeting(Hello, greeting, "peer")
                if fold(hello.site) == fold(site):
                    welcome.is_itself = hello.identity == self.identity
                    hello = None
                    raise Refused(f"Both sites are named {site!r}. Rename one.")
                self.check_room()
            except Refused as refusal:
                urls = list(set(self._urls.values()))
                welcome.refused = str(refusal)
                welcome.others = random.sample(urls, min(len(urls), MAX_REFERRALS)) if hello else []
            answer = written(welcome)
            up = request_bytes(websocket) + socket_bytes(len(greeting), "child")
            down = UPGRADE_RESPONSE_BYTES + socket_bytes(len(answer), "parent")
            opening.count("child", "control", up)
            opening.count("parent", "control", down)
            self.account.charge(estimated(up) + estimated(down))
            if welcome.refused or not hello:
                await socket.send(answer)
                return
            with self.entered(hello.site, "parent", opening, hello.url) as link:
                await socket.send(answer)
                async with background(self._end_when_revoked(websocket, link)):
                    await self.carry(hello.site, link, socket, hello.heartbeat_s)

    @contextmanager
    def entered(self, site: str, role: Role, opening: Meter, url: str | None) -> Iterator[Link]:
        """The end that has dialled has the role of a child. `opening` is what that has cost."""
        meters = self._meters_of(site)
        meter = meters.dialled if role == "child" else meters.accepted
        meter.count("child", "control", opening.link_bytes.up["control"])
        meter.count("parent", "control", opening.link_bytes.down["control"])
        meter.heard()
        link = Link(role, meter, partial(forward, self._context, "peer"), self.account, "peer")
        (links := self._links.setdefault(fold(site), [])).append(link)
        self._urls |= {link: url} if url else {}
        self.note_change()
        log.info("Linked to the peer %r", site)
        try:
            yield link
        finally:
            link.close("The connection closed.")
            links.remove(link)
            self._urls.pop(link, None)
            if not links:
                del self._links[fold(site)]
            self.note_change()
            log.info("A link to the peer %r has ended. %s", site, link.closed_because)

    async def carry(self, site: str, link: Link, socket: Socket, heartbeat_s: float) -> None:
        async def hang_up_when_spent() -> None:
            while not (spent := self.account.why_spent):  # noqa: ASYNC110
                await asyncio.sleep(_REVIEW_EVERY_S)
            link.close(spent)

        async def end_if_dead(older: Link) -> None:
            # A call that waits on it would hold up all gossip with this peer.
            if not await older.answers_within(_PROBE_S):
                older.close("The peer has connected anew.")

        others = [end_if_dead(one) for one in self._links[fold(site)] if one is not link]
        async with background(hang_up_when_spent(), *others):
            await link.run(socket, heartbeat_s)

    async def _end_when_revoked(self, websocket: WebSocket, link: Link) -> None:
        keyring, grant = self._context.keyring, grant_of(websocket)
        await keyring.changed.until(lambda: not keyring.still_grants(grant), None)
        link.close("Its token has been revoked.")

    def _meters_of(self, site: str) -> PeerMeters:
        meters = self._meters
        if fold(site) not in meters and len(meters) >= _REMEMBERED_PEERS:
            never = datetime.min.replace(tzinfo=UTC)
            unlinked = meters.keys() - self._links.keys()
            del meters[min(unlinked, key=lambda key: meters[key].last_contact or never)]
        return meters.setdefault(fold(site), PeerMeters(name=site))
