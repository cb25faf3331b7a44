"""What one DuckDB that holds every row answers, and whether the fleet's answer is the same."""

from collections import defaultdict

import duckdb
import numpy as np
import pyarrow as pa

from narrows.model.names import SITE, sql_name
from narrows_loadgen.demo.workload import Workload

_ROUNDING = 1e-9


def census(workload: Workload) -> str:
    """A query that shows whether every row arrived, in the streams that nobody reads too."""
    return " UNION ALL ".join(
        f"SELECT {n} AS stream, _site, count(*) AS n FROM {sql_name(stream)} GROUP BY _site"
        for n, stream in enumerate(workload.streams)
    )


class Oracle:
    def __init__(self, workload: Workload) -> None:
        self._answers: dict[tuple[int, str], pa.Table] = {}
        held: dict[str, list[pa.Table]] = defaultdict(list)
        with duckdb.connect() as database:
            database.execute("SET TimeZone = 'UTC'")
            for n, round_ in enumerate(workload.rounds):
                for write in round_.writes:
                    site = pa.repeat(write.plant, write.table.num_rows)
                    held[write.stream].append(write.table.append_column(SITE, site))
                for stream, tables in held.items():
                    database.register(
                        stream, pa.concat_tables(tables, promote_options="permissive")
                    )
                for sql in [*round_.queries, census(workload)]:
                    self._answers[n, sql] = database.sql(sql).to_arrow_table()

    def difference(self, round_number: int, sql: str, answer: pa.Table) -> str | None:
        """How `answer` is wrong, if it is."""
        return difference(self._answers[round_number, sql], answer)


def difference(expected: pa.Table, actual: pa.Table) -> str | None:
    """None if the tables are equal up to order and float rounding."""
    if sorted(actual.column_names) != sorted(expected.column_names):
        return f"it has the columns {actual.column_names}, not {expected.column_names}"
    if actual.num_rows != expected.num_rows:
        return f"it has {actual.num_rows} rows, not {expected.num_rows}"
    for field in expected.schema:
        if (found := actual.schema.field(field.name).type) != field.type:
            return f"{field.name} is {found}, not {field.type}"

    # Floats sort last, so that rounding cannot reorder rows that anything else tells apart.
    fields = sorted(expected.schema, key=lambda field: pa.types.is_floating(field.type))
    order = [(field.name, "ascending") for field in fields]
    expected, actual = expected.sort_by(order), actual.sort_by(order)
    for name in expected.column_names:
        if not _same(expected[name], actual[name]):
            return f"the values of {name} differ"
    return None


def _same(expected: pa.ChunkedArray, actual: pa.ChunkedArray) -> bool:
    if not pa.types.is_floating(expected.type):
        return bool(expected.equals(actual))
    return bool(expected.is_null().equals(actual.is_null())) and np.allclose(
        actual.to_numpy(), expected.to_numpy(), rtol=_ROUNDING, atol=_ROUNDING, equal_nan=True
    )
