"""InfluxDB line protocol to batches. docs/line-protocol.md has the grammar and the limits.

A body passes three stages. First it is read into points and cells, a block at a time: by `uniform`
if the block's lines all have one shape, else by `mixed`, which leaves unusual and malformed lines
to `plain`. Then `rules` refuses the lines that do not fit their stream. Last, `batches` lays out
what is left as one table per measurement.
"""

from narrows.formats.line_protocol.batches import LineBatch
from narrows.formats.line_protocol.excerpts import Excerpts
from narrows.formats.line_protocol.parse import ParsedLines, parse_lines
from narrows.formats.line_protocol.refusals import LineError
from narrows.formats.line_protocol.separate import (
    MAX_SEPARATE_BYTES,
    parse_separate,
    sole_measurement,
)

__all__ = [
    "MAX_SEPARATE_BYTES",
    "Excerpts",
    "LineBatch",
    "LineError",
    "ParsedLines",
    "parse_lines",
    "parse_separate",
    "sole_measurement",
]
