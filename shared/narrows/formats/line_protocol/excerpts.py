"""Finds the text of a body's lines again, by their numbers."""

from collections.abc import Mapping

import numpy as np

from narrows.formats.line_protocol.block import NEWLINE
from narrows.formats.line_protocol.plain import measurement_of


class Excerpts:
    def __init__(self, body: bytes, last_lines: Mapping[int, int]) -> None:
        """`last_lines` is that of the body's `ParsedLines`."""
        self._body, self._last_lines = body, last_lines
        newlines = np.flatnonzero(np.frombuffer(body, np.uint8) == NEWLINE)
        self._ends = np.concatenate([[-1], newlines, [len(body)]])

    def text(self, line: int) -> bytes:
        """Without its last newline, and with any that its strings hold."""
        return self._body[self._ends[line - 1] + 1 : self._ends[self._last_lines.get(line, line)]]

    def measurement(self, line: int) -> str:
        return measurement_of(self.text(line))
