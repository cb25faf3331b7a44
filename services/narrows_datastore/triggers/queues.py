"""What is yet to be delivered: one durable queue for each receiver."""

import sqlite3
from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Literal, NamedTuple

import orjson

from narrows.model.firings import DEAD_LETTERS
from narrows.model.names import fold
from narrows.model.resources import TRIGGER
from narrows_datastore.triggers.jobs import Loss

Sink = Literal["webhook", "stream", "controller"]


class Lane(NamedTuple):
    sink: Sink
    target: str = ""
    """The folded name of a webhook's trigger, or the name of a stream."""


class Message(NamedTuple):
    number: int
    stream: str
    """The folded name of the one that its values come from."""
    content: bytes


CONTROLLER, DEAD = Lane("controller"), Lane("stream", DEAD_LETTERS)


class Queues:
    """The queues as one transaction changes them."""

    def __init__(
        self, db: sqlite3.Connection, lengths: Mapping[Lane, int], unlettered: frozenset[str]
    ) -> None:
        """Triggers on the `unlettered` streams make no dead letters, which would feed them."""
        self.db = db
        self.lengths = Counter(lengths)
        self.losses: list[tuple[str, Loss]] = []
        """Each with its trigger's name."""
        self._unlettered = unlettered

    def add(self, lane: Lane, stream: str, content: bytes) -> None:
        self.db.execute("INSERT INTO queued VALUES (NULL, ?, ?, ?, ?)", (*lane, stream, content))
        self.lengths[lane] += 1

    def remove(self, lane: Lane, upto: int) -> None:
        sql = "DELETE FROM queued WHERE sink = ? AND target = ? AND number <= ?"
        self.lengths[lane] -= self.db.execute(sql, (*lane, upto)).rowcount

    def lose(self, trigger: str, stream: str, loss: Loss) -> None:
        self.losses.append((trigger, loss))
        if fold(stream) not in self._unlettered:
            about = {"time": datetime.now(UTC), "kind": TRIGGER, "name": trigger}
            self.add(DEAD, fold(stream), orjson.dumps(about | loss._asdict()))

    def give_up(self, lane: Lane, upto: int, reason: str) -> None:
        """Make dead letters of the oldest messages that are still queued."""
        sql = "SELECT stream, message FROM queued WHERE sink = ? AND target = ? AND number <= ?"
        messages = self.db.execute(f"{sql} ORDER BY number", (*lane, upto)).fetchall()
        self.remove(lane, upto)
        place = "into" if lane.sink == "stream" else lane.sink
        for stream, content in messages:
            if lane == DEAD:
                self.losses.append((DEAD_LETTERS, Loss(place, reason, 1)))
            else:
                loss = Loss(place, reason, 1, content.decode())
                self.lose(orjson.loads(content)["trigger"], stream, loss)

    def limit(self, most: int) -> None:
        """The longest queue gives up its oldest. Dead letters have a limit of their own."""
        reason = f"Over {most} firings were queued. Mend the receiver, or raise max_firings."
        while (excess := self.lengths.total() - self.lengths[DEAD] - most) > 0:
            lane = max((one for one in self.lengths if one != DEAD), key=self.lengths.__getitem__)
            self.give_up(lane, oldest(self.db, lane, excess)[-1].number, reason)
        if (excess := self.lengths[DEAD] - 10 * most) > 0:
            self.give_up(DEAD, oldest(self.db, DEAD, excess)[-1].number, reason)


def oldest(db: sqlite3.Connection, lane: Lane, count: int) -> list[Message]:
    sql = "SELECT number, stream, message FROM queued WHERE sink = ? AND target = ?"
    return [Message(*row) for row in db.execute(f"{sql} ORDER BY number LIMIT ?", (*lane, count))]


def lengths_of(db: sqlite3.Connection) -> dict[Lane, int]:
    rows = db.execute("SELECT sink, target, count(*) FROM queued GROUP BY 1, 2")
    return {Lane(sink, target): count for sink, target, count in rows}
