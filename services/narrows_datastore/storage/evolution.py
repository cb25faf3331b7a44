"""Fitting a batch to its stream, and growing the stream's schema to fit the batch."""

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from narrows.model.batch import ARROW_TYPES, column_type
from narrows.model.errors import BadInput, Conflict, TooLarge
from narrows.model.names import MAX_COLUMNS, NANOS, TIME, check_column_name, fold
from narrows.model.schema import NUMBERS, Column, ColumnType, Role, StreamSchema

Mask = npt.NDArray[np.bool_]


class Misfit(Conflict):
    """Some rows cannot join the stream. The others could."""

    def __init__(self, stream: str, column: str, reason: str, rows: Mask) -> None:
        super().__init__(f"The column {column!r} of stream {stream!r} {reason}", column=column)
        self.rows = rows


def fit(
    schema: StreamSchema, inexact: frozenset[str], table: pa.Table, tags: tuple[str, ...]
) -> tuple[StreamSchema, frozenset[str], pa.Table]:
    """The schema and `inexact` after this write, and `table` in the schema's names and types.

    `inexact` names the integer columns that hold a value which no float equals.
    """
    columns = {fold(column.name): column for column in schema.columns}
    tagged = {fold(tag) for tag in tags}
    fitted: dict[str, pa.ChunkedArray] = {}
    for name, values in zip(table.column_names, table.columns, strict=True):
        if name in (TIME, NANOS):
            fitted[name] = values
            continue
        given = column_type(values.type)
        role: Role = "tag" if fold(name) in tagged else "field"
        column = columns.get(fold(name)) or Column(
            name=check_column_name(name), type=given, role=role
        )
        if column.name in fitted:
            raise BadInput(f"The columns {column.name!r} and {name!r} are one name. Rename one.")
        if values.null_count == len(values):
            values = pa.chunked_array([pa.nulls(len(values), ARROW_TYPES[column.type])])
        elif role == "tag" and column.role == "field" and schema.identity == "series":
            reason = "is a field, and cannot become a tag. Give the tag another name."
            raise Misfit(schema.name, name, reason, _present(values))
        elif given != column.type:
            column, values = _reconcile(schema.name, column, column.name in inexact, values)
        if column.type in ("BIGINT", "UBIGINT") and _beyond_floats(values):
            inexact |= {column.name}
        columns[fold(name)] = column
        fitted[column.name] = as_stored(values, column)

    if len(columns) > MAX_COLUMNS:
        raise TooLarge(
            f"Stream {schema.name!r} would have {len(columns)} columns, past the limit of "
            f"{MAX_COLUMNS}. Put what varies in a tag, or use several streams."
        )
    grown, nanos = tuple(columns.values()), schema.nanos or NANOS in fitted
    if (grown, nanos) != (schema.columns, schema.nanos):
        schema = StreamSchema(
            name=schema.name, identity=schema.identity, columns=grown, nanos=nanos
        )
    return schema, inexact, pa.table(fitted)


def stored_type(column: Column) -> pa.DataType:
    """In memory, tags are dictionary-encoded and nothing else is."""
    plain = ARROW_TYPES[column.type]
    return pa.dictionary(pa.int32(), plain) if column.role == "tag" else plain


def as_stored(values: pa.ChunkedArray, column: Column) -> pa.ChunkedArray:
    wanted = stored_type(column)
    return values if values.type == wanted else values.cast(wanted, safe=False)


def _reconcile(
    stream: str, column: Column, holds_inexact: bool, values: pa.ChunkedArray
) -> tuple[Column, pa.ChunkedArray]:
    given = column_type(values.type)
    if not {given, column.type} <= NUMBERS:
        reason = f"holds {column.type}, and this write gives {given}. Convert it, or rename it."
        raise Misfit(stream, column.name, reason, _present(values))
    if given == "DOUBLE" and not holds_inexact:
        return Column(name=column.name, type="DOUBLE"), values
    if (changed := _changed_by_cast(values, column.type)).any():
        example = values[int(changed.argmax())].as_py()
        reason = f"holds {column.type}, which cannot keep {example} exactly. Use another column."
        raise Misfit(stream, column.name, reason, changed)
    return column, values.cast(ARROW_TYPES[column.type], safe=False)


def _changed_by_cast(values: pa.ChunkedArray, target: ColumnType) -> Mask:
    source = values.fill_null(0).to_numpy()
    with np.errstate(invalid="ignore"):
        cast = source.astype({"BIGINT": np.int64, "UBIGINT": np.uint64, "DOUBLE": float}[target])
        changed: Mask = (cast.astype(source.dtype) != source) | ((cast < 0) != (source < 0))
    # The largest integers round up to a float that no integer of their type equals, and some
    # processors saturate on the way back, which would hide the change.
    for floats, integers in ((source, cast), (cast, source)):
        if floats.dtype.kind == "f":
            changed |= floats >= float(np.iinfo(integers.dtype).max)
    return changed


def _beyond_floats(values: pa.ChunkedArray) -> bool:
    least, most = pc.min_max(values).as_py().values()
    if least is None or max(-least, most) <= 2**53:
        return False
    return bool(_changed_by_cast(values, "DOUBLE").any())


def _present(values: pa.ChunkedArray) -> Mask:
    return np.asarray(values.is_valid())
