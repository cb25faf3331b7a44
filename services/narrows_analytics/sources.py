"""Reads what a pipeline's sources name: streams, and other pipelines' connection points."""

import time
from collections.abc import Callable, Collection, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

import pyarrow as pa

from narrows.algorithms.pipelines.progress import Progress
from narrows.model.batch import ARROW_TYPES, NANOS_TYPE, TIME_TYPE, microseconds
from narrows.model.boxes import Source
from narrows.model.durations import moment_at
from narrows.model.errors import BadInput, Conflict
from narrows.model.following import Reached, Reading
from narrows.model.names import NANOS, TIME, fold
from narrows.model.pipelines import Pipeline
from narrows.model.schema import NUMBERS
from narrows_analytics.datastore import Datastore
from narrows_analytics.journal import Journal, Place, number_of
from narrows_analytics.messages import Design, Feed, Page

POLL_S = 0.25
_ENTRIES_A_PAGE, PAGE_BYTES = 256, 8 * 2**20


class Point(NamedTuple):
    """An output that keeps a history."""

    journal: Journal
    output: str
    keep_s: float
    feed: Feed


class Read(NamedTuple):
    place: Place
    contents: tuple[bytes, ...] = ()
    more: bool = False
    rewound: bool = False
    waited_s: float = 0
    progress: Progress = Progress()
    lanes: tuple[str | None, ...] = ()

    def page(self, waited_s: float) -> Page:
        return Page(self.contents, waited_s * (not self.more), self.progress, self.lanes)


class Outdated(Exception):
    """A stream or a table no longer has the columns that the pipeline was compiled for."""


