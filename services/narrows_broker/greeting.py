"""What two brokers tell each other in JSON: their greetings, and the changes to what those said."""

from typing import Annotated, NamedTuple, TypeVar

from pydantic import AfterValidator, BaseModel, Field, RootModel, ValidationError

from narrows.model.link import MAX_HEARTBEAT_S, MAX_SITES, MIN_HEARTBEAT_S, Asker
from narrows.model.link_policy import Terms, Usage
from narrows.model.names import SiteName
from narrows.runtime.http import describe_faults
from narrows_broker.wire import LinkError

PROTOCOL = 1
LINK_PATH, PEER_LINK_PATH = "/v1/link", "/v1/peer-link"
GREETING_TIMEOUT_S = 30
MAX_TIERS = 32
MAX_BARS = 256
MAX_REASON = 2000
MAX_REFERRALS = 8

_HEARERS = {"parent": "child", "child": "parent", "peer": "other"}

Model = TypeVar("Model", bound=BaseModel)


class Refused(LinkError):
    """The link is not wanted, and will not be until an operator changes something."""


class Descendant(NamedTuple):
    name: SiteName
    parent: SiteName
    connected: bool


Descendants = Annotated[list[Descendant], Field(max_length=MAX_SITES)]


class Subtree(RootModel[Descendants]):
    """Every site below a child."""


Clock = Annotated[float, Field(ge=-(2**31), le=2**37)]
"""In seconds since 1970."""
Url = Annotated[str, Field(max_length=2048)]
Reason = Annotated[str, Field(max_length=MAX_REASON)]


def _plausible(usage: Usage) -> Usage:
    if max([usage.total, *usage.charged.values(), *usage.allowed.values()]) >= 2**63:
        raise ValueError("a count is out of range")
    return usage


HeardUsage = Annotated[Usage, AfterValidator(_plausible)]


class Standing(BaseModel):
    """What a child tells its parent of their link."""

    clock: Clock
    parents_clock: Clock
    """The time by which it keeps the account."""
    usage: HeardUsage = Field(default_factory=Usage)
    terms: Terms = Terms()
    """Those that it has set itself."""


class Notice(BaseModel):
    """What a parent tells a child. Each replaces the one before."""

    clock: Clock
    terms: Terms = Terms()
    above: list[SiteName] = Field(max_length=MAX_TIERS)
    """The sites above the child, from the top."""
    barred: dict[str, Reason] = Field({}, max_length=MAX_BARS)
    """By folded name, why no such site may be connected below the child."""


class Greeting(BaseModel):
    """What every version of the protocol says first."""

    protocol: int


class Hello(Greeting):
    site: SiteName
    identity: str = Field(max_length=64)
    """Tells a site that has restarted from another site with the same name."""
    heartbeat_s: float = Field(ge=MIN_HEARTBEAT_S, le=MAX_HEARTBEAT_S)
    sites: Descendants = []
    version: str | None = Field(None, pattern="^[!-~]{1,64}$")
    standing: Standing | None = None
    url: Url | None = None
    """Where a peer can be dialled."""


class Welcome(Greeting):
    site: SiteName
    refused: Reason | None = None
    notice: Notice | None = None
    usage: HeardUsage | None = None
    """The parent's count, for a child that has lost its own."""
    is_itself: bool = False
    """A site has dialled its own address as a peer's."""
    others: list[Url] = Field([], max_length=MAX_REFERRALS)
    """From a peer that has no room, the addresses of some that it is linked to."""


def written(message: BaseModel) -> bytes:
    """Without defaults, so that an older site meets a newer member only where it is in use."""
    return message.model_dump_json(exclude_defaults=True).encode()


class _Named(BaseModel):
    site: SiteName


def name_in(greeting: bytes) -> str | None:
    """The sender's name, even if the rest cannot be read."""
    try:
        return _Named.model_validate_json(greeting).site
    except ValidationError:
        return None


def read_greeting(model: type[Model], data: bytes, sender: Asker) -> Model:
    """The version is checked first, since a later one may say the rest differently."""
    if (theirs := read(Greeting, data).protocol) != PROTOCOL:
        raise Refused(
            f"The {sender} speaks link protocol {theirs}, and the {_HEARERS[sender]} speaks "
            f"protocol {PROTOCOL}. Upgrade the older site."
        )
    return read(model, data)


def read(model: type[Model], data: bytes) -> Model:
    try:
        return model.model_validate_json(data)
    except ValidationError as error:
        faults = describe_faults(error.errors())
        raise Refused(f"A {model.__name__} message is not valid. {faults}.") from None
