"""Sorts the points and cells of a body by measurement, and each measurement's cells by name."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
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


def by_measurement(blocks: Iterable[Reading], names: Names) -> list[Measurement]:
    """In order of first appearance."""
    readings = [reading for reading in blocks if len(reading.points.lines)]
    if not readings:
        return []
    points = Points.join([reading.points for reading in readings])
    spellings = names.spellings
    folded: dict[str, int] = {}
    number_of_name = np.zeros(len(spellings), np.int64)
    for name in np.flatnonzero(np.bincount(points.names)).tolist():
        number_of_name[name] = folded.setdefault(fold(spellings[name]), len(folded))
    limits.MEASUREMENTS.check(len(folded))
    numbers = number_of_name[points.names]
    parts = [points] if len(folded) == 1 else [points.take(rows) for _, rows in _groups(numbers)]
    measurements = [Measurement(spellings[part.names[0]], part) for part in parts]

    base_of_line = np.zeros(points.lines[-1] + 1, np.int64)
    base_of_line[points.lines] = numbers * len(spellings)
    for code, cells in _by_column(readings, base_of_line):
        number, name = divmod(code, len(spellings))
        use = Use(spellings[name], cells)
        measurements[number].uses.setdefault(fold(use.name), []).append(use)
    return sorted(measurements, key=lambda measurement: int(measurement.points.lines[0]))


def _by_column(readings: list[Reading], base_of_line: Indices) -> list[tuple[int, Cells]]:
    """In order of first appearance. A code is a measurement's base plus a name's number.

    Empties `readings`, so that each part is freed as soon as it has been copied.
    """
    columns: dict[tuple[int, Kind], list[Cells]] = defaultdict(list)
    unsorted: dict[Kind, list[Cells]] = defaultdict(list)
    for reading in readings:
        for cells in reading.columns:
            columns[int(base_of_line[cells.lines[0]] + cells.names[0]), cells.kind].append(cells)
        for cells in reading.cells:
            if len(cells.lines):
                unsorted[cells.kind].append(cells)
    readings.clear()
    for kind in list(unsorted):
        cells = Cells.join(unsorted.pop(kind))
        for code, members in _groups(base_of_line[cells.lines] + cells.names):
            columns[code, kind].append(cells.take(members))
            limits.COLUMNS.check(len(columns))
    joined = [(code, Cells.join(columns.pop((code, kind)))) for code, kind in list(columns)]
    return sorted(joined, key=lambda column: int(column[1].offsets[0]))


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
