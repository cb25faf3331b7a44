"""The child's end of a link: dials the parent, and dials again for as long as the broker runs."""

import asyncio
import logging
import random
import ssl
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version

from websockets.asyncio.client import ClientConnection

from narrows.model.link import Uplink
from narrows.runtime.http import MAX_WAIT_S
from narrows.runtime.service import Context
from narrows.runtime.tasks import background
from narrows_broker.dialling import PARENT, Dialled, Target, exchange_greetings
from narrows_broker.events import Events
from narrows_broker.forward import forward
from narrows_broker.greeting import (
    PROTOCOL,
    Descendant,
    Hello,
    Notice,
    Refused,
    Subtree,
    Welcome,
    read,
    written,
)
from narrows_broker.link import Link
from narrows_broker.memory import State
from narrows_broker.socket_count import FAILED_DIAL_BYTES, HANDSHAKE_BYTES
from narrows_broker.tree import Tree
from narrows_broker.uplink_account import UplinkAccount
from narrows_broker.wire import Kind, LinkError, Message

log = logging.getLogger(__name__)

# A link that fails sooner than this does not end an outage, so flapping slows down too.
STEADY_S = 10
_CLOSE_WITHIN_S = 1
_LAST_WORD_WITHIN_S = 5


def redial_delay_s(outage_s: float, refused: bool, jitter: float) -> float:
    """The wait grows with the outage so far. `jitter` is between 0 and 1.

    A refusal costs a whole handshake and needs an operator, so it backs off sooner.
    """
    longest_s = min(1 + outage_s / 4, 120) if refused else min(0.25 + outage_s / 40, 30)
    return longest_s * (1 + jitter) / 2


