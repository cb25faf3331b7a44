"""The shape of a stream."""

from functools import cached_property
from typing import Literal

from pydantic import BaseModel

from narrows.model.names import fold

Identity = Literal["series", "append"]
Role = Literal["tag", "field"]
ColumnType = Literal["BOOLEAN", "BIGINT", "UBIGINT", "DOUBLE", "VARCHAR", "TIMESTAMPTZ"]

NUMBERS = frozenset({"BIGINT", "UBIGINT", "DOUBLE"})


class Column(BaseModel, frozen=True):
    name: str
    type: ColumnType
    role: Role = "field"


class StreamSchema(BaseModel, frozen=True):
    """A stream at one site. `columns` holds the tags and fields, in order of first appearance."""

    name: str
    identity: Identity
    columns: tuple[Column, ...] = ()
    nanos: bool = False

    @cached_property
    def _by_name(self) -> dict[str, Column]:
        return {fold(column.name): column for column in self.columns}

    def column(self, name: str) -> Column | None:
        return self._by_name.get(fold(name))

    @property
    def tags(self) -> list[str]:
        return [column.name for column in self.columns if column.role == "tag"]
