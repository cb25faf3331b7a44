"""The SQL for a fragment's results: from the rows and summaries here, and from below."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

import pyarrow as pa

from narrows.backends.sql.confined import Connection, run, types_of
from narrows.formats.wire import decode_table
from narrows.model.errors import NarrowsError
from narrows.model.sources import Source
from narrows_datastore.fragment import Fragment
from narrows_datastore.jobs import FileSource, Input, RowSource
from narrows_datastore.sql.sources import register, rows_sql
from narrows_datastore.sql.statements import (
    TRACE,
    empty_result,
    over_results,
    over_rows,
    result_columns,
    stepped_rows,
)
from narrows_datastore.sql.summary_results import over_summaries

# A sketch is made from a list of its group's values, which has to fit in memory.
_SKETCHED_AT_ONCE = 1_000_000
_tables = count()


class Results(NamedTuple):
    parts: list[str]
    """Queries with the same columns. A group may be in several."""
    notes: list[Source]

    @property
    def sql(self) -> str:
        first, *more = self.parts
        return " UNION ALL ".join(f"({part})" for part in self.parts) if more else first

    def merged(self, fragment: Fragment) -> str:
        """Of traced results."""
        return over_results(fragment, self.sql) if len(self.parts) > 1 else self.sql


def results_of(db: Connection, one: Input, *, traced: bool = False) -> Results:
    fragment = one.fragment
    if fragment.step:
        scanned = [results_of(db, part) for part in one.parts]
        rows = stepped_rows(fragment, (part.sql for part in scanned))
        notes = [note for part in scanned for note in part.notes]
        found = Results([over_rows(fragment, rows, traced=traced)], notes)
    else:
        summarised = over_summaries(db, fragment, one.sources)
        if any(isinstance(left, FileSource) and left.partition.summary for left in summarised.raw):
            raise NarrowsError(
                "A site below has left a part of the result to a rollup that cannot give it here. "
                "Run the same version, with the same kinds of aggregator, at both."
            )
        found = Results(_over_raw(db, fragment, summarised.raw, traced), summarised.notes)
        columns = ", ".join(result_columns(fragment) + TRACE * traced)
        found.parts.extend(f"SELECT {columns} FROM ({sql})" for sql in summarised.results)
    if one.payloads:
        tables = [decode_table(part) if isinstance(part, bytes) else part for part in one.payloads]
        remote = register(db, pa.concat_tables(tables, promote_options="permissive"))
        types = types_of(db, empty_result(fragment))
        items = [f"CAST(c{number} AS {kind})" for number, kind in enumerate(types)]
        found.parts.append(f"SELECT {', '.join(items + ['NULL'] * 2 * traced)} FROM {remote}")
    return found


def _over_raw(
    db: Connection, fragment: Fragment, sources: Sequence[FileSource | RowSource], traced: bool
) -> list[str]:
    batches = list(_batches(sources)) if fragment.sketches else [sources]
    queries = [over_rows(fragment, rows_sql(db, fragment, one), traced=traced) for one in batches]
    for number, query in enumerate(queries[:-1]):
        run(db, f"CREATE TEMP TABLE {(name := f'__narrows_batch_{next(_tables)}')} AS {query}")
        queries[number] = f"FROM {name}"
    return queries


def _batches(
    sources: Sequence[FileSource | RowSource],
) -> Iterator[Sequence[FileSource | RowSource]]:
    start = rows = 0
    for end, one in enumerate(sources):
        if rows >= _SKETCHED_AT_ONCE:
            yield sources[start:end]
            start, rows = end, 0
        rows += len(one.table) if isinstance(one, RowSource) else one.partition.contents.rows
    yield sources[start:]
