"""The boxes of a pipeline, as they are written. See docs/pipelines.md."""

import math
import re
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    JsonValue,
    Tag,
    model_validator,
)

from narrows.model.box_terms import Terms, unless_set
from narrows.model.durations import typed_moment
from narrows.model.expressions import Sql
from narrows.model.names import NANOS, SEQ, SITE, ColumnName, Columns, StreamName, fold
from narrows.model.quantities import Span
from narrows.model.schema import ColumnType

MAX_PARALLEL = 8
MAX_OVERLAP = 1000
"""The sliding windows that one row may be in."""


def _start(given: object) -> str:
    if (text := str(given).strip()).lower() in ("now", "earliest"):
        return text.lower()
    try:
        typed_moment(text)
    except ValueError:
        raise ValueError("give now, earliest, a time, or a span before now such as 1h") from None
    return text


def _as_name(given: object) -> str:
    if isinstance(given, bool):
        raise ValueError("YAML reads on, off, yes and no as true or false, so quote the name")
    if not (isinstance(given, str | int) and re.fullmatch(r"\w[\w-]{0,63}", str(given))):
        raise ValueError("a name has up to 64 letters, digits, _ and -, and several go in [ ]")
    return str(given)


def _declarable(name: str) -> str:
    if fold(name) in (SITE, NANOS, SEQ):
        raise ValueError("that name is reserved, so leave it out")
    return name


def check_members(given: object, model: type[BaseModel]) -> None:
    """Says which there are, which pydantic would not."""
    fields = sorted(model.model_fields.items(), key=lambda item: item[0] in Terms.model_fields)
    known = [field.alias or name for name, field in fields]
    if not isinstance(given, dict | model):
        raise ValueError(f"give its members by name: {', '.join(known)}")
    if unknown := [key for key in given if key not in known] if isinstance(given, dict) else []:
        raise ValueError(f"there is no member {str(unknown[0])[:60]!r}, only {', '.join(known)}")


def _as_list(given: object) -> object:
    return [given] if isinstance(given, str) else given


def _as_pairs(given: object) -> object:
    names = _as_list(given)
    return {str(name): name for name in names} if isinstance(names, list | tuple) else names


def _finite(value: JsonValue) -> JsonValue:
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError("give a finite number")
    return value


Name = Annotated[str, BeforeValidator(_as_name)]
Names = Annotated[tuple[Name, ...], BeforeValidator(_as_list)]
Assignments = Annotated[dict[ColumnName, Sql], Field(min_length=1, max_length=200)]
_Type = Annotated[ColumnType, BeforeValidator(lambda given: str(given).upper())]


class Part(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", serialize_by_alias=True, coerce_numbers_to_str=True
    )

    @model_validator(mode="before")
    @classmethod
    def _has_known_members(cls, given: object) -> object:
        check_members(given, cls)
        return given

    @property
    def inputs(self) -> tuple[str, ...]:
        return ()


class Follower(Part):
    after: Name = Field(alias="from")

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.after,)


class Parallel(Part, Terms):
    parallel: int = Field(1, ge=1, le=MAX_PARALLEL)


class Source(Part, Terms):
    source: StreamName
    pipeline: str | None = None
    """If set, `source` is one of its outputs that keeps a history."""
    start: Annotated[str, BeforeValidator(_start)] | None = None
    delay: Span = 1
    idle: Span = Field(5, gt=0)
    columns: dict[Annotated[ColumnName, AfterValidator(_declarable)], _Type] = {}
    """Those that the stream may not have yet."""


class Filter(Follower, Parallel):
    filter: Sql


class Map(Follower, Parallel):
    map: Assignments


class FlatMap(Follower, Parallel):
    flat_map: Assignments


class Python(Follower, Parallel):
    python: str
    params: dict[str, Annotated[JsonValue, AfterValidator(_finite)]] = {}
    by: Columns = ()
    image: str | None = unless_set(pattern="^[A-Za-z0-9][A-Za-z0-9_./:@-]{0,254}$")
    """A container image that has the operator."""


class Lookup(Follower, Parallel):
    lookup: StreamName
    by: Annotated[dict[ColumnName, ColumnName], BeforeValidator(_as_pairs), Field(min_length=1)]
    """For a column of the rows, the table's."""


class Union(Part, Terms):
    union: Names = Field(min_length=2)

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.union


class Sort(Follower, Terms):
    sort: Columns = Field(min_length=1)
    descending: bool = False
    slack: int = Field(ge=0, le=1_000_000)


class Join(Parallel):
    join: Names = Field(min_length=2, max_length=2)
    by: Columns = ()
    within: Span

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.join


class Aggregate(Follower, Parallel):
    aggregate: Assignments
    by: Columns = ()
    window: Span | None = Field(None, gt=0)
    every: Span | None = Field(None, gt=0)
    offset: Span = 0
    rows: int | None = Field(None, ge=1, le=10**9)
    every_rows: int | None = Field(None, ge=1)
    latch: bool = False
    timeout: Span | None = None

    @model_validator(mode="after")
    def _has_one_window(self) -> Self:
        size, step = self.window or self.rows, self.every or self.every_rows
        if size is None or (self.window and self.rows):
            raise ValueError("give either `window`, such as 1m, or `rows`, such as 100")
        if self.every_rows if self.window else self.every or self.offset:
            raise ValueError("`every` and `offset` go with `window`, and `every_rows` with `rows`")
        if step and self.latch:
            raise ValueError("a latching window does not slide, so leave out its step")
        if step and not step <= size <= MAX_OVERLAP * step:
            raise ValueError(f"a window slides by at most its size, and at least 1/{MAX_OVERLAP}")
        return self


KINDS: Mapping[str, type[Part]] = {
    "source": Source,
    "filter": Filter,
    "map": Map,
    "flat_map": FlatMap,
    "python": Python,
    "lookup": Lookup,
    "union": Union,
    "sort": Sort,
    "join": Join,
    "aggregate": Aggregate,
}


def has_state(box: Part) -> bool:
    """Rows that it keeps from one batch to the next."""
    return isinstance(box, Aggregate | Join | Sort)


def kind_of(box: Any) -> str | None:
    given = box if isinstance(box, dict) else vars(box) if isinstance(box, Part) else ()
    kinds = [kind for kind in KINDS if kind in given]
    return kinds[0] if len(kinds) == 1 else None


def _as_box(given: object) -> Part:
    """Made here, so that the place of a fault does not have the box's kind as a step."""
    if (kind := kind_of(given)) is None:
        raise ValueError(f"a box has exactly one of {', '.join(KINDS)}, in lower case")
    if issubclass(KINDS[kind], Follower) and isinstance(given, dict) and "from" not in given:
        raise ValueError("it follows no box, so put a `source` above it")
    return KINDS[kind].model_validate(given)


Box = Annotated[
    Annotated[Source, Tag("source")]
    | Annotated[Filter, Tag("filter")]
    | Annotated[Map, Tag("map")]
    | Annotated[FlatMap, Tag("flat_map")]
    | Annotated[Python, Tag("python")]
    | Annotated[Lookup, Tag("lookup")]
    | Annotated[Union, Tag("union")]
    | Annotated[Sort, Tag("sort")]
    | Annotated[Join, Tag("join")]
    | Annotated[Aggregate, Tag("aggregate")],
    Discriminator(kind_of),
    BeforeValidator(_as_box),
]
