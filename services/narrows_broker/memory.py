"""What a broker remembers across restarts: who it is, its children, and every count."""

import asyncio
import logging
import secrets
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from narrows.model.errors import NarrowsError
from narrows.model.link import Peer, Purpose
from narrows.model.link_policy import Terms, Usage
from narrows.runtime.folder import write_durably
from narrows_broker.greeting import Descendant
from narrows_broker.meter import Meter

log = logging.getLogger(__name__)

_SAVE_EVERY_S = 5
# Heartbeats alone take minutes to add up to this, which spares a small box's flash.
_WORTH_SAVING_BYTES = 256
# On the socket, a heartbeat costs about this many times its size.
_OVERHEAD = 32
# Gossip is never quite silent, and is saved for every 64 KiB.
_PEER_OVERHEAD = 256

Change = Literal["connected", "lost", "refused", "stage"]


class Event(BaseModel):
    """A row of the stream `narrows_links`."""

    time: datetime
    link: str
    """The site at its lower end."""
    change: Change
    reason: str | None = None
    skipped: int = 0
    """How many changes before this one have no row."""


class Books(BaseModel):
    """One end's copy of a link's account."""

    usage: Usage = Field(default_factory=Usage)
    parents: Terms = Terms()
    childs: Terms = Terms()
    stopped: list[Purpose] = []


class Child(BaseModel):
    name: str
    identity: str
    sites: list[Descendant] = []
    unseen: list[Descendant] = []
    """Sites that were below an earlier box of this name, and have not been seen since."""
    meter: Meter = Field(default_factory=Meter)
    books: Books = Field(default_factory=Books)
    shares: dict[str, Usage] = {}
    """By the name of each token that has a share."""
    version: str | None = None
    clock_skew_s: float | None = None


class PeerMeters(BaseModel):
    name: str
    dialled: Meter = Field(default_factory=Meter)
    accepted: Meter = Field(default_factory=Meter)

    @property
    def last_contact(self) -> datetime | None:
        return max(
            filter(None, [self.dialled.last_contact, self.accepted.last_contact]), default=None
        )

    def shown(self, connected: bool) -> Peer:
        ours, theirs = self.dialled.link_bytes, self.accepted.link_bytes
        return Peer(
            name=self.name,
            connected=connected,
            last_contact=self.last_contact,
            sent_bytes=sum([*ours.up.values(), *theirs.down.values()]),
            received_bytes=sum([*ours.down.values(), *theirs.up.values()]),
        )


class State(BaseModel):
    identity: str
    uplink: Meter = Field(default_factory=Meter)
    books: Books = Field(default_factory=Books)
    parents_time: datetime | None = None
    events: list[Event] = []
    """Those that the datastore has yet to take."""
    children: dict[str, Child] = {}
    peers: dict[str, PeerMeters] = {}
    """By folded name, as `children` is."""
    peer_usage: Usage = Field(default_factory=Usage)


class Memory:
    """Holds `state`, which others change in place, and keeps it in a file."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "links.json"
        if not self._path.exists():
            fresh = State(identity=secrets.token_urlsafe(9))
            write_durably(self._path, fresh.model_dump_json().encode())
        try:
            self.state = State.model_validate_json(self._path.read_bytes())
        except (OSError, ValidationError) as error:
            # Starting afresh would let an answer that lacks a silent child look whole.
            raise NarrowsError(
                f"Cannot read {self._path}. Restore it, or delete it to zero the meters and "
                "forget each child until it connects again."
            ) from error
        self.sites_changed = False
        self._saved_bytes = self._metered_bytes()
        self._failing = False
        # One thread, so that a save whose caller was cancelled cannot race with the next.
        self._writer = ThreadPoolExecutor(1, "broker-memory")

    async def save(self) -> None:
        """A full disk is logged and tried again later. It never takes a link down."""
        content, metered = self.state.model_dump_json().encode(), self._metered_bytes()
        self.sites_changed = False
        try:
            await asyncio.wrap_future(self._writer.submit(write_durably, self._path, content))
        except OSError as error:
            if not self._failing:
                log.warning("Cannot save %s: %s", self._path, error)
            self._failing = True
        else:
            self._failing, self._saved_bytes = False, metered

    async def keep_saving(self) -> None:
        while True:
            await asyncio.sleep(_SAVE_EVERY_S)
            unsaved = self._metered_bytes() - self._saved_bytes
            if self.sites_changed or self._failing or unsaved >= _WORTH_SAVING_BYTES:
                await self.save()

    async def close(self) -> None:
        await self.save()
        self._writer.shutdown(wait=False)

    def _metered_bytes(self) -> int:
        meters = [self.state.uplink, *(child.meter for child in self.state.children.values())]
        dialled = self.state.books.usage.total // _OVERHEAD
        dialled += self.state.peer_usage.total // _PEER_OVERHEAD
        return dialled + sum(meter.link_bytes.total for meter in meters)
