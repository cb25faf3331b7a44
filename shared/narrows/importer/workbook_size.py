"""Refuses a workbook that would not fit in memory, before the library loads it.

A sheet cannot be streamed. The library makes room for every cell of the rectangle around its
values, so one stray value in the last row and column of a tiny file asks for 500 GB.
"""

import posixpath
import re
import zipfile
from collections.abc import Iterator
from typing import IO
from xml.etree import ElementTree
from xml.parsers import expat

from narrows.formats.rows.cells import show
from narrows.model.errors import TooLarge

MAX_UNPACKED_BYTES = 512 << 20
MAX_CELLS = 1 << 25  # Twice what the older .xls can hold.

_BLOCK_BYTES, _OVERLAP_BYTES = 1 << 20, 1 << 10
_FILLED_CELL = re.compile(
    rb"<(?:\w+:)?c\s(?:[^<>]*?\s)?r=.([A-Za-z]{1,7})(\d{1,10})[^<>]*(?<!/)>\s*<[^/]"
)
_UNLABELLED_CELL = re.compile(
    rb"<(?:\w+:)?c(?=[\s>])(?![^<>]*?\sr=.[A-Za-z]{1,7}\d{1,10}[\"'])[^<>]*>"
)
_REFERENCE = re.compile(r"([A-Za-z]{0,7})0*([0-9]{1,10})")


def check_size(content: IO[bytes], sheet: str | None) -> None:
    """Of `sheet`, or of every sheet."""
    if zipfile.is_zipfile(content):
        with zipfile.ZipFile(content) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise TooLarge(
                    f"The workbook unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 20} "
                    "MiB. Save the sheet as CSV, which has no limit."
                )
            for name, member in _sheets(archive):
                if sheet in (None, name):
                    with archive.open(member) as cells:
                        _check_extent(name, *(_labelled_extent(cells) or _walked_extent(cells)))
    content.seek(0)


def _sheets(archive: zipfile.ZipFile) -> Iterator[tuple[str, str]]:
    """Each one's name, and its file in the archive."""
    members = {member.lower(): member for member in archive.namelist()}

    def listed(member: str, tag: str) -> Iterator[dict[str, str]]:
        if member in members:
            for one in ElementTree.fromstring(archive.read(members[member])).iterfind(tag):
                yield {key.rpartition("}")[2]: value for key, value in one.items()}

    links = listed("xl/_rels/workbook.xml.rels", "{*}Relationship")
    targets = {link.get("Id"): link.get("Target", "") for link in links}
    for sheet in listed("xl/workbook.xml", "{*}sheets/{*}sheet"):
        path = posixpath.join("/xl", targets.get(sheet.get("id"), "").removeprefix("xl/"))
        if member := members.get(path[1:].lower()):
            yield sheet.get("name", ""), member


def _check_extent(name: str, rows: int, columns: int) -> None:
    if rows * columns > MAX_CELLS:
        raise TooLarge(
            f"The sheet {show(name)} has values as far as column {_letters(columns)} and row "
            f"{rows:,}, which spans more than the limit of {MAX_CELLS:,} cells. Delete any "
            "stray value out there, or save the sheet as CSV, which has no limit."
        )


def _labelled_extent(cells: IO[bytes]) -> tuple[int, int] | None:
    """The last row and column with a value, or None unless each cell says where it is."""
    letters: set[bytes] = set()
    last_row, rest = 0, b""
    while block := cells.read(_BLOCK_BYTES):
        block = rest + block
        rest = block[-_OVERLAP_BYTES:]
        if _UNLABELLED_CELL.search(block):
            return None
        if found := _FILLED_CELL.findall(block):
            columns, rows = zip(*found, strict=True)
            letters.update(columns)
            last_row = max(last_row, *map(int, set(rows)))
    return last_row, max((_number(one.decode()) for one in letters), default=0)


def _walked_extent(cells: IO[bytes]) -> tuple[int, int]:
    """Slower. A row or a cell that does not say where it is follows the one before."""
    row = column = cell_row = last_row = last_column = 0

    def begin(tag: str, attributes: dict[str, str]) -> None:
        nonlocal row, column, cell_row, last_row, last_column
        place = _REFERENCE.fullmatch(attributes.get("r", ""))
        match tag.rpartition(":")[2]:
            case "row":
                row, column = int(place[2]) if place else row + 1, 0
            case "c":
                cell_row, column = (
                    (int(place[2]), _number(place[1])) if place else (row, column + 1)
                )
            case "v" | "is":
                last_row, last_column = max(last_row, cell_row), max(last_column, column)

    cells.seek(0)
    parser = expat.ParserCreate()
    parser.StartElementHandler = begin
    parser.ParseFile(cells)
    return last_row, last_column


def _number(letters: str) -> int:
    return sum(26**at * (ord(one) - ord("A") + 1) for at, one in enumerate(letters.upper()[::-1]))


def _letters(number: int) -> str:
    return _letters((number - 1) // 26) + chr(ord("A") + (number - 1) % 26) if number else ""
