"""The whole grammar, a line at a time. Every syntax error is worded here."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from narrows.formats.line_protocol.cells import Cells, Kind, Names, Points, Reading, arrow_type
from narrows.formats.line_protocol.clock import Clock
from narrows.formats.line_protocol.refusals import Refusals
from narrows.model.names import MAX_COLUMNS

FLOAT = r"-?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
TRUE = (b"t", b"T", b"true", b"True", b"TRUE")
FALSE = (b"f", b"F", b"false", b"False", b"FALSE")
KEY_ESCAPE = r"\\([, =])"
STRING_ESCAPE = r'\\(["\\])'

# Each of these five also matches nothing, so `_skip` can use them.
_INDENT = re.compile(rb"[ \t]*")
_SPACES = re.compile(rb" *")
_MEASUREMENT = re.compile(rb"(?:[^, \n\\]++|\\[, ]?)*+")
_KEY = re.compile(rb"(?:[^, =\n\\]++|\\[, =]?)*+")
_WORD = re.compile(rb"[^, \t\r\n]*")

_STRING = re.compile(rb'"((?:[^"\\]++|\\.)*+)"', re.DOTALL)
_END = re.compile(rb"[ \t\r]*+(?:\n|\Z)")
_FLOAT = re.compile(FLOAT.encode())
_INTEGER = re.compile(rb"-?[0-9]+")
_MEASUREMENT_ESCAPE = re.compile(r"\\([, ])")
_KEY_ESCAPE = re.compile(KEY_ESCAPE)
_STRING_ESCAPE = re.compile(STRING_ESCAPE)
_INTEGERS: dict[bytes, tuple[Kind, range]] = {
    b"i": ("BIGINT", range(-(2**63), 2**63)),
    b"u": ("UBIGINT", range(2**64)),
}

Value = str | float | int | bool


class _Cell(NamedTuple):
    kind: Kind
    offset: int
    name: str
    value: Value


class _Malformed(Exception):
    def __init__(self, offset: int, message: str) -> None:
        self.offset = offset
        self.message = message


def unescape_measurement(text: str) -> str:
    return _MEASUREMENT_ESCAPE.sub(r"\1", text) if "\\" in text else text


def measurement_of(line: bytes) -> str:
    """What a line starts with, however malformed the rest of it is."""
    match = _MEASUREMENT.match(line.lstrip(b" \t"))
    assert match
    return unescape_measurement(match[0].decode("utf-8-sig", "replace"))


def unescape_key(text: str) -> str:
    return _KEY_ESCAPE.sub(r"\1", text) if "\\" in text else text


class PlainReader:
    def __init__(self, body: bytes, clock: Clock, names: Names, refusals: Refusals) -> None:
        self._body = body
        self._clock = clock
        self._names = names
        self._refusals = refusals
        self.end = 0
        """Where the last line that was read ends."""
        self.last_lines: dict[int, int] = {}
        """For each line whose strings hold newlines, the number of the one on which it ends."""

    def read(self, starts: Iterable[tuple[int, int]]) -> tuple[Reading, list[int]]:
        """Read the lines at `starts`, which are rising pairs of line number and offset.

        Also returns the numbers of the lines that turned out to be the inside of a string.
        """
        body, number = self._body, self._names.number
        points: list[tuple[int, ...]] = []
        cells: dict[Kind, list[tuple[int, int, int, Value]]] = defaultdict(list)
        swallowed: list[int] = []
        for line, start in starts:
            if start < self.end:
                continue
            start = self._skip(_INDENT, start)
            if body.startswith(b"#", start) or _END.match(body, start):
                continue
            found: list[_Cell] = []
            try:
                measurement, time_ns, self.end = self._point(start, found)
            except _Malformed as fault:
                self._refuse(line, start, fault, found)
                continue
            points.append((line, start, number(measurement), *divmod(time_ns, 1000)))
            for kind, offset, name, value in found:
                cells[kind].append((line, offset, number(name), value))
            if further := body.count(b"\n", start, self.end - 1):
                swallowed += range(line + 1, line + 1 + further)
                self.last_lines[line] = line + further
        columns = np.array(points, np.int64).reshape(-1, 5).T
        return Reading(Points(*columns), [_pack(*item) for item in cells.items()]), swallowed

    def _refuse(self, line: int, start: int, fault: _Malformed, found: list[_Cell]) -> None:
        # A quote left open pairs with one on a later line. Blame it, and spare the later lines.
        line_end = self._body.find(b"\n", start, fault.offset)
        if line_end >= 0:
            cell = next(cell for cell in reversed(found) if cell.offset < line_end)
            fault = _unclosed(self._skip(_KEY, cell.offset) + 1, cell.name)
        self._refusals.refuse_line(line, fault.offset, fault.message)

    def _point(self, start: int, cells: list[_Cell]) -> tuple[str, int, int]:
        """The measurement, time and end of the line at `start`. Adds to `cells` as it goes."""
        body = self._body
        at = self._skip(_MEASUREMENT, start)
        if at == start:
            raise _Malformed(at, "The line has no measurement. Start it with one.")
        measurement = unescape_measurement(self._text(start, at))
        while body.startswith(b",", at):
            at = self._tag(at + 1, cells)
        if _END.match(body, at):
            raise _Malformed(at, "The line has no fields. Add a space and at least one key=value.")
        at = self._field(self._skip(_SPACES, at), cells)
        while body.startswith(b",", at):
            at = self._field(at + 1, cells)
        if end := _END.match(body, at):
            return measurement, self._clock.arrival_us * 1000, end.end()
        if not body.startswith(b" ", at):
            raise _Malformed(
                at, f"The field {_show(cells[-1].name)} has text after its value. Remove it."
            )
        time_ns, at = self._timestamp(self._skip(_SPACES, at))
        if end := _END.match(body, at):
            return measurement, time_ns, end.end()
        raise _Malformed(self._skip(_SPACES, at), "There is text after the timestamp. Remove it.")

    def _key(self, role: str, start: int, cells: list[_Cell]) -> tuple[str, int]:
        """The name at `start`, and where its value starts."""
        if len(cells) == MAX_COLUMNS:
            raise _Malformed(
                start, f"The line has more than {MAX_COLUMNS} tags and fields. Use more streams."
            )
        at = self._skip(_KEY, start)
        if at == start:
            raise _Malformed(at, f"A {role} has no name. Write it as key=value.")
        name = unescape_key(self._text(start, at))
        if not self._body.startswith(b"=", at):
            raise _Malformed(
                start,
                f"The {role} {_show(name)} has no value. Write it as key=value, and put a "
                "backslash before a space or comma that is part of a name or tag.",
            )
        return name, at + 1

    def _tag(self, start: int, cells: list[_Cell]) -> int:
        name, at = self._key("tag", start, cells)
        end = self._skip(_KEY, at)
        if self._body.startswith(b"=", end):
            raise _Malformed(
                end, f"The tag {_show(name)} has '=' in its value. Put a backslash before it."
            )
        if end == at:
            raise _Malformed(at, f"The tag {_show(name)} is empty. Leave it out.")
        cells.append(_Cell("tag", start, name, unescape_key(self._text(at, end))))
        return end

    def _field(self, start: int, cells: list[_Cell]) -> int:
        name, at = self._key("field", start, cells)
        if not self._body.startswith(b'"', at):
            end = self._skip(_WORD, at)
            kind, value = _bare_value(self._body[at:end], at, name)
            cells.append(_Cell(kind, start, name, value))
            return end
        string = _STRING.match(self._body, at)
        if not string:
            raise _unclosed(at, name)
        try:
            text = string[1].decode()
        except UnicodeDecodeError:
            raise _Malformed(at, f"The field {_show(name)} is not UTF-8. Convert it.") from None
        cells.append(_Cell("VARCHAR", start, name, _STRING_ESCAPE.sub(r"\1", text)))
        return string.end()

    def _timestamp(self, start: int) -> tuple[int, int]:
        end, clock = self._skip(_WORD, start), self._clock
        word = self._body[start:end]
        stamp = _integer(word)
        if stamp is None:
            raise _Malformed(
                start,
                f"The timestamp {_show(word)} is not an integer. "
                "Separate fields with commas, and give the time since 1970.",
            )
        if not clock.earliest <= stamp <= clock.latest:
            raise _Malformed(
                start,
                f"The timestamp {_show(word)} is out of range for the precision "
                f"{clock.precision}. Give the precision that it is in.",
            )
        return clock.in_nanoseconds(stamp), end

    def _skip(self, pattern: re.Pattern[bytes], start: int) -> int:
        match = pattern.match(self._body, start)
        assert match
        return match.end()

    def _text(self, start: int, end: int) -> str:
        try:
            return self._body[start:end].decode()
        except UnicodeDecodeError as error:
            raise _Malformed(start + error.start, "The line is not UTF-8. Convert it.") from None


def _bare_value(word: bytes, offset: int, name: str) -> tuple[Kind, Value]:
    if _FLOAT.fullmatch(word):
        if math.isfinite(number := float(word)):
            return "DOUBLE", number
        fault = "is too large for a float. Scale it down"
    elif word[-1:] in _INTEGERS and (integer := _integer(word[:-1])) is not None:
        kind, span = _INTEGERS[word[-1:]]
        if integer in span:
            return kind, integer
        fault = f"is out of range for a {kind}. Write it as a float"
    elif word in TRUE or word in FALSE:
        return "BOOLEAN", word in TRUE
    elif word:
        fault = "is not a finite number or a boolean. Put text in double quotes"
    else:
        fault = "is empty. Leave the field out"
    raise _Malformed(offset, f"The value {_show(word)} of the field {_show(name)} {fault}.")


def _integer(word: bytes) -> int | None:
    if not _INTEGER.fullmatch(word):
        return None
    # Python refuses very long integers, and 21 digits are already past every range.
    magnitude = int(word.lstrip(b"-0")[:21] or b"0")
    return -magnitude if word.startswith(b"-") else magnitude


def _unclosed(offset: int, name: str) -> _Malformed:
    return _Malformed(offset, f"The string in the field {_show(name)} has no closing quote.")


def _show(text: str | bytes) -> str:
    head = text[:60]
    return repr(head if isinstance(head, str) else head.decode(errors="replace"))


def _pack(kind: Kind, cells: list[tuple[int, int, int, Value]]) -> Cells:
    *places, values = zip(*cells, strict=True)
    lines, offsets, names = np.array(places, np.int32)
    return Cells(kind, lines, offsets, names, pa.array(values, arrow_type(kind)))