class Sources:
    def __init__(
        self, name: str, pipeline: Pipeline, datastore: Datastore, point: Callable[[Source], Point]
    ) -> None:
        self.name, self._pipeline, self._datastore, self._point = name, pipeline, datastore, point
        self._streams = {n: one for n, one in pipeline.sources.items() if one.pipeline is None}
        self._points = {n: one for n, one in pipeline.sources.items() if one.pipeline is not None}
        self._versions: dict[str, str] = {}
        self._logs: dict[str, str] = {}
        """The identity of each connection point's journal."""

    async def pinned(self, known: Mapping[str, Place]) -> dict[str, Place]:
        """Where each source goes on from, or for a new one starts."""
        places, (reached, _) = {}, await self._look()
        for name, source in self._pipeline.sources.items():
            start = source.start or ("now" if name in self._streams else "earliest")
            if name in known and known[name].stream == fold(source.source):
                places[name] = known[name]
                continue
            if name in self._streams:
                end = reached[name].position
            else:
                point = self._point(source)
                end = str(point.journal.end(point.output).number)
            after, since = None, None
            if start == "now":
                after = end
            elif start != "earliest" and name in self._streams:
                since = microseconds(moment_at(start, datetime.now(UTC)))
            elif start != "earliest":
                raise BadInput(f"boxes.{name}.start: A connection point has now or earliest.")
            places[name] = Place(
                stream=fold(source.source), after=after, since=since, stored_until=number_of(end)
            )
        return places

    async def design(self) -> Design:
        if self._pipeline.is_spread:
            raise BadInput("An ad hoc query runs at one site, so leave out `at` and `pool`.")
        reached, self._versions = await self._look()
        feeds = {name: self._point(source).feed for name, source in self._points.items()}
        for name, source in self._streams.items():
            if not (reached[name].stream or source.columns):
                raise BadInput(
                    f"boxes.{name}: This site has no stream {source.source!r} of its own. Write to "
                    "it first, or declare its `columns`.",
                    place=f"boxes.{name}",
                )
            feeds[name] = feed_of(name, source, reached[name])
        tables = {key: await self._datastore.table(key) for key in self._versions}
        return Design(self.name, self._pipeline, feeds, tables)

    async def read(
        self,
        design: Design,
        places: Mapping[str, Place],
        columns: Mapping[str, list[str]],
        resting: Collection[str],
    ) -> tuple[dict[str, Read], dict[str, pa.Table]]:
        """The next pages, after a short wait for any, and the tables that have changed."""
        found = await self._read_logs(design, places, resting)
        names = [name for name in self._streams if name not in resting]
        readings = [Reading(**places[name].model_dump(), columns=columns[name]) for name in names]
        wait_s = (
            POLL_S if names and not any(one.contents or one.more for one in found.values()) else 0
        )
        answer, pages = await self._datastore.follow(readings, self._versions, wait_s)
        for name, reached, page in zip(names, answer.reached, pages, strict=True):
            if reached.stream and feed_of(name, self._streams[name], reached) != design.feeds[name]:
                raise Outdated
            place = places[name].model_copy(update={"after": reached.position})
            if not reached.more:  # A restored stream may never reach the old number.
                place = place.model_copy(update={"stored_until": 0})
            contents = (page,) if page else ()
            found[name] = Read(place, contents, reached.more, reached.rewound, answer.waited_s)
        changed = (key for key, version in answer.tables.items() if version != self._versions[key])
        tables = {key: await self._datastore.table(key) for key in changed}
        if any(table.schema != design.tables[key].schema for key, table in tables.items()):
            raise Outdated
        self._versions |= answer.tables
        return found, tables

    async def _read_logs(
        self, design: Design, places: Mapping[str, Place], resting: Collection[str]
    ) -> dict[str, Read]:
        """All that is not a stream."""
        return {
            name: await self._read_point(name, design, places[name], wait=not self._streams)
            for name in self._points
            if name not in resting
        }

    async def _look(self) -> tuple[dict[str, Reached], dict[str, str]]:
        readings = [Reading(stream=source.source, rows=False) for source in self._streams.values()]
        answer, _ = await self._datastore.follow(readings, self._pipeline.tables_read)
        return dict(zip(self._streams, answer.reached, strict=True)), answer.tables

    async def _read_point(self, name: str, design: Design, place: Place, *, wait: bool) -> Read:
        journal, output, keep_s, feed = self._point(self._points[name])
        if self._logs.setdefault(name, journal.book.identity) != journal.book.identity:
            raise Conflict(f"boxes.{name}: Its pipeline has been deleted and made anew. Ask again.")
        if feed != design.feeds[name]:
            raise Outdated
        number, contents = int(place.after or 0), list[bytes]()
        since = 0 if place.after else time.time() - keep_s
        await journal.changed.until(lambda: journal.end(output).number > number, POLL_S * wait)
        end = journal.end(output).number
        while number < end and len(contents) < _ENTRIES_A_PAGE:
            entry = await journal.next(output, number, since)
            if not since and (entry is None or entry.mark.number != number + 1):
                raise Conflict(f"boxes.{name}: It has fallen behind the history that is kept.")
            number, since = entry.mark.number if entry else end, 0
            contents += [entry.content] if entry else []
            if sum(map(len, contents)) > PAGE_BYTES:
                break
        return Read(place.model_copy(update={"after": str(number)}), tuple(contents), number < end)


def feed_of(name: str, source: Source, reached: Reached) -> Feed:
    stream = reached.stream
    columns = {fold(one.name): (one.name, one.type) for one in (stream.columns if stream else ())}
    for column, kind in source.columns.items():
        spelt, stored = columns.get(fold(column), (column, kind))
        if stored != kind and not {stored, kind} <= NUMBERS:
            raise BadInput(f"boxes.{name}.columns: The stream's {spelt!r} is {stored}, not {kind}.")
        columns[fold(column)] = spelt, "DOUBLE" if kind == "DOUBLE" else stored
    fields = [(TIME, TIME_TYPE), *([(NANOS, NANOS_TYPE)] if stream and stream.nanos else [])]
    fields += [(spelt, ARROW_TYPES[kind]) for key, (spelt, kind) in columns.items() if key != TIME]
    series = tuple(stream.tags) if stream and stream.identity == "series" else None
    return Feed(pa.schema(fields), series)
