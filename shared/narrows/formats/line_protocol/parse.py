"""Takes a body through the stages."""

import codecs
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from narrows.formats.line_protocol import limits
from narrows.formats.line_protocol.batches import LineBatch, to_batch
from narrows.formats.line_protocol.block import NEWLINE, Block, count_byte
from narrows.formats.line_protocol.cells import Indices, Names, Reading
from narrows.formats.line_protocol.clock import Clock
from narrows.formats.line_protocol.measurements import by_measurement
from narrows.formats.line_protocol.mixed import read_mixed
from narrows.formats.line_protocol.plain import PlainReader
from narrows.formats.line_protocol.refusals import LineError, Refusals
from narrows.formats.line_protocol.rules import settle
from narrows.formats.line_protocol.uniform import read_uniform
from narrows.model.errors import BadInput
from narrows.model.names import check_name
from narrows.model.schema import StreamSchema

# Bounds the readers' working arrays, which take several times a block's size.
BLOCK_BYTES = 2 * 1024 * 1024
# Below this, setting up the kernels costs more than they save.
MIN_VECTORISED_BYTES = 2 * 1024


@dataclass(frozen=True)
class ParsedLines:
    batches: list[LineBatch]
    """One for each measurement that has a good line."""
    errors: list[LineError]
    """Why the first hundred refused lines were refused."""
    refused_lines: Indices
    last_lines: Mapping[int, int]
    """For each line whose strings hold newlines, the number of the one on which it ends."""

    @property
    def refused(self) -> int:
        return len(self.refused_lines)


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
    limits.BYTES.check(len(body))
    lines = count_byte(np.frombuffer(body, np.uint8), NEWLINE) + (not body.endswith(b"\n"))
    limits.LINES.check(lines)
    names, refusals = Names(), Refusals(body, lines)
    plain = PlainReader(body, clock, names, refusals)
    measurements = by_measurement(_read(body, clock, names, plain), names)

    batches, cells = [], 0
    for measurement in measurements:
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
    return ParsedLines(batches, refusals.errors(), refusals.lines(), plain.last_lines)


def _read(body: bytes, clock: Clock, names: Names, plain: PlainReader) -> Iterator[Reading]:
    start, line = len(codecs.BOM_UTF8) * body.startswith(codecs.BOM_UTF8), 1
    while start < len(body):
        end = body.find(b"\n", start + BLOCK_BYTES) + 1 or len(body)
        # Only a huge line makes a block this much longer.
        if MIN_VECTORISED_BYTES <= end - start <= 2 * BLOCK_BYTES:
            content = body[start:end] if body[end - 1] == NEWLINE else body[start:] + b"\n"
            yield from _read_block(Block(content, start, line), clock, names, plain)
        else:
            yield plain.read(_line_starts(body, start, end, line))[0]
        # A string with newlines in it may have run past the block.
        end = max(end, plain.end)
        if end < len(body):
            line += count_byte(np.frombuffer(body, np.uint8)[start:end], NEWLINE)
        start = end


def _read_block(block: Block, clock: Clock, names: Names, plain: PlainReader) -> list[Reading]:
    if uniform := read_uniform(block, clock, names):
        return [uniform]
    usual, left = read_mixed(block, clock, names)
    if not left:
        return [usual]
    unusual, swallowed = plain.read(left)
    return [usual.without(np.array(swallowed, np.int64)), unusual]


def _line_starts(body: bytes, start: int, end: int, line: int) -> Iterator[tuple[int, int]]:
    while start < end:
        yield line, start
        start, line = body.find(b"\n", start, end) + 1 or end, line + 1
