"""Managing sites from above: the plan, each site's part of it, and how each site stands."""

import hashlib
from typing import Annotated, Any, Literal, Self

import orjson
from pydantic import BaseModel, BeforeValidator, Field, model_validator

from narrows.model.link import MAX_SITES
from narrows.model.names import SiteName, fold
from narrows.model.site_settings import Values
from narrows.model.sites import Labels, matches

FLEET_PLAN = "fleet-plan"

Specs = dict[str, dict[str, dict[str, Any]]]
"""By kind, then by name."""
State = Literal["applied", "pending", "refused", "failed", "rolled back", "not selected"]
Reason = Annotated[str, BeforeValidator(lambda text: str(text)[:2000])]


class Selector(BaseModel, frozen=True, extra="forbid", coerce_numbers_to_str=True):
    """A site must be among `sites`, if there are any, and have each of `labels`."""

    all: bool = False
    sites: Annotated[
        list[SiteName], BeforeValidator(lambda one: [one] if isinstance(one, str | int) else one)
    ] = Field([], max_length=MAX_SITES)
    labels: Labels = {}

    @model_validator(mode="before")
    @classmethod
    def _from_a_word(cls, given: Any) -> Any:
        if isinstance(given, str) and given.lower() == "all":
            return {"all": True}
        if not isinstance(given, dict | Selector):
            raise ValueError("write `all`, `{sites: [NAME]}` or `{labels: {KEY: VALUE}}`")
        return given

    @model_validator(mode="after")
    def _says_which(self) -> Self:
        if self.all == bool(self.sites or self.labels):
            raise ValueError("select either all sites, or some by their names or labels")
        return self

    def may_select(self, site: str) -> bool:
        """Whatever its labels are."""
        return not self.sites or fold(site) in map(fold, self.sites)

    def selects(self, site: str, labels: Labels) -> bool:
        return self.may_select(site) and matches(self.labels, labels)


class Entry(BaseModel, frozen=True, extra="forbid", coerce_numbers_to_str=True):
    select: Selector
    resources: Specs = {}
    settings: Values = {}


class Plan(BaseModel, frozen=True, extra="forbid"):
    entries: list[Entry]
    """Where two give a site the same setting or resource, the later one wins."""
    attempt: int = 0
    """Raising it has sites try again what they have rolled back."""


class Orders(BaseModel, frozen=True):
    """All that a parent wants of one child."""

    resources: Specs = {}
    settings: Values = {}
    below: list[Entry] = []
    attempt: int = 0

    @property
    def is_empty(self) -> bool:
        return not (self.resources or self.settings or self.below)

    @property
    def digest(self) -> str:
        return digest_of(self.model_dump(mode="json", exclude_defaults=True))


class Standing(BaseModel, frozen=True):
    """How far a site has followed its orders."""

    state: State
    reason: Reason | None = None
    changes: list[Reason] = Field([], max_length=10_000)
    """In a dry run, what would change."""
    on_trial: bool = False


class SiteState(Standing, frozen=True):
    site: SiteName
    connected: bool
    labels: Labels = {}
    rotation: Reason | None = None
    """Why a rotation that was ordered is not complete."""
    rotating: bool = False
    """It needs nothing but a little time."""


class SiteStates(BaseModel):
    sites: list[SiteState] = Field(max_length=10 * MAX_SITES)


class PlanOutcome(SiteStates):
    warnings: list[str] = []


def digest_of(content: object) -> str:
    packed = orjson.dumps(content, option=orjson.OPT_SORT_KEYS)
    return hashlib.blake2b(packed, digest_size=8).hexdigest()
