"""What two brokers tell each other before a link carries anything, and about the sites below."""

from typing import Annotated, NamedTuple, TypeVar

from pydantic import BaseModel, Field, RootModel, ValidationError

from narrows.model.link import MAX_HEARTBEAT_S, MAX_SITES, MIN_HEARTBEAT_S
from narrows.model.names import SiteName
from narrows.runtime.http import describe_faults
from narrows_broker.wire import OTHER_END, LinkError, Role

PROTOCOL = 1
LINK_PATH = "/v1/link"
GREETING_TIMEOUT_S = 30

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


class Greeting(BaseModel):
    """What every version of the protocol says first."""

    protocol: int


class Hello(Greeting):
    site: SiteName
    identity: str = Field(max_length=64)
    """Tells a site that has restarted from another site with the same name."""
    heartbeat_s: float = Field(ge=MIN_HEARTBEAT_S, le=MAX_HEARTBEAT_S)
    sites: Descendants = []


class Welcome(Greeting):
    site: SiteName
    refused: str | None = Field(None, max_length=2000)


def read_greeting(model: type[Model], data: bytes, sender: Role) -> Model:
    """The version is checked first, since a later one may say the rest differently."""
    if (theirs := read(Greeting, data).protocol) != PROTOCOL:
        raise Refused(
            f"The {sender} speaks link protocol {theirs}, and the {OTHER_END[sender]} speaks "
            f"protocol {PROTOCOL}. Upgrade the older site."
        )
    return read(model, data)


def read(model: type[Model], data: bytes) -> Model:
    try:
        return model.model_validate_json(data)
    except ValidationError as error:
        faults = describe_faults(error.errors())
        raise Refused(f"A {model.__name__} message is not valid. {faults}.") from None
