"""How a service follows several streams of its site's datastore at once."""

from pydantic import BaseModel, Field

from narrows.model.schema import StreamSchema

FOLLOW_PATH = "/internal/follow"


class Reading(BaseModel):
    stream: str
    after: str | None = None
    since: int | None = None
    """Rows before this microsecond are left out."""
    columns: list[str] | None = None
    """Beside `time`."""
    rows: bool = True
    """Otherwise the position is the stream's latest."""


class FollowAsk(BaseModel):
    readings: list[Reading]
    tables: list[str] = []
    wait_s: float = Field(0, ge=0, le=60)


class Reached(BaseModel):
    stream: StreamSchema | None = None
    position: str | None = None
    more: bool = False
    rewound: bool = False
    """The stream never had the position asked for, so the rows are those of this run."""


class FollowAnswer(BaseModel):
    """The first part. One follows for each reading: an Arrow stream, or nothing for no rows."""

    reached: list[Reached]
    tables: dict[str, str] = {}
    """The version of each that exists."""
    waited_s: float = 0
    """How long no stream had a row to give."""
