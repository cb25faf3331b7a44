"""The hashes that name rows and keys. Checkpoints hold them, so they must never change."""

import hashlib
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from narrows.model.names import sql_name
from narrows_analytics.engine.batch import KEY, KEY_FIELD, Hashes, hashes
from narrows_analytics.engine.workbench import Workbench
from narrows_analytics.messages import ID

_MAX_WORDS = 4096


def salt(text: str) -> np.uint64:
    return np.uint64(
        int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")
    )


def mixed(values: Hashes) -> Hashes:
    """The finaliser of Steele, Lea and Flood's SplitMix."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def paired(place: str, first: Hashes, second: Hashes) -> pa.Array:
    return pa.array(mixed(mixed(first + salt(place)) + second))


def hash_of(bench: Workbench, rows: pa.Table, names: Sequence[str]) -> Hashes:
    """A NULL adds nothing, so a column that appears later changes no earlier row's hash."""
    total = np.zeros(len(rows), np.uint64)
    for name in names if len(rows) else ():
        values = mixed(_bits(bench, rows[name]) + salt(name.lower()))
        total += values * np.asarray(rows[name].is_valid()) if rows[name].null_count else values
    return total


def keyed(bench: Workbench, rows: pa.Table, by: Sequence[str]) -> pa.Table:
    if KEY in rows.column_names:
        return rows
    return rows.append_column(KEY_FIELD, [pa.array(hash_of(bench, rows, by))])


def differences(bench: Workbench, old: pa.Table, new: pa.Table) -> tuple[pa.Table, pa.Table]:
    """Both, without the ids whose rows are the same in each."""
    if not (len(old) and len(new)):
        return old, new
    both = "(FROM old EXCEPT ALL FROM new) UNION ALL (FROM new EXCEPT ALL FROM old)"
    changed = hashes(bench.query(f"SELECT {sql_name(ID)} FROM ({both})", old=old, new=new))
    return old.filter(np.isin(hashes(old), changed)), new.filter(np.isin(hashes(new), changed))


def _bits(bench: Workbench, values: pa.ChunkedArray) -> Hashes:
    kind = values.type
    if pa.types.is_floating(kind):
        numbers = np.asarray(values.fill_null(0), np.float64)
        return np.where(np.isnan(numbers), np.nan, numbers + 0.0).view(np.uint64)
    if pa.types.is_integer(kind) or pa.types.is_timestamp(kind) or pa.types.is_boolean(kind):
        return np.asarray(values.cast(pa.int64(), safe=False).fill_null(0)).view(np.uint64)
    if not pa.types.is_string(kind):
        return _digests(bench, values)
    # Most keys come again and again, so only those that are new are digested.
    words, digests = bench.digests
    places = pc.index_in(values, words)
    if places.null_count:
        if len(words) > max(_MAX_WORDS, len(values)):
            words, digests = words[:0], digests[:0]
        new = pc.unique(values.filter(places.is_null()) if len(words) else values)
        words, digests = pa.concat_arrays([words, new]), np.append(digests, _digests(bench, new))
        bench.digests, places = (words, digests), pc.index_in(values, words)
    bits: Hashes = digests[np.asarray(places)]
    return bits


def _digests(bench: Workbench, values: pa.Array) -> Hashes:
    sql = "SELECT coalesce(md5_number_lower(CAST(v AS VARCHAR)), 0) FROM texts"
    return np.asarray(bench.query(sql, texts=pa.table({"v": values}))[0]).astype(np.uint64)
