"""Sorts the points and cells of a body by measurement, and each measurement's cells by name."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from narrows.formats.line_protocol import limits
from narrows.formats.line_protocol.cells import Cells, Indices, Kind, Names, Points, Reading
from narrows.model.names import fold


@dataclass(frozen=True)
class Use:
    """The cells of one measurement that have one spelling and one kind, in line order."""

    name: str
    cells: Cells


@dataclass(frozen=True)
class Measurement:
    name: str
    """As its first line spells it."""
    points: Points
    uses: dict[str, list[Use]] = field(default_factory=dict)
    """By folded name."""


def by_measurement(readings: list[Reading], names: Names) -> list[Measurement]:
    """In order of first appearance."""
    points = Points.join([reading.points for reading in readings])
    if not len(points.lines):
        return []
    spellings = names.spellings
    folded: dict[str, int] = {}
    number_of_name = np.zeros(len(spellings), np.int64)
    for name in np.flatnonzero(np.bincount(points.names)).tolist():
        number_of_name[name] = folded.setdefault(fold(spellings[name]), len(folded))
    limits.MEASUREMENTS.check(len(folded))
    numbers = number_of_name[points.names]
    measurements = [
        Measurement(spellings[points.names[rows[0]]], points.take(rows))
        for _, rows in _groups(numbers)
    ]

    base_of_line = np.zeros(points.lines[-1] + 1, np.int64)
    base_of_line[points.lines] = numbers * len(spellings)
    columns = 0
    for cells in _by_kind(readings):
        for code, members in _groups(base_of_line[cells.lines] + cells.names):
            limits.COLUMNS.check(columns := columns + 1)
            number, name = divmod(code, len(spellings))
            use = Use(spellings[name], cells.take(members))
            measurements[number].uses.setdefault(fold(use.name), []).append(use)
    return sorted(measurements, key=lambda measurement: int(measurement.points.lines[0]))


def _by_kind(readings: list[Reading]) -> Iterator[Cells]:
    parts: dict[Kind, list[Cells]] = defaultdict(list)
    for reading in readings:
        for cells in reading.cells:
            if len(cells.lines):
                parts[cells.kind].append(cells)
    for same_kind in parts.values():
        cells = Cells.join(same_kind)
        if len(same_kind) > 1 and (cells.lines[1:] < cells.lines[:-1]).any():
            cells = cells.take(np.argsort(cells.lines, kind="stable"))
        yield cells


def _groups(codes: Indices) -> Iterator[tuple[int, Indices]]:
    """Each code, rising, with the places that hold it."""
    # numpy sorts integers of up to 16 bits by radix, in linear time.
    narrow = codes.astype(np.min_scalar_type(codes.max()))
    order = np.argsort(narrow, kind="stable")
    ordered = narrow[order]
    start = 0
    for end in [*(np.flatnonzero(ordered[1:] != ordered[:-1]) + 1).tolist(), len(codes)]:
        yield int(ordered[start]), order[start:end]
        start = end