class Dialler:
    def __init__(
        self, context: Context, tree: Tree, state: State, account: UplinkAccount, events: Events
    ) -> None:
        self._settings = context.settings
        self._answer = partial(forward, context, "parent")
        self._health = context.health
        self._tree = tree
        self._account = account
        self._events = events
        self._identity = state.identity
        self._meter = state.uplink
        self._version = version("narrows")
        settings = context.settings
        proxy = str(settings.parent_proxy) if settings.parent_proxy else None
        self._parent = Target(
            PARENT, str(settings.parent), settings.parent_token, context.peers.trusted, proxy
        )
        self._parent_name: str | None = None
        self._connected_at: float | None = None
        self._greeted_at: datetime | None = None
        self._error: str | None = None
        self._calls_while_spent = 0

    def status(self) -> Uplink:
        return Uplink(
            url=self._parent.url,
            parent=self._parent_name,
            connected=self._connected_at is not None,
            connected_at=None if self._connected_at is None else self._greeted_at,
            error=self._error,
            link_bytes=self._meter.link_bytes,
            stopped=self._account.stopped,
            budget=self._account.budget(),
        )

    async def keep_connected(self) -> None:
        outage_began, url = time.monotonic(), self._parent.url
        self._health.report("uplink", f"Connecting to {url}.", quietly=True)
        while True:
            try:
                failure = await self._connect_once()
            except LinkError as error:
                failure = error
            except Exception:
                # Nobody can reach in to restart a site that has stopped dialling.
                log.exception("Dialling failed")
                failure = LinkError("The broker failed. Its log has the cause.")
            if self._connected_at is not None:
                if time.monotonic() - self._connected_at > STEADY_S:
                    outage_began = time.monotonic()
                self._connected_at, self._calls_while_spent = None, 0
                self._tree.heed([], {})
            if refused := isinstance(failure, Refused):
                self._events.record(self._tree.site, "refused", str(failure))
            if str(failure) != self._error:
                self._error = str(failure)
                log.warning("No link to %s. %s", url, failure)
                self._health.report("uplink", f"No link to {url}. {failure}", quietly=True)
            outage_s = time.monotonic() - outage_began
            await asyncio.sleep(redial_delay_s(outage_s, refused, random.random()))
            await self._wait_while_spent()

    async def _wait_while_spent(self) -> None:
        """Until it is time to ask for new terms, or the budget has room again."""
        account = self._account
        account.review()
        due = account.next_call(self._calls_while_spent)
        self._calls_while_spent = self._calls_while_spent + 1 if "control" in account.stopped else 0
        while "control" in account.stopped and (left := (due - account.now()).total_seconds()) > 0:
            await self._tree.changed_since(self._tree.version, left)

    async def _dial(self) -> ClientConnection:
        """The account watches the socket from here on."""
        try:
            return await self._parent.dial(self._meter, self._account.watch)
        except LinkError as error:
            if not self._account.unwatch():
                in_tls = isinstance(error.__cause__, ssl.SSLError)
                self._account.charge(FAILED_DIAL_BYTES + in_tls * HANDSHAKE_BYTES)
            raise

    async def _connect_once(self) -> LinkError:
        """Raises why no link came about, or returns why it ended."""
        connection = await self._dial()
        try:
            socket, subtree = Dialled(connection), self._tree.subtree()
            welcome = await self._greet(socket, subtree)
            self._parent_name = welcome.site
            if welcome.notice:
                self._account.hear(welcome.notice, welcome.usage)
            if spent := self._account.why_stopped("control"):
                return LinkError(spent)
            self._connected_at, self._error = time.monotonic(), None
            self._greeted_at = datetime.now(UTC)
            notice = welcome.notice
            self._tree.heed(notice.above if notice else [], notice.barred if notice else {})
            self._health.report("uplink", None, quietly=True)
            log.info("Connected to site %r at %s", welcome.site, self._parent.url)
            return LinkError(await self._carry(socket, subtree))
        except asyncio.CancelledError:
            # The broker is stopping, and its last answers may still be on their way.
            with suppress(TimeoutError):
                await asyncio.wait_for(connection.close(), _CLOSE_WITHIN_S)
            raise
        finally:
            # A closing handshake would only wait on a link that may be dead.
            connection.transport.abort()
            self._account.unwatch()

    async def _carry(self, socket: Dialled, subtree: list[Descendant]) -> str | None:
        """Returns why the link ended."""
        link = self._account.link = Link("child", self._meter, self._answer, self._account)
        self._events.record(self._tree.site, "connected")
        try:
            async with background(self._announce_changes(link, subtree), self._hang_up(link)):
                await link.run(socket, self._settings.heartbeat_s, self._on_note)
        finally:
            self._account.link = None
            self._events.record(self._tree.site, "lost", link.closed_because)
        return link.closed_because

    def _on_note(self, note: Message) -> None:
        if note.kind == Kind.NOTICE:
            notice = read(Notice, note.payload)
            self._account.hear(notice)
            self._tree.heed(notice.above, notice.barred)

    async def _greet(self, socket: Dialled, subtree: list[Descendant]) -> Welcome:
        hello = Hello.model_construct(
            protocol=PROTOCOL,
            site=self._settings.site,
            identity=self._identity,
            heartbeat_s=self._settings.heartbeat_s,
            sites=subtree,
            version=self._version,
            standing=self._account.standing(),
        )
        welcome = await exchange_greetings(socket, hello, self._meter, PARENT)
        if welcome.refused:
            raise Refused(f"The parent refused the link. {welcome.refused}")
        return welcome

    async def _announce_changes(self, link: Link, announced: list[Descendant]) -> None:
        while True:
            version = self._tree.version
            if (subtree := self._tree.subtree()) != announced:
                announced = subtree
                link.tell(Kind.SITES, written(Subtree.model_construct(subtree)))
            await self._tree.worth_listing(version, MAX_WAIT_S)

    async def _hang_up(self, link: Link) -> None:
        """Once the budget is spent, since even heartbeats cost."""
        while True:
            if self._account.why_stopped("control"):
                # The parent must have the last standing, to tell its users why the site is away.
                await link.answers_within(_LAST_WORD_WITHIN_S)
                if spent := self._account.why_stopped("control"):
                    link.close(spent)
            await self._tree.changed_since(self._tree.version, None)
