"""Runs an ASOF join of two streams at the sites, if it stays within one site.

Both sides become one derived table, which keeps the left side's name.
"""

import copy
from collections.abc import Iterator

from narrows.backends.sql import syntax
from narrows.backends.sql.row_wise import is_row_wise
from narrows.backends.sql.syntax import Node, identifier, is_a, is_query, walk
from narrows.model.names import SITE
from narrows_datastore.sql.derived import Derivations, own_clauses, sees_other_columns
from narrows_datastore.sql.rules.filters import equal_columns, push_filters, pushed_condition
from narrows_datastore.sql.rules.pruning import only_site
from narrows_datastore.sql.scan import Scan, is_plain_star, references
from narrows_datastore.steps import AsOf


def push_asof(left: Scan, right: Scan, derivations: Derivations) -> bool:
    """Says whether it did. If not, it has changed nothing."""
    query, join = left.select, left.path[-1] if left.path else None
    if query is None or join is None or join["ref_type"] != "ASOF":
        return False
    if join["left"] is not left.node or join["right"] is not right.node:
        return False
    if join["join_type"] not in ("INNER", "LEFT") or not _is_within_a_site(left, right, join):
        return False
    if not _can_merge_names(left, right, query):
        return False
    renamed = {name: derivations.name(n) for n, name in enumerate(right.table.columns)}
    if (condition := _condition(left, right, join, renamed)) is None:
        return False

    push_filters([left])
    left.alias = left.alias or derivations.name("left")
    shown = {
        key: derivations.name(key) if key in left.columns else column["alias"]
        for key, column in right.columns.items()
    }
    _merge_names(left, right, query, shown)
    step = AsOf(
        kind="asof",
        condition=condition,
        renamed={new: old for old, new in renamed.items()},
        outer=join["join_type"] == "LEFT",
    )
    more = {
        shown[key]: syntax.unparse_expression(left.db, _renamed(column, renamed))
        for key, column in right.columns.items()
    }
    derivations.add(join, step, [left, right], more)
    return True


def _is_within_a_site(left: Scan, right: Scan, join: Node) -> bool:
    # The last name in USING is the inequality.
    equal = equal_columns({**join, "using_columns": join["using_columns"][:-1]}, left, right)
    site = syntax.column(SITE)
    if any(
        syntax.is_same(left.columns[ours], site) and syntax.is_same(right.columns[theirs], site)
        for ours, theirs in equal
    ):
        return True
    where = syntax.conjuncts(left.select["where_clause"]) if left.select else []
    filters = [
        one for part in where if len(left.path) == 1 and (one := pushed_condition(left, part))
    ]
    return (only := only_site(right.filters)) is not None and only == only_site(
        [*left.filters, *filters]
    )


def _can_merge_names(left: Scan, right: Scan, query: Node) -> bool:
    if any(s.opaque or s.sampled or sees_other_columns(s, query) for s in (left, right)):
        return False
    if any(join["ref_type"] == "NATURAL" for join in left.path):
        return False
    for star in (item for item in query["select_list"] if is_a(item, "STAR")):
        if not is_plain_star(star) or (not star["relation_name"] and len(left.path) > 1):
            return False
    own = {id(node) for node in walk(own_clauses(query), is_query)}
    nodes = walk(own_clauses(query), lambda node: node is left.path[-1])
    return not any(_is_of(right, node) for node in nodes if id(node) not in own)


def _is_of(scan: Scan, node: Node) -> bool:
    """Whether it is a column with the scan's name before it."""
    return is_a(node, "COLUMN_REF") and not syntax.bare_name(node) and bool(scan.column_of(node))


def _condition(left: Scan, right: Scan, join: Node, renamed: dict[str, str]) -> str | None:
    """The join's, over the columns of the step. Both sides will read theirs."""
    if using := list(map(identifier, join["using_columns"])):
        signs = ["="] * (len(using) - 1) + [">="]
        return " AND ".join(
            f"({left.sql(left.columns[name])}) {sign} ({_of_right(right, name, renamed)})"
            for name, sign in zip(using, signs, strict=True)
        )
    condition = copy.deepcopy(join["condition"])
    sides = [(one, left.column_of(one), right.column_of(one)) for one in references(condition)]
    if not is_row_wise(condition, left.functions) or not all(a or b for _, a, b in sides):
        return None
    for reference, ours, theirs in sides:
        sql = left.sql(left.columns[ours]) if ours else _of_right(right, theirs or "", renamed)
        syntax.rewrite(left.db, reference, sql)
    return syntax.unparse_expression(left.db, condition)


def _of_right(right: Scan, name: str, renamed: dict[str, str]) -> str:
    right.sql(right.columns[name])
    return syntax.unparse_expression(right.db, _renamed(right.columns[name], renamed))


def _renamed(expression: Node, renamed: dict[str, str]) -> Node:
    expression = copy.deepcopy(expression)
    for reference in references(expression):
        reference["column_names"] = [renamed[reference["column_names"][0]]]
    return expression


def _merge_names(left: Scan, right: Scan, query: Node, shown: dict[str, str]) -> None:
    """Have the query name the right side's columns as `shown`, under the left side's name."""
    join = left.path[-1]
    syntax.keep_names(left.db, query, lambda node: _is_of(right, node))
    for node in walk(own_clauses(query), lambda node: node is join or is_query(node)):
        if _is_of(right, node):
            node["column_names"] = [left.alias, shown[identifier(node["column_names"][-1])]]
    query["select_list"] = [
        one for item in query["select_list"] for one in _expanded(item, left, right, shown)
    ]


def _expanded(item: Node, left: Scan, right: Scan, shown: dict[str, str]) -> Iterator[Node]:
    relation = identifier(item["relation_name"]) if is_a(item, "STAR") else None
    if relation not in ("", identifier(left.alias), identifier(right.alias)):
        yield item
        return
    excluded = set(map(identifier, item["exclude_list"]))
    for scan in (left, right):
        merged = left.path[-1]["using_columns"] if scan is right and not relation else ()
        for key, column in scan.columns.items():
            hidden = key in excluded or key in map(identifier, merged)
            if relation in ("", identifier(scan.alias)) and not hidden:
                name = shown[key] if scan is right else column["alias"]
                reference = syntax.column(name) | {"column_names": [left.alias, name]}
                yield reference | {"alias": column["alias"]}
