"""What a link may carry."""

import re
from collections.abc import Iterable
from datetime import date, time
from functools import cache
from typing import Annotated, Any, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ByteSize,
    Field,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from narrows.model.names import SiteName, fold
from narrows.model.sites import Labels, folded, matches

LINK_POLICY = "link-policy"
ALLOWANCE = "allowance"
SUPPOSED_BUDGET_PATH = "/internal/supposed-budget"

DAYS_KEPT = 40
LEAST_SIZE = 100_000

_BITS_PER_S = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9}
_SLOWEST_BITS_PER_S = 8000
_CLOCK = r"([01]?[0-9]|2[0-3]|24(?=:00)):([0-5][0-9])"


def _bytes_per_s(rate: object) -> float:
    if re.search("B(ps|PS|/s)", str(rate)):
        raise ValueError("a capital B may mean bytes, so give the rate in bits, such as 256kbit")
    number = r"[0-9]{1,9}(?:\.[0-9]{1,9})?"
    found = re.fullmatch(f"({number}) ?([kmg]?)(?:bit|bit/s|bps)", str(rate).lower())
    if not found or (bits := float(found[1]) * _BITS_PER_S[found[2]]) < _SLOWEST_BITS_PER_S:
        raise ValueError("give a rate of 8kbit or more with its unit, such as 256kbit or 1.5mbit")
    return bits / 8


def _hours(text: object) -> tuple[time, time]:
    # YAML reads a lone 22:00 as the number 1320, so a range is always one piece of text.
    found = re.fullmatch(f"{_CLOCK} ?[-\N{EN DASH}] ?{_CLOCK}", str(text))
    if not found or found.group(1, 2) == found.group(3, 4):
        raise ValueError("give each range as one text with two different times, as 22:00-06:00")
    return time(int(found[1]) % 24, int(found[2])), time(int(found[3]) % 24, int(found[4]))


def _checked_rate(rate: object) -> object:
    _bytes_per_s(rate)
    return rate


def _checked_ranges(ranges: object) -> object:
    listed = ranges if isinstance(ranges, list | tuple) else [ranges]
    for each in listed:
        _hours(each)
    return listed


@cache
def _zones() -> dict[str, str]:
    return {fold(name): name for name in available_timezones()}


def _checked_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        if spelt := _zones().get(fold(name)):
            return spelt
        raise ValueError("give the name of a time zone, such as Europe/Rome or UTC") from None
    return name


def _checked_size(size: object) -> object:
    # ByteSize alone would read "5,5GB" as 5 bytes, and true as 1.
    if not re.fullmatch(r"[0-9]{1,18}(\.[0-9]+)? ?([kmgtp]i?)?b?", str(size).lower()):
        raise ValueError("give a size such as 500MB, 5GB or 4.5GiB")
    return size


def _large_enough(size: ByteSize) -> ByteSize:
    if size < LEAST_SIZE:
        raise ValueError(
            f"{int(size)} bytes is too little for a link. Give 100kB or more with its unit, "
            "such as 500MB or 5GB"
        )
    return size


Size = Annotated[
    ByteSize, Field(le=10**18), BeforeValidator(_checked_size), AfterValidator(_large_enough)
]
Rate = Annotated[str, BeforeValidator(_checked_rate)]
Ranges = Annotated[
    tuple[str, ...], Field(min_length=1, max_length=24), BeforeValidator(_checked_ranges)
]


class LinkPolicy(BaseModel, frozen=True, extra="forbid"):
    """With none of `site`, `labels`, `uplink` and `peers`, it covers the link of every child."""

    site: SiteName | None = None
    labels: Labels = {}
    uplink: bool = False
    """It covers this site's own uplink, in place of any policy of the parent's."""
    peers: bool = False
    """It covers this site's links to peers, whose bytes count together."""

    rate_limit: Rate | None = None
    """In each direction."""
    bulk_hours: Ranges | None = None
    timezone: Annotated[str, Field(max_length=64), AfterValidator(_checked_zone)] = "UTC"
    daily_budget: Size | None = None
    monthly_budget: Size | None = None
    billing_day: int = Field(1, ge=1, le=31, strict=True)
    """In a month that is too short for it, the last day."""
    unmetered: bool = False
    """Its bytes cost nothing, so copies may be made early while it is idle."""

    @model_validator(mode="after")
    def _covers_one_thing(self) -> Self:
        if sum(map(bool, (self.site, self.labels, self.uplink, self.peers))) > 1:
            raise ValueError("give at most one of site, labels, uplink and peers")
        return self

    @model_validator(mode="after")
    def _is_metered_or_not(self) -> Self:
        if self.unmetered and (self.daily_budget or self.monthly_budget):
            raise ValueError("a link with a budget is metered, so drop unmetered or the budget")
        return self

    @model_serializer(mode="wrap")
    def _for_older_sites(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """They refuse a plan that has a member which they do not know."""
        members: dict[str, Any] = serialize(self)
        for name in "unmetered", "peers":
            if not getattr(self, name):
                members.pop(name, None)
        return members

    @property
    def subject(self) -> str:
        """What it governs. No two policies may govern the same."""
        if self.peers:
            return "peers"
        return repr((fold(self.site or ""), sorted(folded(self.labels)), self.uplink))

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.timezone)

    @property
    def bytes_per_s(self) -> float | None:
        return _bytes_per_s(self.rate_limit) if self.rate_limit else None

    def allows_bulk_at(self, clock: time) -> bool:
        """`clock` is the time on the wall in the policy's zone."""
        return self.bulk_hours is None or any(
            start <= clock < end if start < end else not end <= clock < start
            for start, end in map(_hours, self.bulk_hours)
        )


class Allowance(BaseModel, frozen=True, extra="forbid"):
    """Bytes beyond a link's budgets. They are spent first, and what is left of them lapses."""

    site: SiteName
    """The site at the lower end of the link."""
    size: Size
    expires_at: AwareDatetime
    token: str | None = Field(None, min_length=1, max_length=255)
    """It adds to this token's share instead, within the link's budgets."""


def policy_for(child: str, labels: Labels, policies: Iterable[LinkPolicy]) -> LinkPolicy | None:
    """The most specific: by name, then by the most labels. The first wins among equals."""
    covering = (
        policy
        for policy in policies
        if not (policy.uplink or policy.peers)
        and fold(policy.site or child) == fold(child)
        and matches(policy.labels, labels)
    )
    return max(covering, key=lambda policy: (bool(policy.site), len(policy.labels)), default=None)


class Terms(BaseModel, frozen=True):
    """What one site has decided about one link."""

    policy: LinkPolicy | None = None
    allowances: dict[str, Allowance] = {}
    """By a key that is never given to another allowance."""

    def for_child(self) -> Self:
        """Only the parent acts on `unmetered`, and an older child would hang up on reading it."""
        policy = self.policy and self.policy.model_copy(update={"unmetered": False})
        return self.model_copy(update={"policy": policy})


_Count = Annotated[int, Field(ge=0)]


class Usage(BaseModel):
    """Bytes on a link, by day in its policy's zone."""

    charged: dict[date, _Count] = Field({}, max_length=2 * DAYS_KEPT)
    """To the budgets."""
    allowed: dict[date, _Count] = Field({}, max_length=2 * DAYS_KEPT)
    """To allowances."""
    drawn: dict[str, _Count] = {}
    """From each allowance, by its key."""
    total: _Count = 0
