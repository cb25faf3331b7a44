"""What a site summarises as rows arrive."""

from typing import Any, Self

from pydantic import BaseModel, model_validator

from narrows.model.names import Columns, StreamName
from narrows.model.quantities import Width

AGGREGATOR = "aggregator"

ROLLUP = "rollup"
"""The form that has each field's exact statistics. It comes with every other."""


class Sketch(BaseModel, frozen=True):
    """One of the library's aggregators, over some columns."""

    form: str
    columns: tuple[str, ...]
    """Folded."""
    settings: dict[str, Any] = {}
    """All of them, as the aggregator gives them."""


class Installed(BaseModel, frozen=True, extra="forbid"):
    """An aggregator at work on this site's own rows of a stream."""

    stream: StreamName
    resolution: Width
    form: str = ROLLUP
    columns: Columns = ()
    settings: dict[str, Any] = {}

    @model_validator(mode="after")
    def _has_its_columns(self) -> Self:
        if self.form == ROLLUP and (self.columns or self.settings):
            raise ValueError("a rollup is of every column, and has no settings")
        if self.form != ROLLUP and not self.columns:
            raise ValueError("name the columns to summarise")
        return self
