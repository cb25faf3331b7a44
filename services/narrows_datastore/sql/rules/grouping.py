"""Splits GROUP BY and DISTINCT: sites group and start the aggregates, and the asker finishes.

The final query keeps its shape. Its grouping expressions become columns of the fragment's result,
and each aggregate becomes one over partial states, so HAVING, ROLLUP and windows work unchanged.
"""

import copy
from dataclasses import dataclass

import duckdb

from narrows.model.names import INTERNAL_PREFIX
from narrows_datastore.fragment import State
from narrows_datastore.sql import syntax
from narrows_datastore.sql.aggregates import AGGREGATES, STATES, finish_sql, merge_sql, partial_sql
from narrows_datastore.sql.scan import (
    Scan,
    is_plain_star,
    is_portable,
    key_column,
    references,
    state_column,
)
from narrows_datastore.sql.syntax import Node, identifier, is_a, is_query, walk

_NUMBERS = ("double", "hugeint", "decimal")


class _Unsplittable(Exception):
    pass


def push_grouping(scan: Scan) -> bool:
    """Says whether it did. If not, it has changed nothing."""
    if (query := scan.sole_query) is None:
        return False
    draft = copy.copy(scan)
    draft.keys, draft.states, draft.exposed, draft.reads = [], [], {}, set(scan.reads)
    try:
        split = _Split(draft, query, _keys(scan, query), [])
        split.prepare()
    except (_Unsplittable, duckdb.ProgrammingError):
        return False
    draft.filters = scan.filters + _filters_on_keys(scan, query)
    split.apply()
    vars(scan).update(vars(draft), grouped=True)
    return True


def is_aggregate(scan: Scan, node: Node) -> bool:
    return is_a(node, "FUNCTION") and identifier(node["function_name"]) in scan.functions.aggregates


def aggregates(scan: Scan, query: Node) -> bool:
    grouped = query["group_sets"] or query["aggregate_handling"] != "STANDARD_HANDLING"
    calls = (is_aggregate(scan, node) for node in walk(_outputs(query), is_query))
    return bool(grouped or query["having"] or any(calls))


def _outputs(query: Node) -> list[Node]:
    clauses = (*query["select_list"], query["having"], query["qualify"], *query["modifiers"])
    return [clause for clause in clauses if clause]


def _has_aggregate(scan: Scan, item: Node) -> bool:
    return any(is_aggregate(scan, node) for node in walk(item, is_query))


def _may_name_an_alias(query: Node, expression: Node) -> bool:
    """Whether it has a bare name that the select list gives to something else."""
    names = {syntax.bare_name(reference) for reference in references(expression)}
    aliases = ((identifier(item["alias"]), item) for item in query["select_list"])
    return any(alias in names and alias != syntax.bare_name(item) for alias, item in aliases)


def _filters_on_keys(scan: Scan, query: Node) -> list[Node]:
    """The parts of HAVING that drop whole groups by their keys, and so can drop their rows."""
    if len(query["group_sets"]) > 1:
        return []
    parts = map(scan.without_aliases, syntax.conjuncts(query["having"]))
    plain = [part for part in parts if references(part) and not _may_name_an_alias(query, part)]
    return [pushed for part in plain if (pushed := scan.pushed(part))]


def _keys(scan: Scan, query: Node) -> list[Node]:
    """The expressions that sites group by, over the stream's columns."""
    items = query["select_list"]
    if query["aggregate_handling"] == "FORCE_AGGREGATES":
        grouping = [item for item in items if not _has_aggregate(scan, item)]
        if len(grouping) == len(items) and not references(grouping):
            raise _Unsplittable  # DuckDB does not group by constants alone.
    elif aggregates(scan, query):
        grouping = [_grouped_by(scan, items, key) for key in query["group_expressions"]]
    elif (distinct := syntax.modifier(query, "DISTINCT")) and not distinct["distinct_on_targets"]:
        if query["qualify"]:
            raise _Unsplittable
        grouping = [part for item in items for part in _expanded(scan, item)]
    else:
        raise _Unsplittable
    keys = [key for key in (_shippable(scan, part) for part in grouping) if references(key)]
    if len(query["group_sets"]) > 1 and any(keys.count(key) > 1 for key in keys):
        raise _Unsplittable  # They would become one key, which a grouping set has or lacks.
    return keys


def _grouped_by(scan: Scan, items: list[Node], key: Node) -> Node:
    """In GROUP BY, a number is a position, and a name is a column before it is an alias."""
    if any(is_a(node, "STAR") for node in walk(items, is_query)):
        raise _Unsplittable
    if (position := syntax.integer(key)) is not None:
        return items[position - 1]
    if (name := syntax.bare_name(key)) and name not in scan.columns:
        named = [item for item in items if identifier(item["alias"]) == name]
        return named[0] if len(named) == 1 else key
    return key


