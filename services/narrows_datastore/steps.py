"""Steps that make new rows of several others, and so need all of one site's rows in one place.

Their texts are SQL expressions over the columns of their inputs.
"""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, PositiveInt


class Windows(BaseModel, frozen=True):
    """The input's rows, with more columns."""

    kind: Literal["windows"]
    calls: dict[str, str] = Field(min_length=1)
    """Window functions, by the names of those columns."""


class AsOf(BaseModel, frozen=True):
    """The first input's rows, each with the nearest of the second's."""

    kind: Literal["asof"]
    condition: str
    renamed: dict[str, str] = Field(min_length=1)
    """The second input's columns, by the names that they get."""
    outer: bool = False


class Measure(BaseModel, frozen=True):
    """A value, and what it is taken to do from one reading to the next."""

    kind: Literal["linear", "locf", "counter", "state"]
    value: str
    max_gap_us: PositiveInt | None = None


class Cut(BaseModel, frozen=True):
    bucket: str
    """The start of the bucket that `time` is in."""
    width_us: PositiveInt
    """Its usual length."""


class Intervals(BaseModel, frozen=True):
    """A row for each stretch from a row to its series' next, cut at buckets and at the range."""

    kind: Literal["intervals"]
    series: tuple[str, ...]
    measures: tuple[Measure, ...] = Field(min_length=1)
    cuts: tuple[Cut, ...] = ()
    ties: tuple[str, ...] = ()
    """What orders rows with equal times."""
    since: int | None = None
    until: int | None = None
    within: tuple[str, ...] = ()
    """Which of the input's rows count as rows. The others only shape the range's ends."""


Step = Annotated[Windows | AsOf | Intervals, Field(discriminator="kind")]
