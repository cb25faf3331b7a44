"""The SQL that turns a series' readings into the stretches of time between them.

Each row stands for the stretch up to the series' next row, which is cut into pieces at the edges
of buckets. A piece has its row's columns, its own start as `time`, and its share of each measure.
Sums over pieces are then right for any grouping by those buckets.
"""

from typing import Literal

from narrows.backends.sql.confined import PAST_LIMIT
from narrows.model.names import INTERNAL_PREFIX, TIME, sql_name, sql_text
from narrows_datastore.steps import Cut, Intervals, Measure

MAX_CROSSED_BUCKETS = 100_000

IS_ROW = f"{INTERNAL_PREFIX}_is_row"
"""True for one piece of each row that the query's own filters keep."""

_TIME = sql_name(TIME)
_AT, _NEXT, _KEPT, _FROM, _TO, _COVERED, _EDGES, _START, _END = (
    f"{INTERNAL_PREFIX}_{name}"
    for name in ("at", "next", "kept", "from", "to", "covered", "edges", "start", "end")
)
_MINUTE_US, _HOUR_US = 60_000_000, 3_600_000_000
_TOO_MANY = sql_text(
    f"{PAST_LIMIT}A gap between two readings crosses over {MAX_CROSSED_BUCKETS:,} buckets. Give "
    "the aggregate a max_gap, the query a time range, or the buckets more width."
)


def share(what: Literal["us", "amount", "reset", "state"], measure: int) -> str:
    """The name of a piece's column. All but the state are NULL where no interval covers it."""
    return f"{INTERNAL_PREFIX}_{what}{measure}"


