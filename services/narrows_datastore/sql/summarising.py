"""Makes a summary of raw rows, or a coarser one of other summaries."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from narrows.algorithms.summaries.aggregator import create
from narrows.algorithms.summaries.granularity import LEAST_ROWS_A_GROUP
from narrows.backends.sql.aggregates import STATES
from narrows.backends.sql.confined import Connection
from narrows.model.batch import TIME_TYPE
from narrows.model.errors import BadInput
from narrows.model.names import TIME, fold, sql_name
from narrows.model.summaries import Sketch
from narrows_datastore.fragment import Fragment
from narrows_datastore.jobs import Summarise, Summarised
from narrows_datastore.sql import sketches
from narrows_datastore.sql.sources import rows_sql
from narrows_datastore.sql.summary_files import (
    COUNT,
    FIRST,
    LAST,
    Alike,
    alike,
    bucket_sql,
    sum_type,
)
from narrows_datastore.storage.summary import LAST_TIME, ROWS, sketch_column, statistic

_FINER_ROWS_A_GROUP = 2
_SKETCHED_ROWS_A_GROUP = 256
_FEW_GROUPS = 100
# DuckDB's memory grows with the square of a query's aggregates.
_FIELDS_AT_ONCE = 8
_STATISTICS = ("count", "sum", "min", "max", "m2", "first", "first time", "last", "last time")
_NAMING_TYPES = ("VARCHAR", "BOOLEAN")


def summarise(db: Connection, job: Summarise) -> Summarised | None:
    """None if there is no row, or if it is optional and would not be smaller than the rows."""
    making = _FromSummaries(db, job) if job.sources[0].partition.summary else _FromRows(db, job)
    if (chosen := making.choose()) is None:
        return None
    width_s, keys = chosen
    groups = ", ".join([bucket_sql(width_s), *map(sql_name, keys)])

    def part(items: Mapping[str, str], fields: Collection[str]) -> pa.Table:
        rows, order = making.rows([*keys, *fields]), f"GROUP BY {groups} ORDER BY {groups}"
        query = f"SELECT {', '.join(items.values())} FROM {rows} {order}"
        return db.sql(query).to_arrow_table().rename_columns(list(items))

    parts = [part({TIME: f"min({FIRST})", **{k: sql_name(k) for k in keys}, **making.totals}, ())]
    others = [name for name in making.types if name not in keys]
    for start in range(0, len(others), _FIELDS_AT_ONCE):
        fields = others[start : start + _FIELDS_AT_ONCE]
        stored = (_stored(name, making.statistics(name), making.totals) for name in fields)
        parts.append(part({name: sql for one in stored for name, sql in one.items()}, fields))
    for sketch, sql in making.sketches():
        read = [name for name in others if fold(name) in sketch.columns]
        parts.append(part({sketch_column(sketch): sql}, read))
    table = pa.table({name: one[name] for one in parts for name in one.column_names})
    empty = (name for name in others if table[name].null_count == len(table))
    table = table.drop_columns([statistic("count", name) for name in empty])
    plain = (f.with_type(TIME_TYPE) if pa.types.is_timestamp(f.type) else f for f in table.schema)
    return Summarised(width_s, table.cast(pa.schema(plain)))


def _stored(field: str, known: Mapping[str, str], totals: Mapping[str, str]) -> dict[str, str]:
    """What is the same as for the whole row is NULL, and a column of NULLs is not stored."""
    usual = {"count": totals[ROWS], "first time": f"min({FIRST})", "last time": totals[LAST_TIME]}
    return {
        field if name == "last" else statistic(name, field): (
            f"nullif({sql}, {usual[name]})" if name in usual else sql
        )
        for name, sql in known.items()
    }


def _ends(values: tuple[str, str], times: tuple[str, str]) -> dict[str, str]:
    """The first and last value and their times, from the SQL for each end."""
    known: dict[str, str] = {}
    for end, name, value, time in zip(
        ("first", "last"), ("min", "max"), values, times, strict=True
    ):
        known |= {end: f"arg_{name}({value}, {time})", f"{end} time": f"{name}({time})"}
    return known


class _Making(ABC):
    totals: dict[str, str]

    def __init__(self, db: Connection, job: Summarise) -> None:
        self._db, self._job = db, job
        self.types: dict[str, str] = {column.name: column.type for column in job.schema.columns}
        self._where = "" if job.before is None else f" WHERE epoch_us({FIRST}) < {job.before}"

    @abstractmethod
    def rows(self, columns: Collection[str], *, whole: bool = False) -> str:
        """A subquery. With `whole`, of all of the sources, which say more than a slice of them."""

    def _count(self, keys: Sequence[str] = (), width_s: int = 0, *, whole: bool = False) -> int:
        """The groups, or with neither keys nor a width the rows."""
        groups = ", ".join([bucket_sql(width_s)] * bool(width_s) + list(map(sql_name, keys)))
        rows = self.rows(keys, whole=whole)
        rows = f"(SELECT DISTINCT {groups} FROM {rows})" if groups else rows
        return int(self._db.sql(f"SELECT count(*) FROM {rows}").fetchall()[0][0])

    def _finest(self, keys: Sequence[str], most: float) -> int | None:
        return next((w for w in self._job.widths_s if self._count(keys, w) <= most), None)

    def _wanted_keys(self) -> list[str]:
        """Beside the tags."""
        by = None if self._job.by is None else set(map(fold, self._job.by))
        return [
            column.name
            for column in self._job.schema.columns
            if column.role == "field"
            if (column.type in _NAMING_TYPES if by is None else fold(column.name) in by)
        ]


class _FromRows(_Making):
    def __init__(self, db: Connection, job: Summarise) -> None:
        super().__init__(db, job)
        self.totals = {ROWS: "count(*)", LAST_TIME: f"max({FIRST})"}

    def rows(self, columns: Collection[str], *, whole: bool = False) -> str:
        types = {TIME: "TIMESTAMPTZ"} | {name: self.types[name] for name in columns}
        read = Fragment.model_validate({"stream": self._job.schema.name, "columns": types})
        sources = [replace(one, ranges=None) if whole else one for one in self._job.sources]
        return f"(FROM {rows_sql(self._db, read, sources)}{'' if whole else self._where})"

    def choose(self) -> tuple[int, list[str]] | None:
        job, tags, fields = self._job, self._job.schema.tags, self._wanted_keys()
        if not (most := self._count() / LEAST_ROWS_A_GROUP):
            return None
        # Unless the operator has named it, a field that would keep rows from combining is no key.
        each = _SKETCHED_ROWS_A_GROUP if job.sketches else LEAST_ROWS_A_GROUP
        most_groups = max(self._count(whole=True) / each, _FEW_GROUPS)
        while job.by is None and fields:
            groups = self._count(tags + fields, job.widths_s[-1], whole=True)
            if groups <= most_groups or groups <= 2 * self._count(
                tags, job.widths_s[-1], whole=True
            ):
                break
            fields.remove(max(fields, key=lambda name: self._count([name], whole=True)))
        width_s = self._finest(tags + fields, most) or (None if job.optional else job.widths_s[-1])
        return (width_s, tags + fields) if width_s else None

    def statistics(self, field: str) -> dict[str, str]:
        value = sql_name(field)
        known = {name: f"{name}({value})" for name in ("count", "min", "max")}
        time = f"CASE WHEN {value} IS NOT NULL THEN {FIRST} END"
        known |= _ends((value, value), (time, time))
        if sum_type(self.types[field]):
            # DuckDB fails on a variance that is not finite.
            tame = f"abs(CAST({value} AS DOUBLE)) < 1e150"
            m2 = f"var_pop(CASE WHEN {tame} THEN {value} END) * count({value})"
            known["sum"] = f"sum({value})"
            known["m2"] = f"CASE WHEN NOT bool_and({tame}) THEN CAST('NaN' AS DOUBLE) ELSE {m2} END"
        return known

    def sketches(self) -> Iterator[tuple[Sketch, str]]:
        """One that cannot be made holds up nothing else."""
        names = {fold(name): sql_name(name) for name in (TIME, *self.types)}
        for wanted in self._job.sketches:
            try:
                settings = create(wanted.form, **wanted.settings).settings
                rows = sketches.rows_sql(tuple(names[name] for name in wanted.columns))
            except (BadInput, KeyError):
                continue
            sql = f"{sketches.TRY_ADD}({sketches.kind_sql(wanted.form, settings)}, {rows})"
            yield wanted.model_copy(update={"settings": settings}), sql


class _FromSummaries(_Making):
    def __init__(self, db: Connection, job: Summarise) -> None:
        super().__init__(db, job)
        self._groups = groups = alike(job.sources)
        self._keys = [name for name in self.types if all(one.is_key(name) for one in groups)]
        if job.by is not None:
            self._keys = [k for k in self._keys if k in job.schema.tags + self._wanted_keys()]
        stored = {name for one in job.sources for name, _ in one.partition.contents.columns}
        self.types = {name: kind for name, kind in self.types.items() if name in stored}
        self._keys = [key for key in self._keys if key in self.types]
        self._sketches = list(
            {sketch_column(s): s for g in groups for s, _ in g.sketches()}.values()
        )
        self.totals = {ROWS: f"CAST(sum({COUNT}) AS BIGINT)", LAST_TIME: f"max({LAST})"}

    def rows(self, columns: Collection[str], *, whole: bool = False) -> str:
        types = {name: self.types[name] for name in columns if name in self.types}
        return f"({' UNION ALL '.join(self._select(one, types) for one in self._groups)})"

    def choose(self) -> tuple[int, list[str]] | None:
        if not (most := self._count() / _FINER_ROWS_A_GROUP):
            return None
        return self._finest(self._keys, most) or self._job.widths_s[-1], self._keys

    def statistics(self, field: str) -> dict[str, str]:
        of = {name: sql_name(statistic(name, field)) for name in _STATISTICS}
        known = {name: f"{name}({of[name]})" for name in ("min", "max")}
        known["count"] = f"CAST(sum({of['count']}) AS BIGINT)"
        known |= _ends((of["first"], of["last"]), (of["first time"], of["last time"]))
        if sum_type(self.types[field]):
            mean = f"CAST({of['sum']} AS DOUBLE) / {of['count']}"
            moments = f"(struct_pack(n := {of['count']}, mean := {mean}, m2 := {of['m2']}))"
            known["sum"] = f"sum({of['sum']})"
            known["m2"] = f"({STATES['moments'].merge.format(moments)}).m2"
        return known

    def sketches(self) -> Iterator[tuple[Sketch, str]]:
        """A bucket has a sketch only if that is of all its rows."""
        for sketch in self._sketches:
            name, kind = sql_name(sketch_column(sketch)), (sketch.form, sketch.settings)
            whole = f"CASE WHEN count({name}) = count(*) THEN list({name}) END"
            yield sketch, f"{sketches.MERGE}({sketches.kind_sql(*kind)}, {whole})"

    def _select(self, files: Alike, types: Mapping[str, str]) -> str:
        items = [FIRST, LAST, COUNT, *(sql_name(key) for key in self._keys if key in types)]
        for field, kind in types.items():
            if field not in self._keys:
                known = files.statistics(field, kind)
                assert known is not None
                names = [n for n in _STATISTICS if sum_type(kind) or n not in ("sum", "m2")]
                items += [f"{known[name]} AS {sql_name(statistic(name, field))}" for name in names]
        own = {sketch_column(sketch): sql for sketch, sql in files.sketches()}
        for name in map(sketch_column, self._sketches):
            items.append(f"CAST({own.get(name, 'NULL')} AS BLOB) AS {sql_name(name)}")
        return f"SELECT {', '.join(items)} FROM {files.rows_sql(types)}{self._where}"
