"""One place where a query reads a stream, and what the rules have decided to do there."""

import copy
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import duckdb
from duckdb.sqltypes import DuckDBPyType

from narrows.backends.sql import syntax
from narrows.backends.sql.confined import Connection, no_rows, types_of
from narrows.backends.sql.functions import Functions
from narrows.backends.sql.row_wise import is_row_wise
from narrows.backends.sql.syntax import Node, identifier, is_a, is_call, is_query, walk
from narrows.model.names import sql_name
from narrows.model.topk import Opening
from narrows_datastore.fragment import Sort, State
from narrows_datastore.jobs import Table

# Types that come back from Arrow as they went in.
_PORTABLE = {
    *("boolean", "tinyint", "smallint", "integer", "bigint", "hugeint", "float", "double"),
    *("utinyint", "usmallint", "uinteger", "ubigint", "decimal", "varchar", "blob", "uuid"),
    *("date", "time", "timestamp", "timestamp with time zone"),
}


@dataclass
class Scan:
    db: Connection
    functions: Functions
    table: Table
    node: Node
    """The item of a FROM clause that the fragment's result will replace."""
    alias: str
    columns: dict[str, Node]
    """What the query can name there, by identifier: aliased expressions over the stream."""
    select: Node | None = None
    """The query whose FROM clause it is in."""
    path: tuple[Node, ...] = ()
    """The joins and pivots between that query and `node`, outermost first."""
    shared: frozenset[str] = frozenset()
    """Those of `columns` that a name without a qualifier is not taken to mean."""

    filters: list[Node] = field(default_factory=list)
    keys: list[str] = field(default_factory=list)
    grouped: bool = False
    states: list[State] = field(default_factory=list)
    order: list[Sort] = field(default_factory=list)
    limit: int | None = None
    ranking: Opening | None = None
    exposed: dict[str, str] = field(default_factory=dict)
    """What the rest of the query sees in place of `node`: names, and SQL over the result."""
    reads: set[str] = field(default_factory=set)

    @property
    def opaque(self) -> bool:
        """Whether its columns are renamed or reshaped before the query sees them."""
        return bool(self.node["column_name_alias"]) or any(
            step["type"] != "JOIN" or step["alias"] for step in self.path
        )

    @property
    def sampled(self) -> bool:
        return any(node and node["sample"] for node in (self.node, self.select, *self.path))

    @property
    def sole_query(self) -> Node | None:
        """The query, if this scan is all that it reads and no filter has stayed behind."""
        if self.select is None or self.path or self.opaque or self.sampled:
            return None
        return None if self.select["where_clause"] else self.select

    def column_of(self, reference: Node) -> str | None:
        """The key in `columns` that a column reference names, if any."""
        *qualifiers, name = map(identifier, reference["column_names"])
        is_ours = qualifiers == [identifier(self.alias)] or not (qualifiers or name in self.shared)
        return name if is_ours and name in self.columns else None

    def pushed(self, expression: Node) -> Node | None:
        """`expression` over the stream's own columns, or None if a site cannot compute it."""
        row_wise = is_row_wise(expression, self.functions)
        return self.over_own_columns(expression) if row_wise else None

    def pushed_parts(self, node: Node) -> Iterator[Node]:
        """The largest parts of an expression that read the stream and that a site can compute."""
        if "class" in node and (pushed := self.pushed(node)):
            yield from [pushed] if references(pushed) else []
        elif not is_query(node):
            for child in syntax.children(node):
                yield from self.pushed_parts(child)

    def over_own_columns(self, expression: Node) -> Node | None:
        """`expression` over the stream's own columns, or None if it reads any other."""
        expression = {**copy.deepcopy(expression), "alias": ""}
        for reference in references(expression):
            if (name := self.column_of(reference)) is None:
                return None
            syntax.become(reference, copy.deepcopy(self.columns[name]))
        return expression

    def without_aliases(self, expression: Node) -> Node:
        """`expression` with each name that can only be a select item's alias written out."""
        expression = copy.deepcopy(expression)
        items = self.select["select_list"] if self.select and not self.path else []
        for reference in references(expression):
            name = syntax.bare_name(reference)
            named = [item for item in items if identifier(item["alias"]) == name]
            hidden = name in self.columns or name == identifier(self.alias)
            if len(named) == 1 and not hidden and references(named[0]):
                syntax.become(reference, copy.deepcopy(named[0]))
        return expression

    def sql(self, pushed: Node) -> str:
        """The text of a pushed expression. Its columns will be read."""
        self.reads.update(columns_read(pushed))
        return syntax.unparse_expression(self.db, pushed)

    def key(self, pushed: Node) -> int:
        """Ship an expression, and return its number among the keys."""
        if (text := self.sql(pushed)) not in self.keys:
            self.keys.append(text)
        return self.keys.index(text)

    def expose(self, name: str) -> None:
        """Ship one of `columns` under its own name."""
        expression = self.columns[name]
        self.exposed[expression["alias"]] = key_column(self.key(expression))

    def expose_inputs(self, name: str) -> None:
        """Ship what one of `columns` is computed from, and compute it at the asker.

        A filter or join that stayed behind can then drop the rows on which it would fail.
        """
        expression = copy.deepcopy(self.columns[name])
        if is_a(expression, "COLUMN_REF"):
            self.expose(name)
            return
        for reference in references(expression):
            reference["column_names"] = [key_column(self.key(reference))]
        self.exposed[expression["alias"]] = syntax.unparse_expression(self.db, expression)

    def types(self, expressions: Iterable[str], reads: Collection[str] = ()) -> list[DuckDBPyType]:
        """The types of expressions over the stream's columns in `reads`."""
        rows = no_rows({name: self.table.columns[name] for name in reads})
        return types_of(self.db, f"SELECT {', '.join(expressions)} FROM ({rows})")

    def can_ship(self, pushed: Node) -> bool:
        if is_a(pushed, "COLUMN_REF"):
            return True
        try:
            (kind,) = self._types_of([pushed])
        except duckdb.ProgrammingError:
            return False
        if kind.id == "interval":  # Arrow holds only 292 years of hours, but this is in days.
            parts = syntax.arguments(pushed) if is_call(pushed, "-") else []
            return len(parts) == 2 and all(t.id.startswith("time") for t in self._types_of(parts))
        # Arrow holds 38 of a HUGEINT's 39 digits: enough for a stream's integers and their sums.
        return is_portable(kind) and kind.id != "hugeint"

    def _types_of(self, pushed: list[Node]) -> list[DuckDBPyType]:
        texts = [syntax.unparse_expression(self.db, one) for one in pushed]
        return self.types(texts, {name for one in pushed for name in columns_read(one)})


def columns_read(pushed: Node) -> set[str]:
    return {reference["column_names"][0] for reference in references(pushed)}


def stream_columns(table: Table) -> dict[str, Node]:
    return {identifier(name): {**syntax.column(name), "alias": name} for name in table.columns}


def references(expression: Node | list[Any]) -> list[Node]:
    return [node for node in walk(expression) if is_a(node, "COLUMN_REF")]


def is_portable(kind: DuckDBPyType) -> bool:
    return kind.id in _PORTABLE


def is_plain_star(item: Node) -> bool:
    changes = ("columns", "expr", "replace_list", "rename_list", "qualified_exclude_list")
    return is_a(item, "STAR") and not any(item[change] for change in changes)


def key_column(number: int) -> str:
    return f"k{number}"


def state_column(number: int) -> str:
    return f"s{number}"


def result_view(number: int) -> str:
    return sql_name(f"__narrows_{number}")
