"""What `narrows export` and the site that it asks say to each other. Times are microseconds."""

from typing import Annotated, Literal, NamedTuple

from pydantic import AwareDatetime, BaseModel, Field, NonNegativeInt

from narrows.model.batch import MAX_TIME_US, MIN_TIME_US

MAX_PARTS = 4096
SLICE_WITHIN_S = 3600
"""The longest that one slice may wait for the links."""

Time = Annotated[int, Field(ge=MIN_TIME_US, le=MAX_TIME_US)]


class Span(NamedTuple):
    """About this many rows have a time from `first` to `last`, both included."""

    first: Time
    last: Time
    rows: NonNegativeInt


class Slice(BaseModel, frozen=True, extra="forbid"):
    """The rows from `first` to `last`, both included; or one of several parts of those rows."""

    first: Time
    last: Time
    part: int = Field(0, ge=0, lt=MAX_PARTS)
    parts: int = Field(1, ge=1, le=MAX_PARTS)


class Basis(BaseModel, frozen=True, extra="forbid"):
    """What is fixed when an export begins, so that all of its slices answer the same query."""

    now: AwareDatetime
    columns: dict[str, dict[str, str]] = {}
    """By stream, the type of each column."""
    tables: dict[str, str] = {}
    """By reference table, a digest of its rows."""
    part_by: list[str] = []
    """The columns that decide which part of a slice a row is in."""


class Slicing(BaseModel, frozen=True):
    descending: bool = False
    """The latest slice comes first."""
    divisible: bool = True
    """The rows of one instant may come in parts, as the query does not order them."""


class Estimate(BaseModel, frozen=True):
    link_bytes: int
    """On the links of the site that is asked."""
    links: dict[str, int]
    """By site below it, on that site's link to its parent."""
    rows: int
    """That the query reads, before any filter but those on time."""
    rows_here: int
    """Those of them that the site has, as its own or in replicas."""
    upper_bound: bool
    """Sites filter or aggregate their rows, so fewer bytes may cross."""


class ExportPlan(BaseModel, frozen=True, ser_json_bytes="base64", val_json_bytes="base64"):
    basis: Basis
    slicing: Slicing | None
    whole_because: str = ""
    """Why there is no slicing, as words to follow "it"."""
    head: bytes
    """The answer without any row: a line of CSV, or an Arrow stream."""
    estimate: Estimate
    spans: list[Span]
    """They may overlap. Every row that the query reads is in one."""
    missing_sites: list[str]
    stopped_sites: list[str]
    """Those whose link's policy holds back bulk transfers for now."""


Form = Literal["csv", "arrow"]
