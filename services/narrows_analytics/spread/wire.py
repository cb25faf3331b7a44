"""A pull and its answer, as they cross a link. All of this may block."""

from collections.abc import Iterator, Sequence
from typing import Literal, TypeVar

import numpy as np
import orjson
import pyarrow as pa
from pydantic import BaseModel, Field, ValidationError

from narrows.formats.ipc import pack, unpack
from narrows.formats.parts import join_parts, split_parts
from narrows.formats.wire import Allowance, decode_table, encode_table
from narrows.model.errors import NarrowsError
from narrows.model.fleet import Reason
from narrows.model.pipelines import CHANGE
from narrows_analytics.engine.batch import as_log, hashes, integers, netted, retractions
from narrows_analytics.journal import Mark
from narrows_analytics.spread.notes import Head, Note, Rows, chunks_of

Standing = Literal["live", "behind", "stopped"]
LONGEST_WAIT_S = 900

_SPREAD = np.uint64(0x9E3779B97F4A7C15)
"""So that no id and time add up to another's, as small numbers would."""
_REPLACES = 2
"""As `_change`: a retraction and its row in one, which spares the eight bytes of an id."""


class Message(BaseModel):
    notes: list[Head] = []


class Pull(Message):
    name: str
    creation: str
    log: str = ""
    """The identity of the child's journal, once the parent has had notes of it."""
    after: Mark = Mark()
    knows: Standing | None = None
    wait_s: float = Field(LONGEST_WAIT_S, ge=0, le=LONGEST_WAIT_S)


class Given(Message):
    log: str | None = None
    """If it is not the one that was named."""
    upto: Mark | None = None
    standing: Standing = "live"
    fault: Reason | None = None
    gap: bool = False
    """The parent's position is not in the log, so the notes begin with the oldest."""


M = TypeVar("M", bound=Message)


def encoded(message: Message, notes: Sequence[Note]) -> bytes:
    heads, tables = [], list[bytes]()
    for head, some in _gathered(notes):
        heads.append(head.model_dump(mode="json", exclude_defaults=True) | {"kind": head.kind})
        tables += map(encode_table, some)
    members = message.model_dump(mode="json", exclude_defaults=True)
    return b"".join(join_parts([orjson.dumps(members | {"notes": heads}), *tables]))


def decoded(kind: type[M], content: bytes, memory_bytes: int) -> tuple[M, list[Note]]:
    allowance = Allowance.of_setting("pipeline_memory_bytes", memory_bytes)
    try:
        first, *rest = split_parts(content)
        message, tables, notes = kind.model_validate_json(first), iter(rest), []
        for head in message.notes:
            if isinstance(head, Rows):
                some = [_expanded(decode_table(next(tables), allowance))] if head.count else []
            elif head.chunks == chunks_of(head):
                some = [decode_table(next(tables), allowance) for _ in head.chunks]
            else:
                raise ValueError("its state lacks a chunk")
            notes.append(Note(head, [pack(one, "lz4") for one in some]))
    except (ValidationError, ValueError, KeyError, StopIteration, pa.ArrowException) as error:
        raise NarrowsError(f"A site sent a message that cannot be read: {error}") from error
    return message, notes


def _gathered(notes: Sequence[Note]) -> Iterator[tuple[Head, list[pa.Table]]]:
    """The rows of each instance become one table, as far as no cut lies between them."""
    groups: list[tuple[Head, list[pa.Table]]] = []
    growing: dict[str, tuple[Rows, list[pa.Table]]] = {}
    for head, contents in notes:
        tables = list(map(unpack, contents))
        if not isinstance(head, Rows):
            groups.append((head, tables))
            growing = {}
            continue
        group = growing.get(head.instance)
        if not group or (group[1] and tables and group[1][0].schema != tables[0].schema):
            groups.append(group := (Rows(instance=head.instance), []))
            growing[head.instance] = group
        group[0].progress = head.progress or group[0].progress
        group[1].extend(tables)
    for head, tables in groups:
        if isinstance(head, Rows) and tables:
            tables = [_compacted(pa.concat_tables(tables))]
            head.count = len(tables[0])
        yield head, tables


def _compacted(log: pa.Table) -> pa.Table:
    if CHANGE not in log.column_names:
        return log
    rows, retracted = netted(log, np.asarray(log[CHANGE]) < 0)
    old, new = (hashes(one) + integers(one).view(np.uint64) * _SPREAD for one in (retracted, rows))
    changes = np.where(np.isin(new, old), _REPLACES, 1)
    rows = rows.set_column(rows.column_names.index(CHANGE), CHANGE, pa.array(changes))
    return as_log(retracted.filter(~np.isin(old, new)), rows)


def _expanded(log: pa.Table) -> pa.Table:
    if CHANGE not in log.column_names:
        return log
    changes = np.asarray(log[CHANGE])
    return as_log(
        retractions(log.filter(changes != 1)), log.filter(changes > 0).drop_columns([CHANGE])
    )
