"""The values of a query's constant expressions, where planning depends on them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from narrows.backends.sql.confined import Connection, types_of
from narrows.backends.sql.syntax import Node, is_query, is_same, unparse_expression, walk
from narrows.model.errors import BadInput
from narrows_datastore.sql.scan import references

_SIDES = {
    "COMPARE_GREATERTHAN": (True, False),
    "COMPARE_GREATERTHANOREQUALTO": (True, True),
    "COMPARE_LESSTHAN": (False, False),
    "COMPARE_LESSTHANOREQUALTO": (False, True),
}
_MICROSECONDS = "epoch_us(CAST({} AS TIMESTAMPTZ))"


class Limit(NamedTuple):
    """One end of a time range."""

    us: int
    is_lower: bool
    is_inclusive: bool


def is_constant(node: Node) -> bool:
    return not references(node) and not any(map(is_query, walk(node)))


def value_of(db: Connection, node: Node, what: str, template: str = "{}") -> Any:
    """`template` around the expression. `what` names it, if it is no constant or is NULL."""
    sql = template.format(f"({unparse_expression(db, node)})")
    if not is_constant(node) or (value := db.sql(f"SELECT {sql}").fetchall()[0][0]) is None:
        raise BadInput(f"{what} must be a constant, and not NULL.")
    return value


def type_of(db: Connection, node: Node) -> str:
    return str(types_of(db, f"SELECT {unparse_expression(db, node)}")[0].id)


def span_us(db: Connection, node: Node, what: str) -> int:
    """A month counts as 30 days."""
    if is_constant(node) and type_of(db, node) not in ("interval", "varchar"):
        raise BadInput(f"{what} must be an interval, such as INTERVAL 5 MINUTE.")
    if (span := int(value_of(db, node, what, "epoch_us(CAST({} AS INTERVAL))"))) <= 0:
        raise BadInput(f"{what} must be longer than zero.")
    return span


def instant_us(db: Connection, node: Node, what: str) -> int:
    if not value_of(db, node, what, "isfinite(CAST({} AS TIMESTAMPTZ))"):
        raise BadInput(f"{what} must be a finite time.")
    return int(value_of(db, node, what, _MICROSECONDS))


def comparands(condition: Node) -> Iterator[tuple[Node, Node, bool, bool]]:
    """What is compared with which constant, and whether that is a lower and an inclusive limit."""
    found = []
    if condition["type"] == "COMPARE_BETWEEN":
        found = [(condition["input"], condition[e], e == "lower", True) for e in ("lower", "upper")]
    elif condition["type"] in _SIDES:
        (lower, inclusive), a, b = _SIDES[condition["type"]], condition["left"], condition["right"]
        found = [(a, b, lower, inclusive) if references(a) else (b, a, not lower, inclusive)]
    if all(is_constant(constant) for _, constant, _, _ in found):
        yield from found


def time_limits(db: Connection, condition: Node, time: Node) -> list[Limit]:
    """The ends that `condition` gives to `time`. If there are any, it says nothing else."""
    limits = []
    for subject, constant, is_lower, is_inclusive in comparands(condition):
        if not is_same(subject, time):
            return []
        query = f"SELECT {_MICROSECONDS.format(unparse_expression(db, constant))}"
        if (us := db.sql(query).fetchall()[0][0]) is None:
            return []
        limits.append(Limit(us, is_lower, is_inclusive))
    return limits
