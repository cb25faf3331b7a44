"""The rows of the system tables. They are what this site knows, so no link is asked."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from narrows.model.batch import TIME_TYPE
from narrows.model.link import LinkBytes, Site, Sites
from narrows.model.system_tables import SYSTEM_TABLES, planned_name
from narrows.runtime.keyring import Grant
from narrows_datastore.directory import Directory
from narrows_datastore.jobs import Reference
from narrows_datastore.storage.partition import Partition
from narrows_datastore.view import View

PLANNED_NAMES = {planned_name(table): table for table in SYSTEM_TABLES}

_TYPES = {
    "VARCHAR": pa.string(),
    "VARCHAR[]": pa.list_(pa.string()),
    "BOOLEAN": pa.bool_(),
    "BIGINT": pa.int64(),
    "DOUBLE": pa.float64(),
    "TIMESTAMP WITH TIME ZONE": TIME_TYPE,
}

_Rows = Iterator[tuple[object, ...]]


async def with_system_tables(
    view: View, names: Iterable[str], sites: Sequence[Site], directory: Directory, grant: Grant
) -> View:
    """The view, with those among `names` as reference tables."""
    tables = {}
    for name in PLANNED_NAMES.keys() & names:
        match table := PLANNED_NAMES[name]:
            case "sites":
                rows = _sites(sites)
            case "streams":
                rows = _streams(view, grant)
            case "partitions":
                rows = _partitions(view, grant)
            case _:
                rows = _link_use(await directory.links())
        tables[name] = Reference(name, await asyncio.to_thread(_table, table, rows))
    return replace(view, references={**view.references, **tables}) if tables else view


def _table(name: str, rows: _Rows) -> pa.Table:
    row = pa.struct({column: _TYPES[kind] for column, kind in SYSTEM_TABLES[name].items()})
    return pa.Table.from_struct_array(pa.array(list(rows), row))


def _sites(sites: Sequence[Site]) -> _Rows:
    for site in sites:
        yield tuple(getattr(site, column) for column in SYSTEM_TABLES["sites"])


def _streams(view: View, grant: Grant) -> _Rows:
    for key in filter(grant.covers, view.known()):
        schemas = view.schemas(key)
        for site, schema in (schemas.kept | schemas.sites).items():
            fields = [one.name for one in schema.columns if one.name not in schema.tags]
            yield schema.name, site, schema.identity, list(schema.tags), fields


def _partitions(view: View, grant: Grant) -> _Rows:
    for key in filter(grant.covers, view.streams):
        own = view.streams[key]
        yield from ((own.schema.name, view.site, False, *_extent(one)) for one in own.files)
    for (site, key), held in view.held.items():
        if grant.covers(key):
            yield from ((one.stream, site, True, *_extent(one)) for one in held.replicas)
            yield from ((one.stream, site, True, *_extent(one)) for one in held.rollups)


def _extent(partition: Partition) -> tuple[int | None, ...]:
    contents = partition.contents
    first, last = (contents.spans[0][0], contents.spans[-1][1]) if contents.spans else (None, None)
    width_s = partition.width_s if partition.summary else None
    return first, last, contents.rows, contents.size, width_s


def _link_use(tree: Sites) -> _Rows:
    meters: list[tuple[str, str | None, LinkBytes | None]]
    meters = [(site.name, site.parent, site.link_bytes) for site in tree.sites]
    if tree.uplink:
        meters.append((tree.site, tree.uplink.parent, tree.uplink.link_bytes))
    for site, parent, meter in meters:
        for direction, counts in meter.model_dump().items() if meter else ():
            yield from ((site, parent, direction, *count) for count in counts.items())
