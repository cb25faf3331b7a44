"""Copying some of a piece's fields, and adding more to a replica later without its keys.

The two ends hold the same commits in different files. So each puts the rows in one agreed order,
and a digest of their times, tags and sequence numbers proves that they line up.
"""

import hashlib
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from narrows.model.names import NANOS, RESERVED, SEQ, TIME, fold
from narrows_datastore.replication.replica import make_schema
from narrows_datastore.storage.tables import integers, key_order


class Parcel(NamedTuple):
    rows: pa.Table
    widens: str = ""
    """If the rows have no keys, the digest of those that they belong to."""


class Misaligned(ValueError):
    """The fields are of other rows than the replica has."""


def parcel(rows: pa.Table, tags: Collection[str], fields: Collection[str], *, bare: bool) -> Parcel:
    """These folded `fields` of `rows`, and the keys too for a parent that holds nothing of them."""
    if bare:
        return Parcel(rows.select(with_keys(rows.column_names, tags, fields)))
    rows = _in_agreed_order(rows, tags)
    # A field may turn out to have no value in these rows, and a table needs a column.
    sent = [name for name in rows.column_names if fold(name) in fields] or [SEQ]
    return Parcel(rows.select(sent), _keys_digest(rows, tags))


def widened(held: pa.Table, tags: Collection[str], more: Parcel) -> pa.Table:
    held = _in_agreed_order(held, tags)
    if len(held) != len(more.rows) or _keys_digest(held, tags) != more.widens:
        raise Misaligned
    columns = dict(zip(more.rows.column_names, more.rows.columns, strict=True))
    return pa.table(columns | dict(zip(held.column_names, held.columns, strict=True)))


def with_keys(names: Iterable[str], tags: Collection[str], fields: Collection[str]) -> list[str]:
    return [name for name in names if name in RESERVED or name in tags or fold(name) in fields]


def _in_agreed_order(rows: pa.Table, tags: Collection[str]) -> pa.Table:
    """Rows of one commit with equal keys stay as they were written, since every sort is stable."""
    rows = rows.take(np.argsort(integers(rows, SEQ), kind="stable"))
    return rows.take(key_order(make_schema("", "append", sorted(tags), []), rows)[0])


def _keys_digest(rows: pa.Table, tags: Collection[str]) -> str:
    """A column that says nothing is left out, as one end's file may lack it."""
    digest = hashlib.blake2b(digest_size=8)
    for name in (TIME, SEQ, NANOS):
        if name in rows.column_names and (numbers := integers(rows, name)).any():
            digest.update(numbers.astype("<i8").tobytes())
    for tag in sorted(tags):
        if tag in rows.column_names and rows[tag].null_count < len(rows):
            words = rows[tag].cast(pa.string()).combine_chunks().dictionary_encode()
            distinct = pa.ListArray.from_arrays([0, len(words.dictionary)], words.dictionary)
            digest.update(np.asarray(words.indices.fill_null(-1), "<i4").tobytes())
            digest.update(pc.binary_join(distinct, "\n")[0].as_buffer())
    return digest.hexdigest()
