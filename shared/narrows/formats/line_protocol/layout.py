"""Finds where every name and value of a block of lines starts and ends, with numpy.

Only lines in the usual form are laid out: single spaces, nothing empty, and strings that close on
their line. The others are named, for the plain reader to accept or refuse.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from narrows.formats.line_protocol.block import (
    BACKSLASH,
    COMMA,
    EQUALS,
    HASH,
    NEWLINE,
    QUOTE,
    RETURN,
    SPACE,
    TAB,
    Block,
)
from narrows.formats.line_protocol.cells import Indices, Mask
from narrows.model.names import MAX_COLUMNS

Bytes = NDArray[np.uint8]


@dataclass(frozen=True)
class Layout:
    """Lines are counted from 0, and positions from the start of the block."""

    starts: Indices
    """Of every line."""
    unusual: Indices

    # One entry for each usual line.
    usual: Indices
    measurement_ends: Indices
    stamp_starts: Indices
    """Past `ends` where a line has no timestamp."""
    ends: Indices

    # One entry for each tag and field of the usual lines.
    cell_lines: Indices
    key_starts: Indices
    equals: Indices
    value_ends: Indices
    is_tag: Mask


def lay_out(block: Block) -> Layout:
    data, marks = block.data, block.marks(b", =")
    signs = data.take(marks)
    newlines = marks[signs == NEWLINE]
    starts = np.append(0, newlines[:-1] + 1)
    first_bytes = data[starts]
    odd = first_bytes == TAB

    if b'"' in block.content:
        real = _outside_strings(block.content, marks, signs, starts, odd)
        marks, signs = marks[real], signs[real]
    if not block.is_utf8():
        odd |= np.maximum.reduceat(data, starts) > 127

    last = np.flatnonzero(signs == NEWLINE)
    first = np.append(0, last[:-1] + 1)
    empty = np.append(marks[0] == 0, np.diff(marks) == 1)
    if b"\r" in block.content:
        marks[last] -= data[newlines - 1] == RETURN
        empty[last] |= marks[last] == np.where(last > first, marks[last - 1] + 1, starts)

    # A usual line's signs are (,=)* space = (,=)* and then, before a timestamp, a space.
    is_equals = signs == EQUALS
    opens_cell = (signs == COMMA) | (signs == SPACE)
    stamped = signs[last - 1] == SPACE
    opens_cell[last[stamped] - 1] = False
    broken = empty | (is_equals != np.roll(opens_cell, 1))
    odd[np.searchsorted(last, np.flatnonzero(broken))] = True
    gaps = np.flatnonzero(opens_cell & (signs == SPACE))
    gaps_before = np.searchsorted(gaps, last)
    odd |= np.diff(gaps_before, prepend=0) != 1
    counts = (last - first) // 2
    odd |= counts > MAX_COLUMNS

    ignored = (first_bytes == HASH) | (marks[last] == starts)
    is_usual = ~(odd | ignored)
    usual = np.flatnonzero(is_usual)
    if len(usual) < len(starts):
        is_equals &= np.repeat(is_usual, last - first + 1)
    cells = np.flatnonzero(is_equals)
    counts, ends = counts[usual], marks[last[usual]]
    return Layout(
        starts=starts,
        unusual=np.flatnonzero(odd & ~ignored),
        usual=usual,
        measurement_ends=marks[first[usual]],
        stamp_starts=np.where(stamped[usual], marks[last[usual] - 1], ends) + 1,
        ends=ends,
        cell_lines=np.repeat(usual, counts),
        key_starts=marks[cells - 1] + 1,
        equals=marks[cells],
        value_ends=marks[cells + 1],
        is_tag=cells < np.repeat(gaps[gaps_before[usual] - 1], counts),
    )


def _outside_strings(
    block: bytes, marks: Indices, signs: Bytes, starts: Indices, odd: Mask
) -> Mask:
    """Which marks are outside string fields. Sets `odd` for lines whose quotes are not strings."""
    # With escaped backslashes blanked, a backslash before a quote always escapes it.
    data = np.frombuffer(block.replace(b"\\\\", b"__"), np.uint8)
    quotes = np.flatnonzero(data == QUOTE)
    quotes = quotes[data[quotes - 1] != BACKSLASH]
    lines = np.searchsorted(starts, quotes, side="right") - 1

    # Before a line's first space, a quote is an ordinary character.
    spaces = np.append(marks[signs == SPACE], len(block))
    in_fields = quotes > spaces[np.searchsorted(spaces, starts[lines])]
    quotes, lines = quotes[in_fields], lines[in_fields]
    odd |= np.bincount(lines, minlength=len(starts)) % 2 == 1
    paired = ~odd[lines]
    opening, closing, lines = quotes[paired][::2], quotes[paired][1::2], lines[paired][::2]

    inside, after = np.searchsorted(marks, opening), np.searchsorted(marks, closing)
    follows_key = (marks[inside - 1] == opening - 1) & (signs[inside - 1] == EQUALS)
    ends_line = (data[closing + 1] == RETURN) & (signs[after] == NEWLINE)
    ends_value = marks[after] == closing + 1 + ends_line
    odd[lines[~(follows_key & ends_value)]] = True

    runs = np.diff(np.column_stack([inside, after]).ravel(), prepend=0, append=len(marks))
    return np.repeat(np.arange(len(runs)) % 2 == 0, runs)
