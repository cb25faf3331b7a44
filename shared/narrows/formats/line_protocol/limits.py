"""What one body may hold. A body's size alone does not bound the work of a sparse one."""

from dataclasses import dataclass

from narrows.model.errors import TooLarge


@dataclass(frozen=True)
class Limit:
    most: int
    what: str
    remedy: str = "Send fewer lines at a time."

    def check(self, count: int) -> None:
        if count > self.most:
            raise TooLarge(f"The body has more than {self.most:,} {self.what}. {self.remedy}")


# So that an offset fits 32 bits.
BYTES = Limit(2**30, "bytes")
LINES = Limit(2_000_000, "lines")
MEASUREMENTS = Limit(10_000, "measurements")
NAMES = Limit(100_000, "different names")
COLUMNS = Limit(100_000, "columns, over all its measurements")
CELLS = Limit(20_000_000, "cells (rows times columns, empty cells included)")
