"""Everything that a site holds and knows, at one moment. A query works from one view."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import orjson

from narrows.model.names import NANOS, SITE, TIME, fold
from narrows.model.schema import NUMBERS, Column, StreamSchema
from narrows_datastore.fragment import SqlType
from narrows_datastore.jobs import Reference, Table
from narrows_datastore.messages import Schemas, digest
from narrows_datastore.replication.replica import Held
from narrows_datastore.storage.stream import Stream


@dataclass(frozen=True)
class View:
    """Streams are keyed by folded name throughout."""

    site: str
    streams: Mapping[str, Stream]
    below: Mapping[str, Mapping[str, Schemas]]
    """For each child, the streams in its subtree."""
    held: Mapping[tuple[str, str], Held]
    """For each origin and stream, the replicas."""
    references: Mapping[str, Reference] = field(default_factory=dict)

    def own(self, key: str) -> Stream | None:
        """Unlike `streams`, this has none that was deleted."""
        stream = self.streams.get(key)
        return stream if stream and not stream.aged.is_deleted else None

    def known(self) -> list[str]:
        below = (key for streams in self.below.values() for key in streams)
        return sorted({*filter(self.own, self.streams), *below, *self._held_by_stream})

    @cached_property
    def _held_by_stream(self) -> dict[str, dict[str, Held]]:
        found = defaultdict[str, dict[str, Held]](dict)
        for (site, key), held in sorted(self.held.items()):
            if held.schema:
                found[key][site] = held
        return dict(found)

    def held_of(self, key: str) -> Mapping[str, Held]:
        """By origin, where there is anything to read."""
        return self._held_by_stream.get(key, {})

    def known_of(self, child: str, key: str) -> Schemas:
        """The stream in one child's subtree."""
        return self.below.get(child, {}).get(key) or Schemas()

    def schemas(self, key: str) -> Schemas:
        """The stream in this site's whole subtree. Its digest is empty where no site has it."""
        sites: dict[str, StreamSchema] = {}
        kept: dict[str, StreamSchema] = {}
        deleted_at: dict[str, int] = {}
        parts = []
        if own := self.own(key):
            sites[self.site] = own.schema
            parts.append(own.schema.model_dump_json())
            if own.aged.deleted_at:
                deleted_at[self.site] = own.aged.deleted_at
                parts.append(str(own.aged.deleted_at))
        for child in sorted(self.below):
            if known := self.below[child].get(key):
                sites |= known.sites
                kept |= known.kept
                deleted_at |= known.deleted_at
                parts += [child, known.digest]
        for site, held in self.held_of(key).items():
            assert held.schema is not None
            if held.archive or held.outlives or not _includes(sites.get(site), held.schema):
                kept[site] = _joined(kept.get(site), held.schema)
                parts += [site, held.schema.model_dump_json()]
        version = digest(orjson.dumps(parts)) if parts else ""
        return Schemas(digest=version, sites=sites, kept=kept, deleted_at=deleted_at)

    def offerable(self, key: str) -> str:
        """Changes whenever there may be more of the stream for a parent to copy."""
        own = self.streams[key].sealed_seq if key in self.streams else 0
        held = [
            (site, repr((one.coverage.ranges, one.coverage.lacks)), one.stamp)
            for site, one in self.held_of(key).items()
            if one.coverage
        ]
        return digest(orjson.dumps([own, held])) if own or held else ""

    def digests(self) -> dict[str, str]:
        return {key: self.schemas(key).digest for key in self.known()}

    def table(self, key: str) -> Table | None:
        schemas = self.schemas(key)
        sites = schemas.sites | {f"{site} (archived)": one for site, one in schemas.kept.items()}
        if not sites:
            return None
        names: dict[str, str] = {}
        types = defaultdict[str, dict[str, list[str]]](dict)
        for site, schema in sites.items():
            for column in schema.columns:
                name = names.setdefault(fold(column.name), column.name)
                types[name].setdefault(column.type, []).append(site)

        columns: dict[str, SqlType] = {TIME: "TIMESTAMPTZ"}
        conflicts = {}
        for name, sites_by_type in types.items():
            if (common := _common_type(set(sites_by_type))) is None:
                conflicts[name] = sites_by_type
            columns[name] = common or "VARCHAR"
        if any(schema.nanos for schema in sites.values()):
            columns[NANOS] = "SMALLINT"
        tagged = {fold(tag) for schema in sites.values() for tag in schema.tags}
        tags = tuple(name for name in columns if fold(name) in tagged)
        name = next(iter(sites.values())).name
        return Table(name, {**columns, SITE: "VARCHAR"}, conflicts, tags)


def version_of(digests: Mapping[str, str]) -> str:
    return digest(orjson.dumps(dict(digests), option=orjson.OPT_SORT_KEYS))


def _includes(schema: StreamSchema | None, part: StreamSchema) -> bool:
    def has(column: Column) -> bool:
        found = schema.column(column.name) if schema else None
        return found is not None and _common_type({found.type, column.type}) == found.type

    return schema is not None and schema.nanos >= part.nanos and all(map(has, part.columns))


def _joined(one: StreamSchema | None, other: StreamSchema) -> StreamSchema:
    if one is None:
        return other
    more = tuple(column for column in other.columns if not one.column(column.name))
    return StreamSchema(
        name=one.name,
        identity=one.identity,
        columns=one.columns + more,
        nanos=one.nanos or other.nanos,
    )


def _common_type(types: set[str]) -> SqlType | None:
    if len(types) == 1:
        return types.pop()  # type: ignore[return-value]
    if types <= NUMBERS:
        return "DOUBLE" if "DOUBLE" in types else "HUGEINT"
    return None
