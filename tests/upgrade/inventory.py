"""The kinds of thing that data folders hold, and those that the source may store."""

import ast
import re
import sqlite3
from contextlib import closing
from pathlib import Path

from narrows_manager.fleet.records import RECORD_KINDS
from narrows_manager.kinds import KINDS

UNKEPT = {
    "file LOCK": "is empty",
    "file *.tmp": "is a write under way",
    "file *-*.part": "is a transfer under way",
    "file outbox": "holds transfers under way",
    "file passing": "is emptied at each start",
    "file .previous.arrows": "has the form of the index beside it",
    "file trusted.pem": "is written from joined.json at each start",
    "file narrows.json": "is in a jar that is sent to Flink",
    "file flink-*.json": "needs a Flink cluster",
    "kind drop-plan": "is made anew every few seconds",
    "kind rotation": "is there only while a rotation is owed",
}
"""Why no fixture has these."""

REMEDY = "Have tests/upgrade/history.py store this, and make a fixture: see docs/architecture.md."

_ROOT = Path(__file__).parents[2]
_RANDOM = re.compile(r"[0-9a-f]{12,}")
_PASSING = re.compile(r".*(-wal|-shm|-journal|\.tmp|/LOCK|/outbox/.*|/incoming/.*)")
_TABLE = re.compile(r"CREATE TABLE IF NOT EXISTS \w+ \([^;]*;")
_FILE_NAME = re.compile(r"[\w*.-]+\.(json|sqlite|db|pem|parquet|arrows?|wal|bin)")


def held_in(data):
    """Its kinds of file, the columns of each table with rows, and the manager's kinds."""
    found = set()
    for path in data.rglob("*"):
        name = _RANDOM.sub("*", path.relative_to(data).as_posix())
        if not path.is_file() or _PASSING.fullmatch(name):
            continue
        # Every copy of resources has one form, as has every index of latest rows.
        name = re.sub(r"^\w+/resources-.*", "*/resources-*.json", name)
        found.add("file " + re.sub(r"[^/]*\.arrows$", "*.arrows", name))
        if path.suffix == ".sqlite":
            with closing(sqlite3.connect(path)) as db:
                found |= _columns(name.partition("/")[0], db, with_rows=True)
                if name == "manager/state.sqlite":
                    found |= {
                        f"kind {kind}" for (kind,) in db.execute("SELECT kind FROM resources")
                    }
    return found


def declared():
    """The columns and the manager's kinds that the source has, whether or not a run fills them."""
    found = {f"kind {kind}" for kind in (*KINDS, *RECORD_KINDS)}
    for service, source in _sources():
        for statement in _TABLE.findall(source):
            with closing(sqlite3.connect(":memory:")) as db:
                db.execute(statement)
                found |= _columns(service, db, with_rows=False)
    return found


def file_names():
    """Text in the source that is joined to a path, or looks like a file's name. `*` is computed."""
    found = set()
    for _, source in _sources():
        if not re.search(r"""/ f?"|\w\.[a-z]{2,7}"|folder""", source):
            continue
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
                found.add(_text(node.right))
            elif _FILE_NAME.fullmatch(_text(node)):
                found.add(_text(node))
    return found - {""}


def _text(node):
    if isinstance(node, ast.JoinedStr):
        return "".join(_text(part) or "*" for part in node.values)
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def _columns(service, db, *, with_rows):
    found = set()
    listing = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
    for (table,) in db.execute(listing).fetchall():
        rows = db.execute(f'SELECT * FROM "{table}"')
        if rows.fetchone() or not with_rows:
            found |= {f"column {service}.{table}.{each[0]}" for each in rows.description}
    return found


def _sources():
    for folder in (_ROOT / "services").glob("narrows_*"):
        for path in folder.rglob("*.py"):
            yield folder.name.removeprefix("narrows_"), path.read_text()
    for folder in ("runtime", "backends"):
        for path in (_ROOT / "shared" / "narrows" / folder).rglob("*.py"):
            # The library's one database is the manager's state.
            yield "manager", path.read_text()
