"""Turns `time_weight`, `counter_agg` and `state_agg` into sums over the pieces of intervals.

The stream is replaced by a derived table of those pieces: see `sql.interval_sql`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from narrows.backends.sql import syntax
from narrows.backends.sql.syntax import Node, identifier, is_call, is_query, walk
from narrows.model.errors import BadInput
from narrows.model.names import NANOS, SITE, TIME, sql_name
from narrows_datastore.sql.constants import span_us, time_limits, value_of
from narrows_datastore.sql.derived import Derivations
from narrows_datastore.sql.interval_sql import IS_ROW, share
from narrows_datastore.sql.rules.buckets import cut_of
from narrows_datastore.sql.rules.filters import push_filters
from narrows_datastore.sql.rules.grouping import grouping_of
from narrows_datastore.sql.rules.joins import matched_by
from narrows_datastore.sql.scan import Scan, columns_read
from narrows_datastore.steps import Cut, Intervals, Measure

DEFAULT_REACH_US = 3_600_000_000
"""How far outside a time range readings are sought, without a `max_gap`."""

_AGGREGATES = ("time_weight", "counter_agg", "state_agg")
_PARAMETERS = ("method", "t", "value", "max_gap")
_INTEGERS = ("bigint", "ubigint", "hugeint")
_TIME = syntax.column(TIME)


def is_over_intervals(node: Node) -> bool:
    return is_call(node, *_AGGREGATES)


def check_none_left(query: Node) -> None:
    for node in walk(query):
        if is_over_intervals(node):
            raise BadInput(
                f"{node['function_name']} must be in a query that reads one stream, perhaps "
                "through a subquery that only filters it and computes columns, and perhaps joined "
                "to reference tables. Aggregate each stream in a CTE of its own."
            )
        if is_call(node, "duration_in") and not is_call(syntax.arguments(node)[0], "state_agg"):
            raise BadInput("Write duration_in(state_agg(time, value), state).")


def push_intervals(scan: Scan, derivations: Derivations) -> bool:
    """Says whether the scan's query had any of these aggregates. It reads no other stream."""
    query = scan.select
    if query is None or scan.opaque or scan.sampled:
        return False
    nodes = list(walk(syntax.outputs(query), is_query))
    if not (calls := list(filter(is_over_intervals, nodes))):
        return False
    syntax.keep_names(scan.db, query, scan.functions.is_aggregate)
    push_filters([scan])
    pairing = _Pairing(scan, query)
    numbers = {id(call): pairing.measure(call) for call in calls}
    step = pairing.step()
    pairing.hold_states()

    for node in nodes:
        if scan.functions.is_aggregate(node) and id(node) not in numbers:
            only_rows = syntax.parse_expression(scan.db, f"{IS_ROW} IS DISTINCT FROM false")
            node["filter"] = syntax.conjunction([only_rows, *syntax.conjuncts(node["filter"])])
    for node in nodes:
        if is_call(node, "duration_in") and id((given := syntax.arguments(node))[0]) in numbers:
            state = syntax.unparse_expression(scan.db, given[1])
            syntax.rewrite(scan.db, node, _duration(numbers.pop(id(given[0])), state))
    for call in (call for call in calls if id(call) in numbers):
        syntax.rewrite(scan.db, call, _summary(step.measures[numbers[id(call)]], numbers[id(call)]))

    shares = [IS_ROW, *(name for n, one in enumerate(step.measures) for name in _shares(one, n))]
    derivations.add(scan.node, step, [scan], {name: name for name in shares})
    return True


def _shares(measure: Measure, number: int) -> Iterator[str]:
    yield share("us", number)
    yield share("state" if measure.kind == "state" else "amount", number)
    if measure.kind == "counter":
        yield share("reset", number)


def _is(scan: Scan, node: Node, pushed: Node) -> bool:
    return "class" in node and scan.pushed(node) == pushed


def _duration(number: int, state: str) -> str:
    is_in = f"CAST(({share('state', number)} = {state}) IS TRUE AS INT)"
    return f"to_microseconds(CAST(sum({share('us', number)} * {is_in}) AS BIGINT))"


def _summary(measure: Measure, number: int) -> str:
    amount, seconds = f"sum({share('amount', number)})", f"sum({share('us', number)}) / 1e6"
    if measure.kind == "state":
        raise BadInput("Write state_agg directly inside duration_in(state_agg(…), state).")
    if measure.kind == "counter":
        resets = f"CAST(sum({share('reset', number)}) AS BIGINT)"
        return f"struct_pack(delta := {amount}, resets := {resets}, seconds := {seconds})"
    return f"struct_pack(integral := {amount}, seconds := {seconds})"


