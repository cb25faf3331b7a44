"""The stateless boxes, as steps that a chain can fuse and reorder."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from importlib.metadata import entry_points
from typing import Any, NamedTuple

import pyarrow as pa

from narrows.model import boxes
from narrows.model.errors import BadInput
from narrows.model.names import RESERVED, fold, sql_name
from narrows.model.operators import ENTRY_POINTS
from narrows.model.pipelines import CHANGE, KEPT
from narrows_analytics.engine.workbench import Workbench, at, column_of

Stateless = boxes.Filter | boxes.Map | boxes.FlatMap | boxes.Lookup | boxes.Python


class Query(NamedTuple):
    sql: str
    names: Sequence[str]

    @classmethod
    def of(cls, rows: pa.Table) -> "Query":
        return cls("FROM rows", rows.column_names)

    def setting(self, values: Mapping[str, str], rest: str = "") -> "Query":
        kept = [name for name in self.names if name not in values]
        items = [f"r.{sql_name(name)}" for name in kept]
        items += [f"{sql} AS {sql_name(name)}" for name, sql in values.items()]
        return Query(f"SELECT {', '.join(items)} FROM ({self.sql}) AS r{rest}", [*kept, *values])


class Step(ABC):
    reads: frozenset[str]
    writes: frozenset[str] = frozenset()
    is_optional = False
    """It changes nothing but the columns that it writes."""

    def __init__(self, bench: Workbench, box: str) -> None:
        self.bench, self.box = bench, box

    @abstractmethod
    def apply(self, rows: pa.Table) -> pa.Table:
        """Raises BadInput if it fails on any row."""

    def salvage(self, rows: pa.Table) -> pa.Table:
        """As `apply`, with dead letters for the rows that it fails on."""
        return self.bench.bisected(f"boxes.{self.box}", rows, self.apply, self.apply(rows[:0]))


class SqlStep(Step):
    _expression = "NULL"

    @abstractmethod
    def over(self, query: Query) -> Query: ...

    def apply(self, rows: pa.Table) -> pa.Table:
        return self.bench.query(self.over(Query.of(rows)).sql, rows=rows)

    def salvage(self, rows: pa.Table) -> pa.Table:
        return super().salvage(self.bench.screened(f"boxes.{self.box}", rows, [self._expression]))

    def _compile(self, sql: str, schema: pa.Schema) -> str:
        """Returns its type."""
        expression = self.bench.expression(sql, schema)
        self._expression, self.reads = expression.sql, expression.reads(schema.names)
        return self.bench.type_of(expression.sql, schema)


class Keep(SqlStep):
    def __init__(self, bench: Workbench, box: str, sql: str, schema: pa.Schema) -> None:
        super().__init__(bench, box)
        if (kind := self._compile(sql, schema)) != "BOOLEAN":
            raise BadInput(f"It gives {kind}, and a filter needs a condition, such as temp > 80.")

    def over(self, query: Query) -> Query:
        return Query(f"FROM ({query.sql}) WHERE {self._expression}", query.names)


class Assign(SqlStep):
    def __init__(
        self, bench: Workbench, box: str, name: str, sql: str, schema: pa.Schema, *, flat: bool
    ) -> None:
        super().__init__(bench, box)
        self._name, self.is_optional = writable(schema, name), not flat
        self.writes = frozenset([self._name])
        if not (kind := self._compile(sql, schema)).endswith("]") and flat:
            raise BadInput(f"It gives {kind}, and a flat-map needs a list, such as split(s, ' ').")

    def over(self, query: Query) -> Query:
        value = self._expression if self.is_optional else f"unnest({self._expression})"
        return query.setting({self._name: value})


class LookUp(SqlStep):
    def __init__(self, bench: Workbench, box: str, spec: boxes.Lookup, schema: pa.Schema) -> None:
        super().__init__(bench, box)
        self._key = fold(spec.lookup)
        if (table := bench.tables.get(self._key)) is None:
            raise BadInput(f"There is no table {spec.lookup!r}. Put it at /v1/tables first.")
        self._pairs = {column_of(schema, a): column_of(table.schema, b) for a, b in spec.by.items()}
        for ours, theirs in self._pairs.items():
            check_comparable(bench, ours, schema, theirs, table.schema)
        others = (name for name in table.column_names if name not in self._pairs.values())
        self._taken = {
            writable(schema, name): name for name in others if fold(name) not in RESERVED
        }
        self.reads, self.writes = frozenset(self._pairs), frozenset(self._taken)
        self._view, self._registered = f"table {box}", None

    def over(self, query: Query) -> Query:
        if (table := self.bench.tables[self._key]) is not self._registered:
            self.bench.db.register(self._view, table)
            self._registered = table
        equal = " AND ".join(f"r.{sql_name(a)} = t.{sql_name(b)}" for a, b in self._pairs.items())
        numbered = f"SELECT *, row_number() OVER () AS __narrows_row FROM ({query.sql})"
        return Query(numbered, query.names).setting(
            {ours: f"t.{sql_name(theirs)}" for ours, theirs in self._taken.items()},
            f" LEFT JOIN {sql_name(self._view)} AS t ON {equal} ORDER BY r.__narrows_row",
        )


class Call(Step):
    is_optional = True

    def __init__(self, bench: Workbench, box: str, spec: boxes.Python, schema: pa.Schema) -> None:
        super().__init__(bench, box)
        points = entry_points(group=ENTRY_POINTS)
        if spec.python not in points.names:
            known = ", ".join(sorted(points.names)) or "none"
            raise BadInput(f"No operator {spec.python[:60]!r} is installed. This site has {known}.")
        try:
            self._operator: Any = points[spec.python].load()(**spec.params)
            if begin := getattr(self._operator, "begin", None):
                begin(bench.number)
            reads, adds = list(self._operator.reads), pa.schema(self._operator.adds)
        except (Exception, SystemExit) as error:
            raise BadInput(f"The operator cannot be made: {_told(error)}") from error
        self._given = {name: column_of(schema, name) for name in reads}
        self._adds = {writable(schema, field.name): field for field in adds}
        self.reads, self.writes = frozenset(self._given.values()), frozenset(self._adds)

    def apply(self, rows: pa.Table) -> pa.Table:
        columns = dict(zip(rows.column_names, rows.columns, strict=True))
        given = rows.select(list(self._given.values())).rename_columns(list(self._given))
        schema = pa.schema(self._adds.values())
        try:
            made = self._operator(given) if len(rows) else schema.empty_table()
            added = _as_declared(made, schema, len(rows))
        except MemoryError:
            raise
        except (Exception, SystemExit) as error:
            raise BadInput(_told(error)) from error
        return pa.table(columns | dict(zip(self._adds, added, strict=True)))


def steps_of(bench: Workbench, box: str, spec: Stateless, schema: pa.Schema) -> list[Step]:
    """Each of a map's columns is a step, and so can read those before it."""
    match spec:
        case boxes.Filter():
            with at("filter"):
                return [Keep(bench, box, spec.filter, schema)]
        case boxes.Lookup():
            return [LookUp(bench, box, spec, schema)]
        case boxes.Python():
            return [Call(bench, box, spec, schema)]
    steps: list[Step] = []
    kind, flat = boxes.kind_of(spec), isinstance(spec, boxes.FlatMap)
    for name, sql in getattr(spec, kind or "").items():
        with at(f"{kind}.{name}"):
            steps.append(Assign(bench, box, name, sql, schema, flat=flat))
            schema = steps[-1].apply(schema.empty_table()).schema
    return steps


