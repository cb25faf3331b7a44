"""An aggregate's SQL: its results for some windows, from rows and from partial states."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from narrows.algorithms.pipelines.windows import Windows
from narrows.backends.sql import syntax
from narrows.backends.sql.aggregates import AGGREGATES, STATES
from narrows.backends.sql.expressions import Expression
from narrows.model.errors import BadInput
from narrows.model.names import INTERNAL_PREFIX, sql_name
from narrows_analytics.engine.batch import AT, KEY, Hashes, Integers, Mask
from narrows_analytics.engine.identities import salt
from narrows_analytics.engine.workbench import Workbench

_KEY, _AT = sql_name(KEY), sql_name(AT)
_START, _FIRST, _LAST = (f"{INTERNAL_PREFIX}_{name}" for name in ("start", "first", "last"))
_RUNNING = {kind: STATES[kind].merge for kind in STATES if kind != "moments"}
_RUNNING |= dict.fromkeys(("rows", "count"), "sum({0})")
LATCHING = "count, count_if, sum, avg, min, max, arg_min, arg_max, bool_and, bool_or and any_value"


class Region(NamedTuple):
    """The windows that start from `first` to `last`: of every key, or for each of some keys."""

    first: Integers
    last: Integers
    keys: Hashes | None = None
    """Sorted."""

    @classmethod
    def of_all(cls, first: int, last: int) -> "Region":
        return cls(np.array([first]), np.array([last]))

    def holds(self, keys: Hashes, starts: Integers) -> Mask:
        if self.keys is None:
            return np.asarray((self.first[0] <= starts) & (starts <= self.last[0]))
        place = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        within = (self.first[place] <= starts) & (starts <= self.last[place])
        return np.asarray(within & (self.keys[place] == keys))

    def table(self) -> pa.Table:
        keys = {} if self.keys is None else {KEY: self.keys}
        return pa.table({**keys, _FIRST: self.first, _LAST: self.last})


class WindowSql:
    """Queries over `rows`, `folded` and `region`. Results have KEY, AT as their start, and `by`."""

    def __init__(
        self, bench: Workbench, schema: pa.Schema, by: Sequence[str], windows: Windows, at: str
    ) -> None:
        """`at` is the SQL for a row's position."""
        self.states: dict[str, str] = {}
        """The kind of each partial state, by its SQL."""
        self.arguments: list[str] = []
        """What is computed of each row, and so could fail on one."""
        self.splits = self.latches = True
        self._bench, self._schema, self._windows, self._at = bench, schema, windows, at
        self._groups = ", ".join([_KEY, *map(sql_name, by)])
        self._whole: dict[str, str] = {}
        self._finished: dict[str, str] = {}

    def add(self, name: str, expression: Expression) -> None:
        bench, node = self._bench, copy.deepcopy(expression.node)
        self._whole[name] = expression.sql
        sql = f"SELECT {expression.sql} FROM rows GROUP BY {self._groups}"
        bench.query(sql, rows=self._schema.empty_table())
        for call in [part for part in syntax.walk(node) if bench.functions.is_aggregate(part)]:
            if finished := self._split(call):
                syntax.rewrite(bench.db, call, finished)
            else:
                self.splits = self.latches = False
        self._finished[name] = syntax.unparse_expression(bench.db, node)

    def folded_schema(self) -> pa.Schema:
        return self._bench.query(self._partial(), rows=self._schema.empty_table()).schema

    def folding(self, floor: int | None = None) -> str:
        """A partial state for each key and pane. Panes before `floor` are taken as that one."""
        pane = _AT if floor is None else f"greatest({_AT}, {floor})"
        merged = ", ".join(
            f"{STATES[kind].merge.format(_column(sql))} AS {_column(sql)}"
            for sql, kind in self.states.items()
        )
        groups, panes = self._groups, self._panes()
        return (
            f"SELECT {groups}, {pane} AS {_AT}, {merged} FROM ({panes}) GROUP BY {groups}, {pane}"
        )

    def results(self, *, keyed: bool, latch: bool, folded: bool) -> str:
        items, rows = self._finished, self._panes()
        needs_panes = latch or folded or self._windows.size != self._windows.step
        if not (self.splits and needs_panes):
            position = "" if AT in self._schema.names else f", {self._at} AS {_AT}"
            items, rows = self._whole, f"SELECT *{position} FROM rows"
        if latch:
            over = f"OVER (PARTITION BY {self._groups} ORDER BY {_AT})"
            running = (
                f"{_RUNNING[kind].format(_column(sql))} {over} AS {_column(sql)}"
                for sql, kind in self.states.items()
            )
            rows = f"SELECT {self._groups}, {_AT}, {', '.join(running)} FROM ({self.folding()})"
        named = "".join(f", {sql} AS {sql_name(name)}" for name, sql in items.items())
        return (
            f"SELECT {self._groups}, {_START} AS {_AT}{named} FROM ({self._placed(rows, keyed)}) "
            f"GROUP BY {self._groups}, {_START} ORDER BY {_START}, {self._groups}"
        )

    def windows_with_rows(self, *, keyed: bool) -> str:
        """As a keyed region with a row for each, which also tells a reader which it is."""
        rows = f"SELECT {self._groups}, {self._at} AS {_AT} FROM rows"
        rows += f" UNION ALL SELECT {self._groups}, {_AT} FROM folded" * self.splits
        return (
            f"SELECT DISTINCT {self._groups}, {_START} AS {_FIRST}, {_START} AS {_LAST}, "
            f'{_START} AS "window start" FROM ({self._placed(rows, keyed)})'
        )

    def _placed(self, rows: str, keyed: bool) -> str:
        windows = self._windows
        region = f"JOIN (SELECT {_KEY}, {_FIRST}, {_LAST} FROM region) USING ({_KEY})"
        first = f"greatest({windows.first_open_sql(_AT)}, {_FIRST})"
        last = f"least({windows.last_begun_sql(_AT)}, {_LAST})"
        start = f"unnest(range({first}, {last} + 1, {windows.step}))"
        return (
            f"SELECT *, {first if windows.size == windows.step else start} AS {_START} "
            f"FROM ({rows}) {region if keyed else 'CROSS JOIN region'} WHERE {first} <= {last}"
        )

    def _panes(self) -> str:
        return f"{self._partial()} UNION ALL BY NAME FROM folded"

    def _partial(self) -> str:
        partial = ", ".join(f"{sql} AS {_column(sql)}" for sql in self.states)
        pane = self._windows.panes.last_begun_sql(self._at)
        return (
            f"SELECT {self._groups}, {pane} AS {_AT}, {partial} FROM rows GROUP BY {self._groups}, "
            f"{pane}"
        )

    def _split(self, call: syntax.Node) -> str | None:
        """The SQL that finishes it from partial states, if it has any."""
        db, bench = self._bench.db, self._bench
        parts = [part for part in (*syntax.arguments(call), call["filter"]) if part]
        computed = (
            part for part in parts if not syntax.is_a(part, "COLUMN_REF", "CONSTANT", "STAR")
        )
        self.arguments += [f"({syntax.unparse_expression(db, part)})" for part in computed]
        given = [syntax.unparse_expression(db, part) for part in syntax.arguments(call)]
        aggregate = AGGREGATES.get(syntax.identifier(call["function_name"]))
        if not aggregate or call["distinct"] or call["order_bys"]["orders"]:
            return None
        if len(given) != STATES[aggregate.states[0]].arity:
            return None
        only = call["filter"] and f" FILTER (WHERE {syntax.unparse_expression(db, call['filter'])})"
        states = {
            STATES[kind].partial.format(*given, f=only or ""): kind for kind in aggregate.states
        }
        kind = bench.type_of(syntax.unparse_expression(db, call), self._schema)
        try:
            if aggregate.numeric and not kind.startswith(("DOUBLE", "HUGEINT", "DECIMAL", "FLOAT")):
                return None
            for sql in states:
                bench.type_of(sql, self._schema)
        except BadInput:
            return None
        self.states |= states
        self.latches &= all(kind in _RUNNING for kind in states.values())
        merged = (STATES[kind].merge.format(_column(sql)) for sql, kind in states.items())
        return f"CAST({aggregate.finish.format(*merged)} AS {kind})"


def _column(state: str) -> str:
    """Named by its SQL, so that an update finds the states that it can carry over."""
    return sql_name(f"{INTERNAL_PREFIX} {salt(state):x}")