@dataclass
class _Pairing:
    """Works out the step. The scan becomes its input."""

    scan: Scan
    query: Node
    measures: list[Measure] = field(default_factory=list)
    states: dict[int, Node] = field(default_factory=dict)
    series: list[str] = field(default_factory=list)
    cuts: list[Cut] = field(default_factory=list)

    def measure(self, call: Node) -> int:
        """Its number among the measures."""
        scan, name = self.scan, identifier(call["function_name"])
        given, named = syntax.named_arguments(call)
        named |= dict(zip(_PARAMETERS[name != "time_weight" :], given, strict=False))
        if scan.pushed(named["t"]) != _TIME:
            raise BadInput(f"The time in {name} must be the stream's own column `time`.")
        value = scan.pushed(scan.without_aliases(named["value"]))
        if value is None or (name == "state_agg" and not scan.can_ship(value)):
            raise BadInput(
                f"The value in {name} must be a plain value, computed from the stream's columns "
                "alone. Apply anything else to the result."
            )
        kind, sql = name.removesuffix("_agg"), scan.sql(value)
        if name == "time_weight":
            kind = str(value_of(scan.db, named["method"], f"The method of {name}")).lower()
            if kind not in ("linear", "locf"):
                raise BadInput(f"The method of {name} is 'linear' or 'locf', not {kind[:40]!r}.")
        exact = kind == "counter" and scan.types([sql], scan.reads)[0].id in _INTEGERS
        sql = sql if exact or kind == "state" else f"CAST({sql} AS DOUBLE)"
        gap = span_us(scan.db, named["max_gap"], "max_gap") if "max_gap" in named else None
        measure = Measure.model_validate({"kind": kind, "value": sql, "max_gap_us": gap})
        if measure not in self.measures:
            self.measures.append(measure)
        if kind == "state":
            self.states[self.measures.index(measure)] = value
        return self.measures.index(measure)

    def step(self) -> Intervals:
        scan = self.scan
        for name in (SITE, *scan.table.tags):
            self._key(syntax.column(name))
        for key in grouping_of(scan, self.query):
            for part in scan.pushed_parts(key):
                if part not in self.states.values():
                    self._key(part)
        for part in matched_by(scan, self.query):
            if any(scan.table.columns[name] == "DOUBLE" for name in columns_read(part)):
                raise BadInput(
                    "Intervals are made before rows meet a table or a subquery, so those may be "
                    f"compared with a series' keys, but not with {scan.sql(part)}."
                )
            self._key(part)
        scan.sql(_TIME)
        ties = [scan.sql(syntax.column(NANOS))] if NANOS in scan.table.columns else []
        since, until, within = self._widen()
        return Intervals(
            kind="intervals",
            series=tuple(dict.fromkeys(self.series)),
            measures=tuple(self.measures),
            cuts=tuple(dict.fromkeys(self.cuts)),
            ties=tuple(ties),
            since=since,
            until=until,
            within=tuple(within),
        )

    def hold_states(self) -> None:
        """A query that groups by a state means the one that holds, also in a row that lacks it."""
        scan, query = self.scan, self.query
        grouped = [part for key in grouping_of(scan, query) for part in scan.pushed_parts(key)]
        if not (held := [(n, state) for n, state in self.states.items() if state in grouped]):
            return
        syntax.keep_names(scan.db, query, lambda _: True)
        clauses = [*syntax.outputs(query), *query["group_expressions"]]
        nodes = walk(clauses, lambda node: is_query(node) or scan.functions.is_aggregate(node))
        found = [(node, n) for node in nodes for n, state in held if _is(scan, node, state)]
        for node, number in found:
            syntax.become(node, syntax.column(share("state", number)))

    def _key(self, pushed: Node) -> None:
        """Whatever the query tells rows apart by is a bucket, or else tells series apart."""
        if "class" in pushed and TIME not in columns_read(pushed):
            self.series += [self.scan.sql(pushed)] if columns_read(pushed) else []
        elif cut := cut_of(self.scan.db, pushed):
            self.cuts.append(cut)
        elif syntax.is_same(pushed, _TIME):
            raise BadInput(
                "Intervals can only be cut at the edges of time_bucket, time_bucket_gapfill, "
                "date_trunc or time::DATE. Group or join by one of those, or by something computed "
                "from one, such as hour(time_bucket(INTERVAL 1 HOUR, time)). For local time, "
                "give time_bucket a zone."
            )
        else:
            for child in syntax.children(pushed):
                self._key(child)

    def _widen(self) -> tuple[int | None, int | None, Sequence[str]]:
        """Have the scan read past its time range. Returns that range, and its conditions."""
        scan = self.scan
        found = [(part, time_limits(scan.db, part, _TIME)) for part in scan.filters]
        limits = [limit for _, some in found for limit in some]
        since = max((one.us for one in limits if one.is_lower), default=None)
        until = min((one.us for one in limits if not one.is_lower), default=None)
        reach = max(one.max_gap_us or DEFAULT_REACH_US for one in self.measures)
        scan.filters = [part for part, some in found if not some]
        scan.filters += [syntax.parse_expression(scan.db, s) for s in _near(since, until, reach)]
        if limits and reach > DEFAULT_REACH_US:
            near = " AND ".join(_near(since, until, DEFAULT_REACH_US))
            self.measures = [
                one.model_copy(update={"value": f"CASE WHEN {near} THEN {one.value} END"})
                if one.max_gap_us is None
                else one
                for one in self.measures
            ]
        return since, until, [scan.sql(part) for part, some in found if some]


def _near(since: int | None, until: int | None, reach: int) -> Iterator[str]:
    for end, sign, more in ((since, ">=", -reach), (until, "<=", reach)):
        if end is not None:
            yield f"{sql_name(TIME)} {sign} make_timestamptz({end + more})"
