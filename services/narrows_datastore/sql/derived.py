"""The rows that a step makes, as a table that the other rules can take for a stream."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, field

from narrows.backends.sql import syntax
from narrows.backends.sql.confined import no_rows, run
from narrows.backends.sql.syntax import Node, identifier, is_a, is_query, walk
from narrows.model.names import INTERNAL_PREFIX
from narrows_datastore.jobs import Table
from narrows_datastore.sql.scan import Scan
from narrows_datastore.sql.step_sql import step_sql
from narrows_datastore.steps import AsOf, Step


@dataclass(frozen=True, kw_only=True)
class Derived(Table):
    step: Step
    inputs: tuple[Scan, ...]
    """With their filters, and with what the step itself reads of them."""
    visible: dict[str, Node]
    """What a query can name, as in `Scan.columns`."""

    def reading(self, columns: Set[str]) -> tuple[Step, list[Set[str]]]:
        """The step, and what it must read of each input, for these of its columns to be there."""
        reads = [scan.reads | (columns & scan.table.columns.keys()) for scan in self.inputs[:1]]
        if not isinstance(self.step, AsOf):
            return self.step, [*reads]
        needed = self.inputs[1].reads
        kept = {n: old for n, old in self.step.renamed.items() if n in columns or old in needed}
        return self.step.model_copy(update={"renamed": kept}), [*reads, set(kept.values())]


@dataclass
class Derivations:
    """The derived tables of one plan."""

    tables: dict[str, Derived] = field(default_factory=dict)

    def name(self, part: object) -> str:
        """A name that is unique to the table about to be added."""
        return f"{INTERNAL_PREFIX}_{len(self.tables)}_{part}"

    def add(
        self, node: Node, step: Step, inputs: Sequence[Scan], more: dict[str, str]
    ) -> dict[str, Node]:
        """Put the step's rows in the place of `node`, and return what a query can name of them.

        That is what it could of the first input, and `more`: the step's columns, by new names.
        """
        first, name = inputs[0], self.name("rows")
        rows = first.db.sql(step_sql(step, [no_rows(scan.table.columns) for scan in inputs]))
        types = {n: str(kind) for n, kind in zip(rows.columns, rows.types, strict=True)}
        visible = first.columns | {
            identifier(shown): {**syntax.parse_expression(first.db, sql), "alias": shown}
            for shown, sql in more.items()
        }
        self.tables[name] = Derived(
            first.table.name,
            {**types, **first.table.columns},
            tags=first.table.tags,
            step=step,
            inputs=tuple(inputs),
            visible=visible,
        )
        run(first.db, f"CREATE OR REPLACE TEMP VIEW {name} AS {no_rows(types)}")
        node.clear()
        node.update(syntax.parse(first.db, f"FROM {name}")["from_table"], alias=first.alias)
        return visible


def own_clauses(query: Node) -> list[object]:
    return [value for clause, value in query.items() if clause != "cte_map"]


def sees_other_columns(scan: Scan, query: Node) -> bool:
    """Whether added columns could show, other than through a star in the select list."""
    own = {id(node) for node in walk(own_clauses(query), is_query)}
    order, alias = syntax.modifier(query, "ORDER"), identifier(scan.alias) or "unnamed_subquery"
    harmless = [item for item in query["select_list"] if not item.get("columns")]
    harmless += [o["expression"] for o in (order or {}).get("orders", ()) if _is_all(o)]
    for node in walk(own_clauses(query), lambda node: node is scan.node):
        if is_a(node, "STAR") and not any(node is one for one in harmless):
            if id(node) in own or identifier(node["relation_name"]) == alias:
                return True
        elif is_a(node, "POSITIONAL_REFERENCE") or (
            syntax.bare_name(node) == alias and alias not in scan.columns
        ):
            return True
    return False


def _is_all(sort: Node) -> bool:
    return bool(sort["expression"].get("columns")) and not sort["expression"]["expr"]
