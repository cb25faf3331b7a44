"""A workload made of a user's files.

Files of one folder that have the same columns form a stream, in which a tag names each row's file.
The files are dealt to the plants in turn, and each round plays the next part of every file.
"""

from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass
from itertools import count, cycle
from pathlib import Path

import pyarrow as pa

from narrows.importer import read_file
from narrows.model.batch import ARROW_TYPES, column_type
from narrows.model.errors import BadInput, TooLarge
from narrows.model.names import NANOS, TIME, fold, sql_name, sql_text
from narrows.model.schema import NUMBERS
from narrows_loadgen.demo.workload import PLANTS, Round, Workload, Write
from narrows_loadgen.plant import line_protocol

ROUNDS = 4
MAX_CELLS = 20_000_000
"""The demo holds every row in memory, to check the answers."""


@dataclass(frozen=True)
class _Source:
    """The rows of one file, or of one measurement in it."""

    path: Path
    name: str
    table: pa.Table
    tags: tuple[str, ...]

    @property
    def columns(self) -> frozenset[tuple[str, str]]:
        """Names and types, with integers and floats as one."""
        types = self.table.drop_columns([NANOS] * (NANOS in self.table.column_names)).schema
        kinds = {field.name: column_type(field.type) for field in types}
        return frozenset((name, kind.replace("BIGINT", "DOUBLE")) for name, kind in kinds.items())


@dataclass(frozen=True)
class _Stream:
    name: str
    file_tag: str
    sources: list[_Source]

    @property
    def rows(self) -> int:
        return sum(source.table.num_rows for source in self.sources)

    def measures(self) -> list[str]:
        """SQL for the numbers that queries can ask about. Without any, the time has to serve."""
        fields = (f for f in self.sources[0].table.schema if f.name not in (TIME, NANOS))
        numbers = [sql_name(f.name) for f in fields if column_type(f.type) in NUMBERS]
        return numbers or ["epoch(time)"]


def replayed_workload(folder: Path) -> Workload:
    """Raises BadInput if no file can be read. Otherwise those that cannot are in `skipped`."""
    skipped: list[str] = []
    streams = list(_streams(folder, list(_sources(folder, skipped))))
    if not streams:
        reasons = "".join(f"\n  {reason}" for reason in skipped)
        raise BadInput(
            f"{folder} has no file with rows that `narrows import` reads without flags.{reasons}"
        )
    streams.sort(key=lambda stream: -stream.rows)
    analysed, watched = streams[0], streams[:2][-1]

    rounds = [Round([], _dashboard(watched) + _analysis(analysed, n)) for n in range(ROUNDS)]
    plants = cycle(PLANTS)
    for stream in streams:
        tables: dict[str, list[pa.Table]] = defaultdict(list)
        for source in stream.sources:
            file = pa.repeat(source.path.name, source.table.num_rows)
            tables[next(plants)].append(source.table.append_column(stream.file_tag, file))
        tags = (stream.file_tag, *stream.sources[0].tags)
        for plant, files in tables.items():
            for n, round_ in enumerate(rounds):
                table = joined([_part(file, n) for file in files])
                if table.num_rows:
                    lines = line_protocol(stream.name, table, tags)
                    round_.writes.append(Write(plant, stream.name, table, tags, lines))
    return Workload(rounds, analysed.name, watched.name, as_lines=False, skipped=skipped)


def _sources(folder: Path, skipped: list[str]) -> Iterator[_Source]:
    cells = 0
    for path in sorted(folder.rglob("*")):
        shown = path.relative_to(folder)
        if not path.is_file() or any(part.startswith(".") for part in shown.parts):
            continue
        tables: dict[str, list[pa.Table]] = defaultdict(list)
        tags: dict[str, dict[str, None]] = defaultdict(dict)
        try:
            for batch in read_file(path):
                tables[batch.stream].append(batch.table)
                tags[batch.stream] |= dict.fromkeys(batch.tags)
                cells += batch.table.num_rows * batch.table.num_columns
                if cells > MAX_CELLS:
                    break
            sources = [_Source(path, k, joined(v), tuple(tags[k])) for k, v in tables.items()]
        except (BadInput, OSError, pa.ArrowException) as error:
            skipped.append(f"{shown}: {error}")
            continue
        if cells > MAX_CELLS:
            raise TooLarge(
                f"The demo replays up to {MAX_CELLS:,} cells, and {folder} has more. "
                "Give it fewer files, or load them all into a site with `narrows import`."
            )
        sources = [source for source in sources if source.table.num_rows]
        if not sources:
            skipped.append(f"{shown}: It has no rows.")
        yield from sources


def _streams(folder: Path, sources: list[_Source]) -> Iterator[_Stream]:
    groups: dict[object, list[_Source]] = defaultdict(list)
    for source in sources:
        groups[source.path.parent, source.columns, source.tags].append(source)
    taken: set[str] = set()
    for group in groups.values():
        names = {source.name for source in group}
        wanted = names.pop() if len(names) == 1 else group[0].path.parent.resolve().name
        name = _unused(wanted or folder.resolve().name, taken)
        taken.add(fold(name))
        file_tag = _unused("file", {fold(column) for column in group[0].table.column_names})
        yield _Stream(name, file_tag, group)


def _unused(name: str, taken: Container[str]) -> str:
    candidates = (name if n == 1 else f"{name}_{n}" for n in count(1))
    return next(candidate for candidate in candidates if fold(candidate) not in taken)


def _part(table: pa.Table, n: int) -> pa.Table:
    start, end = (-(-table.num_rows * k // ROUNDS) for k in (n, n + 1))
    return table.slice(start, end - start)


def joined(tables: list[pa.Table]) -> pa.Table:
    """One table of plain, undictionaried columns, with integers widened where some are floats."""
    plain = []
    for table in tables:
        types = [
            (f.name, f.type if f.name == NANOS else ARROW_TYPES[column_type(f.type)])
            for f in table.schema
        ]
        plain.append(table.cast(pa.schema(types)))
    joined = pa.concat_tables(plain, promote_options="permissive")
    if NANOS in joined.column_names:
        index = joined.column_names.index(NANOS)
        joined = joined.set_column(index, NANOS, joined[NANOS].fill_null(0))
    return joined


def _dashboard(stream: _Stream) -> list[str]:
    table, file, measures = sql_name(stream.name), sql_name(stream.file_tag), stream.measures()
    return [
        f"SELECT _site, {file}, count(*) AS readings, max(time) AS latest "
        f"FROM {table} GROUP BY ALL",
        f"SELECT _site, time_bucket(INTERVAL 1 HOUR, time) AS hour, avg({measures[0]}) AS mean, "
        f"max({measures[-1]}) AS peak FROM {table} GROUP BY ALL ORDER BY 2 DESC, 1 LIMIT 72",
    ]


def _analysis(stream: _Stream, n: int) -> list[str]:
    table, file, measures = sql_name(stream.name), sql_name(stream.file_tag), stream.measures()
    a, b = (measures[(2 * n + step) % len(measures)] for step in range(2))
    exported = stream.sources[n % len(stream.sources)].path.name
    return [
        f"SELECT {file}, median({a}) AS median, quantile_cont({a}, 0.99) AS p99 "
        f"FROM {table} GROUP BY ALL",
        f"SELECT {file}, max(abs(step)) AS largest_step FROM (SELECT {file}, "
        f"{b}::DOUBLE - lag({b}) OVER (PARTITION BY {file} ORDER BY time, {b}) AS step "
        f"FROM {table}) GROUP BY ALL",
        f"SELECT time, {', '.join(measures)} FROM {table} WHERE {file} = {sql_text(exported)}",
    ]
