"""Numbers the series of a stream, so that their state can live in arrays."""

import json
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from narrows.algorithms.alarms import Integers
from narrows.model.names import TIME, sql_name, sql_text
from narrows_datastore.storage.tables import integers


class Grouped(NamedTuple):
    """A batch's rows by series, and within each in their order of arrival."""

    order: Integers
    series: Integers
    times: Integers


def key_sql(columns: Iterable[str], types: Mapping[str, str]) -> str:
    """A JSON object. Neither a new tag nor an integer column that widens renames a series."""

    def value(name: str) -> str:
        sql = f"to_json({sql_name(name)})"
        return rf"regexp_replace({sql}, '\.0$', '')" if types[name] == "DOUBLE" else sql

    members = (f"{sql_text(json.dumps(name) + ':')} || {value(name)}" for name in sorted(columns))
    return f"'{{' || concat_ws(',', {', '.join(members) or 'NULL'}) || '}}'"


class Series:
    def __init__(self) -> None:
        self.keys = pa.array([], pa.string())
        """By number."""
        self.kept = 0
        """How many there were when those at rest had last been forgotten."""

    def numbers(self, keys: pa.ChunkedArray | pa.Array) -> Integers:
        found = pc.index_in(keys, value_set=self.keys)
        if found.null_count:
            self.keys = pa.concat_arrays([self.keys, keys.filter(found.is_null()).unique()])
            found = pc.index_in(keys, value_set=self.keys)
        return np.asarray(found, np.int64)

    def group(self, rows: pa.Table, keys: pa.ChunkedArray) -> Grouped:
        series = self.numbers(keys)
        order = np.argsort(series, kind="stable")
        return Grouped(order, series[order], integers(rows, TIME)[order])
