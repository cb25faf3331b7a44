"""A metric's value and quality."""

import base64
from typing import Any

import numpy as np
import orjson

from narrows_collector.payloads.readings import NO_VALUE, Value, of_integer

_SIGNED_BITS = {1: 8, 2: 16, 3: 32, 4: 64, 13: 64}
_UNSIGNED_BITS = {5: 8, 6: 16, 7: 32, 8: 64}
_NUMBER_ARRAYS = {
    **dict(enumerate(("i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8"), 22)),
    34: "i8",
}
_BOOLEAN_ARRAY, _STRING_ARRAY = 32, 33
_QUALITIES = {192: "good", 500: "stale"}


def text(raw: bytes) -> str:
    return raw.decode(errors="backslashreplace")


def value_of(metric: Any, field: str | None, datatype: int) -> Value:
    """`field` is the alternative that it has. Raises ValueError."""
    if field is None or metric.is_null:
        return NO_VALUE
    if field == "bytes_value":
        return None, _of_bytes(metric.bytes_value, datatype)
    if field == "dataset_value":
        return None, _of_dataset(metric.dataset_value)
    value = _scalar(metric, field, datatype)
    if type(value) is int:
        return of_integer(value)
    return (None, value) if type(value) is str else (float(value), None)


def quality_of(metric: Any) -> tuple[str, int | None]:
    """In a word, and as the code that was sent."""
    if metric.HasField("properties"):
        for key, given in zip(metric.properties.keys, metric.properties.values, strict=False):
            if key.lower() == b"quality" and given.WhichOneof("value") in (
                "int_value",
                "long_value",
            ):
                code = _integer(given.int_value or given.long_value, 3)
                return _QUALITIES.get(code, "bad"), code
    return "good", None


def _scalar(holder: Any, field: str, datatype: int) -> Any:
    value = getattr(holder, field)
    if field in ("int_value", "long_value"):
        return _integer(value, datatype, 32 if field == "int_value" else 64)
    return text(value) if field == "string_value" else value


def _integer(raw: int, datatype: int, field_bits: int = 64) -> int:
    """Encoders extend a negative number to its own width, or to that of the field."""
    if bits := _SIGNED_BITS.get(datatype):
        bits = min(bits, field_bits)
        raw &= (1 << bits) - 1
        return raw - (1 << bits) if raw >> (bits - 1) else raw
    if bits := _UNSIGNED_BITS.get(datatype):
        return raw & ((1 << bits) - 1)
    if datatype:
        return raw
    raise ValueError("no birth has given its type, so its sign is unknown")


def _of_bytes(raw: bytes, datatype: int) -> str:
    items: list[Any]
    if kind := _NUMBER_ARRAYS.get(datatype):
        if len(raw) % int(kind[1]):
            raise ValueError("its array ends within an item")
        items = np.frombuffer(raw, f"<{kind}").tolist()
    elif datatype == _BOOLEAN_ARRAY:
        count, bits = int.from_bytes(raw[:4], "little"), np.frombuffer(raw[4:], np.uint8)
        if count > 8 * len(bits):
            raise ValueError("its array is shorter than it says")
        items = np.unpackbits(bits)[:count].astype(bool).tolist()
    elif datatype == _STRING_ARRAY:
        items = list(map(text, raw.removesuffix(b"\0").split(b"\0"))) if raw else []
    else:
        return base64.b64encode(raw).decode()
    return orjson.dumps(items).decode()


def _of_dataset(dataset: Any) -> str:
    if {len(dataset.columns), *(len(row.elements) for row in dataset.rows)} != {len(dataset.types)}:
        raise ValueError("the rows of its data set do not fit its columns")
    rows = [
        [
            _scalar(cell, field, datatype) if (field := cell.WhichOneof("value")) else None
            for cell, datatype in zip(row.elements, dataset.types, strict=True)
        ]
        for row in dataset.rows
    ]
    return orjson.dumps({"columns": list(map(text, dataset.columns)), "rows": rows}).decode()
