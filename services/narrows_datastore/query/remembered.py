"""Partial aggregates that both ends of a link remember, so that no group crosses it twice.

The child computes its whole result every time, and sends the groups that the parent's memory lacks
or has another value for. So no write has to invalidate anything, and either end may forget.
"""

import base64
import hashlib
import re
import threading
from collections import OrderedDict
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from narrows.formats.parts import join_parts, split_parts
from narrows.formats.wire import Allowance, decode_table, encode_table
from narrows.model.errors import NarrowsError
from narrows_datastore import messages
from narrows_datastore.fragment import Fragment
from narrows_datastore.jobs import DROPPED, IDLE, USED, Partial
from narrows_datastore.steps import Intervals

# A smaller result costs less to send again than to name.
MIN_PAYLOAD_BYTES = 256
MAX_MEMORIES = 4096
# A parent has one for each query and child, so it may have one for this much of its room too.
_BYTES_PER_MEMORY = 2048
_LEAST_MEMORIES = 4
_LEAST_IDLE_GROUPS = 4096
_FILL = 0.9
_FATES = len((IDLE, USED, DROPPED))

_ABOUT_TIME = re.compile(r"\btime\b")


class Groups(NamedTuple):
    version: str
    table: pa.Table
    """One row for each key, in order of time if a key is one."""


def shape_of(fragment: Fragment) -> str:
    """The same for every refresh of one panel. It only has to fix the columns of the result."""
    return messages.digest(messages.encode(_timeless(fragment)))


def _timeless(fragment: Fragment) -> Fragment:
    steady = tuple(one for one in fragment.filters if not _ABOUT_TIME.search(one))
    step, inputs = fragment.step, tuple(map(_timeless, fragment.inputs))
    if isinstance(step, Intervals):
        step = step.model_copy(update={"since": None, "until": None, "within": ()})
    changes = {"filters": steady, "bounds": (), "step": step, "inputs": inputs, "ranking": None}
    return fragment.model_copy(update=changes)


class _Cache:
    """Thread-safe. The least recently used go first."""

    def __init__(self, max_bytes: int, max_entries: int = MAX_MEMORIES) -> None:
        self.max_entry_bytes = max_bytes // _LEAST_MEMORIES
        self.size = 0
        self._max_bytes, self._max_entries = max_bytes, max_entries
        self._lock = threading.Lock()
        self._entries: OrderedDict[tuple[str, str], Groups] = OrderedDict()

    def _get(self, key: tuple[str, str]) -> Groups | None:
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
            return self._entries.get(key)

    def _put(self, key: tuple[str, str], groups: Groups | None) -> None:
        with self._lock:
            if old := self._entries.pop(key, None):
                self.size -= old.table.nbytes
            if groups and groups.table.nbytes <= self.max_entry_bytes:
                self._entries[key] = groups
                self.size += groups.table.nbytes
            while self.size > self._max_bytes or len(self._entries) > self._max_entries:
                self.size -= self._entries.popitem(last=False)[1].table.nbytes