def writable(schema: pa.Schema, name: str) -> str:
    """As the schema spells it, if it has that column."""
    if fold(name) in (*RESERVED, KEPT, CHANGE):
        raise BadInput(f"The column {name!r} cannot be set. Use another name.")
    return next((one for one in schema.names if fold(one) == fold(name)), name)


def check_comparable(bench: Workbench, a: str, of_a: pa.Schema, b: str, of_b: pa.Schema) -> None:
    kinds = of_a.field(a).type, of_b.field(b).type
    if kinds[0] != kinds[1] and not all(map(is_number, kinds)):
        raise mismatch(bench, a, of_a, b, of_b)


def mismatch(bench: Workbench, a: str, of_a: pa.Schema, b: str, of_b: pa.Schema) -> BadInput:
    first, second = bench.type_of(sql_name(a), of_a), bench.type_of(sql_name(b), of_b)
    return BadInput(f"{a!r} is {first} on one side, and {b!r} is {second}. Cast one in a map.")


def is_number(kind: pa.DataType) -> bool:
    return any(
        test(kind) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    )


def _as_declared(made: object, schema: pa.Schema, count: int) -> list[pa.ChunkedArray]:
    """A cast may round to a float, and must otherwise lose nothing."""
    try:
        table = pa.table(made).select(schema.names)
    except (TypeError, KeyError):
        raise TypeError(f"it must return a dict of arrays named {schema.names}") from None
    if len(table) != count:
        raise ValueError(f"it gave {len(table)} rows for {count}")
    return [table[f.name].cast(f.type, safe=not pa.types.is_floating(f.type)) for f in schema]


def _told(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"
