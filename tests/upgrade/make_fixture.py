"""Writes this version's fixture: python -m tests.upgrade.make_fixture"""

import json
import socket
import sys
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path

from narrows_loadgen.fleet import Fleet
from tests.upgrade.history import History
from tests.upgrade.kept import ARCHIVE, FIXTURES, NOTES
from tests.upgrade.surroundings import mqtt_broker, receiver


def make(scratch, target):
    packed = scratch / "packed"
    (packed / "files").mkdir(parents=True)
    with receiver() as hook, mqtt_broker(scratch / "mqtt") as broker, Fleet(scratch) as fleet:
        history = History(fleet, hook, broker, packed / "files")
        history.play()
        # An upgrade may follow a crash as well as a stop.
        history.plant.kill()
        history.cloud.stop()
        for site in (history.cloud, history.plant):
            site.folder_of("datastore").rename(packed / site.name)

    files = sorted(path for path in packed.rglob("*") if path.is_file())
    for path in files:
        for private in (str(scratch), str(Path.cwd()), sys.prefix, socket.gethostname()):
            # A name of a few letters turns up by chance.
            assert len(private) < 6 or private.encode() not in path.read_bytes(), (path, private)
    target.mkdir(parents=True)
    with tarfile.open(target / ARCHIVE, "w:xz", preset=9) as archive:
        for path in sorted(packed.rglob("*")):
            archive.add(path, path.relative_to(packed), recursive=False, filter=_anonymous)
    (target / NOTES).write_text(_a_line_each(history.notes))


def _anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=int(member.mtime), deep=False)


def _a_line_each(notes):
    def text(note):
        if not isinstance(note, list):
            return json.dumps(note)
        return "[\n    " + ",\n    ".join(map(json.dumps, note)) + "\n  ]"

    return "{\n" + ",\n".join(f'  "{key}": {text(note)}' for key, note in notes.items()) + "\n}\n"


if __name__ == "__main__":
    target = FIXTURES / version("narrows")
    if target.exists():
        sys.exit(f"{target} exists. Delete it only if that version was never released.")
    with tempfile.TemporaryDirectory() as scratch:
        make(Path(scratch), target)
    print(f"Wrote {target}")
