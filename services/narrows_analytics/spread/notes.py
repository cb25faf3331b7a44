"""What passes along the arrow between two sites. See docs/formats/spread.md."""

import asyncio
from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple

import pyarrow as pa
from pydantic import BaseModel, Field, TypeAdapter

from narrows.algorithms.pipelines.progress import Progress
from narrows.algorithms.placement.cuts import Claim
from narrows.algorithms.placement.privacy import Exposure
from narrows.formats.parts import join_parts, split_parts
from narrows_analytics.journal import Journal, Mark
from narrows_analytics.messages import Entry, SavedBox

UP, INBOX = "(up)", "(inbox)"
"""Logs in a journal, as each `down` is."""


def down(child: str) -> str:
    return f"(down) {child}"


class Rows(BaseModel):
    """Has one table, unless `count` is 0: a log of changes."""

    kind: Literal["rows"] = "rows"
    instance: str
    count: int = 0
    progress: Progress | None = None
    at: float = 0
    """When it was stored."""
    exposures: tuple[Exposure, ...] = ()
    """For a privacy rule that comes before it leaves. They do not travel."""
    child: str = ""


class Recut(BaseModel):
    """The rows after it are of a new cut. It has a table for each chunk."""

    kind: Literal["cut"] = "cut"
    claim: Claim
    states: dict[str, SavedBox] = {}
    """Of the instances that move up."""
    wants: dict[str, str] = {}
    """By a token, the instances that move down, and wait for their state."""
    chunks: list[str] = []
    child: str = ""


class Handed(BaseModel):
    """The state that a child has asked for. It has a table for each chunk."""

    kind: Literal["handed"] = "handed"
    token: str
    state: SavedBox | None = None
    chunks: list[str] = []


Head = Annotated[Rows | Recut | Handed, Field(discriminator="kind")]
_HEAD = TypeAdapter[Head](Head)


class Note(NamedTuple):
    head: Rows | Recut | Handed
    tables: Sequence[bytes] = ()
    """Arrow streams."""

    @classmethod
    def of(cls, content: bytes) -> "Note":
        head, *tables = split_parts(content)
        return cls(_HEAD.validate_json(head), tables)

    def entry(self, log: str) -> Entry:
        content = b"".join(join_parts([self.head.model_dump_json().encode(), *self.tables]))
        return Entry(log, self.head.count if isinstance(self.head, Rows) else 0, content)

    @property
    def schema(self) -> pa.Schema:
        return pa.ipc.open_stream(self.tables[0]).schema


def chunks_of(head: Recut | Handed) -> list[str]:
    states = head.states.values() if isinstance(head, Recut) else [head.state]
    tasks = (task for state in states if state for task in state.tasks)
    return [name for task in tasks for names in task.stores.values() for name in names]


async def next_note(journal: Journal, log: str, after: Mark) -> tuple[Mark, Note] | None:
    entry = await journal.next(log, after.number) if journal.end(log) != after else None
    return entry and (entry.mark, await asyncio.to_thread(Note.of, entry.content))
