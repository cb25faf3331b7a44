"""Access records: what queries and copies have drawn from the sites below."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

ACCESSES_PATH = "/internal/accesses"


class Access(BaseModel, frozen=True):
    time: datetime
    site: str
    """The direct child that was asked."""
    stream: str
    kind: Literal["result", "copy"]
    size: int
    """The bytes of the result or the partition, before the link compresses them."""


class Accesses(BaseModel):
    """The records that follow number `after` in a datastore's journal."""

    journal: str
    """A datastore with a new folder has another journal, numbered from the start."""
    after: int
    records: list[Access]

    @property
    def last(self) -> int:
        return self.after + len(self.records)
