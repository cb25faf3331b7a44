"""What a trigger, or a pipeline's output, tells the controller and other programs."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field, JsonValue

from narrows.model.schema import ColumnType

FIRINGS_PATH = "/internal/firings"
"""At the controller, which takes a JSON array of up to MAX_FIRINGS and answers 204."""
MAX_FIRINGS = 1000

DEAD_LETTERS = "narrows_dead_letters"
"""An `append` stream of `time`, the tags `kind` and `name`, and the other LETTER_COLUMNS."""
LETTER_COLUMNS: dict[str, ColumnType] = dict.fromkeys(
    ("kind", "name", "place", "reason", "row"), "VARCHAR"
)
LETTER_COLUMNS["rows"] = "BIGINT"


class Firing(BaseModel, frozen=True):
    id: str
    """The same each time that it is delivered."""
    trigger: str
    """Its name. For a pipeline's row, `PIPELINE/OUTPUT`."""
    state: Literal["firing", "resolved"]
    site: str
    stream: str | None = None
    time: datetime
    """Of the row, of the window's end, or at which a silence became too long.

    The controller judges by this whether it is too old to act on.
    """
    series: dict[str, JsonValue] = {}
    values: dict[str, JsonValue] = {}
    again: bool = Field(False, exclude=True)
    """For the controller alone: an earlier firing still holds as of `time`."""
