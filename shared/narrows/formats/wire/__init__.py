"""How rows cross a link, as results and as partitions. Every value keeps every bit.

docs/formats/rows.md gives the layout.
"""

from narrows.formats.wire.allowance import Allowance
from narrows.formats.wire.table import count_rows, decode_table, encode_table

__all__ = ["Allowance", "count_rows", "decode_table", "encode_table"]
