"""Takes a body through the stages."""

import codecs
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from narrows.formats.line_protocol import limits
from narrows.formats.line_protocol.batches import LineBatch, to_batch
from narrows.formats.line_protocol.cells import Names, Reading
from narrows.formats.line_protocol.clock import Clock
from narrows.formats.line_protocol.measurements import by_measurement
from narrows.formats.line_protocol.plain import PlainReader
from narrows.formats.line_protocol.refusals import LineError, Refusals
from narrows.formats.line_protocol.rules import settle
from narrows.formats.line_protocol.vectorised import VectorisedReader
from narrows.model.errors import BadInput
from narrows.model.names import check_name
from narrows.model.schema import StreamSchema

# A block's working arrays stay in the processor's cache.
BLOCK_BYTES = 512 * 1024
# Below this, setting up the kernels costs more than they save.
MIN_VECTORISED_BYTES = 3 * 1024


@dataclass(frozen=True)
class ParsedLines:
    batches: list[LineBatch]
    """One for each measurement that has a good line."""
    errors: list[LineError]
    """Why the first hundred refused lines were refused."""
    refused: int


def parse_lines(
    body: bytes, *, precision: str, arrival_ns: int, known: Callable[[str], StreamSchema | None]
) -> ParsedLines:
    """Keep the good lines of `body` and report the others.

    `known` gives the stored schema of a measurement, in whichever case it is spelled. Batches use
    the stored spellings and types, except that an integer column given floats comes as DOUBLE.

    Raises BadInput for an unknown precision, and TooLarge for a body past one of `limits`.

    >>> body = b"pump,hall=a flow=1.5 10\\npump,hall=a flow=high 11"
    >>> parsed = parse_lines(body, precision="s", arrival_ns=0, known=lambda _: None)
    >>> parsed.batches[0].batch.table.select(["hall", "flow"]).to_pylist()
    [{'hall': 'a', 'flow': 1.5}]
    >>> parsed.errors[0].line, parsed.errors[0].column
    (2, 18)
    """
    clock = Clock.of(precision, arrival_ns)
    lines = _count_lines(body, 0, len(body)) + (not body.endswith(b"\n"))
    limits.LINES.check(lines)
    names, refusals = Names(), Refusals(body, lines)
    readings = list(_read(body, clock, names, refusals))

    batches, cells = [], 0
    for measurement in by_measurement(readings, names) if readings else []:
        try:
            check_name("measurement", measurement.name)
        except BadInput as error:
            refusals.refuse(measurement.points, error.detail)
            continue
        stored = known(measurement.name)
        settled = settle(measurement, stored, refusals)
        rows = int(np.count_nonzero(refusals.spares(measurement.points.lines)))
        limits.CELLS.check(cells := cells + rows * len(settled))
        stream = stored.name if stored else measurement.name
        if batch := to_batch(stream, measurement, settled, refusals):
            batches.append(batch)
    return ParsedLines(batches, refusals.errors(), refusals.count)


def _read(body: bytes, clock: Clock, names: Names, refusals: Refusals) -> Iterator[Reading]:
    plain = PlainReader(body, clock, names, refusals)
    start, line = len(codecs.BOM_UTF8) * body.startswith(codecs.BOM_UTF8), 1
    while start < len(body):
        end = body.find(b"\n", start + BLOCK_BYTES) + 1 or len(body)
        # The layout takes many times a block's size, which one huge line must not multiply.
        if MIN_VECTORISED_BYTES <= end - start <= 2 * BLOCK_BYTES:
            block = body[start:end] if body[end - 1] == ord("\n") else body[start:] + b"\n"
            usual, left = VectorisedReader(block, start, line, names).read(clock)
            if left:
                unusual, swallowed = plain.read(left)
                usual = usual.without(np.array(swallowed, np.int64))
                yield unusual
            yield usual
        else:
            yield plain.read(_line_starts(body, start, end, line))[0]
        # A string with newlines in it may have run past the block.
        end = max(end, plain.end)
        start, line = end, line + _count_lines(body, start, end)


def _count_lines(body: bytes, start: int, end: int) -> int:
    # Several times faster than bytes.count.
    return int(np.count_nonzero(np.frombuffer(body, np.uint8)[start:end] == ord("\n")))


def _line_starts(body: bytes, start: int, end: int, line: int) -> Iterator[tuple[int, int]]:
    while start < end:
        yield line, start
        start, line = body.find(b"\n", start, end) + 1 or end, line + 1
