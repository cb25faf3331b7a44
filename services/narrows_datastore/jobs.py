"""What the datastore asks of a query worker. This module must not import DuckDB."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, TypeAlias

import pyarrow as pa

from narrows.algorithms.topk.node import RankedList
from narrows.model.coverage import Ranges
from narrows.model.errors import BadInput, Forbidden
from narrows.model.exports import Slicing
from narrows.model.names import TIME
from narrows.model.retention import Privacy
from narrows.model.schema import StreamSchema
from narrows.model.sources import Source
from narrows.model.summaries import Sketch
from narrows.model.topk import Opening
from narrows.runtime.worker_pool import Job
from narrows_datastore.fragment import Fragment
from narrows_datastore.storage.evolution import Mask
from narrows_datastore.storage.partition import Outline, Partition, from_outline, outline
from narrows_datastore.storage.tables import Integers, in_ranges

Format = Literal["json", "csv", "arrow"]
Payload: TypeAlias = bytes | pa.Table
"""A child's result, as it was sent or as it has been put together."""

EVERY_TABLE = "*"
"""Among the names that a query reads, if it lists the tables."""

UNCHARGED = -1
# What becomes of a remembered group: it is kept for later, is in the result too, or is forgotten.
IDLE, USED, DROPPED = range(3)


class Unbound(BadInput):
    """The query does not fit the schemas, which may be out of date."""


@dataclass(frozen=True)
class Table:
    """A stream as SQL sees it: the union of its schemas at every site."""

    name: str
    columns: Mapping[str, str]
    """Their SQL types."""
    conflicts: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    """For a column whose types cannot be reconciled, the sites that have each. It is VARCHAR."""
    tags: tuple[str, ...] = ()
    """The columns that are a tag at any site."""


@dataclass(frozen=True)
class Reference:
    """A reference table: small, without time, and held whole by the site that is asked."""

    name: str
    rows: pa.Table


@dataclass(frozen=True)
class Plan:
    fragments: tuple[Fragment, ...]
    final: str
    """A query over the fragments' results."""
    names: tuple[str, ...]
    explained: tuple[str, ...] | None = None
    """For an EXPLAIN, each fragment as SQL."""
    references: tuple[str, ...] = ()
    """The reference tables that `final` reads, as it spells them."""
    is_timeless: bool = False
    """The same job would give it at any other time."""


@dataclass(frozen=True)
class FileSource:
    site: str
    partition: Partition
    ranges: Ranges | None = None
    """The commits to read, if not all in the file."""
    superseded: Integers | None = None
    piece: int = UNCHARGED
    """What this file's share of a result is charged to."""
    rollup: Partition | None = None
    """A summary of just these rows, to read in their place if it gives the same. A copy of one
    is its own `partition`, as it has no rows to fall back on."""

    def __reduce__(self) -> tuple[Callable[..., "FileSource"], tuple[object, ...]]:
        """A worker may get 100,000, and their statistics would take most of its memory."""
        files = outline(self.partition), self.rollup and outline(self.rollup)
        return _file_source, (*files, self.site, self.ranges, self.superseded, self.piece)


def _file_source(
    partition: Outline,
    rollup: Outline | None,
    site: str,
    ranges: Ranges | None,
    superseded: Integers | None,
    piece: int,
) -> FileSource:
    rolled_up = from_outline(rollup) if rollup else None
    return FileSource(site, from_outline(partition), ranges, superseded, piece, rolled_up)


@dataclass(frozen=True)
class RowSource:
    site: str
    table: pa.Table
    piece: int = UNCHARGED
    times: tuple[int, int] | None = None
    """The first and last microsecond that can matter."""

    def wanted(self) -> Mask:
        assert self.times is not None
        return in_ranges(self.table, Ranges([self.times]), TIME)

    def __reduce__(self) -> tuple[type["RowSource"], tuple[str, pa.Table, int]]:
        """Rows are copied only on their way to a worker, so the jobs that wait share them."""
        rows = self.table if self.times is None else self.table.filter(self.wanted())
        return RowSource, (self.site, rows.combine_chunks(), self.piece)


@dataclass(frozen=True)
class Input:
    """A fragment, the rows here to run it on, and its results from below."""

    fragment: Fragment
    sources: tuple[FileSource | RowSource, ...] = ()
    payloads: tuple[Payload, ...] = ()
    parts: tuple["Input", ...] = ()
    """In place of `sources`, if it has a step: one for each of its scans."""
    notes: tuple[Source, ...] = ()
    """Of the rows that it lacks."""

    @property
    def is_empty(self) -> bool:
        return not (self.sources or self.payloads) and all(part.is_empty for part in self.parts)

    @property
    def all_notes(self) -> list[Source]:
        return [*self.notes, *(note for part in self.parts for note in part.all_notes)]


