"""Rows on their way into a stream."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pyarrow as pa

from narrows.model.schema import ColumnType

TIME_TYPE = pa.timestamp("us", tz="UTC")
NANOS_TYPE = pa.int16()

# The years 1 to 9999, which RFC 3339 can write.
MIN_TIME_US = -62_135_596_800_000_000
MAX_TIME_US = 253_402_300_799_999_999

ARROW_TYPES: dict[ColumnType, pa.DataType] = {
    "BOOLEAN": pa.bool_(),
    "BIGINT": pa.int64(),
    "UBIGINT": pa.uint64(),
    "DOUBLE": pa.float64(),
    "VARCHAR": pa.string(),
    "TIMESTAMPTZ": TIME_TYPE,
}
_COLUMN_TYPES = {arrow: name for name, arrow in ARROW_TYPES.items()}


@dataclass(frozen=True)
class Batch:
    """Decoded rows for one stream, in the order written.

    `table` has `time` (TIME_TYPE, never NULL, within the years above), `_nanos` (NANOS_TYPE, 0 to
    999, never NULL) only if some row has a remainder, and columns of ARROW_TYPES. Text may be
    dictionary-encoded with int32 indices. `tags` names the text columns that identify a series.
    """

    stream: str
    table: pa.Table
    tags: tuple[str, ...] = ()


def column_type(arrow: pa.DataType) -> ColumnType:
    """The stream's type for one of a batch's Arrow types."""
    return _COLUMN_TYPES[arrow.value_type if pa.types.is_dictionary(arrow) else arrow]


def microseconds(moment: datetime) -> int:
    return (moment - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1)


def rfc3339(us: int) -> str:
    moment = datetime.fromtimestamp(0, UTC) + timedelta(microseconds=us)
    return moment.isoformat().replace("+00:00", "Z")
