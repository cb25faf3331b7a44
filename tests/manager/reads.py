"""Access records, and a stand-in for the datastore's journal of them."""

from datetime import UTC, datetime, timedelta

from fastapi import APIRouter

from narrows.model.accesses import ACCESSES_PATH, Access, Accesses
from narrows.runtime.tasks import Signal

START = datetime(2025, 1, 1, tzinfo=UTC)


def read(second, partition, size, stream="pumps", strategy="learned"):
    """Of a partition whose copy costs 1000."""
    return Access(
        time=START + timedelta(seconds=second),
        site="plant",
        stream=stream,
        kind="read",
        size=size,
        partition=str(partition),
        partition_bytes=1000,
        strategy=strategy,
    )


def hot_and_cold(second, strategy, stream="pumps"):
    """Twelve partitions that are worth a copy, and twelve that are not."""
    return [
        read(second, f"{kind}{second}-{number}", size, stream, strategy)
        for _ in range(8)
        for number in range(12)
        for kind, size in [("hot", 2000), ("cold", 5)]
    ]


class FakeJournal:
    def __init__(self):
        self.name, self.records, self._grown = "first", [], Signal()
        self.asked = None
        self.router = APIRouter()

        @self.router.get(ACCESSES_PATH)
        async def page(journal: str, after: int, wait_s: float) -> Accesses:
            self.asked = journal, after
            await self._grown.until(
                lambda: (journal, after) != (self.name, len(self.records)), min(wait_s, 0.2)
            )
            after = min(after, len(self.records)) if journal == self.name else 0
            return Accesses(journal=self.name, after=after, records=self.records[after:][:50])

    def add(self, records):
        self.records += records
        self._grown.notify()
