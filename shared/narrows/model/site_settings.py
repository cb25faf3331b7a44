"""The settings that a parent has given a site, as its manager hands them to its processes."""

from pydantic import BaseModel

SITE_SETTINGS = "settings"
FROM_PARENT = "from-parent"
"""The name of the one resource of that kind."""

Values = dict[str, str]
"""By setting, its value as typed."""


class Trial(BaseModel, frozen=True):
    id: str
    values: Values
    within_s: float
    parent: str | None = None
    """The site to which the link must return."""


class SiteSettings(BaseModel, frozen=True):
    kept: Values = {}
    """Those that have passed a trial, and to which a failed one returns."""
    trial: Trial | None = None
    enrolment: str | None = None
    """Joining anew ends what an earlier parent has set."""


class Attempt(BaseModel, frozen=True):
    """The last trial that one process has begun."""

    trial: str | None = None
    failure: str | None = None
