"""The stateless boxes, as steps that a chain can fuse and reorder."""

import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from narrows.formats.ipc import pack
from narrows.model import boxes
from narrows.model.errors import BadInput
from narrows.model.names import RESERVED, fold, sql_name
from narrows.model.pipelines import CHANGE, KEPT
from narrows_analytics.elastic.operators import Loaded
from narrows_analytics.elastic.scatter import Outcome, Scatter
from narrows_analytics.engine.workbench import Workbench, at, column_of
from narrows_analytics.messages import Signature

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
    clock = staticmethod(time.thread_time)
    """What its cost is measured by."""

    def __init__(self, bench: Workbench, box: str) -> None:
        self.bench, self.box = bench, box
        self.following = 0
        """The rows of the epoch that its task has yet to give it, after those in hand."""

    @property
    def is_spared(self) -> bool:
        """Whether it can get more workers, so that no row need be dropped for it."""
        return False

    @property
    def stalls(self) -> int:
        """How often it has lost time that its rows did not cost."""
        return 0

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

    def __init__(
        self, bench: Workbench, box: str, operator: Loaded | Signature, schema: pa.Schema
    ) -> None:
        super().__init__(bench, box)
        self._given = {name: column_of(schema, name) for name in operator.reads}
        self._adds = [writable(schema, name) for name in operator.adds.names]
        self.reads, self.writes = frozenset(self._given.values()), frozenset(self._adds)

    def _input(self, rows: pa.Table) -> pa.Table:
        return rows.select(list(self._given.values())).rename_columns(list(self._given))

    def _output(self, rows: pa.Table, added: pa.Table) -> pa.Table:
        columns = dict(zip(rows.column_names, rows.columns, strict=True))
        return pa.table(columns | dict(zip(self._adds, added.columns, strict=True)))


class CallHere(Call):
    def __init__(self, bench: Workbench, box: str, spec: boxes.Python, schema: pa.Schema) -> None:
        self._operator = bench.instances.of(box, spec, bench.number)
        super().__init__(bench, box, self._operator, schema)

    def apply(self, rows: pa.Table) -> pa.Table:
        return self._output(rows, self._operator(self._input(rows)))


class CallWorkers(Call):
    """With no rows, it sends no errand."""

    clock = staticmethod(time.monotonic)

    def __init__(self, bench: Workbench, box: str, signature: Signature, schema: pa.Schema) -> None:
        super().__init__(bench, box, signature, schema)
        self._nothing = Outcome(signature.adds.empty_table(), {})
        self._scatter = bench.errands and Scatter(bench.errands, box, bench.number, signature.adds)
        self._failed: tuple[pa.Table, Outcome] | None = None

    @property
    def is_spared(self) -> bool:
        return bool(self._scatter and self._scatter.advice.is_spared)

    @property
    def stalls(self) -> int:
        return self._scatter.stalls if self._scatter else 0

    def apply(self, rows: pa.Table) -> pa.Table:
        added, faults = outcome = self._outcome(rows)
        if faults:
            self._failed = self._input(rows), outcome
            raise BadInput(next(iter(faults.values())))
        return self._output(rows, added)

    def salvage(self, rows: pa.Table) -> pa.Table:
        added, faults = self._outcome(rows)
        by_reason = defaultdict[str, list[int]](list)
        for number, reason in sorted(faults.items()):
            by_reason[reason].append(number)
        for reason, numbers in by_reason.items():
            self.bench.reject(f"boxes.{self.box}", reason, rows.take(numbers))
        stays = np.ones(len(rows), bool)
        stays[list(faults)] = False
        return self._output(rows.filter(stays), added)

    def _outcome(self, rows: pa.Table) -> Outcome:
        if not len(rows):
            return self._nothing
        # Finding the same rows at fault again could cost several workers each.
        failed, self._failed, given = self._failed, None, self._input(rows)
        if failed and _is_same(failed[0], given):
            return failed[1]
        assert self._scatter, "one that only compiles is given no rows"
        return self._scatter(given, self.bench.now_s, self.following)


def steps_of(bench: Workbench, box: str, spec: Stateless, schema: pa.Schema) -> list[Step]:
    """Each of a map's columns is a step, and so can read those before it."""
    match spec:
        case boxes.Filter():
            with at("filter"):
                return [Keep(bench, box, spec.filter, schema)]
        case boxes.Lookup():
            return [LookUp(bench, box, spec, schema)]
        case boxes.Python() if box in bench.signatures:
            return [CallWorkers(bench, box, bench.signatures[box], schema)]
        case boxes.Python():
            return [CallHere(bench, box, spec, schema)]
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


def _is_same(one: pa.Table, other: pa.Table) -> bool:
    """NaN differs from itself, but its bytes do not."""
    return bool(one.equals(other)) or pack(one.combine_chunks()) == pack(other.combine_chunks())