@dataclass(frozen=True)
class Partial:
    payload: bytes
    shares: dict[int, float]
    """The share of the payload that came from each piece."""
    overflowed: bool = False
    """The result is past the limit, and the payload is only its beginning."""
    fates: bytes = b""
    """One for each remembered group. The payload leaves out those that are used."""
    ranked: RankedList | None = None
    """The result, if it is to be held. The payload is then its first reply."""
    notes: tuple[Source, ...] = ()


@dataclass(frozen=True)
class Fitting:
    files: frozenset[str] = frozenset()
    """The rollups that give just what their rows would."""
    notes: tuple[Source, ...] = ()
    """Of the widths that are wanted."""


@dataclass(frozen=True)
class Rendered:
    columns: list[tuple[str, str]]
    body: bytes
    """The whole CSV or Arrow answer, or JSON rows joined by commas."""
    notes: tuple[Source, ...] = ()


@dataclass(frozen=True)
class Sharing:
    """A privacy rule, as it stands for one request."""

    site: str
    rule: Privacy
    by: frozenset[str]
    """Folded."""
    now_us: int

    def refusal(self, cause: str) -> Forbidden:
        return Forbidden(
            f"{self.rule.in_words(self.site)}. {cause}. Ask for counts, sums, means, extremes or "
            "variances over whole buckets, or ask at that site.",
            site=self.site,
            stream=self.rule.stream,
            rule=self.rule.model_dump(mode="json"),
        )


@dataclass(frozen=True)
class Summarised:
    width_s: int
    rows: pa.Table


@dataclass(frozen=True)
class FindStreams(Job[list[str]]):
    sql: str


@dataclass(frozen=True)
class MakePlan(Job[Plan]):
    sql: str
    now: datetime
    tables: dict[str, Table]
    """By folded name."""
    sites: tuple[str, ...]
    references: dict[str, Reference] = field(default_factory=dict)
    """By folded name."""
    known: tuple[str, ...] = ()
    """Every name that the asker may read, if one that the query has is not among them."""
    opening: Opening | None = None
    """For a top-k, with any k. Without one, sites send every group."""
    resolution_s: int = 0
    max_error: float = 0


@dataclass(frozen=True)
class FindSlicing(Job[Slicing | str]):
    """How a query over one stream can be cut into slices of time, or else why it cannot."""

    sql: str
    stream: str
    time_in_a_table: bool
    """A reference table that it reads has a column named `time` too."""


@dataclass(frozen=True)
class CheckFragments(Job[list[Fragment]]):
    """Refuse another site's fragments unless they only compute on the stream's columns."""

    fragments: tuple[Fragment, ...]


@dataclass(frozen=True)
class Restrict(Job[tuple[list[Fragment], list[Source]]]):
    """The parent's fragments as they are to be run, once checked."""

    fragments: tuple[Fragment, ...]
    sharing: Mapping[str, Sharing]
    """By stream."""
    coarse: bool


@dataclass(frozen=True)
class Summarise(Job[Summarised | None]):
    """Of sources that are all raw or all summaries, at the first width that makes them smaller."""

    schema: StreamSchema
    sources: tuple[FileSource, ...]
    widths_s: tuple[int, ...]
    by: tuple[str, ...] | None = None
    sketches: tuple[Sketch, ...] = ()
    before: int | None = None
    optional: bool = False
    """Otherwise the last width is taken where none does."""


@dataclass(frozen=True)
class AskSketch(Job[Rendered]):
    """Query the one sketch that the first input gives, less that of a second."""

    inputs: tuple[Input, ...]
    keywords: Mapping[str, Any]
    format: Format
    max_bytes: int


@dataclass(frozen=True)
class CheckCondition(Job[str]):
    sql: str


@dataclass(frozen=True)
class RunFragment(Job[Partial]):
    input: Input
    max_bytes: int
    remembered: pa.Table | None = None


@dataclass(frozen=True)
class FitRollups(Job[Fitting]):
    input: Input


@dataclass(frozen=True)
class Appraise(Job[Partial]):
    """What a fragment's result would cost, however large it is."""

    input: Input


@dataclass(frozen=True)
class MergeResults(Job[Rendered]):
    """A fragment's one result over the input, as Arrow."""

    input: Input
    max_bytes: int


@dataclass(frozen=True)
class RunFinal(Job[Rendered]):
    final: str
    names: tuple[str, ...]
    inputs: tuple[Input, ...]
    format: Format
    max_bytes: int
    references: tuple[Reference, ...] = ()


@dataclass(frozen=True)
class RenderRows(Job[Rendered]):
    table: pa.Table
    format: Format
    max_bytes: int
