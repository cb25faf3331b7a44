"""Which lines of a body are refused, and why."""

from dataclasses import dataclass

import numpy as np

from narrows.formats.line_protocol.cells import Cells, Indices, Mask, Points

MAX_ERRORS = 100


@dataclass(frozen=True)
class LineError:
    """`line` and `column` count from 1; `column` counts characters."""

    line: int
    column: int
    message: str


class Refusals:
    """Marks every refused line, and keeps one reason for each of the first MAX_ERRORS."""

    def __init__(self, body: bytes, lines: int) -> None:
        self._body = body
        self._refused = np.zeros(lines + 1, np.bool_)
        self._reasons: list[tuple[int, str]] = []

    def spares(self, lines: Indices) -> Mask:
        return ~self._refused[lines]

    def lines(self) -> Indices:
        return np.flatnonzero(self._refused)

    def spares_line(self, line: int) -> bool:
        return not self._refused[line]

    def refuse_line(self, line: int, offset: int, message: str) -> None:
        self._refused[line] = True
        self._note(offset, message)

    def refuse(self, part: Points | Cells, message: str, where: Mask | None = None) -> None:
        """Refuse the lines of `part`, unless they are refused already."""
        fresh = self.spares(part.lines) if where is None else self.spares(part.lines) & where
        lines, firsts = np.unique(part.lines[fresh], return_index=True)
        self._refused[lines] = True
        for offset in part.offsets[fresh][firsts[:MAX_ERRORS]].tolist():
            self._note(offset, message)

    def _note(self, offset: int, message: str) -> None:
        self._reasons.append((offset, message))
        if len(self._reasons) > 10 * MAX_ERRORS:
            self._reasons = sorted(self._reasons)[:MAX_ERRORS]

    def errors(self) -> list[LineError]:
        errors, line, counted = [], 1, 0
        for offset, message in sorted(self._reasons)[:MAX_ERRORS]:
            line += self._body.count(b"\n", counted, offset)
            counted = offset
            before = self._body[self._body.rfind(b"\n", 0, offset) + 1 : offset]
            errors.append(LineError(line, len(before.decode("utf-8-sig", "replace")) + 1, message))
        return errors
