"""Turns a query that groups by `time_bucket_gapfill` into one over its groups and the empty ones.

The groups are an ordinary GROUP BY, which other rules push down. The select list is evaluated
afterwards, over them and the empty ones, where `locf` and `interpolate` are window functions.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from narrows.backends.sql import syntax
from narrows.backends.sql.confined import PAST_LIMIT, Connection
from narrows.backends.sql.functions import Functions
from narrows.backends.sql.syntax import (
    Node,
    identifier,
    is_a,
    is_call,
    is_query,
    is_same,
    unparse_expression,
    walk,
)
from narrows.model.errors import BadInput, TooCostly
from narrows.model.names import INTERNAL_PREFIX, sql_text
from narrows_datastore.sql.constants import instant_us, is_constant, span_us, time_limits
from narrows_datastore.sql.interval_sql import probe_us
from narrows_datastore.sql.rules.buckets import WIDTH, bucket_sql
from narrows_datastore.sql.scan import references

GAPFILL, FILLS = "time_bucket_gapfill", ("locf", "interpolate")
MAX_FILLED_ROWS = 1_000_000

_GROUPS, _BUCKET = f"{INTERNAL_PREFIX}_groups", f"{INTERNAL_PREFIX}_bucket"
_LIMIT = f"A gap fill may make at most {MAX_FILLED_ROWS:,} rows"
_REMEDY = "Narrow the time range, or widen the buckets."
# What may follow the width and the time, by position: with a zone, and without.
_AFTER_ZONE = {0: (), 1: ("origin",), 2: ("start", "finish"), 3: ("origin", "start", "finish")}
_WITHOUT_ZONE = {0: (), 1: ("start",), 2: ("start", "finish")}


def fill_gaps(db: Connection, functions: Functions, query: Node, now: datetime) -> None:
    clauses = [*syntax.outputs(query), *query["group_expressions"]]
    if not (calls := [node for node in walk(clauses, is_query) if is_call(node, GAPFILL)]):
        return
    call = copy.deepcopy(calls[0])
    if not all(is_same(call, other) for other in calls) or len(query["group_sets"]) > 1:
        raise BadInput(f"A query may group by one {GAPFILL}, without ROLLUP or CUBE.")
    syntax.keep_names(db, query, lambda _: True)
    width, time, options = _arguments(call)
    cut = options.get("timezone"), options.get("origin")
    for one in calls:
        syntax.rewrite(db, one, bucket_sql(db, width, unparse_expression(db, time), *cut))

    start, finish = _range(db, query, time, options, now)
    conditions, subject = syntax.conjuncts(query["where_clause"]), unparse_expression(db, time)
    for option, sign, us in (("start", ">=", start), ("finish", "<", finish)):
        if option in options:
            within = f"({subject}) {sign} make_timestamptz({us})"
            conditions.append(syntax.parse_expression(db, within))
    query["where_clause"] = syntax.conjunction(conditions)
    width_us = span_us(db, width, WIDTH)
    if (buckets := -((start - finish) // width_us)) > MAX_FILLED_ROWS:
        raise TooCostly(
            f"{_LIMIT}, and this range has {buckets:,} buckets. {_REMEDY}", limit="rows"
        )
    probes = f"[{start}] || range({finish} - 1, {start}, -{probe_us(width_us)})"
    grid = (
        f"SELECT DISTINCT {bucket_sql(db, width, 'make_timestamptz(us)', *cut)} AS {_BUCKET} "
        f"FROM unnest({probes}) t(us) WHERE {start} < {finish}"
    )
    _Filling(db, functions, query, {**copy.deepcopy(calls[0]), "alias": _BUCKET}).apply(
        grid, buckets
    )


def _arguments(call: Node) -> tuple[Node, Node, dict[str, Node]]:
    given, options = syntax.named_arguments(call)
    rest = given[2:]
    if (
        zoned := bool(rest)
        and is_a(rest[0], "CONSTANT")
        and rest[0]["literal"]["text"][:1].isalpha()
    ):
        options["timezone"] = rest.pop(0)
    names = (_AFTER_ZONE if zoned else _WITHOUT_ZONE).get(len(rest))
    if len(given) < 2 or names is None or options.keys() - {"timezone", *_AFTER_ZONE[3]}:
        raise BadInput(f"Write {GAPFILL}(width, time [, zone [, origin]] [, start, finish]).")
    return given[0], given[1], options | dict(zip(names, rest, strict=True))


def _range(
    db: Connection, query: Node, time: Node, options: dict[str, Node], now: datetime
) -> tuple[int, int]:
    """In microseconds. The end is exclusive."""
    parts = syntax.conjuncts(query["where_clause"])
    limits = [limit for part in parts for limit in time_limits(db, part, time)]
    starts = [one.us + (not one.is_inclusive) for one in limits if one.is_lower]
    ends = [one.us + one.is_inclusive for one in limits if not one.is_lower]
    if "start" in options:
        starts = [instant_us(db, options["start"], "The start of a gap fill")]
    if "finish" in options:
        ends = [instant_us(db, options["finish"], "The finish of a gap fill")]
    if not starts:
        raise TooCostly(
            f"{_LIMIT}, and this one has no start. Add WHERE time >= … to the same query, or "
            f"give {GAPFILL} a start => ….",
            limit="rows",
        )
    return max(starts), min(ends, default=round(now.timestamp() * 1e6))


@dataclass
class _Filling:
    db: Connection
    functions: Functions
    query: Node
    bucket: Node
    keys: list[Node] = field(default_factory=list)
    values: list[Node] = field(default_factory=list)

    def apply(self, grid: str, buckets: int) -> None:
        query, grouping = self.query, self._grouping()
        if not any(self._has_bucket(key) for key in grouping):
            raise BadInput(f"The query must group by its {GAPFILL}.")
        for key in grouping:
            if not (self._has_bucket(key) or is_constant(key)):
                self._column(self.keys, key, "key")
        items = copy.deepcopy(query["select_list"])
        for item in query["select_list"]:
            self._visit(item, ())
        for clause in filter(None, (query["qualify"], *query["modifiers"])):
            self._visit(clause, [identifier(item["alias"]) for item in items])

        names = [key["alias"] for key in self.keys]
        rows = f"({grid})"
        if names:
            series = f"SELECT DISTINCT {', '.join(names)} FROM {_GROUPS}"
            message = sql_text(f"{PAST_LIMIT}{_LIMIT}: here {buckets:,} for each group. {_REMEDY}")
            rows += (
                f", ({series} WHERE CASE WHEN (SELECT count(*) FROM ({series})) * {buckets} > "
                f"{MAX_FILLED_ROWS} THEN error({message}) ELSE true END)"
            )
        columns = ", ".join([_BUCKET, *names])
        filled = (
            f"WITH {_GROUPS} AS MATERIALIZED ({syntax.unparse(self.db, self._groups(items))}) "
            f"FROM {_GROUPS} UNION ALL BY NAME "
            f"(SELECT {columns} FROM {rows} EXCEPT SELECT {columns} FROM {_GROUPS})"
        )
        outer = syntax.parse(self.db, f"FROM ({filled})")
        kept = ("select_list", "qualify", "modifiers", "cte_map")
        query.update({clause: value for clause, value in outer.items() if clause not in kept})

    def _grouping(self) -> list[Node]:
        items = self.query["select_list"]
        if self.query["aggregate_handling"] == "FORCE_AGGREGATES":
            return [item for n, item in enumerate(items) if self._is_a_key(item, items[:n])]
        by_name = {identifier(item["alias"]): item for item in items}
        by_position = dict(enumerate(items, 1))
        return [
            by_position.get(syntax.integer(key) or 0)
            or by_name.get(syntax.bare_name(key) or "", key)
            for key in self.query["group_expressions"]
        ]

    def _is_a_key(self, item: Node, earlier: Sequence[Node]) -> bool:
        """Under GROUP BY ALL. An item that names an earlier one is computed from that."""
        computed = {identifier(one["alias"]) for one in earlier if not is_a(one, "COLUMN_REF")}
        later = any(self._is_aggregate(node) or _is_window(node) for node in walk(item, is_query))
        names = {syntax.bare_name(reference) for reference in references(item)}
        return not later and (self._has_bucket(item) or not names <= computed)

    def _groups(self, items: Sequence[Node]) -> Node:
        """The GROUP BY itself, with those of `items` that its clauses may name."""
        keys = [self.bucket, *self.keys]
        used = references([*keys, *self.values, self.query["where_clause"], self.query["having"]])
        names = {syntax.bare_name(reference) for reference in used}
        named = [
            item
            for item in items
            if identifier(item["alias"]) in names and not any(map(_is_window, walk(item)))
        ]
        return self.query | {
            "select_list": [*named, *keys, *self.values],
            "group_expressions": [{**key, "alias": ""} for key in keys],
            "group_sets": [list(range(len(keys)))],
            "aggregate_handling": "STANDARD_HANDLING",
            "qualify": None,
            "modifiers": [],
            "cte_map": {"map": []},
        }

    def _visit(self, node: Node, aliases: Sequence[str]) -> None:
        """Make `node` an expression over the filled groups."""
        if is_query(node) or syntax.bare_name(node) in aliases:
            return
        if key := next((key for key in (self.bucket, *self.keys) if is_same(node, key)), None):
            syntax.become(node, syntax.column(key["alias"]))
        elif self._is_aggregate(node):
            syntax.become(node, self._column(self.values, node, "value"))
        else:
            for child in syntax.children(node):
                self._visit(child, aliases)
            if is_call(node, *FILLS):
                syntax.rewrite(self.db, node, self._fill(node))

    def _fill(self, call: Node) -> str:
        name, (given, named) = identifier(call["function_name"]), syntax.named_arguments(call)
        if not given or len(call["arguments"]) > 2 or named.keys() - {"max_gap"}:
            raise BadInput(f"Write {name}(value [, max_gap]).")
        series = f"PARTITION BY {', '.join(key['alias'] for key in self.keys)}" * bool(self.keys)
        over = f"IGNORE NULLS) OVER ({series} ORDER BY {_BUCKET} ROWS UNBOUNDED PRECEDING)"
        value, now = f"({unparse_expression(self.db, given[0])})", f"epoch_us({_BUCKET})"
        at = f"CASE WHEN {value} IS NOT NULL THEN {now} END"
        before, after = f"last_value({at} {over}", now
        if name == "locf":
            fill = f"last_value({value} {over}"
        else:
            value, after = f"CAST({value} AS DOUBLE)", f"lead({at} {over}"
            v0, v1 = f"last_value({value} {over}", f"lead({value} {over}"
            fill = f"{v0} + ({v1} - {v0}) * (({now} - {before}) / ({after} - {before}))"
        for gap in (*given[1:], *named.values()):
            most = span_us(self.db, gap, "max_gap")
            fill = f"CASE WHEN {after} - {before} <= {most} THEN {fill} END"
        return f"coalesce({value}, {fill})"

    def _column(self, columns: list[Node], node: Node, kind: str) -> Node:
        """A reference to `node` among the columns of the groups."""
        if not (found := next((one for one in columns if is_same(one, node)), None)):
            found = {**copy.deepcopy(node), "alias": f"{INTERNAL_PREFIX}_{kind}{len(columns)}"}
            columns.append(found)
        return syntax.column(found["alias"])

    def _has_bucket(self, node: Node) -> bool:
        return any(is_same(part, self.bucket) for part in walk(node, is_query))

    def _is_aggregate(self, node: Node) -> bool:
        return is_call(node, "duration_in") or self.functions.is_aggregate(node)


def _is_window(node: Node) -> bool:
    return is_a(node, "WINDOW") or is_call(node, *FILLS)
