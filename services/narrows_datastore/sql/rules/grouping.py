"""Splits GROUP BY and DISTINCT: sites group and start the aggregates, and the asker finishes.

The final query keeps its shape. Its grouping expressions become columns of the fragment's result,
and each aggregate becomes one over partial states, so HAVING, ROLLUP and windows work unchanged.

Below a join, sites also group by what the join compares. A group then matches as each of its rows
would have, and its states are repeated as they would be (Yan and Larson's eager aggregation).
"""

import copy
from dataclasses import dataclass

import duckdb

from narrows.backends.sql import syntax
from narrows.backends.sql.aggregates import AGGREGATES, STATES, Aggregate
from narrows.backends.sql.confined import no_rows
from narrows.backends.sql.row_wise import is_row_wise
from narrows.backends.sql.syntax import Node, identifier, is_a, is_query, walk
from narrows.model.names import INTERNAL_PREFIX
from narrows_datastore.fragment import State
from narrows_datastore.sql.aggregates import finish_sql, merge_sql, partial_sql
from narrows_datastore.sql.rules import joins
from narrows_datastore.sql.rules.approximate import as_sketch, is_approximate
from narrows_datastore.sql.scan import (
    Scan,
    columns_read,
    is_plain_star,
    is_portable,
    key_column,
    references,
    state_column,
)

_NUMBERS = ("double", "hugeint", "decimal")
_IGNORING_REPEATS = ("min", "max", "any_value", "bool_and", "bool_or", "arg_min", "arg_max")


class _Unsplittable(Exception):
    pass


def push_grouping(scan: Scan, *, is_alone: bool) -> bool:
    """Says whether it did. If not, it has changed nothing.

    `is_alone` is whether the scan's query reads no other stream beside it.
    """
    if (query := scan.select) is None or scan.opaque or scan.sampled or not is_alone:
        return False
    draft = copy.copy(scan)
    draft.keys, draft.states, draft.exposed, draft.reads = [], [], {}, set(scan.reads)
    draft.shared = joins.shared_names(scan)
    try:
        split = _Split(draft, query, _keys(draft, query), [])
        split.prepare()
    except (_Unsplittable, duckdb.ProgrammingError):
        return False
    if not scan.path:
        draft.filters = scan.filters + _filters_on_keys(scan, query)
    split.apply()
    vars(scan).update(vars(draft), grouped=True, shared=frozenset())
    return True


def aggregates(scan: Scan, query: Node) -> bool:
    grouped = query["group_sets"] or query["aggregate_handling"] != "STANDARD_HANDLING"
    return bool(grouped or query["having"] or _has_aggregate(scan, syntax.outputs(query)))


def grouping_of(scan: Scan, query: Node) -> list[Node]:
    """The expressions that an aggregating query groups by."""
    items = query["select_list"]
    if query["aggregate_handling"] == "FORCE_AGGREGATES":
        return [item for item in items if not _has_aggregate(scan, item)]
    return [_grouped_by(scan, items, key) for key in query["group_expressions"]]


def may_name_an_alias(query: Node, expression: Node) -> bool:
    """Whether it has a bare name that the select list gives to something else."""
    names = {syntax.bare_name(reference) for reference in references(expression)}
    aliases = ((identifier(item["alias"]), item) for item in query["select_list"])
    return any(alias in names and alias != syntax.bare_name(item) for alias, item in aliases)


def _has_aggregate(scan: Scan, within: Node | list[Node]) -> bool:
    return any(map(scan.functions.is_aggregate, walk(within, is_query)))


def _filters_on_keys(scan: Scan, query: Node) -> list[Node]:
    """The parts of HAVING that drop whole groups by their keys, and so can drop their rows."""
    if len(query["group_sets"]) > 1:
        return []
    parts = map(scan.without_aliases, syntax.conjuncts(query["having"]))
    plain = [part for part in parts if references(part) and not may_name_an_alias(query, part)]
    return [pushed for part in plain if (pushed := scan.pushed(part))]


def _keys(scan: Scan, query: Node) -> list[Node]:
    """The expressions that sites group by, over the stream's columns."""
    items = query["select_list"]
    if aggregates(scan, query):
        grouping = grouping_of(scan, query)
        if query["aggregate_handling"] == "FORCE_AGGREGATES":
            if len(grouping) == len(items) and not references(grouping):
                raise _Unsplittable  # DuckDB does not group by constants alone.
        elif grouping and any(is_a(node, "STAR") for node in walk(items, is_query)):
            raise _Unsplittable
    elif (distinct := syntax.modifier(query, "DISTINCT")) and not distinct["distinct_on_targets"]:
        if query["qualify"] or any(is_a(node, "WINDOW") for node in walk(items)):
            raise _Unsplittable
        grouping = [part for item in items for part in _expanded(scan, item)]
    else:
        raise _Unsplittable
    if scan.sole_query:
        keys = [key for key in (_shippable(scan, part) for part in grouping) if references(key)]
    else:
        keys = _joined_keys(scan, query, grouping)
    if len(query["group_sets"]) > 1 and any(keys.count(key) > 1 for key in keys):
        raise _Unsplittable  # They would become one key, which a grouping set has or lacks.
    return keys


