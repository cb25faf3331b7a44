"""A file's rows on their way to a stream, whatever the file's format."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Protocol

import pyarrow as pa

from narrows.formats.rows.cells import Ints, show
from narrows.model.batch import Batch
from narrows.model.errors import BadInput
from narrows.model.names import check_column_name, fold
from narrows.model.schema import StreamSchema

Known = Callable[[str], StreamSchema | None]


@dataclass(frozen=True)
class Piece:
    """Consecutive rows of one stream."""

    batch: Batch
    lines: Ints
    written: Mapping[str, pa.Array]
    """The same rows as the file has them, which does not depend on how they are interpreted."""
    unterminated: bool = False
    """The last row may yet grow."""

    def __len__(self) -> int:
        return len(self.lines)

    def tagged(self, tags: Mapping[str, str]) -> "Piece":
        table = self.batch.table
        for key, value in tags.items():
            if fold(check_column_name(key)) in map(fold, table.schema.names):
                raise BadInput(f"The tag {show(key)} is also a column. Give the tag another name.")
            table = table.append_column(key, pa.repeat(value, len(table)))
        return replace(self, batch=Batch(self.batch.stream, table, (*self.batch.tags, *tags)))


class Reading(Protocol):
    """A file whose format and columns are decided."""

    def pieces(self) -> Iterator[Piece]:
        """All rows in the file's order, afresh on each call. Raises BadInput at a bad one."""
