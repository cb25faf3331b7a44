"""InfluxDB line protocol to batches. docs/line-protocol.md has the grammar and the limits.

A body passes three stages. It is read into points and cells, by `vectorised` where a line is in
the usual form and by `plain` otherwise. `rules` refuses the lines that do not fit their stream.
`batches` lays out what is left as one table per measurement.
"""

from narrows.formats.line_protocol.batches import LineBatch
from narrows.formats.line_protocol.parse import ParsedLines, parse_lines
from narrows.formats.line_protocol.refusals import LineError

__all__ = ["LineBatch", "LineError", "ParsedLines", "parse_lines"]