def probe_us(width_us: int) -> int:
    """A step that lands in every bucket of this usual width, even one that loses an hour."""
    shortest = width_us - _HOUR_US if width_us > _HOUR_US else width_us
    return max(1, min(width_us // 2, max(shortest, _MINUTE_US)))


def intervals_sql(step: Intervals, rows: str) -> str:
    measures = list(enumerate(step.measures))
    # Counters come first, as any other order of equal times could make one seem to fall.
    values = (one.value for one in sorted(step.measures, key=lambda one: one.kind != "counter"))
    order = ", ".join([_TIME, *step.ties, *values])
    series = f"PARTITION BY {', '.join(step.series)} " if step.series else ""
    paired = (
        f"SELECT *, epoch_us({_TIME}) AS {_AT}, lead(epoch_us({_TIME})) OVER w AS {_NEXT}, "
        f"{' AND '.join(step.within) or 'true'} AS {_KEPT}, "
        f"{', '.join(_neighbours(n, measure) for n, measure in measures)} FROM ({rows}) "
        f"WINDOW w AS ({series}ORDER BY {order} ROWS UNBOUNDED PRECEDING)"
    )
    start = _AT if step.since is None else f"greatest({_AT}, {step.since})"
    end = _NEXT if step.until is None else f"least({_NEXT}, {step.until})"
    clipped = (
        f"SELECT *, {start} AS {_FROM}, greatest({start}, {end}) AS {_TO}, "
        f"{' OR '.join(_is_covered(n, measure) for n, measure in measures)} AS {_COVERED} "
        f"FROM ({paired}) WHERE {_KEPT} OR ({_COVERED} AND {_FROM} < {_TO})"
    )
    shares = ", ".join(_shares(n, measure) for n, measure in measures)
    return (
        f"SELECT * REPLACE (make_timestamptz({_START}) AS {_TIME}), "
        f"{_KEPT} AND {_START} = {_AT} AS {IS_ROW}, {shares} FROM ({_pieces(step, clipped)})"
    )


def _ends(measure: int) -> tuple[str, ...]:
    """The times and values of the readings on either side of a row, and whether it is the first."""
    return tuple(f"{INTERNAL_PREFIX}_{name}_{measure}" for name in ("t0", "v0", "t1", "v1", "own"))


def _neighbours(number: int, measure: Measure) -> str:
    t0, v0, t1, v1, own = _ends(number)
    value = measure.value
    time = f"CASE WHEN ({value}) IS NOT NULL THEN epoch_us({_TIME}) END"
    return (
        f"last_value({time} IGNORE NULLS) OVER w AS {t0}, "
        f"last_value({value} IGNORE NULLS) OVER w AS {v0}, "
        f"lead({time} IGNORE NULLS) OVER w AS {t1}, lead({value} IGNORE NULLS) OVER w AS {v1}, "
        f"({value}) IS NOT NULL AS {own}"
    )


def _is_covered(number: int, measure: Measure) -> str:
    t0, _, t1, _, _ = _ends(number)
    short = "IS NOT NULL" if measure.max_gap_us is None else f"<= {measure.max_gap_us}"
    return f"({t1} - {t0} {short})"


def _pieces(step: Intervals, stretches: str) -> str:
    if not step.cuts:
        return f"SELECT *, {_FROM} AS {_START}, {_TO} AS {_END} FROM ({stretches})"
    # With `time` at a stretch's last moment, a bucket tells whether the stretch crosses an edge.
    at_end = f"SELECT * REPLACE (make_timestamptz({_TO} - 1) AS {_TIME}) FROM ({stretches})"
    crosses = " OR ".join(f"epoch_us({cut.bucket}) > {_FROM}" for cut in step.cuts)
    longest = MAX_CROSSED_BUCKETS * min(cut.width_us for cut in step.cuts)
    edges = (
        f"CASE WHEN ({_COVERED} AND ({crosses})) IS NOT TRUE THEN [{_FROM}, {_TO}] "
        f"WHEN {_TO} - {_FROM} > {longest} THEN error({_TOO_MANY}) ELSE list_sort(list_distinct("
        f"list_concat([{_FROM}, {_TO}], {', '.join(map(_edges, step.cuts))}))) END"
    )
    return (
        f"SELECT * EXCLUDE ({_EDGES}), unnest({_EDGES}[:-2]) AS {_START}, "
        f"unnest({_EDGES}[2:]) AS {_END} FROM (SELECT *, {edges} AS {_EDGES} FROM ({at_end}))"
    )


def _edges(cut: Cut) -> str:
    probes = f"range({_TO} - 1, {_FROM}, -{probe_us(cut.width_us)})"
    moments = f"list_transform({probes}, lambda us: make_timestamptz(us))"
    return f"list_transform({moments}, lambda {_TIME}: greatest(epoch_us({cut.bucket}), {_FROM}))"


def _shares(number: int, measure: Measure) -> str:
    t0, v0, t1, v1, own = _ends(number)
    us = share("us", number)
    # Between readings with equal times there is no time, and yet a counter can rise.
    counts = f"{_is_covered(number, measure)} AND ({_END} > {_START} OR ({own} AND {t1} = {t0}))"
    items = [f"CASE WHEN {counts} THEN {_END} - {_START} END AS {us}"]
    if measure.kind == "state":
        items.append(f"{v0} AS {share('state', number)}")
    elif measure.kind == "counter":
        rise = f"CAST(CASE WHEN {v1} < {v0} THEN {v1} ELSE {v1} - {v0} END AS DOUBLE)"
        part = f"CASE WHEN {us} = {t1} - {t0} THEN 1 ELSE {us} / ({t1} - {t0}) END"
        reset = f"CASE WHEN {us} IS NOT NULL THEN CAST({v1} < {v0} AND {_END} = {t1} AS INT) END"
        items.append(f"{rise} * {part} AS {share('amount', number)}")
        items.append(f"{reset} AS {share('reset', number)}")
    else:
        middle = f"({_START} - {t0} + {us} / 2) / greatest({t1} - {t0}, 1)"
        height = v0 if measure.kind == "locf" else f"({v0} + ({v1} - {v0}) * {middle})"
        items.append(f"{height} * ({us} / 1e6) AS {share('amount', number)}")
    return ", ".join(items)
