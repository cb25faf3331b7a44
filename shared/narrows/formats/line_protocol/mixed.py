"""Reads a block whose lines have any mix of measurements, tags and fields.

Python sees each distinct name once. This reader refuses nothing: a line that it is not sure of is
left to the plain reader.
"""

import numpy as np

from narrows.formats.line_protocol import plain
from narrows.formats.line_protocol.block import KINDS, Block
from narrows.formats.line_protocol.cells import Cells, Mask, Names, Points, Reading
from narrows.formats.line_protocol.clock import Clock
from narrows.formats.line_protocol.layout import Layout, lay_out


def read_mixed(block: Block, clock: Clock, names: Names) -> tuple[Reading, list[tuple[int, int]]]:
    """Also returns the number and offset of each line that is left to the plain reader."""
    layout = lay_out(block)
    unsure = np.zeros(len(layout.starts), np.bool_)
    points = _points(block, layout, clock, names, unsure)
    reading = Reading(points, _cells(block, layout, names, unsure))
    reading = reading.without(np.flatnonzero(unsure) + block.first_line)
    unsure[layout.unusual] = True
    left = np.flatnonzero(unsure)
    lines, offsets = left + block.first_line, layout.starts[left] + block.offset
    return reading, list(zip(lines.tolist(), offsets.tolist(), strict=True))


def _points(block: Block, layout: Layout, clock: Clock, names: Names, unsure: Mask) -> Points:
    stamped = np.flatnonzero(layout.stamp_starts < layout.ends)
    micros = np.full(len(layout.usual), clock.arrival_us)
    nanos = np.zeros_like(micros)
    micros[stamped], nanos[stamped], doubts = block.times(
        clock, layout.stamp_starts[stamped], layout.ends[stamped]
    )
    unsure[layout.usual[stamped[doubts]]] = True
    starts = layout.starts[layout.usual]
    numbers = block.names(names, starts, layout.measurement_ends, plain.unescape_measurement)
    return Points(layout.usual + block.first_line, starts + block.offset, numbers, micros, nanos)


def _cells(block: Block, layout: Layout, names: Names, unsure: Mask) -> list[Cells]:
    numbers = block.names(names, layout.key_starts, layout.equals, plain.unescape_key)
    kinds = np.where(layout.is_tag, KINDS.index("tag"), block.field_kinds(layout.value_ends))
    found = []
    for code, kind in enumerate(KINDS):
        cells = np.flatnonzero(kinds == code)
        if len(cells):
            lines = layout.cell_lines[cells]
            values, doubts = block.values(kind, layout.equals[cells] + 1, layout.value_ends[cells])
            unsure[lines[doubts]] = True
            lines = lines.astype(np.int32) + block.first_line
            offsets = layout.key_starts[cells].astype(np.int32) + block.offset
            found.append(Cells(kind, lines, offsets, numbers[cells], values))
    return found
