"""Rows of one value each. Series of every type share a stream, so a value has two columns."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from narrows.model.batch import Batch
from narrows_collector.payloads.messages import Rows, time_columns

Value = tuple[float | None, str | None]
"""For the columns `value` and `text`."""

NO_VALUE: Value = (None, None)


class Reading(NamedTuple):
    """Of Sparkplug or OPC UA."""

    place: str
    series: tuple[str | None, ...]
    time_us: int
    value: float | None
    text: str | None
    quality: str
    status: int | None = None
    historical: bool | None = None


def of_integer(number: int) -> Value:
    """`text` has the digits that a float lacks."""
    return float(number), None if float(number) == number else str(number)


def value_columns(values: Sequence[Any], texts: Sequence[Any]) -> dict[str, pa.Array]:
    return {"value": pa.array(values, pa.float64()), "text": pa.array(texts, pa.string())}


def tables_of(stream: str, tags: Sequence[str], readings: Sequence[Reading]) -> list[Rows]:
    if not readings:
        return []
    places, series, micros, values, texts, qualities, codes, past = zip(*readings, strict=True)
    named: Mapping[str, Any] = dict(zip(tags, zip(*series, strict=True), strict=True))
    columns = time_columns(np.array(micros, np.int64), np.zeros(0, np.int64))
    columns |= {name: pa.array(each, pa.string()) for name, each in named.items()}
    columns |= value_columns(values, texts)
    columns["quality"] = pa.array(qualities, pa.string())
    columns["status"] = pa.array(codes, pa.int64())
    columns["historical"] = pa.array(past, pa.bool_())
    return [Rows(Batch(stream, pa.table(columns), tuple(tags)), np.arange(len(places)), places)]
