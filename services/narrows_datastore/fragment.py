"""The part of a query that runs where the rows are. It crosses links, so it is versioned."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal

from pydantic import BaseModel, NonNegativeFloat, NonNegativeInt

from narrows.model.batch import MAX_TIME_US, MIN_TIME_US
from narrows.model.coverage import Ranges
from narrows.model.names import TIME, fold, sql_name
from narrows.model.schema import NUMBERS, ColumnType
from narrows.model.topk import Opening
from narrows_datastore.steps import Step

PLAN_VERSION = 3
MAX_FRAGMENTS = 64
RANKED_STATES = ("rows", "count", "count_if", "sum")
SKETCH = "sketch"

SqlType = ColumnType | Literal["SMALLINT", "HUGEINT"]


class State(BaseModel, frozen=True):
    """One column of a partial aggregate. `kind` is SKETCH or in `sql.aggregates.STATES`."""

    kind: str
    arguments: tuple[str, ...] = ()
    filter: str | None = None
    form: str = ""
    settings: dict[str, Any] = {}
    """With `form`, a sketch's aggregator."""


class Sort(BaseModel, frozen=True):
    key: NonNegativeInt
    descending: bool = False
    nulls_first: bool = False


class Bound(BaseModel, frozen=True):
    """Every row that the filter keeps has `low <= column <= high`. Times are microseconds."""

    column: str
    low: int | float | str | None = None
    high: int | float | str | None = None

    def meets(self, least: int | float | str | None, most: int | float | str | None) -> bool:
        return not (_before(most, self.low) or _before(self.high, least))


class Fragment(BaseModel, frozen=True):
    """`SELECT keys, states FROM stream WHERE filters [GROUP BY keys] ORDER BY order LIMIT limit`.

    Keys, filters and arguments are SQL expressions over `columns`. Each site first casts its
    columns to the types given, and takes those that it lacks as NULL. With a `step`, they
    are over the rows which that makes of the `inputs`, and `stream` is the first input's.
    """

    stream: str
    columns: dict[str, SqlType] = {}
    filters: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()
    grouped: bool = False
    states: tuple[State, ...] = ()
    order: tuple[Sort, ...] = ()
    limit: NonNegativeInt | None = None
    bounds: tuple[Bound, ...] = ()
    skip: tuple[str, ...] = ()
    """Sites whose name the filters rule out."""
    step: Step | None = None
    inputs: tuple["Fragment", ...] = ()
    """Each stands for all the columns of the rows that its filters keep."""
    latest_by: tuple[str, ...] | None = None
    """If set, only each column's latest value for each combination of these columns matters."""
    ranking: Opening | None = None
    """If set, only the k groups with the highest state matter, and a site may hold its result."""
    resolution_s: NonNegativeInt = 0
    max_error: NonNegativeFloat = 0
    """What the query allows of summaries."""

    @property
    def sketches(self) -> list[State]:
        return [state for state in self.states if state.kind == SKETCH]

    @property
    def time_range(self) -> tuple[int, int]:
        """The first and last microsecond that its bounds admit."""
        bounds = [bound for bound in self.bounds if bound.column == TIME]
        return (
            max([MIN_TIME_US, *(one.low for one in bounds if isinstance(one.low, int))]),
            min([MAX_TIME_US, *(one.high for one in bounds if isinstance(one.high, int))]),
        )

    @property
    def is_whole(self) -> bool:
        """Whether a site runs it on all of its own rows, whatever is held of them above."""
        return self.step is not None or self.latest_by is not None

    @property
    def scans(self) -> list["Fragment"]:
        """Itself, or else the fragments that give the rows of streams to its steps."""
        if self.step is None:
            return [self]
        return [
            scan.without(self.skip).model_copy(update={"keys": tuple(map(sql_name, scan.columns))})
            for one in self.inputs
            for scan in one.scans
        ]

    def without(self, sites: Iterable[str]) -> "Fragment":
        return self.model_copy(update={"skip": tuple(sorted({*self.skip, *sites}))})

    def unranked(self) -> "Fragment":
        return self.model_copy(update={"ranking": None})

    @cached_property
    def reads(self) -> frozenset[str]:
        """The folded names of its columns."""
        return frozenset(map(fold, self.columns))

    def meets(self, spans: Sequence[tuple[int, int]]) -> bool:
        """Whether the filters can keep a row with a time in one of these."""
        bounds = [bound for bound in self.bounds if bound.column == TIME]
        return any(all(bound.meets(*span) for bound in bounds) for span in spans)

    def reaches(self, spans: Iterable[tuple[int, int]]) -> tuple[int, int] | None:
        """The first and last microsecond of these that its bounds admit."""
        within = Ranges(spans) & Ranges([self.time_range])
        return (within[0][0], within[-1][1]) if within else None

    def may_match(
        self,
        types: Mapping[str, str],
        spans: tuple[tuple[int, int], ...],
        extremes: Mapping[str, tuple[int | float | str | None, int | float | str | None]],
    ) -> bool:
        """Whether a file with these columns and statistics can hold a row that the filters keep."""
        if not self.meets(spans):
            return False
        for bound in (bound for bound in self.bounds if bound.column != TIME):
            name = next((name for name in types if fold(name) == fold(bound.column)), None)
            if name is None:
                return False
            wanted = self.columns.get(bound.column)
            comparable = types[name] == wanted or (types[name] in NUMBERS and wanted != "VARCHAR")
            if comparable and name in extremes and not bound.meets(*extremes[name]):
                return False
        return True


def _before(a: int | float | str | None, b: int | float | str | None) -> bool:
    if isinstance(a, str) and isinstance(b, str):
        return a < b
    return isinstance(a, int | float) and isinstance(b, int | float) and a < b
