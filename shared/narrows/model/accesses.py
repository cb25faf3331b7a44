"""Access records: what queries and copies have drawn from the sites below."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from narrows.model.replication import Strategy

ACCESSES_PATH = "/internal/accesses"


class Access(BaseModel, frozen=True):
    time: datetime
    site: str
    """The direct child that was asked."""
    stream: str
    kind: Literal["result", "copy", "read"]
    """A read is one partition's part in a result, shipped or spared by a replica."""
    size: int
    """The bytes of the result or the partition, before the link compresses them. Of a read, what
    it costs or would have cost on the link."""
    partition: str | None = None
    """This and the rest are of reads alone."""
    partition_bytes: int | None = None
    """What a copy of the columns read costs on the link."""
    strategy: Strategy | None = None
    """The one in force."""


class Accesses(BaseModel):
    """The records that follow number `after` in a datastore's journal."""

    journal: str
    """A datastore with a new folder has another journal, numbered from the start."""
    after: int
    records: list[Access]

    @property
    def last(self) -> int:
        return self.after + len(self.records)
