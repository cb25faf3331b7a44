"""Writes Grafana's bucket, `floor(extract(epoch from time) / N) * N`, as a `time_bucket`.

Summaries, privacy rules and intervals then know it for a bucket.
"""

from contextlib import suppress

from narrows.backends.sql import syntax
from narrows.backends.sql.confined import Connection
from narrows.backends.sql.syntax import Node, arguments, is_a, is_call, walk
from narrows_datastore.sql.time_cuts import is_time


def respell_epoch_buckets(db: Connection, query: Node) -> None:
    nodes = list(walk(query))
    if not (buckets := [(node, found) for node in nodes if (found := _bucket(node))]):
        return
    for node in nodes:
        syntax.keep_names(db, node, _bucket)
    for node, (time, width_s) in buckets:
        subject = syntax.unparse_expression(db, time)
        bucket = f"time_bucket(to_seconds({width_s}), {subject}, make_timestamptz(0))"
        syntax.rewrite(db, node, f"epoch({bucket})")


def _bucket(node: Node) -> tuple[Node, int] | None:
    """Its time, and its width in seconds."""
    match _operands(node, "*"):
        case [floored, factor] if width_s := _whole_seconds(factor):
            for quotient in _operands(floored, "floor"):
                match _operands(quotient, "/"):
                    case [epoch, divisor] if _whole_seconds(divisor) == width_s:
                        return (time, width_s) if (time := _time_of(epoch)) else None
    return None


def _whole_seconds(node: Node) -> int | None:
    """Grafana writes 30 days as 2.592e+06."""
    if not is_a(node, "CONSTANT") or node["literal"]["kind"] not in ("INTEGER", "NUMERIC"):
        return None
    with suppress(ValueError):
        if (seconds := float(node["literal"]["text"])).is_integer() and 0 < seconds < 2**31:
            return int(seconds)
    return None


def _time_of(epoch: Node) -> Node | None:
    match _operands(epoch, "date_part"):
        case [part, time] if is_a(part, "CONSTANT") and is_time(time):
            return time if str(part["literal"].get("text")).lower() == "epoch" else None
    return None


def _operands(node: Node, function: str) -> list[Node]:
    return arguments(node) if is_call(node, function) else []
