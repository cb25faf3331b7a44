"""The count of one link's bytes, over all the connections that it has ever had."""

from datetime import UTC, datetime
from typing import get_args

from pydantic import BaseModel, Field, field_validator

from narrows.model.link import LinkBytes, Purpose
from narrows_broker.wire import Role


def _zeros() -> LinkBytes:
    zeros = dict.fromkeys(get_args(Purpose), 0)
    return LinkBytes(up=zeros, down=zeros)


class Meter(BaseModel):
    link_bytes: LinkBytes = Field(default_factory=_zeros)
    last_contact: datetime | None = None

    @field_validator("link_bytes")
    @classmethod
    def _has_every_purpose(cls, stored: LinkBytes) -> LinkBytes:
        """A file may be older than a purpose."""
        zeros = _zeros()
        return LinkBytes(up=zeros.up | stored.up, down=zeros.down | stored.down)

    def count(self, sender: Role, purpose: Purpose, size: int) -> None:
        counts = self.link_bytes.up if sender == "child" else self.link_bytes.down
        counts[purpose] = counts.get(purpose, 0) + size

    def heard(self) -> None:
        self.last_contact = datetime.now(UTC)
