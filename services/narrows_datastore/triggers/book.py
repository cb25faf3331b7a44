"""Files each firing, with its deliveries and the state that led to it, in one transaction."""

import logging
import secrets
import sqlite3
import time
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

import orjson

from narrows.model.batch import rfc3339
from narrows.model.firings import DEAD_LETTERS, MAX_FIRINGS
from narrows.model.names import fold
from narrows.model.triggers import Trigger
from narrows.runtime.tasks import Signal
from narrows_datastore.triggers.database import Database
from narrows_datastore.triggers.jobs import MAX_CONTROL_AGE_US, Fired
from narrows_datastore.triggers.metrics import Metrics
from narrows_datastore.triggers.queues import CONTROLLER, Lane, Queues, lengths_of

log = logging.getLogger(__name__)

T = TypeVar("T")

_WARN_EVERY_S = 60


class Book:
    def __init__(self, database: Database, max_firings: int, metrics: Metrics) -> None:
        self.database = database
        self.lengths: Mapping[Lane, int] = lengths_of(database.connection)
        """Of the queues that hold anything. Replaced on each change."""
        self.unlettered = frozenset({DEAD_LETTERS})
        self.changed = Signal()
        self.recorded = 0
        """Grows with the list of firings."""
        self._max_firings = max_firings
        self._metrics = metrics
        self._warned_at = -float(_WARN_EVERY_S)

    async def change(self, work: Callable[[Queues], T], *, sync: bool = True) -> T:
        """`work` runs on the database's thread. Raises Unavailable, having changed nothing."""

        def transact(db: sqlite3.Connection) -> tuple[T, Queues]:
            queues = Queues(db, self.lengths, self.unlettered)
            outcome = work(queues)
            queues.limit(self._max_firings)
            (newest,) = db.execute("SELECT coalesce(max(number), 0) FROM firings").fetchone()
            db.execute("DELETE FROM firings WHERE number <= ?", [newest - self._max_firings])
            db.commit()
            self.lengths, self.recorded = +queues.lengths, newest
            return outcome, queues

        outcome, queues = await self.database.change(transact, sync=sync)
        if queues.losses:
            self._metrics.dead_letters.inc(len(queues.losses))
            if time.monotonic() - self._warned_at > _WARN_EVERY_S:
                self._warned_at, (name, loss) = time.monotonic(), queues.losses[0]
                log.warning("%r has failed in `%s`. See %s.", name, loss.place, DEAD_LETTERS)
        self.changed.notify()
        return outcome


def record(queues: Queues, fired: Fired) -> bool:
    """Add it to the list of firings, unless it is there."""
    row = (fired.id, fold(fired.stream), fired.body)
    sql = "INSERT INTO firings SELECT NULL, ?1, ?2, ?3 WHERE ?1 NOT IN (SELECT id FROM firings)"
    return queues.db.execute(sql, row).rowcount > 0


def send(queues: Queues, key: str, spec: Trigger, fired: Fired) -> None:
    """Queue it for the trigger's receivers. The controller hears the end of what it heard begin."""
    is_recent = time.time() * 1e6 - fired.time_us < MAX_CONTROL_AGE_US
    controls = spec.controller and (is_recent or not fired.is_firing)
    if fired.series is not None and fired.is_firing:
        row = (key, fired.series, fired.body, spec.into, controls)
        queues.db.execute("REPLACE INTO active VALUES (?, ?, ?, ?, ?)", row)
    elif fired.series is not None:
        sql = "DELETE FROM active WHERE trigger = ? AND series = ? RETURNING controller"
        controls = any(told for (told,) in queues.db.execute(sql, (key, fired.series)).fetchall())
    for lane in _lanes(key if spec.webhook else None, spec.into, controls):
        queues.add(lane, fold(fired.stream), fired.body)


def confirm(queues: Queues, key: str, fired: Fired) -> None:
    """Tell the controller that a firing still holds, under its id and as of this row."""
    if queues.lengths[CONTROLLER] < MAX_FIRINGS:
        sql = "UPDATE active SET controller = 1 WHERE trigger = ? AND series = ? RETURNING firing"
        for (first,) in queues.db.execute(sql, (key, fired.series)).fetchall():
            again = orjson.loads(fired.body) | {"id": orjson.loads(first)["id"], "again": True}
            queues.add(CONTROLLER, fold(fired.stream), orjson.dumps(again))


def retire(queues: Queues, key: str, *, has_webhook: bool) -> None:
    """Forget a trigger's state, and resolve all that it has firing."""
    queues.db.execute("DELETE FROM triggers WHERE trigger = ?", [key])
    sql = "DELETE FROM active WHERE trigger = ? RETURNING firing, stream, controller"
    now_us, batch = time.time_ns() // 1000, secrets.token_hex(8)
    for number, (body, into, controls) in enumerate(queues.db.execute(sql, [key]).fetchall()):
        ended = {"id": f"{batch}-{number}", "state": "resolved", "time": rfc3339(now_us)}
        firing = orjson.loads(body) | ended | {"values": {}}
        record(queues, fired := Fired(ended["id"], firing["stream"], now_us, orjson.dumps(firing)))
        for lane in _lanes(key if has_webhook else None, into, controls):
            queues.add(lane, fold(fired.stream), fired.body)


def _lanes(webhook_of: str | None, into: str | None, controls: bool) -> Iterable[Lane]:
    if controls:
        yield CONTROLLER
    if webhook_of:
        yield Lane("webhook", webhook_of)
    if into:
        yield Lane("stream", into)
