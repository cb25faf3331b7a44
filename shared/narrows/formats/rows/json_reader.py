"""JSON objects, in an array or one after another, read a block at a time."""

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any

import numpy as np
import orjson

from narrows.formats.rows.cells import Budget, Cells, Ints, Notes
from narrows.formats.rows.json_columns import Pairs, check_keys, check_names, to_array
from narrows.formats.rows.json_faults import finite_float, first_fault
from narrows.formats.rows.options import ReadOptions
from narrows.formats.rows.text import MAX_ROW_CHARS, Readable, held_back, text_blocks
from narrows.model.errors import BadInput, TooLarge
from narrows.model.names import fold

_SPACE = b" \t\r\n"
# Objects with different keys make a sparse table, which is far larger than its text.
_MAX_CHUNK_CELLS = 1 << 20


@dataclass(frozen=True)
class _Outline:
    """Where the whole objects are in some text that starts between two of them."""

    starts: Ints
    ends: Ints
    colons: Ints
    """Those outside strings: one for each key."""

    @classmethod
    def of(cls, text: bytes) -> "_Outline":
        if b"\\" in text:
            text = text.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        data = np.frombuffer(text, np.uint8)
        outside = ~np.logical_xor.accumulate(data == ord('"'))
        braces = np.flatnonzero(((data == ord("{")) | (data == ord("}"))) & outside)
        opens = data[braces] == ord("{")
        depth = np.cumsum(np.where(opens, 1, -1))
        ends = braces[~opens & (depth == 0)] + 1
        starts = braces[opens & (depth == 1)][: len(ends)]
        return cls(starts, ends, np.flatnonzero((data == ord(":")) & outside))


class JsonReader:
    """Iterates over the rows, once. Columns in `as_text` (folded) keep numbers as written."""

    def __init__(
        self,
        source: Readable,
        options: ReadOptions,
        notes: Notes,
        as_text: Collection[str],
        budget: Budget | None = None,
    ) -> None:
        self._blocks = text_blocks(source, options)
        self._options = options
        self._notes = notes
        self._as_text = as_text
        self._budget = budget
        self._in_array: bool | None = None
        self._line = 1
        self._column = 0
        self._rows = 0

    def __iter__(self) -> Iterator[Cells]:
        rest = b""
        for block in self._blocks:
            rest += block.encode()
            if self._in_array is None and rest.strip(_SPACE):
                self._in_array = rest.lstrip(_SPACE).startswith(b"[")
            outline = _Outline.of(rest)
            if len(outline.ends):
                text, rest = rest[: outline.ends[-1]], rest[outline.ends[-1] :]
                yield from self._read(text, outline)
            elif len(rest) > MAX_ROW_CHARS:
                raise self._locate(rest, b"", overlong=True)
        self._finish(rest)

    def _read(self, text: bytes, outline: _Outline) -> Iterator[Cells]:
        data = np.frombuffer(text, np.uint8)
        if self._in_array:
            # A later block starts with the comma after an object, so one is put before it.
            document, lead = (b"[{}" + text + b"]", 1) if self._rows else (text + b"]", 0)
        else:
            document, lead = b"[" + np.insert(data, outline.ends[:-1], ord(",")).tobytes() + b"]", 0
        newlines = np.flatnonzero(data == ord("\n"))
        lines = self._line + np.searchsorted(newlines, outline.starts)
        try:
            rows = orjson.loads(document)[lead:]
        except orjson.JSONDecodeError:
            rows = self._parse_leniently(document, text)[lead:]
        if set(map(type, rows)) != {dict} or len(rows) != len(lines):
            raise self._not_objects(rows, lines)
        if sum(map(len, rows)) != np.searchsorted(outline.colons, len(text)):
            check_keys(self._parse_leniently(document, text, object_pairs_hook=Pairs)[lead:], lines)

        keys = dict.fromkeys(chain.from_iterable(rows))
        names = [name for name in keys if not self._options.drops(name)]
        check_names(names)
        if self._budget:
            self._budget.spend(len(rows) * len(names) * Budget.CELL_BYTES)
        step = max(1, _MAX_CHUNK_CELLS // max(1, len(names)))
        # orjson reads integers past 64 bits, and the nanoseconds of an epoch, into floats.
        exact: dict[bool, list[Any]] = {}
        for at in range(0, len(rows), step):
            part, columns = slice(at, at + step), {}
            for name in names:
                as_text = fold(name) in self._as_text
                values = list(map(dict.get, rows[part], repeat(name)))
                array = to_array(name, values, lines[part], as_text, self._options, exact=False)
                if array is None:
                    if as_text not in exact:
                        hooks = {"parse_float": str} if as_text else {}
                        exact[as_text] = self._parse_leniently(document, text, **hooks)[lead:]
                    values = list(map(dict.get, exact[as_text][part], repeat(name)))
                    array = to_array(name, values, lines[part], as_text, self._options, exact=True)
                columns[name] = array
            yield Cells(columns, lines[part])

        self._rows += len(rows)
        self._line += len(newlines)
        last_line = text[text.rfind(b"\n") + 1 :]
        self._column = len(last_line.decode()) + (0 if len(newlines) else self._column)

    def _parse_leniently(self, document: bytes, text: bytes, **hooks: Any) -> list[Any]:
        """Python's parser also takes NaN and Infinity, which Python's programs write."""
        try:
            return list(json.loads(document.decode(), **{"parse_float": finite_float, **hooks}))
        except (ValueError, RecursionError):
            raise self._locate(text, b"]") from None

    def _finish(self, rest: bytes) -> None:
        tail = rest.translate(None, _SPACE)
        if tail == ((b"]" if self._rows else b"[]") if self._in_array else b""):
            return
        last_line = rest.lstrip(_SPACE)
        growing = self._options.is_file and self._options.last_line != "keep"
        if growing and self._rows and not self._in_array and _is_cut_object(last_line):
            self._notes.warn(held_back(self._line + rest.count(b"\n")))
            return
        raise self._locate(rest, b"")

    def _not_objects(self, rows: list[Any], lines: Ints) -> BadInput:
        at = next((at for at, row in enumerate(rows) if not isinstance(row, dict)), 0)
        line = int(lines[min(at, len(lines) - 1)])
        return BadInput(
            f"Item {self._rows + at + 1}, at or before line {line}, is not a JSON object. "
            'Write each row as {"column": value}.',
            line=line,
        )

    def _locate(self, data: bytes, closing: bytes, *, overlong: bool = False) -> BadInput:
        """The first fault in text that is known to have one."""
        text = data.decode()
        lead = "[{}" if self._in_array and self._rows else ""
        if self._in_array:
            at, problem = first_fault(lead + text + closing.decode(), by_line=False)
        else:
            pretty = text.lstrip().startswith(("{\n", "{\r"))
            at, problem = first_fault(text, by_line=not pretty)
        at = max(0, at - len(lead))
        line = self._line + text.count("\n", 0, at)
        if overlong and (at >= len(text) - 32 or problem.startswith("unterminated")):
            return _too_long(self._line)
        column = at - text.rfind("\n", 0, at) + (self._column if line == self._line else 0)
        return BadInput(
            f"Line {line}, column {column} is not valid JSON rows: {problem}. "
            "Send an array of objects, or one object on each line.",
            line=line,
            column=column,
        )


def _is_cut_object(text: bytes) -> bool:
    return text.startswith(b"{") and b"\n" not in text


def _too_long(line: int) -> TooLarge:
    return TooLarge(
        f"The object at line {line} is longer than the limit of {MAX_ROW_CHARS} characters. "
        "Send an array of flat objects.",
        line=line,
    )
