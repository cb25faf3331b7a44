"""A database for queries: confined, and with the functions that narrows adds."""

from narrows.backends.sql import confined
from narrows_datastore.sql.macros import MACROS
from narrows_datastore.sql.sketches import register_sketches


def connect(memory_bytes: int, readable_folder: str | None = None) -> confined.Connection:
    register_sketches(db := confined.connect(memory_bytes, readable_folder))
    for macro in MACROS:
        confined.run(db, f"CREATE MACRO {macro}")
    return db
