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

from narrows.formats.rows.cells import show
from narrows.model.errors import TooLarge

MAX_UNPACKED_BYTES = 512 << 20
MAX_CELLS = 1 << 25  # Twice what the older .xls can hold.

_BLOCK_BYTES, _OVERLAP_BYTES = 1 << 20, 1 << 10
_FILLED_CELL = re.compile(
    rb"<(?:\w+:)?c\s(?:[^<>]*?\s)?r=.([A-Za-z]{1,7})(\d{1,10})[^<>]*(?<!/)>\s*<[^/]"
)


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
                        _check_extent(name, cells)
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


def _check_extent(name: str, cells: IO[bytes]) -> None:
    letters: set[bytes] = set()
    last_row, rest = 0, b""
    while block := cells.read(_BLOCK_BYTES):
        block = rest + block
        rest = block[-_OVERLAP_BYTES:]
        if found := _FILLED_CELL.findall(block):
            columns, rows = zip(*found, strict=True)
            letters.update(columns)
            last_row = max(last_row, *map(int, set(rows)))
    last_column = max((one.decode().upper() for one in letters), key=_number, default="")
    if last_row * _number(last_column) > MAX_CELLS:
        raise TooLarge(
            f"The sheet {show(name)} has values as far as column {last_column} and row "
            f"{last_row:,}, which spans more than the limit of {MAX_CELLS:,} cells. Delete any "
            "stray value out there, or save the sheet as CSV, which has no limit."
        )


def _number(column: str) -> int:
    return sum(26**at * (ord(letter) - ord("A") + 1) for at, letter in enumerate(column[::-1]))
