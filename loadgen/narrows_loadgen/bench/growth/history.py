"""A site with very many small partitions, and a parent with a replica of each.

Sealing and copying so many would take an hour. So the sites make the first and the last, and the
rest are laid between those, in the format of docs/formats/storage.md.
"""

import hashlib
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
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
    plant.stop()
    with _catalog(plant) as db:
        state = "json_set(state, '$.sealed_seq', ?)"
        db.execute(f"UPDATE streams SET state = {state} WHERE stream = ?", (partitions - 1, STREAM))
    plant.restart()
    add(cloud, plant, partitions - 1)
    plant.stop()
    cloud.stop()
    with _catalog(plant) as own, _catalog(cloud) as copied:
        _fill(own, "partitions", _folder(plant), partitions)
        _fill(copied, "replicas", _folder(cloud), partitions)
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


def _fill(db: sqlite3.Connection, table: str, folder: Path, partitions: int) -> None:
    found = db.execute(f"SELECT * FROM {table} WHERE stream = ?", (STREAM,))
    (_, *keys, first), (file, *_, last) = sorted(found, key=lambda row: _entry(row[-1])["ranges"])
    alone = _entry(last) | {"ranges": [[partitions, partitions]]}
    db.execute(f"UPDATE {table} SET entry = ? WHERE file = ?", (orjson.dumps(alone).decode(), file))
    entries = _between(_entry(first), folder / "partitions", partitions)
    db.executemany(
        f"INSERT INTO {table} VALUES ({', '.join('?' * (len(keys) + 2))})",
        ((entry["file"], *keys, orjson.dumps(entry).decode()) for entry in entries),
    )


def _between(first: dict[str, Any], folder: Path, partitions: int) -> Iterator[dict[str, Any]]:
    rows, contents = pq.read_table(folder / first["file"]), first["contents"]
    for number in range(1, partitions - 1):
        later_us, sink, file = (
            number * SECONDS * 10**6,
            pa.BufferOutputStream(),
            f"{number}.parquet",
        )
        pq.write_table(_later(_later(rows, TIME, later_us), SEQ, number), sink, store_schema=False)
        (folder / file).write_bytes(content := sink.getvalue())
        changed = {
            "size": len(content),
            "sha256": hashlib.sha256(content).hexdigest(),
            "spans": [[time + later_us for time in span] for span in contents["spans"]],
        }
        yield first | {"file": file, "ranges": [[number + 1] * 2], "contents": contents | changed}


def _later(rows: pa.Table, name: str, by: int) -> pa.Table:
    values = pa.array(np.asarray(rows[name].cast(pa.int64())) + by, rows[name].type)
    return rows.set_column(rows.column_names.index(name), name, values)


def _entry(text: str) -> dict[str, Any]:
    return dict(orjson.loads(text))


def _folder(site: Site) -> Path:
    return site.folder_of("datastore") / "datastore"


@contextmanager
def _catalog(site: Site) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(_folder(site) / "catalog.sqlite")) as db, db:
        yield db
