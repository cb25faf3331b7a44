"""PostgreSQL's types, and which of them stands for each of Arrow's and DuckDB's."""

from dataclasses import dataclass

import pyarrow as pa

from narrows_postgres.errors import Refusal, State


@dataclass(frozen=True)
class PgType:
    name: str
    oid: int
    array_oid: int
    size: int
    """-1 where it varies."""
    shown: str
    """Its name in standard SQL."""
    duckdb: str
    element: "PgType | None" = None

    @property
    def array(self) -> "PgType":
        shown, duckdb = f"{self.shown}[]", f"{self.duckdb}[]"
        return PgType(f"_{self.name}", self.array_oid, 0, -1, shown, duckdb, self)


_SCALARS = (
    BOOL := PgType("bool", 16, 1000, 1, "boolean", "BOOLEAN"),
    BYTEA := PgType("bytea", 17, 1001, -1, "bytea", "BLOB"),
    INT8 := PgType("int8", 20, 1016, 8, "bigint", "BIGINT"),
    INT2 := PgType("int2", 21, 1005, 2, "smallint", "SMALLINT"),
    INT4 := PgType("int4", 23, 1007, 4, "integer", "INTEGER"),
    TEXT := PgType("text", 25, 1009, -1, "text", "VARCHAR"),
    OID := PgType("oid", 26, 1028, 4, "oid", "UINTEGER"),
    JSON := PgType("json", 114, 199, -1, "json", "JSON"),
    FLOAT4 := PgType("float4", 700, 1021, 4, "real", "FLOAT"),
    FLOAT8 := PgType("float8", 701, 1022, 8, "double precision", "DOUBLE"),
    DATE := PgType("date", 1082, 1182, 4, "date", "DATE"),
    TIME := PgType("time", 1083, 1183, 8, "time without time zone", "TIME"),
    TIMESTAMP := PgType("timestamp", 1114, 1115, 8, "timestamp without time zone", "TIMESTAMP"),
    TIMESTAMPTZ := PgType(
        "timestamptz", 1184, 1185, 8, "timestamp with time zone", "TIMESTAMP WITH TIME ZONE"
    ),
    INTERVAL := PgType("interval", 1186, 1187, 16, "interval", "INTERVAL"),
    NUMERIC := PgType("numeric", 1700, 1231, -1, "numeric", "DECIMAL"),
    UUID := PgType("uuid", 2950, 2951, 16, "uuid", "UUID"),
    CHAR := PgType("char", 18, 1002, 1, '"char"', "VARCHAR"),
    PgType("name", 19, 1003, 64, "name", "VARCHAR"),
    PgType("bpchar", 1042, 1014, -1, "character", "VARCHAR"),
    PgType("varchar", 1043, 1015, -1, "character varying", "VARCHAR"),
)
BY_OID = {kind.oid: kind for scalar in _SCALARS for kind in (scalar, scalar.array)}
BY_DUCKDB = {kind.duckdb: kind for kind in reversed(BY_OID.values())}
BY_DUCKDB |= dict.fromkeys(("UBIGINT", "HUGEINT"), NUMERIC)
"""For the types that a stream's or a table's column can have."""

INTEGERS = INT2, INT4, INT8, OID

EPOCH_DAYS = 10_957
"""From 1970 to 2000, where PostgreSQL's dates and times begin."""
EPOCH_US = EPOCH_DAYS * 86_400_000_000

_MARK = b"postgres_oid"
_PLAIN = {
    pa.null(): TEXT,
    pa.bool_(): BOOL,
    **dict.fromkeys((pa.int8(), pa.uint8(), pa.int16()), INT2),
    **dict.fromkeys((pa.uint16(), pa.int32()), INT4),
    **dict.fromkeys((pa.uint32(), pa.int64()), INT8),
    pa.uint64(): NUMERIC,
    pa.float32(): FLOAT4,
    pa.float64(): FLOAT8,
    pa.string(): TEXT,
    pa.binary(): BYTEA,
    pa.date32(): DATE,
    **dict.fromkeys((pa.time64("us"), pa.time64("ns")), TIME),
    pa.month_day_nano_interval(): INTERVAL,
}


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.FixedSizeListType) and not pa.types.is_map(kind)


def marked(field: pa.Field, kind: PgType) -> pa.Field:
    """For a type that Arrow does not tell from another."""
    return field.with_metadata({_MARK: str(kind.oid)})


def column_types(schema: pa.Schema) -> list[PgType]:
    marks = ((field, (field.metadata or {}).get(_MARK)) for field in schema)
    return [BY_OID[int(mark)] if mark else type_of(field.type) for field, mark in marks]


def type_of(kind: pa.DataType) -> PgType:
    """A list of scalars is an array, and anything more nested is JSON."""
    if pa.types.is_dictionary(kind):
        return TEXT
    if pa.types.is_decimal(kind):
        return NUMERIC
    if pa.types.is_timestamp(kind):
        return TIMESTAMPTZ if kind.tz else TIMESTAMP
    if is_list(kind) and not pa.types.is_nested(kind.value_type):
        return type_of(kind.value_type).array
    if pa.types.is_nested(kind) and not pa.types.is_union(kind):
        for number in range(kind.num_fields):
            type_of(kind.field(number).type)
        return JSON
    if isinstance(kind, pa.BaseExtensionType) or kind not in _PLAIN:
        raise Refusal(State.NOT_SUPPORTED, "A column has no type in PostgreSQL. Cast it to TEXT.")
    return _PLAIN[kind]
