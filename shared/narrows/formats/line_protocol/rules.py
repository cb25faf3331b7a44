"""Settles a measurement's columns, and refuses the lines that do not fit them."""

import heapq

import numpy as np

from narrows.formats.line_protocol.cells import Cells, Kind, Mask
from narrows.formats.line_protocol.measurements import Measurement, Use
from narrows.formats.line_protocol.refusals import Refusals
from narrows.model.errors import BadInput
from narrows.model.names import MAX_COLUMNS, check_column_name
from narrows.model.schema import NUMBERS, StreamSchema

Settled = dict[str, tuple[str, Kind]]
"""The spelling and kind of each column, by folded name."""

_WORDS: dict[Kind, str] = {
    "tag": "a tag",
    "DOUBLE": "a float field",
    "BIGINT": "an integer field",
    "UBIGINT": "an unsigned integer field",
    "BOOLEAN": "a boolean field",
    "VARCHAR": "a string field",
    "TIMESTAMPTZ": "a timestamp field",
}


def settle(measurement: Measurement, stored: StreamSchema | None, refusals: Refusals) -> Settled:
    """Afterwards, every cell of a line not refused converts to its column without loss."""
    settled: Settled = {}
    for key, uses in measurement.uses.items():
        _check_names(uses, refusals)
        if stored and (column := stored.column(key)):
            kind: Kind = "tag" if column.role == "tag" else column.type
            if stored.identity == "append" and {kind, uses[0].cells.kind} == {"tag", "VARCHAR"}:
                kind = uses[0].cells.kind  # There, a tag is only text that rows are sorted by.
            settled[key] = column.name, kind
            _check_kinds(uses, settled[key][1], "in the stream", refusals)
    room = MAX_COLUMNS - (len(stored.columns) if stored else 0)
    _settle_new(measurement, settled, room, refusals)
    for key, (name, kind) in settled.items():
        if kind in NUMBERS:
            settled[key] = name, _settle_number(measurement.uses[key], kind, refusals)
    return settled


def _check_names(uses: list[Use], refusals: Refusals) -> None:
    for use in uses:
        try:
            check_column_name(use.name)
        except BadInput as error:
            refusals.refuse(use.cells, error.detail)

    lines = uses[0].cells.lines
    if len(uses) == 1 and not (lines[1:] == lines[:-1]).any():
        return
    lines = np.concatenate([use.cells.lines for use in uses])
    order = np.argsort(np.concatenate([use.cells.offsets for use in uses]))
    repeats = np.zeros(len(lines), np.bool_)
    repeats[order[1:]] = np.diff(lines[order]) == 0
    bounds = np.cumsum([len(use.cells.lines) for use in uses])
    for use, where in zip(uses, np.split(repeats, bounds[:-1]), strict=True):
        message = (
            f"The line has the name {use.name!r} twice. Rename one: tags and fields share their "
            "names, and case does not tell names apart."
        )
        refusals.refuse(use.cells, message, where)


def _check_kinds(uses: list[Use], kind: Kind, source: str, refusals: Refusals) -> None:
    for use in uses:
        if use.cells.kind != kind and not {use.cells.kind, kind} <= NUMBERS:
            refusals.refuse(
                use.cells,
                f"{use.name!r} is {_WORDS[use.cells.kind]} here, but {_WORDS[kind]} {source}. "
                "Write it the same way, or under another name.",
            )


def _settle_new(measurement: Measurement, settled: Settled, room: int, refusals: Refusals) -> None:
    """Let the first line that is not refused decide each new column, as if written one by one."""
    uses = [
        (key, use) for key, same in measurement.uses.items() if key not in settled for use in same
    ]
    # Each use waits at its first cell that was not refused when last looked at.
    waiting = [
        (int(use.cells.lines[0]), int(use.cells.offsets[0]), n) for n, (_, use) in enumerate(uses)
    ]
    heapq.heapify(waiting)
    while waiting:
        line, new = waiting[0][0], []
        spared = refusals.spares_line(line)
        while waiting and waiting[0][0] == line:
            n = heapq.heappop(waiting)[2]
            key, use = uses[n]
            if key in settled:
                continue
            if spared:
                new.append(n)
            elif len(later := np.flatnonzero(refusals.spares(use.cells.lines))):
                place = int(use.cells.lines[later[0]]), int(use.cells.offsets[later[0]])
                heapq.heappush(waiting, (*place, n))
        if len(new) > room:
            for _, use in (uses[n] for n in new[max(room, 0) :]):
                refusals.refuse(
                    use.cells,
                    f"{use.name!r} would take the stream past its limit of {MAX_COLUMNS} columns. "
                    "Write it to another measurement.",
                )
            for n in new:
                heapq.heappush(waiting, (line, 0, n))
            continue
        room -= len(new)
        for key, use in (uses[n] for n in new):
            settled[key] = use.name, use.cells.kind
            _check_kinds(measurement.uses[key], use.cells.kind, f"on line {line}", refusals)


def _settle_number(uses: list[Use], kind: Kind, refusals: Refusals) -> Kind:
    """Widen an integer column that is given floats, unless that would round an integer."""
    if all(use.cells.kind == kind for use in uses):
        return kind
    uses = [use for use in uses if use.cells.kind in NUMBERS]
    spared = [(use.cells, refusals.spares(use.cells.lines)) for use in uses]
    if any(cells.kind == "DOUBLE" and mask.any() for cells, mask in spared) and not any(
        cells.kind == kind and (mask & ~_fits(cells, "DOUBLE")).any() for cells, mask in spared
    ):
        kind = "DOUBLE"
    for use in uses:
        if use.cells.kind == "DOUBLE":
            fault = "is a float here, but has integers that a float cannot hold"
        else:
            fault = f"is {_WORDS[kind]}, which cannot hold this value exactly"
        message = f"{use.name!r} {fault}. Write it under another name."
        refusals.refuse(use.cells, message, ~_fits(use.cells, kind))
    return kind


def _fits(cells: Cells, kind: Kind) -> Mask:
    if cells.kind in (kind, "DOUBLE"):
        return np.full(len(cells.lines), cells.kind == kind)
    values = cells.values.to_numpy()
    fits: Mask
    if kind == "DOUBLE":
        floats = values.astype(np.float64)
        # The largest integers round up to a float that is past their type.
        floats[floats >= float(np.iinfo(values.dtype).max)] = 0
        fits = floats.astype(values.dtype) == values
    else:
        fits = values.view(np.int64) >= 0
    return fits