def _joined_keys(scan: Scan, query: Node, grouping: list[Node]) -> list[Node]:
    """With these, a group's rows all fare alike in the joins and in the filters that stayed."""
    for join, side in joins.sides(scan):
        hidden = side == "right" and join["join_type"] in ("SEMI", "ANTI")
        if hidden or join["ref_type"] not in ("REGULAR", "CROSS"):
            raise _Unsplittable
        joins.binds_alone(scan, joins.other_side(join, side))
    for node in walk([*grouping, *joins.conditions(scan, query)], is_query):
        if is_a(node, "FUNCTION") and not is_row_wise({**node, "arguments": []}, scan.functions):
            raise _Unsplittable
    keys = [part for key in grouping for part in scan.pushed_parts(key)]
    for part in joins.matched_by(scan, query):
        kind = is_a(part, "COLUMN_REF") and scan.table.columns[part["column_names"][0]]
        if kind in ("DOUBLE", "TIMESTAMPTZ") and part not in keys:
            raise _Unsplittable  # Nearly every row would be a group.
        keys += [] if part in keys else [part]
    if not all(map(scan.can_ship, keys)):
        raise _Unsplittable
    if joins.is_padded(scan) and not all(_when_padded(scan, key) is None for key in keys):
        raise _Unsplittable
    return keys


def _when_padded(scan: Scan, pushed: Node) -> bool | None:
    """The truth of an expression where an outer join has put NULLs, or None if it is NULL."""
    if not all(is_a(column, "COLUMN_REF") for column in scan.columns.values()):
        raise _Unsplittable
    sql = syntax.unparse_expression(scan.db, pushed)
    nulls = no_rows({name: scan.table.columns[name] for name in columns_read(pushed)})
    query = f"SELECT CAST({sql} AS VARCHAR) FROM (SELECT 1) LEFT JOIN ({nulls}) ON true"
    ((value,),) = scan.db.sql(query).fetchall()
    return None if value is None else value == "true"


def _grouped_by(scan: Scan, items: list[Node], key: Node) -> Node:
    """In GROUP BY, a number is a position, and a name is a column before it is an alias."""
    if (position := syntax.integer(key)) is not None:
        return items[min(position, len(items)) - 1]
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
        for clause in (
            *syntax.outputs(query)[len(query["select_list"]) :],
            *query["group_expressions"],
        ):
            self._visit(clause, strict=not aggregates(scan, query))
        for condition in joins.conditions(scan, query):
            self._visit(condition, strict=True)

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
        if scan.functions.is_aggregate(node) and self._takes_groups(node):
            for child in syntax.children(node):
                self._visit(child, strict=True)
        elif scan.functions.is_aggregate(node):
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
            if may_name_an_alias(self.query, node) and self._filters_groups(node):
                raise _Unsplittable  # It looks like the key, but may be over the alias.
            self.replacements.append((node, self._shipped(pushed)))
        else:
            for child in syntax.children(node):
                self._visit(child, strict=strict)

    def _takes_groups(self, call: Node) -> bool:
        """Whether it is over a joined table, and gives the same however often a row comes."""
        foreign = any(not self.scan.column_of(one) for one in references(call["arguments"]))
        ignores_repeats = call["distinct"] or syntax.is_call(call, *_IGNORING_REPEATS)
        return bool(self.scan.path) and foreign and ignores_repeats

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

        parts = [_shippable(scan, part) for part in syntax.arguments(call)]
        # A state can hold any argument, even a constant one.
        held = parts[:1] if is_approximate(call) else parts
        if not all(references(part) or scan.can_ship(part) for part in held):
            raise _Unsplittable
        given = tuple(map(scan.sql, parts))
        aggregate, states = self._split_form(call, given)
        condition, later = self._conditions(call)
        sql = condition and scan.sql(condition)
        states = [state.model_copy(update={"filter": sql}) for state in states]
        whole = f"{call['function_name']}({', '.join(given)})"
        kind, *_ = scan.types([whole, *map(partial_sql, states)], scan.reads)
        is_a_span = kind.id == "interval" and syntax.is_call(call, "min", "max")
        can_finish = is_portable(kind) or is_a_span or is_approximate(call)
        if not can_finish or (aggregate.numeric and kind.id not in _NUMBERS):
            raise _Unsplittable

        scan.states += [state for state in states if state not in scan.states]
        shipped = [self._exposed(state_column(scan.states.index(state))) for state in states]
        if joins.is_padded(scan) and (condition is None or _when_padded(scan, condition)):
            if held and all(_when_padded(scan, part) is not None for part in held):
                raise _Unsplittable
            shipped = [name if parts else f"coalesce({name}, 1)" for name in shipped]
        if later:
            shipped = [f"CASE WHEN {later} THEN {name} END" for name in shipped]
        merged = list(map(merge_sql, states, shipped))
        return syntax.parse_expression(scan.db, f"CAST({finish_sql(aggregate, merged)} AS {kind})")

    def _split_form(self, call: Node, given: tuple[str, ...]) -> tuple[Aggregate, list[State]]:
        if is_approximate(call) and (sketch := as_sketch(self.scan, call, given)):
            return Aggregate((sketch[0].kind,), sketch[1]), [sketch[0]]
        aggregate = AGGREGATES.get(identifier(call["function_name"]))
        if aggregate is None or len(given) != STATES[aggregate.states[0]].arity:
            raise _Unsplittable
        return aggregate, [State(kind=kind, arguments=given) for kind in aggregate.states]

    def _conditions(self, call: Node) -> tuple[Node | None, str | None]:
        """Its FILTER: what the sites apply, and what the asker does as it is on a joined table."""
        scan, parts = self.scan, syntax.conjuncts(call["filter"])
        later = [part for part in parts if scan.path and not any(scan.pushed_parts(part))]
        if not all(is_row_wise(part, scan.functions) for part in later):
            raise _Unsplittable
        ours = syntax.conjunction([part for part in parts if part not in later])
        theirs = syntax.conjunction(later)
        at_the_asker = syntax.unparse_expression(scan.db, theirs) if theirs else None
        return ours and _shippable(scan, ours), at_the_asker