class Sent(_Cache):
    """The child's end. A version outlives its successor's making, which the parent may not get."""

    def __init__(self, max_bytes: int) -> None:
        super().__init__(max_bytes)
        self._forerunners: dict[str, str] = {}

    def recall(self, fragment: Fragment, version: str) -> Groups | None:
        return self._get((shape_of(fragment), version))

    def patch(self, fragment: Fragment, base: Groups | None, new: Partial) -> bytes | None:
        """What to send in place of the payload, if that is worth remembering. This may block."""
        if not new.fates and not MIN_PAYLOAD_BYTES <= len(new.payload) <= self.max_entry_bytes:
            return None
        fresh, fates = [decode_table(new.payload)] if new.payload else [], None
        if base and new.fates:
            fates = self._within_limits(base.table, new.fates, fresh)
        patch = b"".join(join_parts([b"" if fates is None else _as_runs(fates), new.payload]))
        if not fresh:
            return patch
        shape, after = shape_of(fragment), _after(fragment, base, fates, fresh, patch)
        self._put((shape, after.version), after)
        if base:
            if (older := self._forerunners.pop(shape, base.version)) != base.version:
                self._put((shape, older), None)
            self._forerunners[shape] = base.version
            if len(self._forerunners) > MAX_MEMORIES:
                self._forerunners.clear()
        return patch

    def _within_limits(self, memory: pa.Table, given: bytes, fresh: list[pa.Table]) -> np.ndarray:
        """Groups outside the result are kept for another window, up to as many as it has."""
        fates = np.frombuffer(given, np.uint8).copy()
        in_result = int((fates == USED).sum()) + sum(map(len, fresh))
        room = int(_FILL * self.max_entry_bytes * len(memory) / memory.nbytes) - in_result
        idle, kept = np.flatnonzero(fates == IDLE), min(room, max(in_result, _LEAST_IDLE_GROUPS))
        fates[idle[: max(0, len(idle) - kept)]] = DROPPED
        return fates


class Received(_Cache):
    """The parent's end."""

    def __init__(self, max_bytes: int, query_memory_bytes: int) -> None:
        super().__init__(max_bytes, max(MAX_MEMORIES, max_bytes // _BYTES_PER_MEMORY))
        self._query_memory_bytes = query_memory_bytes

    def recall(self, child: str, fragment: Fragment) -> Groups | None:
        return self._get((child, shape_of(fragment)))

    def apply(self, child: str, fragment: Fragment, base: Groups | None, patch: bytes) -> pa.Table:
        """The child's whole result. This may block."""
        key = child, shape_of(fragment)
        allowance = Allowance.of_setting("query_memory_bytes", self._query_memory_bytes)
        try:
            runs, rows = split_parts(patch)
            fresh = [decode_table(rows, allowance)] if rows else []
            fates = _from_runs(runs, len(base.table) if base else 0) if runs else None
            if fresh:
                self._put(key, _after(fragment, base, fates, fresh, patch))
            return pa.concat_tables([*_with_fate(base, fates, USED), *fresh])
        except (ValueError, TypeError, IndexError) as error:
            self._put(key, None)
            raise NarrowsError(f"Site {child!r} sent groups that do not fit: {error}") from error


def _after(
    fragment: Fragment,
    base: Groups | None,
    fates: np.ndarray | None,
    fresh: list[pa.Table],
    patch: bytes,
) -> Groups:
    """What both ends then remember. In order of time, the next patch's fates are few runs."""
    table = pa.concat_tables(
        [*_with_fate(base, fates, IDLE), *_with_fate(base, fates, USED), *fresh]
    )
    keys = table.columns[: len(fragment.keys)]
    if times := [values for values in keys if pa.types.is_temporal(values.type)]:
        table = table.take(pc.sort_indices(times[0]))
    before = base.version if base and fates is not None else ""
    version = hashlib.blake2b(before.encode() + patch, digest_size=6).digest()
    return Groups(base64.b64encode(version).decode(), table.combine_chunks())


def _with_fate(base: Groups | None, fates: np.ndarray | None, fate: int) -> list[pa.Table]:
    return [] if base is None or fates is None else [base.table.filter(fates == fate)]


def _as_runs(fates: np.ndarray) -> bytes:
    starts = np.flatnonzero(np.append(True, fates[1:] != fates[:-1]))
    return encode_table(pa.table({"": np.diff(starts, append=len(fates)) * _FATES + fates[starts]}))


def _from_runs(content: bytes, groups: int) -> np.ndarray:
    lengths, fates = np.divmod(
        np.asarray(decode_table(content, Allowance(max(1, groups)))[0]), _FATES
    )
    if not len(lengths) or lengths.max() > groups or lengths.sum() != groups:
        raise ValueError("other groups are remembered")
    return np.repeat(fates, lengths)
