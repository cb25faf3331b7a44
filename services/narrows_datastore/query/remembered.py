"""Partial aggregates that both ends of a link remember, so that no group crosses it twice.

The child computes its whole result every time, and sends the groups that the parent's memory lacks
or has another value for. So no write has to invalidate anything, and either end may forget.
"""

import re
import secrets
import threading
from collections import OrderedDict
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from narrows.formats.parts import join_parts, split_parts
from narrows.formats.wire import decode_table
from narrows.model.errors import NarrowsError
from narrows_datastore import messages
from narrows_datastore.fragment import Fragment
from narrows_datastore.jobs import DROPPED, IDLE, USED, Partial

# A smaller result costs less to send again than to name.
MIN_PAYLOAD_BYTES = 256
MAX_MEMORIES = 4096
_LEAST_MEMORIES = 4
_LEAST_IDLE_GROUPS = 4096
_FILL = 0.9

_ABOUT_TIME = re.compile(r"\btime\b")


class Groups(NamedTuple):
    version: str
    table: pa.Table
    """One row for each key, with the longest unused first."""


def shape_of(fragment: Fragment) -> str:
    """The same for every refresh of one panel. It only has to fix the columns of the result."""
    steady = tuple(one for one in fragment.filters if not _ABOUT_TIME.search(one))
    shape = fragment.model_copy(update={"filters": steady, "bounds": ()})
    return messages.digest(messages.encode(shape))


class _Cache:
    """Thread-safe. The least recently used go first."""

    def __init__(self, max_bytes: int) -> None:
        self.max_entry_bytes = max_bytes // _LEAST_MEMORIES
        self.size = 0
        self._max_bytes = max_bytes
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
            while self.size > self._max_bytes or len(self._entries) > MAX_MEMORIES:
                self.size -= self._entries.popitem(last=False)[1].table.nbytes


class Sent(_Cache):
    """The child's end. A version outlives its successor's making, which the parent may not get."""

    def __init__(self, max_bytes: int) -> None:
        super().__init__(max_bytes)
        self._forerunners: dict[str, str] = {}

    def recall(self, fragment: Fragment, version: str) -> Groups | None:
        return self._get((shape_of(fragment), version))

    def patch(self, fragment: Fragment, base: Groups | None, new: Partial) -> tuple[str, bytes]:
        """The version to remember, if any, and the payload. This may block."""
        if not new.fates and not MIN_PAYLOAD_BYTES <= len(new.payload) <= self.max_entry_bytes:
            return "", new.payload
        fresh = [decode_table(new.payload)] if new.payload else []
        fates = self._within_limits(base.table, new.fates, fresh) if base and new.fates else b""
        payload = b"".join(join_parts([fates and pa.compress(fates, "zstd", True), new.payload]))
        if base and not fresh:
            return base.version, payload
        shape, version = shape_of(fragment), secrets.token_urlsafe(6)
        self._put((shape, version), Groups(version, _patched(base, fates, fresh)[1]))
        if base:
            if (older := self._forerunners.pop(shape, base.version)) != base.version:
                self._put((shape, older), None)
            self._forerunners[shape] = base.version
            if len(self._forerunners) > MAX_MEMORIES:
                self._forerunners.clear()
        return version, payload

    def _within_limits(self, memory: pa.Table, given: bytes, fresh: list[pa.Table]) -> bytes:
        """Groups outside the result are kept for another window, up to as many as it has."""
        fates = np.frombuffer(given, np.uint8).copy()
        in_result = int((fates == USED).sum()) + sum(map(len, fresh))
        room = int(_FILL * self.max_entry_bytes * len(memory) / memory.nbytes) - in_result
        idle, kept = np.flatnonzero(fates == IDLE), min(room, max(in_result, _LEAST_IDLE_GROUPS))
        fates[idle[: max(0, len(idle) - kept)]] = DROPPED
        return fates.tobytes()


class Received(_Cache):
    """The parent's end."""

    def recall(self, child: str, fragment: Fragment) -> Groups | None:
        return self._get((child, shape_of(fragment)))

    def apply(
        self, child: str, fragment: Fragment, base: Groups | None, version: str, payload: bytes
    ) -> pa.Table:
        """The child's whole result. This may block."""
        try:
            packed, rows = split_parts(payload)
            if packed and not base:
                raise ValueError("nothing is remembered")
            fates = pa.decompress(packed, len(base.table), "zstd", True) if base and packed else b""
            result, memory = _patched(base, fates, [decode_table(rows)] if rows else [])
        except (ValueError, TypeError, OSError) as error:
            self._put((child, shape_of(fragment)), None)
            raise NarrowsError(f"Site {child!r} sent groups that do not fit: {error}") from error
        if not base or version != base.version:
            self._put((child, shape_of(fragment)), Groups(version, memory))
        return result


def _patched(base: Groups | None, fates: bytes, fresh: list[pa.Table]) -> tuple[pa.Table, pa.Table]:
    """The result that a patch stands for, and what is remembered after it."""
    idle, used = [], []
    if base and fates:
        idle, used = (
            [base.table.filter(np.frombuffer(fates, np.uint8) == f)] for f in (IDLE, USED)
        )
    memory = pa.concat_tables([*idle, *used, *fresh]).combine_chunks()
    return pa.concat_tables([*used, *fresh]), memory
