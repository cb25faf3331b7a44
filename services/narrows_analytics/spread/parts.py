"""The pipeline that a site runs for its share: boxes under their instances' names, and its ends."""

import base64
from typing import ClassVar

import pyarrow as pa
from pydantic import SerializeAsAny

from narrows.algorithms.placement.privacy import Exposure
from narrows.formats.wire import Allowance, decode_table, encode_table
from narrows.model.boxes import Part, Source
from narrows.model.names import fold
from narrows.model.pipelines import Output, Pipeline
from narrows.model.spread import Interface, Schema
from narrows_analytics.messages import Signature

ORIGIN = "_origin"
"""An output's name for `_site`, since a stream has its own."""

_MAX_FIELDS = 2**18


class Lane(Source):
    """A source whose rows have `_site`."""

    site: str


class Inlet(Source):
    """The rows of some instances below."""

    instances: tuple[str, ...]
    shape: Schema
    revised: bool


class Outlet(Output):
    """Sends the rows of the box before it up. They lack any of `columns` that it lacks."""

    is_view: ClassVar[bool] = False
    exposures: tuple[Exposure, ...]


class Piece(Pipeline, frozen=True):
    """It is made from a pipeline that has been validated, and is not itself."""

    boxes: dict[str, SerializeAsAny[Part]]  # type: ignore[assignment]
    outputs: dict[str, SerializeAsAny[Output]]
    lent: frozenset[str]
    interfaces: dict[str, Interface]
    """Of the operators that are lent."""
    tables: dict[str, Schema]
    """Of the look-ups that are lent."""

    @property
    def is_spread(self) -> bool:
        return False

    @property
    def sources(self) -> dict[str, Source]:
        return {name: one for name, one in super().sources.items() if not isinstance(one, Inlet)}

    @property
    def inlets(self) -> dict[str, Inlet]:
        return {name: one for name, one in self.boxes.items() if isinstance(one, Inlet)}

    @property
    def tables_read(self) -> set[str]:
        own = (box for name, box in self.boxes.items() if name not in self.lent)
        return {fold(table) for box in own if (table := getattr(box, "lookup", None))}


def written(schema: pa.Schema) -> Schema:
    return base64.b64encode(encode_table(schema.empty_table())).decode()


def schema_of(text: Schema) -> pa.Schema:
    return decode_table(base64.b64decode(text), Allowance(_MAX_FIELDS)).schema


def signature_of(interface: Interface) -> Signature:
    return Signature(interface.reads, schema_of(interface.adds))
