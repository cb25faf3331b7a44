"""What an application needs summarised, and what each site says to that."""

from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field

from narrows.model.fleet import Reason, Selector
from narrows.model.link import MAX_SITES
from narrows.model.names import SiteName
from narrows.model.schema import StreamSchema
from narrows.model.summaries import Installed

REQUIREMENT = "requirement"

CAPACITY_PATH = "/internal/capacity"


def _share(given: object) -> object:
    if isinstance(given, str) and given.strip().endswith("%"):
        with suppress(ValueError):
            return float(given.strip()[:-1]) / 100
    return given


class Requirement(Installed, frozen=True):
    """A summary of a stream that the selected sites must keep, at least this precisely."""

    error: Annotated[float | None, BeforeValidator(_share)] = Field(None, gt=0, allow_inf_nan=False)
    """In the form's own terms. Without it, the settings or their defaults give the precision."""
    select: Selector = Selector(all=True)
    """Among this site and those below it."""

    def as_written(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)


class Need(BaseModel, frozen=True):
    """A requirement on its way down, as one site gets it."""

    id: str = Field(max_length=64)
    """Stands for its name and the site that has registered it."""
    requirement: Requirement
    here: bool = False
    """It selects this site."""
    onward: bool = False
    """It may select sites below."""


class Verdict(BaseModel, frozen=True):
    """How a requirement stands at one site."""

    site: SiteName
    state: Literal["pending", "back-filling", "ready", "refused"]
    reason: Reason | None = None
    cause: Literal["privacy", "budget", "columns"] | None = None
    """Of a refusal that the requirement itself has earned, unlike one for want of a permit."""
    offer: Requirement | None = None
    """The nearest requirement that the site would meet."""
    connected: bool = True


class Verdicts(BaseModel):
    sites: list[Verdict] = Field([], max_length=10 * MAX_SITES)


class Traffic(BaseModel, frozen=True):
    """A stream's latest rows."""

    rows_per_s: float
    series: int
    bytes_per_row: float
    """In a partition."""


class Capacity(BaseModel, frozen=True):
    """What a datastore tells its own manager about a stream. It never leaves the site."""

    stream_schema: StreamSchema | None = None
    traffic: Traffic | None = None
    """None while there are too few rows to tell."""
    has_quota: bool = False
    summarised: int = 0
    partitions: int = 0