def _expanded(scan: Scan, item: Node) -> list[Node]:
    if is_plain_star(item) and not item["exclude_list"]:
        return [syntax.column(column["alias"]) for column in scan.columns.values()]
    return [item]


def _shippable(scan: Scan, expression: Node) -> Node:
    pushed = scan.pushed(expression)
    if pushed is None or (references(pushed) and not scan.can_ship(pushed)):
        raise _Unsplittable
    return pushed


@dataclass
class _Split:
    scan: Scan
    query: Node
    keys: list[Node]
    replacements: list[tuple[Node, Node]]

    def prepare(self) -> None:
        scan, query = self.scan, self.query
        for key in self.keys:
            scan.key(key)
        for name, expression in scan.columns.items():
            if {**expression, "alias": ""} in self.keys:
                scan.expose(name)
        for item in query["select_list"]:
            self._visit(item, strict=True)
        for clause in (*_outputs(query)[len(query["select_list"]) :], *query["group_expressions"]):
            self._visit(clause, strict=not aggregates(scan, query))

    def apply(self) -> None:
        replaced = {id(node) for node, _ in self.replacements}
        for item in self.query["select_list"]:
            if not item["alias"] and any(id(node) in replaced for node in walk(item)):
                item["alias"] = syntax.unparse_expression(self.scan.db, item)
        for node, replacement in self.replacements:
            syntax.become(node, replacement)

    def _visit(self, node: Node, *, strict: bool) -> None:
        """With `strict`, a column that is not a key cannot be taken for an alias."""
        scan = self.scan
        if is_aggregate(scan, node):
            self.replacements.append((node, self._finished(node)))
        elif is_a(node, "COLUMN_REF"):
            name = scan.column_of(node)
            if strict and name and scan.columns[name]["alias"] not in scan.exposed:
                raise _Unsplittable
        elif is_a(node, "LAMBDA", "POSITIONAL_REFERENCE") or (strict and self._reads_all(node)):
            raise _Unsplittable
        elif is_query(node):
            # It binds alone only if it uses nothing of this query, which is about to change.
            scan.db.sql(syntax.unparse(scan.db, node))
        elif "class" in node and (pushed := scan.pushed(node)) in self.keys:
            if _may_name_an_alias(self.query, node) and self._filters_groups(node):
                raise _Unsplittable  # It looks like the key, but may be over the alias.
            self.replacements.append((node, self._shipped(pushed)))
        else:
            for child in syntax.children(node):
                self._visit(child, strict=strict)

    def _filters_groups(self, node: Node) -> bool:
        return any(part is node for part in walk([self.query["having"], self.query["qualify"]]))

    def _reads_all(self, node: Node) -> bool:
        """Whether `node` is a star over columns of which some are not keys."""
        sorts = syntax.modifier(self.query, "ORDER")
        sorts_outputs = sorts is not None and sorts["orders"][0]["expression"] is node
        shown = (column["alias"] in self.scan.exposed for column in self.scan.columns.values())
        return is_a(node, "STAR") and not sorts_outputs and not all(shown)

    def _shipped(self, pushed: Node) -> Node:
        return syntax.column(self._exposed(key_column(self.scan.key(pushed))))

    def _exposed(self, column: str) -> str:
        name = f"{INTERNAL_PREFIX}_{column}"
        self.scan.exposed[name] = column
        return name

    def _finished(self, call: Node) -> Node:
        scan = self.scan
        if call["order_bys"]["orders"] or call["export_state"] or call["schema"]:
            raise _Unsplittable
        if call["distinct"]:
            # Grouping by the arguments too leaves each distinct value in the result.
            call = copy.deepcopy(call)
            for part in (*syntax.arguments(call), call["filter"]):
                if part and references(pushed := _shippable(scan, part)):
                    syntax.become(part, self._shipped(pushed))
            return call

        aggregate = AGGREGATES.get(identifier(call["function_name"]))
        parts = [_shippable(scan, part) for part in syntax.arguments(call)]
        # A state can hold any argument, even a constant one.
        if not all(references(part) or scan.can_ship(part) for part in parts):
            raise _Unsplittable
        given = tuple(map(scan.sql, parts))
        if aggregate is None or len(given) != STATES[aggregate.states[0]].arity:
            raise _Unsplittable
        condition = call["filter"] and scan.sql(_shippable(scan, call["filter"]))
        states = [State(kind=kind, arguments=given, filter=condition) for kind in aggregate.states]
        whole = f"{call['function_name']}({', '.join(given)})"
        kind, *_ = scan.types([whole, *map(partial_sql, states)], scan.reads)
        if not is_portable(kind) or (aggregate.numeric and kind.id not in _NUMBERS):
            raise _Unsplittable

        scan.states += [state for state in states if state not in scan.states]
        merged = [merge_sql(s, self._exposed(state_column(scan.states.index(s)))) for s in states]
        return syntax.parse_expression(scan.db, f"CAST({finish_sql(aggregate, merged)} AS {kind})")
