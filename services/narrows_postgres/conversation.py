"""The simple and the extended protocol, from the login until the client leaves."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from narrows.runtime.questions import MAX_QUERY_BYTES
from narrows_postgres import messages
from narrows_postgres.binding import Argument, reading
from narrows_postgres.channel import Channel, TooLong
from narrows_postgres.errors import Fatal, Refusal, State
from narrows_postgres.execution import Execution
from narrows_postgres.messages import Body
from narrows_postgres.portals import HeldAnswers, Named, Portal, Prepared, are_binary
from narrows_postgres.session import Session, has_rows
from narrows_postgres.statements import Statement, split
from narrows_postgres.values.parameters import value_of
from narrows_postgres.values.types import BY_OID, PgType, column_types
from narrows_postgres.variables import REPORTED

_QUERY, _SYNC, _FLUSH, _CALL, _GOODBYE = b"Q", b"S", b"H", b"F", b"X"
_OF_A_COPY = b"d", b"c", b"f"
_UNSPECIFIED = 0, 705
_MAX_PARAMETERS = 2**16 - 1
_GROWTH = 10
"""How much more memory parameters take once they are read."""


class Conversation:
    def __init__(
        self,
        channel: Channel,
        session: Session,
        held: HeldAnswers,
        working: Callable[[], AbstractContextManager[None]],
    ) -> None:
        """Each message is handled within `working`, which may refuse it."""
        self._channel = channel
        self._session = session
        self._working = working
        self._named = Named(held)
        self.execution = Execution(channel, session, self._named, held)
        self._told: dict[str, str] = {}
        self._handlers = {
            _QUERY: self._query,
            _CALL: self._call,
            b"P": self._parse,
            b"B": self._bind,
            b"D": self._describe,
            b"E": self._execute,
            b"C": self._close,
        }

    async def run(self) -> None:
        try:
            await self._ready()
            failed: bool | None = False
            while failed is not None:
                failed = await self._next(failed)
        finally:
            self._named.close_portals()

    async def _next(self, failed: bool) -> bool | None:
        """After an error in the extended protocol, all up to the next Sync is passed over."""
        kind = b""
        try:
            kind, body = await self._channel.receive()
            if kind == _GOODBYE:
                return None
            if kind not in (*self._handlers, _SYNC, _FLUSH, *_OF_A_COPY):
                raise Fatal(State.PROTOCOL_VIOLATION, f"There is no message of the kind {kind!r}.")
            if kind in self._handlers and not failed:
                with self._working():
                    await self._handlers[kind](body)
                    await self._channel.flush(if_full=True)
        except Fatal:
            raise
        except Refusal as refusal:
            kind = refusal.kind if isinstance(refusal, TooLong) else kind
            self._session.state.fail()
            if not failed:
                self._channel.send(messages.error(refusal))
            if failed or kind not in (_QUERY, _CALL):
                await self._channel.flush()
                return True
        if kind == _SYNC or (kind in (_QUERY, _CALL) and not failed):
            await self._ready()
            return False
        if kind == _FLUSH:
            await self._channel.flush()
        return failed

    async def _ready(self) -> None:
        if not (in_transaction := self._session.state.in_transaction):
            self._named.close_portals()
            self._session.state.commit()
        settings = self._session.settings()
        news = {name: settings[name] for name in REPORTED if settings[name] != self._told.get(name)}
        self._told |= news
        self._channel.send(*(messages.setting(*one) for one in news.items()))
        self._channel.send(messages.ready(in_transaction=in_transaction))
        await self._channel.flush()

    async def _query(self, body: Body) -> None:
        for statement in await _statements(body.text()):
            self._named.open("", portal := Portal(Prepared(statement, (), 0)))
            if statement and has_rows(statement):
                await self.execution.describe(portal)
            await self.execution.execute(portal)
            await self._channel.flush(if_full=True)

    async def _call(self, _: Body) -> None:
        raise Refusal(State.NOT_SUPPORTED, "Functions cannot be called by oid. Send a SELECT.")

    async def _parse(self, body: Body) -> None:
        name, text, oids = body.text(), body.text(), body.counted(4)
        statement, *more = await _statements(text)
        if more:
            raise Refusal(State.SYNTAX, "A prepared statement is one statement. Send each alone.")
        oids += [0] * ((statement.parameter_count if statement else 0) - len(oids))
        if len(oids) > _MAX_PARAMETERS:
            raise Refusal(State.PAST_A_LIMIT, f"The last parameter can be ${_MAX_PARAMETERS}.")
        size = len(name) + len(text) + 8 * len(oids) + (statement.size if statement else 0)
        self._named.prepare(name, Prepared(statement, list(map(_parameter_type, oids)), size))
        self._channel.send(messages.PARSED)

    async def _bind(self, body: Body) -> None:
        name, prepared = body.text(), self._named.statement(body.text())

        def read() -> Portal:
            formats, contents = body.counted(2), [body.value() for _ in range(body.count())]
            if len(contents) != (wanted := len(prepared.parameters)):
                raise Refusal(State.PROTOCOL_VIOLATION, f"The statement has {wanted} parameters.")
            given = zip(contents, prepared.parameters, are_binary(formats, wanted), strict=True)
            arguments = []
            for number, (content, kind, is_binary) in enumerate(given, 1):
                if is_binary and kind is None and content is not None:
                    raise Refusal(State.INVALID_VALUE, f"${number} is binary, so it needs a type.")
                with reading(number, kind):
                    arguments.append(Argument(value_of(content, kind, is_binary=is_binary), kind))
            return Portal(prepared, arguments, body.counted(2), _GROWTH * body.size + prepared.size)

        self._named.open(name, await asyncio.to_thread(read))
        self._channel.send(messages.BOUND)

    async def _describe(self, body: Body) -> None:
        if body.take(1) == b"P":
            return await self.execution.describe(self._named.portal(body.text()))
        prepared, described = self._named.statement(body.text()), messages.NO_DATA
        kinds: list[PgType] = []
        if statement := prepared.statement:
            kinds = await self._session.parameter_types(statement, prepared.parameters)
        if statement and has_rows(statement):
            schema = await self.execution.cancellable(self._session.columns(statement, kinds))
            prepared.described = column_types(schema)
            described = messages.columns(schema.names, prepared.described, [False] * len(schema))
        prepared.parameters = kinds
        return self._channel.send(messages.parameter_types([k.oid for k in kinds]), described)

    async def _execute(self, body: Body) -> None:
        await self.execution.execute(self._named.portal(body.text()), max(0, body.int32()))

    async def _close(self, body: Body) -> None:
        close = self._named.close_portal if body.take(1) == b"P" else self._named.close_statement
        close(body.text())
        self._channel.send(messages.CLOSED)


async def _statements(text: str) -> Sequence[Statement | None]:
    """Text with none is one empty statement."""
    if len(text) > MAX_QUERY_BYTES:
        raise Refusal(State.PAST_A_LIMIT, f"The SQL has over {MAX_QUERY_BYTES} bytes. Send less.")
    statements = await asyncio.to_thread(split, text)
    return statements if statements else (None,)


def _parameter_type(oid: int) -> PgType | None:
    if oid not in BY_OID and oid not in _UNSPECIFIED:
        raise Refusal(
            State.NOT_SUPPORTED, f"No parameter can have the type {oid}. Send it as text."
        )
    return BY_OID.get(oid)
