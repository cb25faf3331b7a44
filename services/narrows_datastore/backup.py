"""The datastore's part of a backup, taken while it goes on working."""

import sqlite3
from collections.abc import Generator
from contextlib import closing
from pathlib import Path

from narrows.runtime.backup import Member, copy_of_database, of_bytes, of_file, small_files
from narrows_datastore.storage.partition import PARTITIONS
from narrows_datastore.storage.store import Store
from narrows_datastore.triggers.database import FILE as TRIGGERS

_CATALOG = "catalog.sqlite"


def snapshot(store: Store, folder: Path) -> Generator[Member, None, None]:
    """The log is opened before the catalog is copied, so rows sealed in between are in both."""
    # First, so that no trigger is ahead of the rows.
    if (folder / TRIGGERS).exists():
        yield of_bytes(TRIGGERS, copy_of_database(folder / TRIGGERS))
    with store.files.pinned(), store.open_log() as segments:
        catalog = copy_of_database(folder / _CATALOG)
        yield of_bytes(_CATALOG, catalog)
        yield from small_files(folder, databases=False)
        for name, file, size in segments:
            yield Member(f"wal/{name}", file, size)
        for name in _listed(catalog):
            with (store.files.folder / name).open("rb") as file:
                yield of_file(f"{PARTITIONS}/{name}", file)


def _listed(catalog: bytes) -> list[str]:
    with closing(sqlite3.connect(":memory:")) as db:
        db.deserialize(catalog)
        return [
            name
            for (name,) in db.execute("SELECT file FROM partitions UNION SELECT file FROM replicas")
        ]
