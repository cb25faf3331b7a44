"""Everything that a site holds and knows, at one moment. A query works from one view."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import orjson

from narrows.model.names import NANOS, SITE, TIME, fold
from narrows.model.schema import NUMBERS, StreamSchema
from narrows_datastore.fragment import SqlType
from narrows_datastore.jobs import Table
from narrows_datastore.messages import Schemas, digest
from narrows_datastore.replication.replicas import Held
from narrows_datastore.storage.stream import Stream


@dataclass(frozen=True)
class View:
    """Streams are keyed by folded name throughout."""

    site: str
    streams: Mapping[str, Stream]
    below: Mapping[str, Mapping[str, Schemas]]
    """For each child, the streams in its subtree."""
    held: Mapping[tuple[str, str], Held]
    """For each child and stream, the replicas."""

    def known(self) -> list[str]:
        return sorted({*self.streams, *(key for streams in self.below.values() for key in streams)})

    def schemas(self, key: str) -> Schemas:
        """The stream in this site's whole subtree. Its digest is empty where no site has it."""
        sites: dict[str, StreamSchema] = {}
        parts = []
        if key in self.streams:
            sites[self.site] = self.streams[key].schema
            parts.append(sites[self.site].model_dump_json())
        for child in sorted(self.below):
            if known := self.below[child].get(key):
                sites |= known.sites
                parts += [child, known.digest]
        return Schemas(digest=digest(orjson.dumps(parts)) if parts else "", sites=sites)

    def digests(self) -> dict[str, str]:
        return {key: self.schemas(key).digest for key in self.known()}

    def table(self, key: str) -> Table | None:
        sites = self.schemas(key).sites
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
        return Table(next(iter(sites.values())).name, {**columns, SITE: "VARCHAR"}, conflicts)


def version_of(digests: Mapping[str, str]) -> str:
    return digest(orjson.dumps(dict(digests), option=orjson.OPT_SORT_KEYS))


def _common_type(types: set[str]) -> SqlType | None:
    if len(types) == 1:
        return types.pop()  # type: ignore[return-value]
    if types <= NUMBERS:
        return "DOUBLE" if "DOUBLE" in types else "HUGEINT"
    return None
