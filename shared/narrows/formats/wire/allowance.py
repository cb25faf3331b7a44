"""How much a message may unpack to, since a few bytes can stand for any number of equal values."""

from typing import Self

_CELL_BYTES = 8
_TEXT_BYTES_PER_CELL = 64


class Allowance:
    """Spent by every table that is read with it. A claim past it raises ValueError."""

    def __init__(self, max_cells: int = 2**28) -> None:
        """The default is for what this site has written, or a process with limited memory."""
        self._max_cells, self._max_bytes = max_cells, max_cells * _TEXT_BYTES_PER_CELL
        self._cells = self._bytes = 0
        self._remedy = ""

    @classmethod
    def of_setting(cls, name: str, size: int) -> Self:
        """`size` bytes of cells, and as many of text."""
        made = cls(size // _CELL_BYTES)
        made._max_bytes, made._remedy = size, f". Raise {name} where it is received."
        return made

    def claim_cells(self, count: int) -> None:
        self._cells += count
        if self._cells > self._max_cells:
            raise ValueError(f"it has more than {self._max_cells} cells{self._remedy}")

    def claim_bytes(self, count: int) -> None:
        self._bytes += count
        if self._bytes > self._max_bytes:
            raise ValueError(f"it unpacks to more than {self._max_bytes} bytes{self._remedy}")
