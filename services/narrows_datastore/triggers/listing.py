"""Reads the list of firings, for users and for the parent."""

import asyncio
import sqlite3
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import orjson

from narrows_datastore.triggers.book import Book


class Page(NamedTuple):
    firings: list[bytes]
    last: str
    """The id to read on from."""
    gap: bool
    """The id to read from had left the list, so others may have too."""
    reached: int

    def encode(self) -> bytes:
        firings = list(map(orjson.Fragment, self.firings))
        return orjson.dumps({"firings": firings, "last": self.last, "gap": self.gap})


@dataclass(frozen=True)
class Wanted:
    after: str | None
    limit: int
    max_bytes: int
    only: Collection[str] | None = None
    """Folded names of streams."""
    hidden: Callable[[], Collection[str]] = tuple
    """Likewise. It is asked again after each wait."""
    newest: bool = False
    """Without `after`, give the end of the list and not its beginning."""


async def next_page(book: Book, wanted: Wanted, wait_s: float) -> Page:
    """A firing that is not wanted does not end the wait, so even its time stays unknown."""
    loop, reached = asyncio.get_running_loop(), 0
    deadline = loop.time() + wait_s
    while True:
        recorded = book.recorded
        page = await book.database.read(partial(_page, wanted, list(wanted.hidden()), reached))
        is_news = partial(lambda seen: book.recorded != seen, recorded)
        if page.firings or not await book.changed.until(is_news, deadline - loop.time()):
            return page
        wanted, reached = replace(wanted, newest=False), page.reached


def _page(wanted: Wanted, hidden: list[str], reached: int, db: sqlite3.Connection) -> Page:
    oldest, newest, known = db.execute(
        "SELECT (SELECT min(number) FROM firings), (SELECT max(number) FROM firings), "
        "(SELECT number FROM firings WHERE id = ?)",
        [wanted.after],
    ).fetchone()
    from_the_end = wanted.newest and wanted.after is None
    only = None if wanted.only is None else orjson.dumps(list(wanted.only)).decode()
    rows = db.execute(
        "SELECT id, firing FROM firings WHERE number > ?1 "
        "AND (?2 IS NULL OR stream IN (SELECT value FROM json_each(?2))) "
        "AND stream NOT IN (SELECT value FROM json_each(?3)) "
        f"ORDER BY number {'DESC' if from_the_end else ''} LIMIT ?4",
        (max(known or 0, reached), only, orjson.dumps(hidden).decode(), wanted.limit),
    )
    taken, room = list[tuple[str, bytes]](), wanted.max_bytes
    for identity, firing in rows:
        if (room := room - len(firing)) < 0 and taken:
            break
        taken.append((identity, firing))
    rows.close()
    taken = taken[::-1] if from_the_end else taken
    has_lost = (oldest or 1) > reached + 1 and known is None
    gap = bool(taken) and has_lost and not from_the_end
    last = taken[-1][0] if taken else wanted.after or ""
    return Page([firing for _, firing in taken], last, gap, newest or 0)
