"""The parent's end of a link: admits a child that has dialled in, and serves it."""

import asyncio
import logging
from contextlib import suppress
from functools import partial
from itertools import islice

from fastapi import WebSocket
from prometheus_client import Counter

from narrows.model.names import fold
from narrows.runtime.auth import grant_of
from narrows.runtime.keyring import Grant
from narrows.runtime.service import Context
from narrows.runtime.tasks import background
from narrows_broker.accepting import UPGRADE_RESPONSE_BYTES, Accepted, request_bytes
from narrows_broker.accounts import Accounts
from narrows_broker.child_account import ChildAccount
from narrows_broker.events import Events
from narrows_broker.forward import forward
from narrows_broker.greeting import (
    GREETING_TIMEOUT_S,
    MAX_BARS,
    MAX_REASON,
    MAX_TIERS,
    PROTOCOL,
    Hello,
    Notice,
    Refused,
    Standing,
    Subtree,
    Welcome,
    name_in,
    read,
    read_greeting,
    written,
)
from narrows_broker.link import Link
from narrows_broker.memory import Child
from narrows_broker.names import in_use
from narrows_broker.tree import Tree
from narrows_broker.wire import Kind, LinkError, Message, socket_bytes

log = logging.getLogger(__name__)

# How long a link has to show life when another connection claims its name. A claim from the same
# data folder is nearly always a restart, but may come from a cloned disk.
SAME_FOLDER_PROBE_S = 1
OTHER_FOLDER_PROBE_S = 5

_CLOCKS_AGREE_S = 5
_NAMELESS = "(unknown)"


class Downlinks:
    def __init__(
        self, context: Context, tree: Tree, accounts: Accounts, events: Events, refusals: Counter
    ) -> None:
        self._tree = tree
        self._accounts = accounts
        self._events = events
        self._answer = partial(forward, context, "child")
        self._keyring = context.keyring
        self._refusals = refusals

    async def serve(self, websocket: WebSocket) -> None:
        """Returns when the link has ended, or has been refused."""
        socket, grant = Accepted(websocket), grant_of(websocket)
        name = grant.site or _NAMELESS
        with suppress(LinkError, TimeoutError):
            await socket.accept()
            async with asyncio.timeout(GREETING_TIMEOUT_S):
                greeting = await socket.receive()
            try:
                name = grant.site or name_in(greeting) or name
                hello = read_greeting(Hello, greeting, "child")
                self._check_token(grant, hello.site)
                child = await self._tree.enrol(hello)
                await self._evict_dead_link(child, hello)
                self._tree.check(hello.site)
            except Refused as refusal:
                self._refusals.inc()
                if self._events.record(name, "refused", str(refusal)):
                    log.warning("Refused a link: %s", refusal)
                reason = str(refusal)[:MAX_REASON]
                welcome = Welcome(protocol=PROTOCOL, site=self._tree.site, refused=reason)
                await socket.send(written(welcome))
                return
            dialling = request_bytes(websocket) + socket_bytes(len(greeting), "child")
            child.meter.count("child", "control", dialling)
            await self._carry(socket, self._accounts.of(child), hello, grant)

    def _check_token(self, grant: Grant, child: str) -> None:
        if not self._keyring.still_grants(grant):
            raise Refused("Its token has been revoked.")
        if grant.site is not None and fold(grant.site) != fold(child):
            raise Refused(
                f"The site {child!r} has shown {grant.name}, which speaks for {grant.site!r}. "
                "Give it a link token of its own."
            )

    async def _evict_dead_link(self, child: Child, hello: Hello) -> None:
        wait_s = SAME_FOLDER_PROBE_S if hello.identity == child.identity else OTHER_FOLDER_PROBE_S
        while old := self._tree.link(child.name):
            if await old.answers_within(wait_s):
                raise Refused(in_use(hello.site, self._tree.site))
            old.close("The site has connected anew.")
            self._disconnect(self._accounts.of(child), old)

    async def _carry(
        self, socket: Accepted, account: ChildAccount, hello: Hello, grant: Grant
    ) -> None:
        child = account.child

        def on_note(note: Message) -> None:
            if note.kind == Kind.SITES:
                self._tree.replace_subtree(child, read(Subtree, note.payload).root)
            elif note.kind == Kind.STANDING:
                standing = read(Standing, note.payload)
                account.hear(standing)
                if abs(standing.parents_clock - account.now().timestamp()) > _CLOCKS_AGREE_S:
                    link.tell(Kind.NOTICE, written(self._notice(account)))

        async def end_when_revoked() -> None:
            await self._keyring.changed.until(lambda: not self._keyring.still_grants(grant), None)
            link.close("Its token has been revoked.")

        if hello.standing:
            account.hear(hello.standing, in_greeting=True)
        link = account.link = Link("parent", child.meter, self._answer, account)
        try:
            self._tree.connect(child, hello, link, grant.token_name)
            self._events.record(child.name, "connected")
            log.info("Site %r has connected", child.name)
            notice, usage = self._notice(account), account.books.usage
            welcome = written(
                Welcome(protocol=PROTOCOL, site=self._tree.site, notice=notice, usage=usage)
            )
            accepting = UPGRADE_RESPONSE_BYTES + socket_bytes(len(welcome), "parent")
            child.meter.count("parent", "control", accepting)
            child.meter.heard()
            await socket.send(welcome)
            async with background(end_when_revoked(), self._keep_told(account, link, notice)):
                await link.run(socket, hello.heartbeat_s, on_note)
        finally:
            link.close("The connection closed.")
            self._disconnect(account, link)

    def _disconnect(self, account: ChildAccount, link: Link) -> None:
        self._tree.disconnect(account.child, link)
        if account.link is link:
            account.link = None
            reason = account.why_stopped("control") or link.closed_because
            self._events.record(account.child.name, "lost", reason)
            log.info("Site %r has disconnected. %s", account.child.name, reason)

    async def _keep_told(self, account: ChildAccount, link: Link, told: Notice) -> None:
        def tell_any_news() -> None:
            nonlocal told
            notice = self._notice(account)
            if notice != told.model_copy(update={"clock": notice.clock}):
                told = notice
                link.tell(Kind.NOTICE, written(notice))

        await self._tree.notices.until(tell_any_news, None)

    def _notice(self, account: ChildAccount) -> Notice:
        names = self._tree.names
        bars = names.bars.get(fold(account.site), {})
        return Notice(
            clock=round(account.now().timestamp(), 2),
            terms=account.books.parents.for_child(),
            above=[*names.above, self._tree.site][-MAX_TIERS:],
            barred={key: why[:MAX_REASON] for key, why in islice(bars.items(), MAX_BARS)},
        )
