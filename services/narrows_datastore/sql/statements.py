"""The SQL that runs a fragment over rows, and the SQL that merges its results."""

from narrows_datastore.fragment import Fragment
from narrows_datastore.jobs import UNCHARGED
from narrows_datastore.sql.aggregates import merge_sql, partial_sql
from narrows_datastore.sql.engine import no_rows
from narrows_datastore.sql.scan import key_column, state_column

PIECE = "__narrows_piece"
TRACE = ["first_piece", "last_piece"]


def result_columns(fragment: Fragment) -> list[str]:
    keys, states = range(len(fragment.keys)), range(len(fragment.states))
    return [*map(key_column, keys), *map(state_column, states)]


def over_rows(fragment: Fragment, rows: str, *, traced: bool = False) -> str:
    """With `traced`, two more columns give the first and last piece behind each result row."""
    items = _named(fragment, [*fragment.keys, *map(partial_sql, fragment.states)])
    if traced:
        items += _trace(fragment, [f"nullif({PIECE}, {UNCHARGED})"] * 2)
    where = " WHERE " + " AND ".join(fragment.filters) if fragment.filters else ""
    return f"SELECT {', '.join(items)} FROM {rows}{where}{_tail(fragment, sort_groups=traced)}"


def over_results(fragment: Fragment, results: str) -> str:
    """One result that stands for all of `results`, which are traced."""
    keys = [key_column(number) for number in range(len(fragment.keys))]
    states = [merge_sql(state, state_column(n)) for n, state in enumerate(fragment.states)]
    items = ", ".join(_named(fragment, keys + states) + _trace(fragment, TRACE))
    return f"SELECT {items} FROM ({results}){_tail(fragment, sort_groups=True)}"


def empty_result(fragment: Fragment) -> str:
    return over_rows(fragment, f"({no_rows(fragment.columns)})")


def _named(fragment: Fragment, expressions: list[str]) -> list[str]:
    names = result_columns(fragment)
    return [f"{sql} AS {name}" for sql, name in zip(expressions, names, strict=True)]


def _trace(fragment: Fragment, pieces: list[str]) -> list[str]:
    picks = ("min", "max") if fragment.grouped else ("", "")
    return [
        f"{pick}({sql}) AS {name}" for pick, sql, name in zip(picks, pieces, TRACE, strict=True)
    ]


def _tail(fragment: Fragment, *, sort_groups: bool) -> str:
    positions = [str(number + 1) for number in range(len(fragment.keys))]
    order = [
        f"{sort.key + 1}{' DESC' * sort.descending}{' NULLS FIRST' * sort.nulls_first}"
        for sort in fragment.order
    ]
    tail = ""
    if fragment.grouped:
        tail = f" GROUP BY {', '.join(positions)}" if positions else " HAVING count(*) > 0"
        if sort_groups and not order:
            order = positions  # Sorted keys compress far better.
    if order:
        tail += f" ORDER BY {', '.join(order)}"
    return tail if fragment.limit is None else f"{tail} LIMIT {fragment.limit}"
