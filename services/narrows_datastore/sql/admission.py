"""Checks another site's fragments: they may only compute on their streams' columns."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import assert_never

from narrows.algorithms.summaries.aggregator import create
from narrows.backends.sql.aggregates import STATES
from narrows.backends.sql.confined import Connection
from narrows.backends.sql.functions import Functions
from narrows.backends.sql.row_wise import is_row_wise
from narrows.backends.sql.syntax import Node, parse_expression, unparse_expression
from narrows.model.errors import BadInput
from narrows_datastore.fragment import MAX_FRAGMENTS, RANKED_STATES, SKETCH, Fragment, State
from narrows_datastore.sql.guard import is_window_call
from narrows_datastore.steps import AsOf, Intervals, Step, Windows

_LIKE_THIS = "Write one such as severity >= 3 AND line = 'a'."


def checked_fragment(db: Connection, functions: Functions, fragment: Fragment) -> Fragment:
    """The fragment with each expression parsed, checked and written out again."""
    if len(fragment.scans) > MAX_FRAGMENTS:
        raise BadInput(f"A fragment reads streams in over {MAX_FRAGMENTS} ways.")
    return _Check(db, functions).fragment(fragment)


def checked_condition(db: Connection, sql: str) -> str:
    """A user's condition, written out again so that it cannot reach beyond its parentheses."""
    try:
        condition = parse_expression(db, sql)
    except BadInput as error:
        _, is_syntax, reason = error.detail.partition(": ")
        fault = reason if is_syntax and "parsed" in error.detail[:30] else "It has other parts."
        raise BadInput(f"`where` is not one SQL condition: {fault} {_LIKE_THIS}") from None
    if alias := condition["alias"]:
        raise BadInput(f"`where` ends in the stray word {alias!r}. {_LIKE_THIS}")
    return unparse_expression(db, condition)


def _can_be_ranked(fragment: Fragment) -> bool:
    has_a_score = len(fragment.states) == 1 and fragment.states[0].kind in RANKED_STATES
    is_plain = fragment.limit is None and not fragment.is_whole
    return fragment.grouped and bool(fragment.keys) and has_a_score and is_plain


@dataclass
class _Check:
    db: Connection
    functions: Functions

    def fragment(self, fragment: Fragment) -> Fragment:
        step = fragment.step
        if any(sort.key >= len(fragment.keys) for sort in fragment.order):
            raise BadInput("A fragment is ordered by a key that it does not have.")
        if len(fragment.inputs) != (2 if isinstance(step, AsOf) else 1 if step else 0):
            raise BadInput("A fragment's inputs do not fit its step.")
        if any(
            one.keys
            or one.states
            or one.grouped
            or one.limit is not None
            or one.latest_by is not None
            for one in fragment.inputs
        ):
            raise BadInput("A fragment's inputs may only filter rows.")
        if fragment.ranking and not _can_be_ranked(fragment):
            raise BadInput("A fragment can only be ranked by its one sum or count for each group.")
        return fragment.model_copy(
            update={
                "filters": self._all(fragment.filters),
                "keys": self._all(fragment.keys),
                "states": tuple(map(self._state, fragment.states)),
                "step": step and self._step(step),
                "inputs": tuple(map(self.fragment, fragment.inputs)),
            }
        )

    def _state(self, state: State) -> State:
        if state.kind == SKETCH and state.arguments:
            create(state.form, **state.settings)
        elif (
            state.form
            or state.kind not in STATES
            or len(state.arguments) != STATES[state.kind].arity
        ):
            raise BadInput(f"This site has no partial aggregate {state.kind!r}. Upgrade it.")
        condition = state.filter and self._one(state.filter)
        return state.model_copy(
            update={"arguments": self._all(state.arguments), "filter": condition}
        )

    def _step(self, step: Step) -> Step:
        match step:
            case Windows():
                calls = {name: self._one(sql, is_window_call) for name, sql in step.calls.items()}
                return step.model_copy(update={"calls": calls})
            case AsOf():
                return step.model_copy(update={"condition": self._one(step.condition)})
            case Intervals():
                texts = {key: self._all(getattr(step, key)) for key in ("series", "ties", "within")}
                measures = (
                    m.model_copy(update={"value": self._one(m.value)}) for m in step.measures
                )
                cuts = (
                    cut.model_copy(update={"bucket": self._one(cut.bucket)}) for cut in step.cuts
                )
                return step.model_copy(
                    update={**texts, "measures": tuple(measures), "cuts": tuple(cuts)}
                )
        assert_never(step)

    def _all(self, texts: Iterable[str]) -> tuple[str, ...]:
        return tuple(map(self._one, texts))

    def _one(self, sql: str, admits: Callable[[Node, Functions], bool] = is_row_wise) -> str:
        expression = parse_expression(self.db, sql)
        if not admits(expression, self.functions):
            raise BadInput(f"A fragment may only compute on its columns, unlike {sql[:100]!r}.")
        return unparse_expression(self.db, expression)
