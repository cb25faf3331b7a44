"""The statements that change only a session: SET, and those of transactions.

A transaction groups nothing but settings. Each query sees the rows of its own moment, as at
PostgreSQL's default level, and an error leaves nothing to roll back.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from narrows_postgres.errors import Refusal, State
from narrows_postgres.statements import Statement
from narrows_postgres.variables import Values, changed, key_of

MAX_SAVEPOINTS = 100

_PHRASES = {
    ("time", "zone"): "timezone",
    ("names",): "client_encoding",
    ("schema",): "search_path",
    ("transaction", "isolation", "level"): "transaction_isolation",
}
_NOISE = {"work", "transaction", "savepoint"}


class _Mark(NamedTuple):
    savepoint: str | None
    values: Values
    lasting: Values


@dataclass
class SessionState:
    initial: Values
    values: Values = field(init=False)
    _lasting: Values = field(init=False)
    """What a commit leaves: without that of SET LOCAL."""
    _committed: Values = field(init=False)
    _marks: list[_Mark] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.values = self._lasting = self._committed = self.initial

    @property
    def in_transaction(self) -> bool:
        return bool(self._marks)

    def commit(self) -> None:
        """Statements that are sent together are in one transaction, if in no other."""
        self.values = self._committed = self._lasting
        self._marks = []

    def fail(self) -> None:
        if not self._marks:
            self.values = self._lasting = self._committed

    def run(self, statement: Statement) -> str | None:
        """Its tag, or None if it is no such statement."""
        rest = [word for word in statement.words[1:] if word not in _NOISE]
        match statement.words[0], *rest:
            case ["begin" | "start", *_]:
                _check_modes(statement)
                self._marks = self._marks or [_Mark(None, self.values, self._lasting)]
                return "BEGIN"
            case ["commit" | "end"]:
                self.commit()
                return "COMMIT"
            case ["rollback" | "abort"]:
                self._return_to(0)
                self._marks = []
                return "ROLLBACK"
            case ["savepoint", name]:
                self._save(name)
                return "SAVEPOINT"
            case ["release", name]:
                del self._marks[self._find(name) :]
                return "RELEASE"
            case ["rollback", "to", name]:
                self._return_to(self._find(name))
                return "ROLLBACK"
            case ["set", *_]:
                self._set(statement)
                return "SET"
            case ["reset" | "discard", "all"]:
                self.values = self._lasting = self.initial
                return "RESET" if statement.words[0] == "reset" else "DISCARD ALL"
            case ["reset", *_]:
                self._change(setting_name(statement, 1)[0], None, is_local=False)
                return "RESET"
            case ["unlisten", _]:
                return "UNLISTEN"
        return None

    def _set(self, statement: Statement) -> None:
        first = 1 + (statement.word(1) in ("session", "local"))
        if statement.word(first) in ("transaction", "characteristics"):
            return _check_modes(statement)
        name, place = setting_name(statement, first)
        place += statement.word(place) in ("=", "to")
        given = statement.tokens[place:]
        if not given or any(token.kind == "parameter" for token in given):
            raise Refusal(State.SYNTAX, "Write SET name = 'value', with the value in its place.")
        is_default = statement.words[place:] == ("default",)
        value = None if is_default else "".join(token.value for token in given)
        return self._change(name, value, is_local=statement.word(1) == "local")

    def _change(self, name: str, value: str | None, *, is_local: bool) -> None:
        def made(values: Values) -> Values:
            if value is not None:
                return changed(values, name, value)
            kept = {key: one for key, one in values.items() if key != key_of(name)}
            return kept | {key: one for key, one in self.initial.items() if key == key_of(name)}

        key_of(name)
        self.values = made(self.values)
        if not is_local:
            self._lasting = made(self._lasting)

    def _save(self, name: str) -> None:
        if not self._marks:
            raise Refusal(State.NO_TRANSACTION, "SAVEPOINT needs a transaction. BEGIN one first.")
        if len(self._marks) > MAX_SAVEPOINTS:
            raise Refusal(
                State.PAST_A_LIMIT, f"There are {MAX_SAVEPOINTS} savepoints. Release some."
            )
        self._marks.append(_Mark(name.strip('"'), self.values, self._lasting))

    def _find(self, name: str) -> int:
        for place, mark in reversed(list(enumerate(self._marks))):
            if mark.savepoint == name.strip('"'):
                return place
        raise Refusal(State.NO_SUCH_SAVEPOINT, f"There is no savepoint {name[:100]}.")

    def _return_to(self, place: int) -> None:
        if self._marks:
            _, self.values, self._lasting = self._marks[place]
            del self._marks[place + 1 :]


def setting_name(statement: Statement, place: int) -> tuple[str, int]:
    """The name that begins at `place`, and the place after it."""
    for phrase, name in _PHRASES.items():
        if statement.words[place : place + len(phrase)] == phrase:
            return name, place + len(phrase)
    end = place + (3 if statement.word(place + 1) == "." else 1)
    return "".join(token.value for token in statement.tokens[place:end]), end


def _check_modes(statement: Statement) -> None:
    if {"serializable", "repeatable", "snapshot"}.intersection(statement.words):
        raise Refusal(
            State.NOT_SUPPORTED,
            "Each query has a snapshot of its own. Use the isolation level READ COMMITTED.",
        )
