"""Accepts PostgreSQL's clients, and sees each from its login to its end."""

import asyncio
import logging
import secrets
import socket
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial

from narrows.runtime import request_ids
from narrows.runtime.keyring import Grant
from narrows.runtime.server import listen
from narrows.runtime.service import Context
from narrows.runtime.tls import serving
from narrows.runtime.worker_pool import WorkerPool
from narrows_postgres import greeting, messages
from narrows_postgres.channel import Channel
from narrows_postgres.commands import SessionState
from narrows_postgres.conversation import Conversation
from narrows_postgres.datastore import Datastore
from narrows_postgres.errors import Fatal, Refusal, State
from narrows_postgres.metrics import Metrics
from narrows_postgres.portals import HeldAnswers
from narrows_postgres.session import Login, Session

log = logging.getLogger(__name__)

LOGIN_WITHIN_S = 10
MAX_GREETINGS = 200

_CATALOG_BYTES = 512 * 2**20
_FAILED = "narrows failed here. The site's log has the cause."
_STOPPING = "The service is stopping. Try again shortly."


class Server:
    def __init__(self, context: Context, address: tuple[str, int], metrics: Metrics) -> None:
        self._context, self._metrics, settings = context, metrics, context.settings
        cert = settings.postgres_tls_cert or settings.tls_cert
        key = settings.postgres_tls_key or settings.tls_key
        self._tls = serving(cert, key) if cert and key else None
        self._listener = listen(*address, setting="postgres_listen")
        self._listener.setblocking(False)
        self._catalog = WorkerPool("narrows_postgres.catalog", context.folder, _CATALOG_BYTES, 2)
        self._held = HeldAnswers(4 * settings.max_result_bytes, time.monotonic)
        self._tasks: set[asyncio.Task[None]] = set()
        self._greeting: dict[asyncio.Task[None], None] = {}
        self._by_key: dict[bytes, Conversation] = {}
        metrics.connections.set_function(lambda: len(self._by_key))
        metrics.held_bytes.set_function(lambda: self._held.size)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        loops = self._keep_accepting(), self._catalog.keep_trimming()
        try:
            async with self._context.health.vital("postgres", *loops):
                yield
        finally:
            self._listener.close()
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            self._catalog.close()

    async def _keep_accepting(self) -> None:
        while True:
            try:
                accepted, _ = await asyncio.get_running_loop().sock_accept(self._listener)
            except OSError as error:
                log.warning("Cannot accept a connection", extra={"reason": error.strerror})
                await asyncio.sleep(1)
                continue
            # The oldest gives way, so that silent sockets cannot keep anyone out.
            if len(self._greeting) >= MAX_GREETINGS:
                del self._greeting[oldest := next(iter(self._greeting))]
                oldest.cancel()
            self._tasks.add(task := asyncio.create_task(self._serve(accepted)))
            self._greeting[task] = None
            task.add_done_callback(self._ended)

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        self._greeting.pop(task, None)

    async def _serve(self, accepted: socket.socket) -> None:
        channel, last = Channel(accepted), None
        try:
            await self._converse(channel)
        except Refusal as refusal:
            last = Fatal(refusal.state, refusal.message)
        except (OSError, EOFError):
            log.debug("A PostgreSQL client has gone")
        except asyncio.CancelledError:
            channel.close(messages.error(Fatal(State.STOPPING, _STOPPING)))
            raise
        except Exception:
            log.exception("A PostgreSQL connection failed")
            last = Fatal(State.INTERNAL, _FAILED)
        if last:
            self._metrics.errors.labels(last.state).inc()
        channel.close(messages.error(last) if last else b"")

    async def _converse(self, channel: Channel) -> None:
        context, key = self._context, (secrets.randbits(63)).to_bytes(8)
        async with asyncio.timeout(LOGIN_WITHIN_S):
            opened = await greeting.opening(channel, self._tls)
            if opened.code == messages.CANCEL_REQUEST:
                if cancelled := self._by_key.get(opened.body.take(8)):
                    cancelled.execution.cancel()
                return
            if self._tls and not opened.is_encrypted:
                raise Fatal(State.NOT_AUTHORIZED, "This port needs TLS. Set sslmode=verify-full.")
            given = greeting.wishes(opened, channel)
            grant, secret = await greeting.authenticate(channel, context.keyring)
        if len(self._by_key) >= (most := context.settings.max_postgres_connections):
            remedy = "Close some, or raise max_postgres_connections."
            raise Fatal(State.TOO_MANY_CONNECTIONS, f"There are {most} connections. {remedy}")
        values, warnings = greeting.initial_values(given)
        user = given.get("user", "")
        login = Login(user, given.get("database") or user, grant, int.from_bytes(key[:4]))
        session = Session(
            login, SessionState(values), Datastore(context.peers, secret), self._catalog
        )
        conversation = Conversation(channel, session, self._held, partial(self._working, grant))
        channel.on_hang_up = conversation.execution.cancel
        channel.send(messages.AUTHENTICATED, messages.cancel_key(key))
        channel.send(*map(messages.warning, warnings))
        self._greeting.pop(asyncio.current_task(), None)  # type: ignore[arg-type]
        self._metrics.logins.inc()
        self._by_key[key] = conversation
        try:
            await conversation.run()
        finally:
            del self._by_key[key]

    @contextmanager
    def _working(self, grant: Grant) -> Iterator[None]:
        """Gives a message its request id, and time to finish when the process is told to stop."""
        context = self._context
        if context.drain.begun.is_set():
            raise Fatal(State.STOPPING, _STOPPING)
        if not context.keyring.still_grants(grant):
            raise Fatal(
                State.WRONG_PASSWORD, "The token has been revoked or changed. Connect again."
            )
        with request_ids.working_on(request_ids.new()), context.drain.holding():
            try:
                yield
            except Refusal as refusal:
                if not isinstance(refusal, Fatal):
                    self._metrics.errors.labels(refusal.state).inc()
                raise
