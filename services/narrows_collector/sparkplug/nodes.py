"""What a host knows of its edge nodes. All but what is excluded outlasts a restart."""

from pydantic import BaseModel, Field


class Device(BaseModel):
    """A device, or an edge node's own metrics, as of its last birth."""

    types: dict[str, int] = {}
    aliases: dict[int, str] = {}
    unstored: set[str] = set()
    """Controls and transient metrics."""
    is_alive: bool = False
    stale_us: int = 0
    """When its metrics were last marked stale."""


class Node(BaseModel):
    devices: dict[str, Device] = {}
    """The node's own metrics are under the empty name."""
    bd_seq: int | None = None
    born_us: int = 0
    seq: int | None = Field(None, exclude=True)
    """None until it has been heard on this connection."""
    stated_us: int = Field(0, exclude=True)
    """The time in its last message."""
    heard_us: int = Field(0, exclude=True)
    asked_us: int = Field(0, exclude=True)
    needs_birth: bool = Field(False, exclude=True)
    is_restored: bool = Field(False, exclude=True)
    """Its birth was heard before this run."""

    @property
    def is_alive(self) -> bool:
        return any(device.is_alive for device in self.devices.values())

    @property
    def size(self) -> int:
        return sum(1 + len(device.types) for device in self.devices.values())

    def clock_at(self, arrival_us: int) -> int:
        """What its own clock showed, which may be far from the site's."""
        if not self.heard_us:
            return max(arrival_us, self.born_us + 1)
        return self.stated_us + max(1, arrival_us - self.heard_us)


class Nodes(BaseModel):
    by_id: dict[str, Node] = {}
    """By GROUP/NODE."""
