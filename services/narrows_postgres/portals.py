"""A connection's prepared statements, and the answers that it has yet to fetch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from narrows_postgres.binding import Argument
from narrows_postgres.errors import Refusal, State
from narrows_postgres.session import Outcome
from narrows_postgres.statements import Statement
from narrows_postgres.values.types import PgType

MAX_NAMED = 1000
MAX_NAMED_BYTES = 16 * 2**20
IDLE_S = 10

_SMALL_BYTES = 2**20


@dataclass
class Prepared:
    statement: Statement | None
    """None if it is empty."""
    parameters: Sequence[PgType | None]
    size: int
    described: list[PgType] | None = None
    """The types that the client has been told its columns have."""


@dataclass(eq=False)
class Portal:
    prepared: Prepared
    arguments: Sequence[Argument] = ()
    formats: Sequence[int] = ()
    size: int = 0
    outcome: Outcome | None = None
    sent: int = 0
    held_bytes: int = 0
    is_named: bool = False
    is_dropped: bool = False


class HeldAnswers:
    """The memory of all the answers that clients have not yet read."""

    def __init__(self, most: int, clock: Callable[[], float]) -> None:
        self.size = 0
        self._most = most
        self._clock = clock
        self._idle_since: dict[Portal, float] = {}
        """Oldest first."""

    def hold(self, portal: Portal, size: int) -> None:
        """Room is made by dropping answers that are not being fetched."""
        while self._idle_since and self.size + size > self._most:
            oldest, since = next(iter(self._idle_since.items()))
            if since > self._clock() - IDLE_S:
                break
            self.release(oldest)
            oldest.is_dropped = True
        # A connection has one portal without a name, so a small answer there can always be had.
        is_full = self.size and self.size + size > self._most
        if is_full and (portal.is_named or size > _SMALL_BYTES):
            raise Refusal(
                State.OUT_OF_MEMORY,
                f"Answers that clients have yet to read take {self.size} bytes. Try again shortly.",
            )
        self.size += size
        portal.held_bytes = size
        self.rest(portal)

    def use(self, portal: Portal) -> None:
        if portal.is_dropped:
            raise Refusal(
                State.OUT_OF_MEMORY,
                "This answer has failed, or made room for others as it lay unread. Ask again.",
            )
        self._idle_since.pop(portal, None)

    def rest(self, portal: Portal) -> None:
        self._idle_since[portal] = self._clock()

    def release(self, portal: Portal) -> None:
        self._idle_since.pop(portal, None)
        self.size -= portal.held_bytes
        portal.held_bytes = 0
        if portal.outcome and (rows := portal.outcome.rows) is not None:
            portal.outcome, portal.sent = Outcome(portal.outcome.tag, rows.schema.empty_table()), 0


class Named:
    """The name "" is replaced by the next one, and any other must be closed first."""

    def __init__(self, held: HeldAnswers) -> None:
        self._held = held
        self._statements: dict[str, Prepared] = {}
        self._portals: dict[str, Portal] = {}

    def statement(self, name: str) -> Prepared:
        if name not in self._statements:
            raise Refusal(State.NO_SUCH_STATEMENT, f"There is no prepared statement {name[:99]!r}.")
        return self._statements[name]

    def portal(self, name: str) -> Portal:
        if name not in self._portals:
            raise Refusal(State.NO_SUCH_PORTAL, f"There is no portal {name[:99]!r}.")
        return self._portals[name]

    def prepare(self, name: str, prepared: Prepared) -> None:
        if name and name in self._statements:
            raise Refusal(State.STATEMENT_EXISTS, f"The statement {name[:99]!r} exists. Close it.")
        if name:
            _check_room([*self._statements.values(), prepared], "prepared statements")
        self._statements[name] = prepared

    def open(self, name: str, portal: Portal) -> None:
        if name and name in self._portals:
            raise Refusal(State.PORTAL_EXISTS, f"The portal {name[:99]!r} exists. Close it.")
        if name:
            _check_room([*self._portals.values(), portal], "portals")
        self.close_portal(name)
        self._portals[name], portal.is_named = portal, bool(name)

    def close_statement(self, name: str) -> None:
        self._statements.pop(name, None)

    def close_portal(self, name: str) -> None:
        if portal := self._portals.pop(name, None):
            self._held.release(portal)

    def close_portals(self) -> None:
        for name in list(self._portals):
            self.close_portal(name)

    def run(self, statement: Statement) -> str | None:
        """The tag, if it is a statement that only closes some of them."""
        match statement.words:
            case ["close", "all"]:
                self.close_portals()
                return "CLOSE CURSOR ALL"
            case ["deallocate", "all"] | ["deallocate", "prepare", "all"]:
                self._statements.clear()
                return "DEALLOCATE ALL"
            case ["deallocate", _] | ["deallocate", "prepare", _]:
                self.statement(name := statement.tokens[-1].value)
                self.close_statement(name)
                return "DEALLOCATE"
            case ["discard", "all"]:
                self._statements.clear()
        return None


def are_binary(formats: Sequence[int], count: int) -> list[bool]:
    """No format means text for all, and one is for all."""
    if len(formats) not in (0, 1, count) or max(formats, default=0) > 1:
        raise Refusal(State.PROTOCOL_VIOLATION, f"The formats do not fit {count} values.")
    return list(map(bool, formats)) if len(formats) == count else [any(formats)] * count


def _check_room(kept: Sequence[Prepared | Portal], what: str) -> None:
    if len(kept) > MAX_NAMED or sum(one.size for one in kept) > MAX_NAMED_BYTES:
        raise Refusal(
            State.PAST_A_LIMIT,
            f"A connection has at most {MAX_NAMED} {what}, of {MAX_NAMED_BYTES} bytes. Close some.",
        )
