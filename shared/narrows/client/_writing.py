"""Writes that can be repeated without storing a row twice."""

import hashlib
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Protocol, TypedDict, runtime_checkable

from narrows.model.errors import BadInput, NarrowsError, TooLarge

if TYPE_CHECKING:
    import pyarrow as pa

PART_BYTES = 16 * 2**20
_MAX_KEY_BYTES = 256


@runtime_checkable
class Frame(Protocol):
    """An Arrow table, batch or reader, a pandas or Polars frame, or the like."""

    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object: ...


class Written(TypedDict):
    rows: int
    duplicate: bool
    """An earlier call with this `idempotency_key` had stored them all."""
    position: str | None
    """In the stream's change feed. None if there were no rows."""


def key_for(given: str | None, *, is_retried: bool) -> str | None:
    """The caller's idempotency key, or else a new one if the write may be repeated."""
    if not given:
        return secrets.token_urlsafe(16) if is_retried else None
    if not given.isprintable() or given != given.strip() or len(given.encode()) > _MAX_KEY_BYTES:
        raise BadInput(
            f"The idempotency key {given[:300]!r} must be printable text of up to "
            f"{_MAX_KEY_BYTES} bytes, with no space at either end."
        )
    return given


@contextmanager
def telling(key: str | None) -> Iterator[None]:
    """Tells the caller of a write that was given up, or interrupted, how to repeat it safely."""
    try:
        yield
    except BaseException as error:
        if key and not (isinstance(error, BadInput) and not error.facts.get("rows_stored")):
            error.add_note(f"The rows may be stored. Repeat with idempotency_key={key!r}.")
            if isinstance(error, NarrowsError):
                error.facts["idempotency_key"] = key
        raise


def write_in_parts(
    tables: Iterable["pa.Table"], key: str | None, send: Callable[["pa.Table", str | None], Written]
) -> Written:
    """Send each table in turn, in smaller parts if the site finds it too large.

    A part's key names its first row. So a repeat that is cut differently is refused as a conflict,
    and never stored twice. An error gains the fact `rows_stored`.
    """
    total, most_rows = Written(rows=0, duplicate=False, position=None), None
    try:
        for table in tables:
            while len(table):
                part = table.slice(0, most_rows)
                try:
                    written = send(part, _key_of_part(key, total["rows"]))
                except TooLarge:
                    if not (most_rows := len(part) // 2):
                        raise
                    continue
                is_repeat = written["duplicate"] and (total["duplicate"] or not total["rows"])
                total = {**written, "rows": total["rows"] + len(part), "duplicate": is_repeat}
                table = table.slice(len(part))
    except BaseException as error:
        if isinstance(error, NarrowsError):
            error.facts["rows_stored"] = total["rows"]
        if total["rows"]:
            error.add_note(
                f"The first {total['rows']} rows are stored. Rows are counted here from the next."
            )
        raise
    return total


def _key_of_part(key: str | None, first_row: int) -> str | None:
    if key is None or not first_row:
        return key
    return f"{hashlib.sha256(key.encode()).hexdigest()[:32]}/{first_row}"
