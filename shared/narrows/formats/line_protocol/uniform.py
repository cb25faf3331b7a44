"""Reads a block in which every line has the names and types of the first, in the same order.

Such a block is a table already: its commas, spaces and newlines form a grid with a row per line.
No name is hashed and no cell is sorted, which makes this about three times as fast as `mixed`.
"""

import re

import numpy as np

from narrows.formats.line_protocol.block import (
    EQUALS,
    KINDS,
    NEWLINE,
    QUOTE,
    RETURN,
    SPACE,
    Block,
    count_byte,
)
from narrows.formats.line_protocol.cells import Cells, Indices, Kind, Names, Points, Reading
from narrows.formats.line_protocol.clock import Clock
from narrows.model.names import MAX_COLUMNS

# Names without escapes, and values without an equals sign or an unescaped comma or space.
_NAME = rb'[^, =\\"\n]++'
_VALUE = rb"(?:[^, =\\\n]++|\\[, ]?)++"
_CELLS = rb"(?:,%b=%b)*+" % (_NAME, _VALUE)
_SHAPE = re.compile(
    rb"(?![#\t])(?P<measurement>%b)(?P<tags>%b) %b=%b%b(?P<stamp> -?[0-9]+\r?)?\n"
    % (_NAME, _CELLS, _NAME, _VALUE, _CELLS)
)
_HEAD = re.compile(rb"(?<!\\)[, ]%b=" % _NAME)

# With fewer lines, the calls for each column cost more than they save.
_MIN_LINES = 50


def read_uniform(block: Block, clock: Clock, names: Names) -> Reading | None:
    """None unless every line has the first one's shape and is sure to be well formed."""
    shape = _SHAPE.match(block.content)
    if not shape:
        return None
    heads = _HEAD.findall(shape[0])
    grid = _grid(block, len(heads), stamped=bool(shape["stamp"]))
    if grid is None:
        return None
    starts = np.append(0, grid[-1, :-1] + 1)
    if not _all_read(block, starts, shape["measurement"] + heads[0]):
        return None
    grid[-1] -= block.data[grid[-1] - 1] == RETURN

    count = len(starts)
    lines = np.arange(block.first_line, block.first_line + count, dtype=np.int32)
    micros: Indices = np.full(count, clock.arrival_us)
    nanos = np.zeros_like(micros)
    if shape["stamp"]:
        if (grid[-1] - grid[-2] < 2).any():
            return None
        micros, nanos, doubts = block.times(clock, grid[-2] + 1, grid[-1])
        if doubts.any():
            return None

    columns = []
    tags = len(_HEAD.findall(shape["tags"]))
    for n, head in enumerate(heads):
        column = _column(block, head, n < tags, grid[n], grid[n + 1], lines, names)
        if column is None:
            return None
        columns.append(column)
    strings = sum(column.kind == "VARCHAR" for column in columns)
    if b'"' in block.content and count_byte(block.data, QUOTE) != 2 * strings * count:
        return None
    name = np.full(count, names.number(shape["measurement"].decode()), np.int32)
    return Reading(Points(lines, starts + block.offset, name, micros, nanos), [], columns)


def _grid(block: Block, cells: int, *, stamped: bool) -> Indices | None:
    """Row n has the place, in every line, of the sign before its nth cell. The last is the end."""
    count, spare = divmod(count_byte(block.data, EQUALS), cells)
    if spare or count < _MIN_LINES or cells > MAX_COLUMNS or not block.is_utf8():
        return None
    if block.has_escapes and b'\\"' in block.content:
        return None
    marks = block.marks(b", ")
    if len(marks) != count * (cells + stamped + 1):
        return None
    grid = marks.reshape(count, -1).T.astype(np.intp, order="C")
    if (block.data[grid[-1]] != NEWLINE).any() or (
        stamped and (block.data[grid[-2]] != SPACE).any()
    ):
        return None
    return grid


def _column(
    block: Block,
    head: bytes,
    is_tag: bool,
    signs: Indices,
    ends: Indices,
    lines: Indices,
    names: Names,
) -> Cells | None:
    starts = signs + len(head)
    if (ends <= starts).any() or not _all_read(block, signs, head):
        return None
    kind: Kind = "tag"
    if not is_tag:
        kinds = block.field_kinds(ends)
        if (kinds != kinds[0]).any():
            return None
        kind = KINDS[int(kinds[0])]
    values, doubts = block.values(kind, starts, ends)
    if doubts.any():
        return None
    name = np.full(len(lines), names.number(head[1:-1].decode()), np.int32)
    return Cells(kind, lines, signs.astype(np.int32) + (block.offset + 1), name, values)


def _all_read(block: Block, places: Indices, text: bytes) -> bool:
    """Whether `text` stands at every one of the rising `places`."""
    count = len(block.content) - len(text) + 1
    if places[-1] >= count:
        return False
    windows = np.ndarray(count, f"V{len(text)}", block.content, strides=(1,))
    return windows[places].tobytes() == text * len(places)
