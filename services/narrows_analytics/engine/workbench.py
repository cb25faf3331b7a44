"""One task's DuckDB connection, and its dead letters."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from narrows.backends.sql.confined import Connection, translated_errors, types_of
from narrows.backends.sql.expressions import Expression, check_names, checked, no_column
from narrows.backends.sql.functions import Functions
from narrows.model.errors import BadInput, TooCostly
from narrows.model.names import fold, sql_name
from narrows_analytics.engine.batch import joined, visible
from narrows_analytics.engine.errands import Errands
from narrows_analytics.engine.instances import Instances
from narrows_analytics.messages import Design

_EXPLAINED_ROWS = 8
_MAX_REASON = 500


@contextmanager
def at(place: str) -> Iterator[None]:
    """Names the place of a fault in the pipeline."""
    try:
        yield
    except TooCostly:
        raise
    except BadInput as error:
        inner = error.facts.get("place")
        whole, detail = f"{place}.{inner}" if inner else place, error.facts.get("why", error.detail)
        raise BadInput(f"{whole}: {detail}", place=whole, why=detail) from error
    except pa.ArrowNotImplementedError as error:
        why = f"A pipeline cannot carry a value of that type ({error}). Cast it."
        raise BadInput(f"{place}: {why}", place=place, why=why) from error


def column_of(schema: pa.Schema, name: str) -> str:
    """As the schema spells it."""
    if found := [one for one in visible(schema) if fold(one) == fold(name)]:
        return found[0]
    raise no_column(name, visible(schema))


class Workbench:
    def __init__(
        self,
        db: Connection,
        functions: Functions,
        design: Design,
        number: int = 0,
        errands: Errands | None = None,
        instances: Instances | None = None,
    ) -> None:
        """One that only compiles has no `errands`."""
        self.db = db.cursor()
        self.number = number
        """Of its task, among those of its box."""
        self.functions = functions
        self.tables, self.signatures = dict(design.tables), design.signatures
        self.errands, self.instances = errands, instances or Instances()
        self.now_s = 0.0
        self.digests = pa.array([], pa.string()), np.zeros(0, np.uint64)
        """Texts that have been hashed of late, and their hashes."""
        self.letters: list[pa.Table] = []
        """Each has `place`, `reason`, `rows` and `row`."""

    def query(self, sql: str, /, **tables: pa.Table) -> pa.Table:
        with translated_errors(0):
            for name, table in tables.items():
                self.db.register(name, table)
            return self.db.sql(sql).to_arrow_table()

    def expression(
        self, sql: str, schema: pa.Schema, *, groups: bool = False, hidden: bool = False
    ) -> Expression:
        with translated_errors(0):
            expression = checked(self.db, self.functions, sql, groups=groups)
        check_names(expression, schema.names if hidden else visible(schema))
        return expression

    def type_of(self, sql: str, schema: pa.Schema) -> str:
        """The SQL type of an expression or an aggregate."""
        with translated_errors(0):
            self.db.register("rows", schema.empty_table())
            return str(types_of(self.db, f"SELECT {sql} FROM rows")[0])

    def screened(self, place: str, rows: pa.Table, expressions: Sequence[str]) -> pa.Table:
        """The rows for which each can be computed. The others become dead letters."""
        for sql in expressions if len(rows) else ():
            tried = self.query(f"SELECT TRY({sql} IS NULL) IS NULL FROM rows", rows=rows)
            if (failed := np.asarray(tried[0])).any():
                bad, rows = rows.filter(failed), rows.filter(~failed)
                for number in range(min(len(bad), _EXPLAINED_ROWS)):
                    self.reject(
                        place, self._why(sql, bad[number : number + 1]), bad[number : number + 1]
                    )
                self.reject(place, f"{sql} cannot be computed.", bad[_EXPLAINED_ROWS:])
        return rows

    def bisected(
        self, place: str, rows: pa.Table, work: Callable[[pa.Table], pa.Table], empty: pa.Table
    ) -> pa.Table:
        """What `work` makes of the rows that it does not fail on."""
        made, reasons = [empty], dict[int, str]()
        spans = [(0, len(rows))] if len(rows) else []
        while spans:
            first, end = spans.pop()
            try:
                made.append(work(rows[first:end]))
            except TooCostly:
                raise
            except BadInput as error:
                if (middle := (first + end) // 2) == first:
                    reasons[first] = error.detail[:_MAX_REASON]
                else:
                    spans += [(middle, end), (first, middle)]
        if reasons:
            self._note(place, pa.array(reasons.values()), 1, rows.take(list(reasons)))
        return joined(made)

    def reject(self, place: str, reason: str, rows: pa.Table, *, each: bool = True) -> None:
        """Unless `each`, one letter has their number and the first of them."""
        if count := len(rows):
            shown = rows if each else rows[:1]
            reasons = pa.repeat(reason[:_MAX_REASON], len(shown))
            self._note(place, reasons, 1 if each else count, shown)

    def _note(self, place: str, reasons: pa.Array, count: int, rows: pa.Table) -> None:
        members = ", ".join(f"{sql_name(n)} := {sql_name(n)}" for n in visible(rows.schema))
        sql = f"SELECT CAST(to_json(struct_pack({members})) AS VARCHAR) FROM rows"
        places, counts = pa.repeat(place, len(rows)), pa.repeat(count, len(rows))
        written = self.query(sql, rows=rows)[0]
        self.letters.append(
            pa.table({"place": places, "reason": reasons, "rows": counts, "row": written})
        )

    def _why(self, sql: str, row: pa.Table) -> str:
        try:
            self.query(f"SELECT {sql} FROM rows", rows=row)
        except BadInput as error:
            return error.detail
        return f"{sql} cannot be computed."
