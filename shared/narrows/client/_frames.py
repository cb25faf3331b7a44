"""A user's frame as Arrow, in the shape that a site takes. Imported when one is written."""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import date, datetime
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from narrows.formats.ipc import pack
from narrows.model.errors import BadInput
from narrows.model.names import SITE

if TYPE_CHECKING:
    import pandas

_TIME = "time"
_CELL_BYTES = 8
_DATE_AND_TIME = re.compile(r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}[ T]\d{1,2}:\d\d")


class Batches:
    """A frame's rows. A reader is read only as they are taken."""

    def __init__(
        self, frame: Any, *, timed: bool, time: str | None = None, timezone: str | None = None
    ) -> None:
        """A stream's rows are `timed`: they get the column `time`, if they have any time."""
        self._timezone = timezone
        # Whoever has made a pandas frame has imported pandas.
        if (pandas := sys.modules.get("pandas")) and isinstance(frame, pandas.DataFrame):
            frame, index = _from_pandas(frame)
            if time is None and _TIME not in map(str.lower, frame.column_names):
                time = index
        if hasattr(frame, "to_frame"):
            raise BadInput("A Series is only a column. Make a frame of it, with to_frame().")
        # Through Arrow's C interface, what a reader's own source raises would become mere text.
        is_a_reader = isinstance(frame, pa.RecordBatchReader)
        with _reading():
            self._reader = frame if is_a_reader else pa.RecordBatchReader.from_stream(frame)
        schema = self._reader.schema
        for column in schema:
            # A site would see only the integers that such a type is stored in.
            if getattr(column.type, "extension_name", "").startswith("pandas."):
                raise BadInput(
                    f"The column {column.name!r} has the type {column.type.extension_name}, which "
                    "a stream cannot hold. Convert it, as with to_timestamp or astype.",
                    column=column.name,
                )
        self._names = _with_time(schema, time) if timed else schema.names
        self._lacks_time = timed and _TIME not in map(str.lower, self._names)

    def tables(self, max_bytes: int) -> Iterator[pa.Table]:
        """In order, each of about `max_bytes` at most. The same frame gives the same tables."""
        waiting, size = list[pa.RecordBatch](), 0
        with _reading():
            for batch in self._reader:
                plain = batch.nbytes + sum(map(_decoded_bytes, batch.columns))
                weight = max(plain, _CELL_BYTES * len(batch) * batch.num_columns, 1)
                step = max(1, len(batch) * max_bytes // weight)
                for first in range(0, len(batch), step):
                    piece = batch.slice(first, step)
                    share = weight * len(piece) // len(batch)
                    if waiting and size + share > max_bytes:
                        yield self._table(waiting)
                        waiting, size = [], 0
                    waiting.append(piece)
                    size += share
            yield self._table(waiting)

    def whole(self) -> pa.Table:
        with _reading():
            return self._table(self._reader)

    def _table(self, batches: Iterable[pa.RecordBatch]) -> pa.Table:
        table = pa.Table.from_batches(batches, self._reader.schema)
        columns = map(self._plain, self._names, table.columns)
        return pa.Table.from_arrays(list(columns), names=self._names)

    def _plain(self, name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
        """Without dictionaries and views, of which even one row would carry all the text."""
        if pa.types.is_dictionary(kind := column.type):
            words = (
                pa.large_string() if pa.types.is_string_view(kind.value_type) else kind.value_type
            )
            decoded = [one.dictionary.cast(words).take(one.indices) for one in column.chunks]
            column = pa.chunked_array(decoded, words)
        elif pa.types.is_string_view(kind):
            column = column.cast(pa.large_string())
        if self._lacks_time and _looks_like_times(column):
            raise _no_time(name)
        is_text = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
        is_local = name.lower() == _TIME and (is_text or pa.types.is_date(column.type))
        if self._timezone and (is_local or getattr(column.type, "tz", "") is None):
            try:
                column = (
                    column.cast(pa.timestamp("ns" if is_text else "us")) if is_local else column
                )
                return pc.assume_timezone(column, self._timezone)
            except pa.ArrowInvalid as error:
                raise BadInput(
                    f"The column {name!r} cannot be read as times in {self._timezone!r}: {error}. "
                    "Check the zone, or make the column one of times yourself.",
                    column=name,
                ) from None
        return column


def _decoded_bytes(column: pa.Array) -> int:
    if not pa.types.is_dictionary(column.type):
        return 0
    return int(column.dictionary.nbytes * len(column) // max(1, len(column.dictionary)))


def _looks_like_times(column: pa.ChunkedArray) -> bool:
    first = column[0].as_py() if len(column) and "string" in str(column.type) else None
    return isinstance(first, str) and bool(_DATE_AND_TIME.match(first))


def _no_time(likely: str) -> BadInput:
    """The rows would all get the time of their arrival, and those of a series would merge."""
    return BadInput(f"The frame has no column 'time'. Name it, as in time={likely!r}.")


def as_body(table: pa.Table) -> bytes:
    return pack(table.combine_chunks(), "zstd")


def _from_pandas(frame: "pandas.DataFrame") -> tuple[pa.Table, str | None]:
    """The index becomes columns, unless it only numbers the rows. Also names its one of times."""
    named, times = list[tuple[str, Any]](), []
    for level, name in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        is_time = values.dtype.kind == "M"
        if name is None and not is_time:
            if values.dtype.kind in "iu" or not len(values):
                continue
            raise BadInput(
                f"The frame's index, of {values.dtype}, has no name. Give it one with "
                "rename_axis, or drop it with reset_index(drop=True)."
            )
        label = _TIME if name is None else str(name)
        if label in frame.columns:
            if values.equals(frame.set_index(label).index):
                times += [label] * is_time
                continue
            raise BadInput(f"The frame's index and a column are both {label!r}. Rename one.")
        named.append((label, values))
        times += [label] * is_time
    named += ((str(name), values) for name, values in frame.items())
    columns = [_from_series(name, values) for name, values in named]
    table = pa.Table.from_arrays(columns, names=[name for name, _ in named])
    return table, times[0] if len(times) == 1 else None


def _from_series(name: str, values: Any) -> pa.Array:
    try:
        column = pa.array(values, from_pandas=True)
        if values.dtype != object or not _is_time(column.type):
            return column
        # Arrow reads all such objects in the manner of the first, and only to the microsecond.
        kinds = set(map(type, values.dropna()))
        if kinds != {date} and not all(issubclass(kind, datetime) for kind in kinds):
            raise TypeError("it mixes times with dates or numbers")
        return pa.array(values.infer_objects(), from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
        raise BadInput(
            f"The column {name!r} cannot be written: {error.args[0]}. Give it one plain type, "
            "with astype.",
            column=name,
        ) from None


def _with_time(schema: pa.Schema, time: str | None) -> list[str]:
    """The names of the columns, with `time` renamed."""
    names: list[str] = schema.names
    if SITE in names:
        raise BadInput(f"A row's {SITE} is the site that it is written to. Drop that column.")
    own = [name for name in names if name.lower() == _TIME]
    if time is None:
        if not own and (stamps := [one.name for one in schema if _is_time(one.type)]):
            raise _no_time(stamps[0])
        return names
    if time not in names:
        raise BadInput(f"The frame has no column {time!r}. Choose from {', '.join(names[:20])}.")
    if own not in ([], [time]):
        raise BadInput(f"{time!r} is to be the time, but there is a {own[0]!r} too. Rename that.")
    return [_TIME if name == time else name for name in names]


def _is_time(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind))


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise BadInput(f"The frame cannot be read as a table: {error}. Mend it.") from error
