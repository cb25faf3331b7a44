"""Moves to a scan each condition that concerns it alone, and copies it across equal join keys."""

import copy
from collections.abc import Iterator, Sequence

from narrows.backends.sql import syntax
from narrows.backends.sql.syntax import Node, conjunction, conjuncts, identifier, is_a
from narrows.model.names import sql_text
from narrows_datastore.sql.rules.pruning import comparisons
from narrows_datastore.sql.scan import Scan, references

_TRUE = {
    "class": "CONSTANT",
    "type": "VALUE_CONSTANT",
    "alias": "",
    "literal": {"kind": "BOOLEAN", "text": "true"},
}

# The sides whose rows come out as they went in, never padded with NULLs or paired by position.
_PRESERVED = {
    "INNER": "left right",
    "LEFT": "left",
    "RIGHT": "right",
    "SEMI": "left",
    "ANTI": "left",
}
# The sides whose rows only matter where they match.
_MATCHED = {
    "INNER": "left right",
    "LEFT": "right",
    "RIGHT": "left",
    "SEMI": "right",
    "ANTI": "right",
}


def push_filters(scans: Sequence[Scan]) -> None:
    open_scans = [scan for scan in scans if not (scan.opaque or scan.sampled)]
    for scan in open_scans:
        _push(scan)
    for source in open_scans:
        for target in open_scans:
            if source is not target and source.path and target.path[-1:] == source.path[-1:]:
                _copy_across(source, target)


def _push(scan: Scan) -> None:
    """Climb from the scan through its joins, for as long as its rows are preserved."""
    below = scan.node
    for depth, join in enumerate(reversed(scan.path), 1):
        side = "left" if join["left"] is below else "right"
        if _may_filter(join, side, _MATCHED) and join["condition"]:
            rest = _take(scan, join["condition"], scan.path[len(scan.path) - depth + 1 :])
            join["condition"] = rest or dict(_TRUE)
        if not _may_filter(join, side, _PRESERVED):
            return
        below = join
    if scan.select is not None:
        scan.select["where_clause"] = _take(scan, scan.select["where_clause"], scan.path)


def _may_filter(join: Node, side: str, sides: dict[str, str]) -> bool:
    if join["ref_type"] == "ASOF":  # Dropping a row on the right would let an older one match.
        return side == "left" and sides is _PRESERVED and join["join_type"] in ("INNER", "LEFT")
    by_value = join["ref_type"] in ("REGULAR", "CROSS", "NATURAL")
    return by_value and side in sides.get(join["join_type"], "")


def _take(scan: Scan, condition: Node | None, joins: Sequence[Node]) -> Node | None:
    """Move what the scan can evaluate out of `condition`, which stands above `joins`."""
    kept = []
    for part in conjuncts(condition):
        names = {name for r in references(part) if (name := syntax.bare_name(r))}
        if not _may_mean_another(scan, names, joins) and (pushed := pushed_condition(scan, part)):
            scan.filters.append(pushed)
        else:
            kept.append(part)
    return conjunction(kept)


def pushed_condition(scan: Scan, part: Node) -> Node | None:
    return scan.pushed(_any_as_in(scan, scan.without_aliases(part)))


def _any_as_in(scan: Scan, part: Node) -> Node:
    """`text = ANY(['a', 'b'])` is parsed as a subquery, but means `text IN ('a', 'b')`."""
    if part.get("subquery_type") != "ANY" or part["comparison_type"] != "COMPARE_EQUAL":
        return part
    query, subject = part["subquery"]["node"], scan.pushed(part["child"])
    values = [node for node in syntax.walk(query) if is_a(node, "CONSTANT")]
    if not subject or not is_a(subject, "COLUMN_REF") or not values:
        return part
    is_text = scan.table.columns[subject["column_names"][0]] == "VARCHAR"
    if not is_text or any(value["literal"]["kind"] != "STRING" for value in values):
        return part
    listed = ", ".join(sql_text(value["literal"]["text"]) for value in values)
    if query != syntax.parse_expression(scan.db, f"x = ANY([{listed}])")["subquery"]["node"]:
        return part
    children = [part["child"], *values]
    return {"class": "OPERATOR", "type": "COMPARE_IN", "alias": "", "children": children}


def _may_mean_another(scan: Scan, names: set[str], joins: Sequence[Node]) -> bool:
    """A name in USING means the column of the left side, or of the right in a RIGHT join."""
    for join, below in zip(joins, (*joins[1:], scan.node), strict=False):
        shared = join["ref_type"] == "NATURAL" or names & set(
            map(identifier, join["using_columns"])
        )
        if (
            names
            and shared
            and join["right" if join["join_type"] == "RIGHT" else "left"] is not below
        ):
            return True
    return False


def _copy_across(source: Scan, target: Scan) -> None:
    join = target.path[-1]
    side = "left" if join["left"] is target.node else "right"
    if join is not source.path[-1] or not _may_filter(join, side, _MATCHED):
        return
    equal = {}
    for ours, theirs in equal_columns(join, source, target):
        a, b = source.columns[ours], target.columns[theirs]
        if is_a(a, "COLUMN_REF") and is_a(b, "COLUMN_REF"):
            (a_name,), (b_name,) = a["column_names"], b["column_names"]
            # Equal floats can be told apart, as 0.0 and -0.0 can.
            if source.table.columns[a_name] == target.table.columns[b_name] != "DOUBLE":
                equal[a_name] = b_name
    for condition in map(copy.deepcopy, source.filters):
        used = references(condition)
        if used and all(reference["column_names"][0] in equal for reference in used):
            for reference in used:
                reference["column_names"] = [equal[reference["column_names"][0]]]
            _add_copy(target, condition)


def _add_copy(scan: Scan, condition: Node) -> None:
    """The query never applied `condition` to these rows, so it must not fail on them."""
    tried = {"class": "OPERATOR", "type": "OPERATOR_TRY", "alias": "", "children": [condition]}
    if condition not in scan.filters and tried not in scan.filters:
        scan.filters.append(condition if _cannot_fail(scan, condition) else tried)


def _cannot_fail(scan: Scan, condition: Node) -> bool:
    for subject, constants, _, _ in comparisons(condition):
        if is_a(subject, "COLUMN_REF") and not references(constants):
            if scan.table.columns[subject["column_names"][0]] != "VARCHAR":
                return True
            # Against another type it is the text that is cast.
            texts = [syntax.unparse_expression(scan.db, constant) for constant in constants]
            return all(kind.id == "varchar" for kind in scan.types(texts))
    return bool(condition["type"] == "OPERATOR_TRY")


def equal_columns(join: Node, source: Scan, target: Scan) -> Iterator[tuple[str, str]]:
    for name in map(identifier, join["using_columns"]):
        yield name, name
    for part in conjuncts(join["condition"]):
        sides = [part["left"], part["right"]] if part["type"] == "COMPARE_EQUAL" else []
        if sides and all(is_a(side, "COLUMN_REF") for side in sides):
            for a, b in (sides, sides[::-1]):
                if (ours := source.column_of(a)) and (theirs := target.column_of(b)):
                    yield ours, theirs
