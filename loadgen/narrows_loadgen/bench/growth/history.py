"""A site with very many small partitions, and a parent with a replica of each.

Sealing and copying so many would take an hour. So the sites make the first and the last, and the
rest are laid between those, in the format of docs/formats/storage.md.
"""

import hashlib
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from narrows.model.names import SEQ, TIME
from narrows_loadgen.bench.growth.probe import PATIENT, STREAM, write
from narrows_loadgen.fleet import Fleet, Site
from narrows_loadgen.plant import Plant
from narrows_loadgen.processes import wait_until

MACHINES, SECONDS = 10, 10
"""Of one partition. Each has the same values."""

_FIRST = Plant(MACHINES).advance(SECONDS)
TEMPERATURES = np.asarray(_FIRST["temperature"]).reshape(SECONDS, MACHINES)
_SETTINGS: dict[str, Any] = PATIENT | {"partition_rows": len(_FIRST)}
_COPIED_WITHIN_S = 600


def rows_of(number: int) -> pa.Table:
    """Of the partition with this number, counting from 0."""
    return _later(_FIRST, TIME, number * SECONDS * 10**6)


def lay_out(fleet: Fleet, partitions: int) -> tuple[Site, Site]:
    """The parent and its child, both stopped."""
    cloud = fleet.start("cloud", replication="replicate-all", **_SETTINGS)
    plant = fleet.start("plant", parent=cloud, **_SETTINGS)
    add(cloud, plant, 0)
    (first,) = (one["file"] for one in plant.client.partitions() if one["stream"] == STREAM)
    plant.stop()
    with _catalog(plant) as db:
        state = "json_set(state, '$.sealed_seq', ?)"
        db.execute(f"UPDATE streams SET state = {state} WHERE stream = ?", (partitions - 1, STREAM))
    plant.restart()
    add(cloud, plant, partitions - 1)
    plant.stop()
    cloud.stop()
    own, copied = (_folder(site) / "partitions" for site in (plant, cloud))
    files = dict(_between(own, first, partitions))
    for file in files:
        (copied / file).hardlink_to(own / file)
    _enter(plant, "partitions", files)
    _enter(cloud, "replicas", files)
    return cloud, plant


def add(cloud: Site, plant: Site, number: int, count: int = 1) -> None:
    """Write partitions, and wait until the parent has copied them."""
    before = copies(cloud)
    write(plant, pa.concat_tables(map(rows_of, range(number, number + count))))
    plant.client.flush()
    await_copies(cloud, before + count)


def copies(cloud: Site) -> int:
    with _catalog(cloud) as db:
        return int(
            db.execute("SELECT count(*) FROM replicas WHERE stream = ?", (STREAM,)).fetchone()[0]
        )


def await_copies(cloud: Site, count: int) -> None:
    wait_until(lambda: copies(cloud) >= count, _COPIED_WITHIN_S, cloud.log, poll_s=0.25)


def _between(folder: Path, first: str, partitions: int) -> Iterator[tuple[str, dict[str, Any]]]:
    """Writes the files, and gives what sets each one's `contents` apart."""
    rows = pq.read_table(folder / first)
    start_us, end_us = (rows[TIME][row].value for row in (0, -1))
    for number in range(1, partitions - 1):
        later_us, sink = number * SECONDS * 10**6, pa.BufferOutputStream()
        pq.write_table(_later(_later(rows, TIME, later_us), SEQ, number), sink, store_schema=False)
        (folder / (file := f"{number}.parquet")).write_bytes(content := sink.getvalue())
        sha256, spans = (
            hashlib.sha256(content).hexdigest(),
            [(start_us + later_us, end_us + later_us)],
        )
        yield file, {"size": len(content), "sha256": sha256, "spans": spans}


def _enter(site: Site, table: str, files: Mapping[str, Mapping[str, Any]]) -> None:
    """Each is a commit of its own, after the first partition's and before the last one's."""
    with _catalog(site) as db:
        found = db.execute(f"SELECT * FROM {table} WHERE stream = ?", (STREAM,))
        (_, *keys, text), (*_, last) = sorted(
            found, key=lambda row: orjson.loads(row[-1])["ranges"]
        )
        first = orjson.loads(text)
        entries = (first | {"file": f, "contents": first["contents"] | c} for f, c in files.items())
        db.executemany(
            f"REPLACE INTO {table} VALUES ({', '.join('?' * (len(keys) + 2))})",
            (
                (entry["file"], *keys, orjson.dumps(entry | {"ranges": [(seq, seq)]}).decode())
                for seq, entry in enumerate(chain(entries, [orjson.loads(last)]), 2)
            ),
        )


def _later(rows: pa.Table, name: str, by: int) -> pa.Table:
    values = pa.array(np.asarray(rows[name].cast(pa.int64())) + by, rows[name].type)
    return rows.set_column(rows.column_names.index(name), name, values)


def _folder(site: Site) -> Path:
    return site.folder_of("datastore") / "datastore"


@contextmanager
def _catalog(site: Site) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(_folder(site) / "catalog.sqlite")) as db, db:
        yield db
