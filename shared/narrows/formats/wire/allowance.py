"""How much a message may unpack to, since a few bytes can stand for any number of equal values."""

from typing import Self

from narrows.model.errors import TooCostly

_CELL_BYTES = 8
_TEXT_BYTES_PER_CELL = 64


class Allowance:
    """Spent by every table that is read with it. A claim past it raises ValueError."""

    def __init__(self, max_cells: int = 2**28) -> None:
        """The default is for what this site has written, or a process with limited memory."""
        self._max_cells, self._max_bytes = max_cells, max_cells * _TEXT_BYTES_PER_CELL
        self._cells = self._bytes = 0
        self._setting: str | None = None

    @classmethod
    def of_setting(cls, name: str, size: int) -> Self:
        """`size` bytes of cells, and as many of text. A claim past it raises TooCostly."""
        made = cls(size // _CELL_BYTES)
        made._max_bytes, made._setting = size, name
        return made

    def claim_cells(self, count: int) -> None:
        self._cells += count
        if self._cells > self._max_cells:
            raise self._refusal(f"{self._max_cells} cells")

    def claim_bytes(self, count: int) -> None:
        self._bytes += count
        if self._bytes > self._max_bytes:
            raise self._refusal(f"{self._max_bytes} bytes")

    def _refusal(self, most: str) -> Exception:
        if self._setting is None:
            return ValueError(f"it unpacks to more than {most}")
        return TooCostly(
            f"What other sites have sent unpacks to more than {most}. Raise {self._setting} "
            "where it is received.",
            limit="memory",
        )
