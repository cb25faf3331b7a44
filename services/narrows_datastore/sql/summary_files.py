"""The SQL that reads summaries, and the statistics of what each of their rows stands for."""

from collections.abc import Iterable, Mapping, Sequence

from narrows.model.names import INTERNAL_PREFIX, NANOS, SEQ, SITE, fold, sql_name, sql_text
from narrows.model.summaries import Sketch
from narrows_datastore.jobs import FileSource
from narrows_datastore.sql.sources import EVERY_ROW, piece_and_scan, read_together
from narrows_datastore.storage.summary import LAST_TIME, ROWS, is_derived, sketch_in, statistic

FILE = f"{INTERNAL_PREFIX}_file"
COUNT, FIRST, LAST = sql_name(ROWS), '"time"', sql_name(LAST_TIME)
"""Of the rows summarised: their number, and their first and last time."""

_NUMBERS = ("BIGINT", "UBIGINT", "HUGEINT", "DOUBLE")


def sum_type(kind: str) -> str | None:
    return None if kind not in _NUMBERS else "DOUBLE" if kind == "DOUBLE" else "HUGEINT"


def bucket_sql(width_s: int) -> str:
    """The first microsecond of a row's bucket."""
    # Unlike `%` alone, this rounds times before 1970 down too.
    us, width = f"epoch_us({FIRST})", width_s * 10**6
    return f"{us} - ({us} % {width} + {width}) % {width}"


def of_constant(sql: str) -> dict[str, str]:
    """The statistics of an expression that has one value in all the rows summarised."""
    return {
        "count": f"CASE WHEN ({sql}) IS NULL THEN 0 ELSE {COUNT} END",
        "sum": f"({sql}) * CAST({COUNT} AS HUGEINT)",
        "m2": "CAST(0 AS DOUBLE)",
        "first time": f"CASE WHEN ({sql}) IS NOT NULL THEN {FIRST} END",
        "last time": f"CASE WHEN ({sql}) IS NOT NULL THEN {LAST} END",
        **dict.fromkeys(("min", "max", "first", "last"), f"({sql})"),
    }


class Alike:
    """Summaries of one site and width that have the same columns."""

    def __init__(self, files: Sequence[FileSource]) -> None:
        self.files = files
        self.site, self.width_s = files[0].site, files[0].partition.width_s
        columns = files[0].partition.contents.columns
        self._places = {name: place for place, (name, _) in enumerate(columns)}
        self._own = {fold(name): (name, kind) for name, kind in columns if not is_derived(name)}

    def is_key(self, column: str) -> bool:
        """A column that the files lack is NULL in every row, and so counts as one."""
        name, _ = self._own.get(fold(column), ("", ""))
        return fold(column) not in (NANOS, SEQ) and statistic("min", name) not in self._places

    def sketches(self) -> list[tuple[Sketch, str]]:
        found = ((sketch_in(name), self._stored(name)) for name in self._places)
        return [(sketch, sql) for sketch, sql in found if sketch]

    def statistics(self, column: str, kind: str) -> dict[str, str] | None:
        """For a column that is read as this type. None if that would order it otherwise."""
        if self.is_key(column):
            return of_constant(sql_name(column))
        name, stored = self._own.get(fold(column), ("", ""))
        if stored != kind and not (sum_type(stored) and sum_type(kind)):
            return None

        def cast(stored_as: str, type_: str) -> str:
            return f"CAST({self._stored(stored_as)} AS {type_})"

        sums = {"sum": total, "m2": "DOUBLE"} if (total := sum_type(kind)) else {}
        values = {one: cast(statistic(one, name), kind) for one in ("min", "max", "first")}
        times = {
            one: f"CASE WHEN {values['min']} IS NOT NULL THEN "
            f"coalesce({self._stored(statistic(one, name))}, {usual}) END"
            for one, usual in (("first time", FIRST), ("last time", LAST))
        }
        return {
            "count": f"coalesce({self._stored(statistic('count', name))}, {COUNT})",
            **{one: cast(statistic(one, name), type_) for one, type_ in sums.items()},
            "last": cast(name, kind),
            **values,
            **times,
        }

    def rows_sql(self, columns: Mapping[str, str]) -> str:
        """A subquery with time, those of the columns that are keys, and all that is stored."""
        values = {key: self._stored(name) for key, (name, _) in self._own.items()}
        values[SITE] = sql_text(self.site)
        items = [
            f"CAST({values.get(fold(name), 'NULL')} AS {kind}) AS {sql_name(name)}"
            for name, kind in {**columns, "time": "TIMESTAMPTZ"}.items()
            if self.is_key(name)
        ]
        items += [f"{self._stored(name)} AS {sql_name(name)}" for name in (ROWS, LAST_TIME)]
        return (
            f"(SELECT {', '.join(items)}, *, file_index::BIGINT AS {FILE}, "
            f"{piece_and_scan(self.files)} "
            f"AS t({', '.join(map(self._stored, self._places))}) WHERE {EVERY_ROW})"
        )

    def _stored(self, name: str) -> str:
        return f"{INTERNAL_PREFIX}_c{self._places[name]}" if name in self._places else "NULL"


def alike(files: Iterable[FileSource]) -> list[Alike]:
    return [Alike(group) for group in read_together(files)]
