"""Recent lines of a site's log."""

from typing import Literal

from pydantic import BaseModel, Field

MAX_LINES = 2000
MAX_ANSWER_BYTES = 128 * 1024

Level = Literal["debug", "info", "warning", "error"]


class LogFilter(BaseModel, frozen=True):
    lines: int = Field(100, ge=1, le=MAX_LINES)
    level: Level = "debug"
    request_id: str | None = Field(None, max_length=64)


class LogLines(BaseModel):
    lines: list[dict[str, str]] = Field(max_length=MAX_LINES)
    """The oldest first."""
    cut: bool = False
    """Older lines were left out to stay within the limit on bytes."""
    missing: dict[str, str] = {}
    """By service, why it gave no lines."""
