"""The SQL that runs a fragment over rows, and the SQL that merges its results."""

from collections.abc import Collection, Iterator, Sequence

from narrows.backends.sql.confined import no_rows
from narrows.model.names import sql_name
from narrows_datastore.fragment import Fragment
from narrows_datastore.jobs import UNCHARGED
from narrows_datastore.sql.aggregates import merge_sql, partial_sql
from narrows_datastore.sql.scan import key_column, state_column
from narrows_datastore.sql.step_sql import step_sql, step_text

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
    tail = _tail(fragment, sort_groups=traced)
    return f"SELECT {', '.join(items)} FROM {rows}{_where(fragment)}{tail}"


def over_results(fragment: Fragment, results: str) -> str:
    """One result that stands for all of `results`, which are traced."""
    states = [merge_sql(state, state_column(n)) for n, state in enumerate(fragment.states)]
    return _merging(fragment, states, results)


def over_states(
    fragment: Fragment, rows: str, states: Sequence[str], unmade: Collection[int]
) -> str:
    """A traced result, over rows that each have their states, or else the `unmade` ones' values."""
    pieces = [f"nullif({PIECE}, {UNCHARGED}) AS {name}" for name in TRACE]
    items = _named(fragment, [*fragment.keys, *states]) + pieces
    merged = [
        partial_sql(state.model_copy(update={"arguments": (state_column(n),), "filter": None}))
        if n in unmade
        else merge_sql(state, state_column(n))
        for n, state in enumerate(fragment.states)
    ]
    return _merging(fragment, merged, f"SELECT {', '.join(items)} FROM {rows}{_where(fragment)}")


def _merging(fragment: Fragment, states: list[str], results: str) -> str:
    keys = [key_column(number) for number in range(len(fragment.keys))]
    items = ", ".join(_named(fragment, keys + states) + _trace(fragment, TRACE))
    return f"SELECT {items} FROM ({results}){_tail(fragment, sort_groups=True)}"


def stepped_rows(fragment: Fragment, scanned: Iterator[str]) -> str:
    """A subquery with the rows of its step. `scanned` has the result of each of its scans."""
    assert fragment.step is not None
    rows = step_sql(fragment.step, [_input_rows(one, scanned) for one in fragment.inputs])
    return f"(SELECT *, {UNCHARGED} AS {PIECE} FROM ({rows}))"


def _input_rows(fragment: Fragment, scanned: Iterator[str]) -> str:
    if fragment.step is None:
        return f"FROM ({next(scanned)}) t({', '.join(map(sql_name, fragment.columns))})"
    return f"SELECT * EXCLUDE ({PIECE}) FROM {stepped_rows(fragment, scanned)}{_where(fragment)}"


def empty_result(fragment: Fragment) -> str:
    if fragment.step:
        return over_rows(fragment, stepped_rows(fragment, map(empty_result, fragment.scans)))
    return over_rows(fragment, f"({no_rows(fragment.columns)})")


def explained(fragment: Fragment) -> str:
    """For people to read."""
    return over_rows(fragment, _explained_rows(fragment))


def _explained_rows(fragment: Fragment) -> str:
    if fragment.step is None:
        return sql_name(fragment.stream)
    inputs = [f"FROM {_explained_rows(one)}{_where(one)}" for one in fragment.inputs]
    return f"({step_text(fragment.step, inputs)})"


def _where(fragment: Fragment) -> str:
    return " WHERE " + " AND ".join(fragment.filters) if fragment.filters else ""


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
