"""What may cross a link, and what a broker knows of the sites below it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from pydantic import BaseModel

# In falling priority.
Purpose = Literal["control", "query", "pipeline", "replication"]
Asker = Literal["parent", "child", "peer"]

PEERS_PATH, DIALS_PATH = "/v1/peers", "/internal/dials"

MAX_MESSAGE_BYTES = 2**20
"""One WebSocket message, before and after inflation."""
LINK_CHANGES = "narrows_links"
"""The stream that each broker writes."""
MAX_SITES = 1000
"""The sites below any one child."""
MIN_HEARTBEAT_S = 0.05
MAX_HEARTBEAT_S = 600


@dataclass(frozen=True)
class LinkRoute:
    """A route that a site answers for the other end of a link. All are POST."""

    path: str
    service: str
    purpose: Purpose
    asked_by: Asker = "parent"


CATALOG = LinkRoute("/internal/catalog", "datastore", "control")
FRAGMENT = LinkRoute("/internal/fragment", "datastore", "query")
ROUND = LinkRoute("/internal/round", "datastore", "query")
ESTIMATE = LinkRoute("/internal/estimate", "datastore", "query")
EXPORT = LinkRoute("/internal/export", "datastore", "replication")
OFFERS = LinkRoute("/internal/offers", "datastore", "replication")
TRANSFER = LinkRoute("/internal/transfer", "datastore", "replication")
REPORT = LinkRoute("/internal/report", "manager", "control")
MANAGE = LinkRoute("/internal/manage", "manager", "control")
RESTORE = LinkRoute("/internal/restore", "datastore", "replication")
DELETE = LinkRoute("/internal/delete", "datastore", "control")
TABLE_LIST = LinkRoute("/internal/table-list", "datastore", "control")
TABLE_ROWS = LinkRoute("/internal/table-rows", "datastore", "replication")
FIRINGS = LinkRoute("/internal/alerts", "datastore", "control")
ARROWS = LinkRoute("/internal/arrows", "analytics", "pipeline")
ERRAND = LinkRoute("/internal/errand", "analytics", "pipeline")
DEPLOY = LinkRoute("/internal/deploy", "manager", "control")
GOSSIP = LinkRoute("/internal/gossip", "gossip", "control", "peer")

LINK_ROUTES = {
    route.path: route
    for route in (
        CATALOG,
        FRAGMENT,
        ROUND,
        ESTIMATE,
        EXPORT,
        OFFERS,
        TRANSFER,
        REPORT,
        MANAGE,
        RESTORE,
        DELETE,
        TABLE_LIST,
        TABLE_ROWS,
        FIRINGS,
        ARROWS,
        ERRAND,
        DEPLOY,
        GOSSIP,
    )
}


class LinkBytes(BaseModel):
    """Bytes on one link, by purpose. `up` is from the child to its parent."""

    up: dict[Purpose, int] = {}
    down: dict[Purpose, int] = {}

    @property
    def total(self) -> int:
        return sum(self.up.values()) + sum(self.down.values())


class Period(BaseModel):
    """One budget of a link, until it next resets."""

    name: Literal["day", "month"]
    limit_bytes: int
    """The budget, and what allowances add to it."""
    used_bytes: int
    resets_at: datetime
    exhausted_at: datetime | None = None
    """When it runs out at the recent rate, if that is before it resets."""


class Budget(BaseModel):
    """What a link has cost on the socket, packet headers included."""

    periods: list[Period] = []
    """Empty for a link that has no budget."""
    socket_bytes: int = 0
    """All that was ever counted."""


class Site(BaseModel):
    """A site below this one."""

    name: str
    parent: str
    via: str
    """The direct child through which the site is reached; a direct child's own name."""
    connected: bool
    unseen: bool = False
    """The child has a new box, which knows nothing of this site. So it is retired here."""
    last_contact: datetime | None = None
    link_bytes: LinkBytes | None = None
    """The meter of a direct child's link."""
    token: str | None = None
    """The name of the token that a direct child's link was opened with."""
    stopped: list[Purpose] = []
    """What the policy of a direct child's link holds back for now."""
    budget: Budget | None = None
    version: str | None = None
    """The release of narrows that a direct child last ran."""
    clock_skew_s: float | None = None
    """A direct child's clock minus this site's, less the delay of one message."""


class Uplink(BaseModel):
    """This site's link to its parent."""

    url: str
    parent: str | None = None
    connected: bool
    connected_at: datetime | None = None
    error: str | None = None
    link_bytes: LinkBytes = LinkBytes()
    stopped: list[Purpose] = []
    budget: Budget | None = None


class Sites(BaseModel):
    """The answer of `GET /v1/sites`."""

    site: str
    sites: list[Site]
    uplink: Uplink | None = None
    version: str = ""
    """Changes when a site appears, connects or disconnects, or its `stopped` changes."""
    disowned: list[str] = []
    """The folded names of newcomers that were listed for a moment, and then refused."""


class Peer(BaseModel):
    """A site that has been linked to this one for gossip."""

    name: str
    connected: bool
    last_contact: datetime | None = None
    sent_bytes: int = 0
    received_bytes: int = 0


class Dial(BaseModel):
    url: str
    named: bool
    """By the setting `peers`. Otherwise gossip has told of it."""
    site: str | None = None
    connected: bool = False
    error: str | None = None


class PeerList(BaseModel):
    """The answer of `GET /v1/peers`."""

    url: str | None = None
    """Where peers are told that they can dial this site."""
    peers: list[Peer] = []
    dials: list[Dial] = []
    budget: Budget = Budget()
    version: str = ""
    """Changes when a link or a dial does."""
