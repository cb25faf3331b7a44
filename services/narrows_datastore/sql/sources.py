"""The SQL that reads a stream's files and unsealed rows, in the types that a fragment asks for."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import count

import pyarrow as pa

from narrows.backends.sql.confined import Connection, no_rows, run
from narrows.model.names import NANOS, SEQ, SITE, fold, sql_name, sql_text
from narrows_datastore.fragment import Fragment
from narrows_datastore.jobs import FileSource, Reference, RowSource
from narrows_datastore.sql.statements import PIECE
from narrows_datastore.storage.partition import PARTITIONS

EVERY_ROW = "file_index >= 0"
"""With no filter, DuckDB takes max() from a file's statistics, which can_have_nan makes NaN."""

# The time of one scan grows with the square of its files, by way of its list of pieces.
_FILES_AT_ONCE = 1000
_registered = count()


def register(db: Connection, table: pa.Table) -> str:
    """Make `table` readable, with columns named c0, c1 and so on, and return its name."""
    name = f"__narrows_rows_{next(_registered)}"
    db.register(name, table.rename_columns(_positional(table.num_columns)))
    return name


def register_table(db: Connection, reference: Reference) -> None:
    """Make it readable under its own name and those of its columns."""
    names = ", ".join(map(sql_name, reference.rows.column_names))
    rows = register(db, reference.rows)
    run(db, f"CREATE OR REPLACE TEMP VIEW {sql_name(reference.name)}({names}) AS FROM {rows}")


def rows_sql(db: Connection, fragment: Fragment, sources: Sequence[FileSource | RowSource]) -> str:
    """A subquery with the fragment's columns, and the piece that each row is from."""
    selects, whole = [], []
    for source in sources:
        if isinstance(source, RowSource):
            items = _items(fragment, source.site, source.table.column_names)
            selects.append(
                f"SELECT {items}{source.piece} AS {PIECE} FROM {register(db, source.table)}"
            )
        elif source.ranges is None and source.superseded is None:
            whole.append(source)
        else:
            selects.append(f"{_files(fragment, [source])} WHERE {_live(db, source)}")
    selects += [f"{_files(fragment, files)} WHERE {EVERY_ROW}" for files in read_together(whole)]
    return f"({' UNION ALL '.join(selects) or no_rows({**fragment.columns, PIECE: 'INTEGER'})})"


def read_together(files: Iterable[FileSource]) -> Iterator[list[FileSource]]:
    """DuckDB would read every file in the types of the first, so only alike files go together."""
    alike = defaultdict(list)
    for one in files:
        alike[one.site, one.partition.width_s, one.partition.contents.columns].append(one)
    for group in alike.values():
        for first in range(0, len(group), _FILES_AT_ONCE):
            yield group[first : first + _FILES_AT_ONCE]


def piece_and_scan(files: Sequence[FileSource]) -> str:
    """The last item of a SELECT, and its FROM.

    Each list is one string, since DuckDB's parser takes over 2 kB for a literal.
    """
    paths = sql_text("\n".join(f"{PARTITIONS}/{file.partition.file}" for file in files))
    pieces = ",".join(str(file.piece) for file in files)
    return (
        f"('[{pieces}]'::INTEGER[])[file_index::BIGINT + 1] AS {PIECE} FROM read_parquet("
        f"string_split({paths}, chr(10)), can_have_nan = true, hive_partitioning = false)"
    )


def _files(fragment: Fragment, files: Sequence[FileSource]) -> str:
    names = [name for name, _ in files[0].partition.contents.columns]
    # Renaming by position keeps a field named file_index from hiding the virtual column.
    return (
        f"SELECT {_items(fragment, files[0].site, names)}{piece_and_scan(files)} "
        f"AS t({', '.join(_positional(len(names)))})"
    )


def _live(db: Connection, file: FileSource) -> str:
    conditions = []
    if file.ranges is not None:
        seq = [name for name, _ in file.partition.contents.columns].index(SEQ)
        within = [f"c{seq} BETWEEN {first} AND {last}" for first, last in file.ranges]
        conditions.append(f"({' OR '.join(within) or 'false'})")
    if file.superseded is not None:
        numbers = register(db, pa.table({"number": file.superseded}))
        conditions.append(f"file_row_number NOT IN (FROM {numbers})")
    return " AND ".join(conditions)


def _items(fragment: Fragment, site: str, names: Sequence[str]) -> str:
    present = dict(zip(map(fold, names), _positional(len(names)), strict=True))
    values = {NANOS: "0", **present, SITE: sql_text(site)}
    return "".join(
        f"CAST({values.get(fold(name), 'NULL')} AS {kind}) AS {sql_name(name)}, "
        for name, kind in fragment.columns.items()
    )


def _positional(columns: int) -> list[str]:
    return [f"c{number}" for number in range(columns)]
